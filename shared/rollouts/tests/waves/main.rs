//! Whole rollouts under kills, lost messages and outages, and what they cost.

#![cfg(test)]

use std::{collections::BTreeMap, time::Duration};

use podless_sets::Selector;

use podless_rollouts::{
    admin::{Applied, Catalogue, Error, Seen, Undoing},
    policy::{AtOnce, Policy, Wave},
    stored::{ClusterState, KEPT, State, Verb},
};

mod backend;
mod churn;
mod left_over;
mod model;
mod notifications;
mod played;
mod table;
mod world;

use world::World;

const DAY: Duration = Duration::from_hours(24);
const SOAK: Duration = Duration::from_mins(1);

fn is_full() -> bool {
    std::env::var_os("PODLESS_FULL").is_some()
}

pub fn wave(name: &str) -> Wave {
    Wave { clusters: Selector::Labels([("env".into(), vec![name.into()])].into()), ..Wave::named(name) }
}

/// A canary that soaks, and then two production clusters at a time.
fn policy() -> Policy {
    let prod = Wave { at_once: AtOnce::Clusters(2), ..wave("prod") };
    Policy { waves: vec![Wave { soak: SOAK, ..wave("dev") }, prod], deadline: DAY, rolls_back: true }
}

fn fleet(dev: usize, prod: usize) -> World {
    let mut world = World::new();
    (0..dev)
        .map(|n| format!("dev-{n}"))
        .chain((0..prod).map(|n| format!("prod-{n}")))
        .for_each(|name| world.register(&name));
    world.pace = Some(Duration::from_secs(40));
    world
}

/// A command that is killed is run again.
fn apply(world: &World, version: &str, policy: &Policy) -> Applied {
    std::iter::repeat_with(|| world.apply(version, policy)).flatten().next().unwrap().unwrap()
}

fn versions(world: &World) -> Vec<&str> {
    let mut versions: Vec<_> = world.clusters.values().map(|played| played.version.as_str()).collect();
    versions.dedup();
    versions
}

#[test]
fn a_kill_at_any_write_ends_as_the_clean_run_does() {
    type Flow = fn(&World);
    let flows: [(&str, Flow); 3] = [
        ("a rollout", |world| _ = apply(world, "2", &policy())),
        ("a rollback", |world| _ = apply(world, "bad", &policy())),
        ("an undo", |world| {
            while world.set().number() == 2 {
                world.run(world.set().undo(&world.ports, &Undoing::default(), "tester")).transpose().unwrap();
            }
        }),
    ];
    for (name, flow) in flows {
        let run = |point: Option<(usize, bool)>| {
            fastrand::seed(1);
            let mut world = fleet(1, 1);
            let quick = Policy { waves: vec![wave("dev"), wave("prod")], ..policy() };
            for version in ["0", "1"] {
                apply(&world, version, &quick);
                world.pass(DAY);
            }
            world.state().writes = 0;
            world.state().kill =
                Some(Box::new(move |write| point.filter(|(at, _)| *at == write).map(|(_, after)| after)));
            flow(&world);
            world.pass(DAY);
            let (set, writes) = (world.set(), world.state().writes);
            let outcomes: Vec<_> = (1..=set.number()).map(|number| set.state_of(number)).collect();
            (format!("{:?} {outcomes:?} {:?}", versions(&world), world.status().waves), writes)
        };
        let (clean, writes) = run(None);
        assert!(writes > 40 && !clean.contains("Halted") && !clean.contains("bad"), "{name}: {writes} {clean}");
        for write in (1..=writes).step_by(if is_full() { 1 } else { 17 }) {
            for after in [false, true] {
                assert_eq!(run(Some((write, after))).0, clean, "{name}, killed at write {write}, after it: {after}");
            }
        }
    }
}

