//! What happens next to a pod or a node, from the objects and the time alone.
//!
//! All memory is in the objects' status, so a repeated or late event cannot change an answer. Times are whole seconds
//! since 1970, because a status holds nothing finer.

mod container;
pub mod needs;
pub mod node;
mod play;
mod pod;
mod schedule;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Container, Node, Pod, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use needs::Need;
pub use play::{ANNOTATION, UnknownWord, unknown_word};
pub use pod::{ended, is_starting};

/// What a decision about a pod needs to know of the rest of the cluster.
pub struct Surroundings<'a> {
    pub nodes: &'a [Arc<Node>],
    /// The pod's [needs](needs::of) that are not met.
    pub missing: &'a [Need],
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Nothing happens until an object changes.
    Leave,
    WaitUntil(i64),
    /// Put the pod on the node of this name.
    Bind(String),
    Report(Box<PodStatus>),
    /// The pod is being deleted and its containers have stopped, so its grace period can end.
    Delete,
}

/// One step at a time, so that a watcher sees the states that it would see on a real node.
pub fn next_step(pod: &Pod, around: &Surroundings, now: i64) -> Step {
    let Some(spec) = &pod.spec else { return Step::Leave };
    let before = pod.status.clone().unwrap_or_default();
    let report = |after: PodStatus, due: Option<i64>| {
        if after == before { due.map_or(Step::Leave, Step::WaitUntil) } else { Step::Report(Box::new(after)) }
    };
    let (is_deleted, has_ended) = (pod.metadata.deletion_timestamp.is_some(), pod::has_ended(&before));

    let Some(node) = &spec.node_name else {
        if is_deleted || has_ended || !schedule::is_ours(spec) {
            return Step::Leave;
        }
        return match schedule::place(pod, spec, around) {
            Ok(node) => Step::Bind(node),
            Err(message) => report(pod::unschedulable(before.clone(), message, now), None),
        };
    };
    if !around.nodes.iter().any(|it| it.metadata.name.as_ref() == Some(node) && node::is_ready(it)) {
        return report(pod::out_of_reach(before.clone(), now), None);
    }
    match (is_deleted, has_ended) {
        (false, false) => {
            let (after, due) = pod::advance(pod, around.missing, now);
            report(after, due)
        }
        (true, false) => report(pod::stopped(pod, now), None),
        // With no grace period left, only a finalizer holds the pod.
        (true, true) if pod.metadata.deletion_grace_period_seconds != Some(0) => Step::Delete,
        (_, true) => Step::Leave,
    }
}

/// The init containers and then the main ones, each with whether it is an init container.
fn containers(pod: &Pod) -> impl Iterator<Item = (&Container, bool)> {
    pod.spec.iter().flat_map(|spec| {
        let init = spec.init_containers.iter().flatten().map(|container| (container, true));
        init.chain(spec.containers.iter().map(|container| (container, false)))
    })
}

fn time(second: i64) -> Option<Time> {
    Timestamp::from_second(second).ok().map(Time)
}

fn second(time: Option<&Time>) -> Option<i64> {
    time.map(|time| time.0.as_second())
}
