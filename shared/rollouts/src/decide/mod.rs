//! Chooses what a set's step does next, from the rollout, the clusters' reports and the time.
//!
//! Nothing here reads or writes. The table in `tests/waves/table.rs` is the specification.

use std::collections::BTreeMap;

use jiff::Timestamp;
use podless_sets::Assignment;

use crate::stored::{Member, Progress};

mod facts;
mod flights;
mod latecomers;
mod requests;
mod soak;
mod standing;
mod wave;

pub use facts::{Facts, Reach, Survey, Surveyed};

/// A step carries these out in order. So an assignment is sent only once the progress that allows it is saved.
#[derive(Debug, Default)]
pub struct Decision {
    /// Assignments that take back an earlier one.
    pub withdrawals: Vec<(String, Assignment)>,
    /// By cluster.
    pub members: BTreeMap<String, Member>,
    /// For the bus: a state, and its detail.
    pub news: Vec<(&'static str, String)>,
    pub progress: Progress,
    pub assignments: Vec<(String, Assignment)>,
    /// Clusters that were down when last tried, and are to be tried again.
    pub probes: Vec<String>,
    pub then: Then,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Then {
    /// Observe and decide again, in this step.
    Again,
    /// Go on in a new step, so that the engine sees that the rollout is at work again.
    NextStep,
    At(Timestamp),
    /// Only a report or a person can move it.
    #[default]
    Idle,
}

pub fn decide(progress: Progress, facts: &Facts) -> Decision {
    let mut decider = Decider { facts, out: Decision { progress, ..Decision::default() }, restarted: false };
    let before = decider.out.progress.clone();
    if before.number == facts.rollout.number {
        decider.take_actions();
        decider.take_receipts();
        decider.look_after_flights();
        decider.watch_alarms();
        decider.start_queued();
        decider.advance();
        decider.find_latecomers();
    } else {
        decider.begin();
    }
    let has_moved = decider.out.progress != before;
    decider.sum_up();
    decider.out.then = match (decider.restarted, has_moved) {
        (true, _) => Then::NextStep,
        (false, true) => Then::Again,
        (false, false) => decider.next_time().map_or(Then::Idle, Then::At),
    };
    decider.out
}

struct Decider<'a> {
    facts: &'a Facts,
    out: Decision,
    /// A rollout has begun, or was resumed after a halt.
    restarted: bool,
}

impl Decider<'_> {
    /// The row of a cluster, to be changed. It is new if the cluster has none.
    fn member(&mut self, cluster: &str) -> &mut Member {
        let known = || self.facts.members.get(cluster).cloned().flatten();
        self.out.members.entry(cluster.into()).or_insert_with(|| {
            let mut member = known().unwrap_or_default();
            (member.set, member.cluster.name) = (self.facts.set.clone(), cluster.into());
            member.past_mut();
            member
        })
    }

    /// The row as it stands in this decision.
    fn peek(&self, cluster: &str) -> Option<&Member> {
        self.out.members.get(cluster).or_else(|| self.facts.members.get(cluster)?.as_ref())
    }
}
