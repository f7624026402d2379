//! Fifty clusters through an hour's soak, while nodes join and die, pods are evicted and workloads are scaled.
//!
//! The engine, the rollout, the notifier, the judge and the rules that weigh its verdicts are the real ones. Kubernetes'
//! controllers are played, and so is the part of `packages` that reads a cluster.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use podless_core::{Message, store::Letter};
use podless_release::health::{Occasion, Restarts, Vigil, Weight};
use podless_rollouts::{
    policy::{AtOnce, Policy, Wave},
    stored::State,
};
use podless_sets::{
    Assignment, Soak, Task, Verdict, cluster_key,
    notification::{self, Service, Troubles},
};

use crate::{
    apply, fleet, is_full, wave,
    world::{SET, World},
};

mod cluster;
mod workload;

use cluster::Cluster;
use workload::Fault;

const CLUSTERS: usize = 50;
const SOAK: Duration = Duration::from_hours(1);
const TIMEOUT: Duration = Duration::from_mins(5);

/// A cluster, and what `packages` remembers of it.
struct Watched {
    cluster: Cluster,
    baseline: Option<Restarts>,
    unsettled: Option<(String, Timestamp)>,
    vigil: Vigil<usize>,
}

impl Watched {
    fn answer(&mut self, assignment: &Assignment, now: Timestamp) -> Verdict {
        let occasion = match (&assignment.task, assignment.soak) {
            (Task::Update(_), _) => Occasion::Update,
            (_, Some(Soak::Runs)) => Occasion::MidSoak,
            _ => Occasion::Proof,
        };
        let first_seen = self.unsettled.take().filter(|(id, _)| *id == assignment.id).map_or(now, |(_, since)| since);
        let found = self.cluster.troubles(now, self.baseline.as_ref());
        let troubles: Vec<_> = found.iter().map(|(_, trouble, has_ready_pods)| (trouble, *has_ready_pods)).collect();
        match occasion.weigh(&troubles, TIMEOUT, first_seen, now) {
            Weight::Passes => {
                self.baseline.get_or_insert_with(|| self.cluster.restarts());
                Verdict::Done
            }
            Weight::Waits => {
                self.unsettled = Some((assignment.id.clone(), first_seen));
                Verdict::Updating
            }
            Weight::Fails => {
                eprintln!("{occasion:?} fails at {now}: {found:?}");
                Verdict::Failed
            }
        }
    }

    /// Returns the letter for the notifier, if that has changed.
    fn scan(&mut self, now: Timestamp) -> Option<Troubles> {
        let found = self.cluster.troubles(now, None);
        let troubles: Vec<_> = found.iter().map(|(workload, trouble, _)| (*workload, trouble)).collect();
        let was_degraded = !self.vigil.failing.is_empty();
        self.vigil = self.vigil.after(&troubles, TIMEOUT, now);
        let cause = troubles.iter().find(|(workload, _)| self.vigil.failing.contains(workload));
        let degraded = cause.map(|cause| ("web".into(), format!("at {now}: {cause:?}"))).into_iter().collect();
        (cause.is_some() != was_degraded).then(|| Troubles { degraded, ..Troubles::default() })
    }
}

/// Returns the world after the soak, and the cause of each time that a cluster's add-on became degraded.
fn soak(seed: u64, fault: Option<Fault>) -> (World, Vec<String>) {
    fastrand::seed(seed);
    let mut world = fleet(CLUSTERS, 1);
    let (began, mut random) = (world.ports.now(), fastrand::Rng::with_seed(seed));
    let watched = |number| {
        let cluster = Cluster::new(if number == 0 { 500 } else { random.usize(3..12) }, random.fork(), began);
        let vigil = Vigil { failing: [].into(), settling_since: None };
        (format!("dev-{number}"), Watched { cluster, baseline: None, unsettled: None, vigil })
    };
    let clusters = Rc::new(RefCell::new((0..CLUSTERS).map(watched).collect::<BTreeMap<_, _>>()));
    // The large cluster gets its share of the faults.
    let (victim, minute) = (format!("dev-{}", random.usize(..CLUSTERS) * random.usize(..2)), random.u32(12..45));

    let assessed = clusters.clone();
    world.assess = Some(Box::new(move |name, assignment, now| {
        assessed.borrow_mut().get_mut(name).map_or(Verdict::Done, |watched| watched.answer(assignment, now))
    }));
    (world.service, world.pace) = (Some(Service::Slack), Some(Duration::from_secs(2)));
    let canary = Wave { soak: SOAK, at_once: AtOnce::Percent(100), ..wave("dev") };
    apply(&world, "1", &Policy { waves: vec![canary, wave("prod")], ..Policy::default() });

    let mut degraded = Vec::new();
    for passed in 0..120 {
        world.pass(Duration::from_mins(1));
        if matches!(world.set().state_of(1), State::Complete | State::Halted) {
            break;
        }
        for (name, watched) in clusters.borrow_mut().iter_mut() {
            if let Some(fault) = fault.filter(|_| *name == victim && passed == minute) {
                watched.cluster.put_in(fault, world.ports.now());
            }
            if let Some(body) = watched.scan(world.ports.now()) {
                degraded.extend(body.degraded.values().map(|cause| format!("{name} {cause}")));
                let (from, key) = (cluster_key(SET, name), notification::key(SET));
                world.aside(world.table().put(&Letter { from, to: key.clone(), body }));
                world.aside(world.ports.waker.publish(&[Message::Poke { key }]));
            }
        }
    }
    world.pass(Duration::from_mins(3));
    let halt = world.set().progress.halt;
    assert_eq!(halt.and_then(|halt| halt.cluster), fault.map(|_| victim), "PODLESS_SEED={seed}, {fault:?}");
    (world, degraded)
}

/// Plays the seeds on every core.
fn for_seeds(count: u64, play: impl Fn(u64) + Sync) {
    let first = std::env::var("PODLESS_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (threads, play) = (std::thread::available_parallelism().unwrap().get(), &play);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || (first..first + count).skip(thread).step_by(threads).for_each(play));
        }
    });
}

#[test]
fn ordinary_churn_halts_no_rollout_and_sends_no_message() {
    for_seeds(if is_full() { 1_000 } else { 1 }, |seed| {
        let (world, degraded) = soak(seed, None);
        assert_eq!(degraded, [""; 0], "PODLESS_SEED={seed}");
        assert_eq!((world.set().state_of(1), world.notifications()), (State::Complete, 0), "PODLESS_SEED={seed}");
    });
}

#[test]
fn each_real_fault_halts_the_rollout_in_spite_of_churn() {
    for_seeds(if is_full() { 140 } else { 2 }, |seed| {
        let fault = Fault::ALL[usize::try_from(seed).unwrap() % Fault::ALL.len()];
        let (world, _) = soak(seed, Some(fault));
        assert!(world.set().state_of(1) == State::Halted && world.notifications() > 0, "PODLESS_SEED={seed}");
    });
}
