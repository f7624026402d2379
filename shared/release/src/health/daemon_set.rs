//! A `DaemonSet` runs on every node, so in a large cluster some of its pods are always missing or in trouble.

use podless_helm::{manifest::text, values::Mask};
use serde_json::Value;

use super::{pod, seen::Seen};

/// What is left of a `DaemonSet`'s trouble once the ordinary share is allowed for.
#[derive(Debug, PartialEq)]
pub enum Allowance {
    /// Nothing is left.
    Enough,
    /// This many pods may be unready or failing without counting.
    Pods(usize),
}

pub fn allowance(seen: &Seen<'_>, pods: &[Value], mask: &Mask) -> Allowance {
    let (live, strategy) = (seen.live, &seen.live["spec"]["updateStrategy"]);
    let count =
        |field: &str| live["status"][field].as_u64().and_then(|it| usize::try_from(it).ok()).unwrap_or_default();
    let (wanted, active) =
        (count("desiredNumberScheduled"), pods.iter().filter(|it| pod::is_active(it)).collect::<Vec<_>>());
    let generation = &live["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
    let is_updated = |pod: &Value| {
        strategy["type"] == "OnDelete"
            || count("updatedNumberScheduled") >= wanted
            || pod["metadata"]["labels"]["pod-template-generation"] == *generation
    };
    let is_well = |pod: &Value| pod::is_ready(pod) && pod::failure(seen, pod, mask).is_none();
    let reachable = active.iter().filter(|pod| !seen.is_on_lost_node(pod)).collect::<Vec<_>>();
    if !reachable.iter().any(|pod| is_updated(pod) && is_well(pod)) {
        return Allowance::Pods(0);
    }
    let allowed = max_unavailable(&strategy["rollingUpdate"]["maxUnavailable"], wanted);
    // A pod that a lost node never confirms as deleted keeps its replacement from being made.
    let stuck = pods.iter().filter(|pod| !pod::is_active(pod) && seen.is_on_lost_node(pod)).count();
    let missing = wanted.saturating_sub(active.len() + stuck);
    match reachable.iter().filter(|pod| !is_well(pod)).count() + missing {
        _ if !reachable.iter().all(|pod| is_updated(pod)) => Allowance::Pods(allowed.saturating_sub(1)),
        unwell if unwell <= allowed => Allowance::Enough,
        _ => Allowance::Pods(allowed),
    }
}

/// As in Kubernetes, the default is 1, and a percentage is rounded up.
fn max_unavailable(given: &Value, wanted: usize) -> usize {
    let percent = text(given).strip_suffix('%').and_then(|number| number.parse::<usize>().ok());
    let number = given.as_u64().and_then(|number| usize::try_from(number).ok());
    number.or(percent.map(|percent| percent.saturating_mul(wanted).div_ceil(100))).unwrap_or(1)
}