#[test]
fn no_cluster_starts_before_its_gate_opens_and_never_more_than_at_once() {
    let first = std::env::var("PODLESS_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() * 1_000);
    for seed in first..first + if is_full() { 500 } else { 12 } {
        fastrand::seed(seed);
        let (mut world, mut policy) = (fleet(2, 5), policy());
        (policy.waves[1].approve, policy.waves[1].window) = (true, Some("Mon-Sun 15:00-15:30 UTC".parse().unwrap()));
        let rate = [0.0, 0.02, 0.1][fastrand::usize(..3)];
        world.state().loss = rate;
        world.state().kill = Some(Box::new(move |_| (fastrand::f64() < rate / 3.0).then(fastrand::bool)));
        apply(&world, "1", &policy);
        world.pass(Duration::from_mins(fastrand::u64(..200)));
        world.register("prod-late");
        let approved = world.ports.now();
        world.act(Verb::Approve { wave: "prod".into() });
        world.pass(DAY * 30);
        assert_eq!((world.status().state, versions(&world)), (State::Complete, vec!["1"]), "seed {seed}");

        let finished = |cluster: &str| world.clusters[cluster].finished.values().copied().min().unwrap();
        let state = world.state();
        let ends: BTreeMap<_, _> =
            state.starts.iter().map(|start| (&start.id, world.clusters[&start.cluster].finished[&start.id])).collect();
        let prod = || state.starts.iter().filter(|start| start.cluster.starts_with("prod"));
        for start in prod() {
            assert!(start.at >= finished("dev-0").max(finished("dev-1")) + SOAK && start.at >= approved, "seed {seed}");
            assert!(
                start.at.strftime("%H:%M").to_string().as_str() >= "15:00" || start.cluster == "prod-late",
                "seed {seed}"
            );
            let in_flight = prod().filter(|other| other.at <= start.at && start.at < ends[&other.id]).count();
            assert!(in_flight <= 2, "seed {seed}: {in_flight} at once");
        }
        let others = prod().filter(|start| start.cluster != "prod-late").map(|start| ends[&start.id]).max();
        assert!(prod().any(|start| start.cluster == "prod-late" && Some(start.at) >= others), "seed {seed}");
        assert!(state.starts.iter().all(|start| start.rollout == 1));
    }
}

/// The calls to the store, and their bytes, of a rollout in two waves. It makes none once it is complete.
fn cost(size: usize, addons: usize, at_once: AtOnce) -> (usize, usize) {
    fastrand::seed(1);
    let mut world = fleet(size / 20, size - size / 20);
    world.others = addons - 1;
    let waves = vec![Wave { soak: SOAK, ..wave("dev") }, Wave { at_once, ..wave("prod") }];
    apply(&world, "1", &Policy { waves, ..policy() });
    world.pass(DAY);
    let status = world.status();
    assert_eq!(status.clusters().filter(|cluster| cluster.state == ClusterState::Done).count(), size);
    let (calls, bytes) = {
        let state = world.state();
        (state.calls, state.bytes)
    };
    world.pass(DAY * 365);
    assert_eq!((status.state, world.state().calls), (State::Complete, calls));
    println!("{size} clusters, {addons} add-ons, {at_once:?}: {calls} store calls, {bytes} bytes");
    (calls, bytes)
}

#[test]
fn ten_times_the_clusters_make_at_most_eleven_times_the_calls_and_none_once_complete() {
    for at_once in [AtOnce::Clusters(10), AtOnce::Percent(5)].into_iter().take(1 + usize::from(is_full())) {
        let sizes = if is_full() { [100, 1_000] } else { [20, 200] };
        let [(small, _), (large, _)] = sizes.map(|size| cost(size, 1, at_once));
        assert!(large <= 11 * small, "{small} and {large} calls");
    }
}

#[test]
#[ignore = "runs with --full"]
fn ten_times_the_clusters_of_twenty_addons_cost_ten_times_the_calls_and_bytes() {
    let costs = [100, 1_000, 10_000].map(|size| cost(size, 20, AtOnce::Clusters(10)));
    assert!(costs.is_sorted_by(|small, large| large.0 <= 11 * small.0 && large.1 <= 12 * small.1), "{costs:?}");
}

#[test]
fn a_wave_of_latecomers_keeps_its_gates() {
    let (mut world, mut policy) = (fleet(1, 0), policy());
    (policy.waves[1].approve, policy.waves[1].soak) = (true, DAY * 2);
    apply(&world, "1", &policy);
    world.pass(DAY);
    world.register("prod-late");
    world.pass(DAY);
    assert_eq!((versions(&world), apply(&world, "1", &policy)), (vec!["1"], Applied::Unchanged(1)));

    apply(&world, "2", &policy);
    world.pass(DAY);
    assert_eq!((world.status().state, versions(&world)), (State::AwaitingApproval, vec!["2", "1"]));
    world.act(Verb::Approve { wave: "prod".into() });
    world.pass(DAY);
    assert_eq!((world.status().state, versions(&world)), (State::Soaking, vec!["2"]));

    // The cluster holds version 2 by now, but its wave has not passed with it.
    apply(&world, "2", &Policy { deadline: DAY * 2, ..policy });
    world.pass(DAY * 5);
    assert_eq!(world.status().state, State::AwaitingApproval);
}

/// That is how a person goes on who has a state folder and no `podless run`.
#[test]
fn an_apply_right_after_a_skip_or_a_resume_carries_on() {
    for verb in [Verb::Resume, Verb::Skip { cluster: "dev-0".into() }] {
        let (mut world, policy) = (fleet(2, 0), Policy::default());
        apply(&world, "bad", &policy);
        world.pass(DAY);
        assert_eq!(world.status().state, State::Halted);
        world.act(verb);
        assert_eq!(apply(&world, "bad", &policy), Applied::Running(1));
    }
}

#[test]
fn the_preview_of_an_undo_names_the_clusters_that_it_then_starts() {
    let (mut world, mut policy) = (fleet(2, 3), policy());
    apply(&world, "1", &policy);
    world.pass(DAY);
    policy.waves[1].approve = true;
    apply(&world, "2", &policy);
    world.pass(DAY);
    let inventory = world.aside(world.set().inventory(&world.ports, &mut Catalogue::default()));
    let held = |name: &str| &inventory.clusters[name].versions[0];
    let held = ["dev-0", "prod-0"].map(|name| (held(name).given.as_deref(), held(name).wanted.as_deref()));
    assert_eq!(held, [(Some("2"), Some("2")), (Some("1"), Some("2"))]);

    let writes = world.state().writes;
    let preview = world.run(world.set().preview_undo(&world.ports, &Undoing::default())).unwrap().unwrap();
    assert_eq!(
        (preview.to, &*preview.list.summary(), world.state().writes),
        (1, "downgrade web 2 -> 1; change wave prod (approve)", writes)
    );
    world.aside(world.set().undo(&world.ports, &Undoing::default(), "tester"));
    world.pass(DAY);
    let started: Vec<_> =
        world.state().starts.iter().filter(|it| it.rollout == 3).map(|it| it.cluster.clone()).collect();
    assert_eq!(
        (started, versions(&world)),
        (preview.list.clusters().into_iter().map(String::from).collect::<Vec<_>>(), vec!["1"])
    );
}

#[test]
fn of_two_applies_at_once_one_wins_and_the_other_is_told() {
    let mut world = fleet(1, 0);
    for version in ["1", "2"] {
        apply(&world, version, &policy());
        world.pass(DAY);
    }
    let stale = world.set();
    assert_eq!(apply(&world, "3", &policy()), Applied::Started(3));
    let lost = world.run(stale.undo(&world.ports, &Undoing::default(), "other")).unwrap();
    assert!(matches!(lost, Err(Error::Raced(3))), "{lost:?}");
    assert!(matches!(
        world.run(stale.act(&world.ports, Verb::Pause, Seen::default(), "other")).unwrap(),
        Err(Error::Raced(3))
    ));
    world.pass(DAY);
    assert_eq!(versions(&world), ["3"]);
}

#[test]
fn only_the_last_rollouts_are_kept_and_the_last_good_one() {
    let (mut world, policy) = (fleet(1, 0), Policy::default());
    let mut rows = Vec::new();
    for number in 0..KEPT + 20 {
        apply(&world, &if number == 0 { "good".into() } else { format!("bad-{number}") }, &policy);
        world.pass(DAY);
        rows.push(world.state().rows.len());
    }
    assert_eq!(rows[60], rows[69]);
    assert_eq!(world.aside(world.set().list(&world.ports)).len(), 50);
    world.aside(world.set().undo(&world.ports, &Undoing::default(), "tester"));
    world.pass(DAY);
    assert_eq!(versions(&world), ["good"]);

    world.aside(world.set().forget(&world.ports));
    let left: Vec<_> = world.state().rows.keys().map(|address| address.partition.clone()).collect();
    assert_eq!(left, ["cluster", "history/rollouts/"]);
}
