//! Judges the kinds that run pods, by their status and then by those pods.

use podless_helm::{
    manifest::{condition, text},
    values::Mask,
};
use serde_json::Value;

use super::{
    daemon_set::{Allowance, allowance},
    pod,
    seen::{Seen, since},
    trouble::{Grade, Trouble},
};

pub fn judge(seen: &Seen<'_>, mask: &Mask) -> Option<Trouble> {
    let (live, pods) = (seen.live, pods_of(seen));
    let is_daemon_set = live["kind"] == "DaemonSet";
    let (lack, is_observed) = (lack(live), is_observed(live));
    let spared = match seen.pods.filter(|_| is_daemon_set && is_observed).map(|pods| allowance(seen, pods, mask)) {
        Some(Allowance::Enough) => return None,
        Some(Allowance::Pods(spared)) => spared,
        None => 0,
    };
    let is_failing = pods.iter().filter(|pod| pod::failure(seen, pod, mask).is_some()).count() > spared;
    // A Job's pods may fail on its way to success.
    let problem = lack.or_else(|| (is_failing && live["kind"] != "Job").then(|| "its pods are failing".into()))?;
    let is_stuck = condition(live, "Progressing", "False").is_some_and(|it| it["reason"] == "ProgressDeadlineExceeded");
    let grade = if condition(live, "Failed", "True").is_some() || live["status"]["phase"] == "Failed" {
        Grade::Final
    } else if is_failing || is_stuck && is_observed {
        Grade::Failing
    } else {
        // A DaemonSet wants no pod on a lost node, and a StatefulSet cannot replace one there even after its eviction.
        let counted = pods.iter().filter(|pod| match text(&live["kind"]) {
            "DaemonSet" if seen.is_on_lost_node(pod) => false,
            "StatefulSet" if seen.is_on_lost_node(pod) => true,
            _ => pod::is_active(pod),
        });
        let mut times: Vec<_> = counted.filter_map(|pod| pod::overdue_from(seen, pod)).collect();
        times.sort();
        let refused = condition(live, "ReplicaFailure", "True").and_then(since);
        let progressed = pods.iter().filter_map(pod::ready_since).max();
        Grade::Settling { began: times.get(spared).copied().or(refused), progressed }
    };
    Some(Trouble::new(grade, explained(seen, &problem, mask)))
}

/// The problem, with what the first pod in trouble says, or else with why pods are refused.
pub fn explained(seen: &Seen<'_>, problem: &str, mask: &Mask) -> String {
    let first = |says: fn(&Seen<'_>, &Value, &Mask) -> Option<String>| {
        pods_of(seen).iter().find_map(|pod| {
            let (says, name) = (says(seen, pod, mask)?, mask.name(text(&pod["metadata"]["name"])));
            Some(if seen.live["kind"] == "Pod" { says } else { format!("pod {name}: {says}") })
        })
    };
    let refusal = condition(seen.live, "ReplicaFailure", "True").map(|it| text(&it["message"])).or(seen.refusal);
    let refusal = refusal.map(|message| format!("its pods are refused: {}", mask.message(message)));
    let cause = first(pod::failure).or(refusal).or_else(|| first(pod::trouble));
    cause.map_or_else(|| problem.into(), |cause| format!("{problem}; {cause}"))
}

/// At least this many of a workload's pods are both updated and ready. A new highest count is progress.
pub fn updated_and_ready(live: &Value) -> i64 {
    let [ready, all, updated] = if live["kind"] == "DaemonSet" {
        ["numberReady", "currentNumberScheduled", "updatedNumberScheduled"]
    } else {
        ["readyReplicas", "replicas", "updatedReplicas"]
    };
    let [ready, all, updated] = [ready, all, updated].map(|field| live["status"][field].as_i64().unwrap_or_default());
    if is_observed(live) { (ready - (all - updated)).max(0) } else { 0 }
}

fn pods_of<'a>(seen: &Seen<'a>) -> &'a [Value] {
    if seen.live["kind"] == "Pod" { std::slice::from_ref(seen.live) } else { seen.pods.unwrap_or_default() }
}

fn is_observed(live: &Value) -> bool {
    let number = |value: &Value| value.as_i64().unwrap_or_default();
    number(&live["status"]["observedGeneration"]) >= number(&live["metadata"]["generation"])
}

/// What the workload's own status says is missing.
fn lack(live: &Value) -> Option<String> {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let short = |field: &str, wanted: i64, what: &str| {
        (count(field) < wanted).then(|| format!("{} of {wanted} pods are {what}", count(field)))
    };
    // With `OnDelete`, no pod is updated until someone deletes it.
    let rolls = spec["updateStrategy"]["type"] != "OnDelete";
    match text(&live["kind"]) {
        "Job" if condition(live, "Failed", "True").is_some() => Some("it failed".into()),
        "Job" => (condition(live, "Complete", "True").is_none() && spec["suspend"] != true)
            .then(|| "it has not finished".into()),
        "Pod" if status["phase"] == "Failed" => Some("it failed".into()),
        "Pod" => (status["phase"] != "Succeeded" && !pod::is_ready(live)).then(|| "it is not ready".into()),
        _ if !is_observed(live) => Some("its controller has not seen the change".into()),
        "Deployment" if spec["paused"] != true => short("updatedReplicas", replicas, "updated")
            .or_else(|| short("availableReplicas", replicas, "available"))
            .or_else(|| (count("replicas") > count("updatedReplicas")).then(|| "old pods are still running".into())),
        "StatefulSet" => {
            let held = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or_default();
            short("readyReplicas", replicas, "ready")
                .or_else(|| short("updatedReplicas", replicas - held, "updated").filter(|_| rolls))
                .or_else(|| (count("replicas") > replicas).then(|| "its surplus pods have not gone".into()))
        }
        "DaemonSet" => {
            let nodes = count("desiredNumberScheduled");
            short("numberAvailable", nodes, "available")
                .or_else(|| short("updatedNumberScheduled", nodes, "updated").filter(|_| rolls))
        }
        _ => short("availableReplicas", replicas, "available"),
    }
}
