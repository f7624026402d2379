//! Each turn of a rollout is queued once, whichever step is killed, and a receiver that is down delays no rollout.

use std::time::Duration;

use podless_rollouts::stored::{State, Verb};
use podless_sets::notification::Service;

use crate::{apply, fleet, is_full, policy, world::World};

const HOUR: Duration = Duration::from_hours(1);

/// A rollout that needs an approval, and then one that halts and is rolled back.
fn play(world: &mut World) {
    let mut policy = policy();
    policy.waves[1].approve = true;
    apply(world, "1", &policy);
    world.pass(HOUR);
    world.act(Verb::Approve { wave: "prod".into() });
    world.pass(HOUR);
    apply(world, "bad", &policy);
    world.pass(HOUR);
}

#[test]
fn a_kill_at_any_write_loses_and_repeats_no_notification() {
    let run = |service, point: Option<(usize, bool)>| {
        fastrand::seed(1);
        let mut world = fleet(1, 1);
        (world.service, world.state().writes) = (Some(service), 0);
        world.state().kill = Some(Box::new(move |write| point.filter(|(at, _)| *at == write).map(|(_, after)| after)));
        play(&mut world);
        world.state().kill = None;
        world.pass(HOUR);
        assert_eq!([1, 2].map(|number| world.set().state_of(number)), [State::Complete, State::RolledBack]);
        let writes = world.state().writes;
        (world.notifications(), writes)
    };
    // A webhook hears of three starts, an approval, an end, a halt and a rollback. Slack is spared the starts and the end.
    let (told, writes) = run(Service::Webhook, None);
    assert_eq!((told, run(Service::Slack, None).0), (7, 3));
    for write in (1..=writes).step_by(if is_full() { 1 } else { 41 }) {
        for after in [false, true] {
            assert_eq!(run(Service::Webhook, Some((write, after))).0, 7, "killed at write {write}, after it: {after}");
        }
    }
}

#[test]
fn a_receiver_that_is_down_delays_no_cluster() {
    let starts = |service| {
        let mut world = fleet(1, 3);
        (world.service, world.pace) = (service, Some(Duration::ZERO));
        play(&mut world);
        let starts: Vec<_> = world.state().starts.iter().map(|start| (start.at, start.cluster.clone())).collect();
        starts
    };
    assert_eq!(starts(Some(Service::Webhook)), starts(None));
}

#[test]
fn a_change_of_receivers_starts_no_rollout() {
    let mut world = fleet(1, 1);
    for service in [None, Some(Service::Slack), Some(Service::Webhook), None] {
        world.service = service;
        apply(&world, "1", &policy());
        world.pass(HOUR);
        let has_notifier = world.state().rows.keys().any(|address| address.partition.starts_with("record/notify"));
        assert_eq!((world.set().number(), has_notifier), (1, service.is_some()));
    }
    assert!(!world.state().rows.keys().any(|address| address.partition.starts_with("data/notify")));
}
