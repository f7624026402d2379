//! What a kubelet and the node lifecycle controller would make of a Node. Any Node that someone creates is played.

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{ANNOTATION, UnknownWord, time};
use crate::ADDRESS;

/// The API server puts this taint on every new node.
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const CORDONED: &str = "node.kubernetes.io/unschedulable";

/// The writes are merge patches.
#[derive(Debug, PartialEq)]
pub enum Step {
    Leave,
    PatchStatus(Value),
    Patch(Value),
}

/// Whether the node's annotation lets it live.
pub fn is_alive(node: &Node) -> Result<bool, UnknownWord> {
    match node.annotations().get(ANNOTATION).map(String::as_str) {
        None | Some("run") => Ok(true),
        Some("unready") => Ok(false),
        Some(word) => Err(UnknownWord::OnNode(word.into())),
    }
}

pub fn is_ready(node: &Node) -> bool {
    readiness(node) == Some("True")
}

fn readiness(node: &Node) -> Option<&str> {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.find(|condition| condition.type_ == "Ready").map(|condition| condition.status.as_str())
}

/// The status comes first, so that no pod is scheduled on a node that has not reported yet.
pub fn next_step(node: &Node, kubelet_version: &str, now: i64) -> Step {
    let is_alive = is_alive(node).unwrap_or(true);
    let (ready, reason, message) = if is_alive {
        ("True", "KubeletReady", "kubelet is posting ready status")
    } else {
        ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
    };
    if readiness(node) != Some(ready) {
        let capacity = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
        return Step::PatchStatus(json!({"status": {
            "conditions": [{"type": "Ready", "status": ready, "reason": reason, "message": message,
                "lastHeartbeatTime": time(now), "lastTransitionTime": time(now)}],
            "addresses": [{"type": "InternalIP", "address": ADDRESS}],
            "capacity": capacity,
            "allocatable": capacity,
            "nodeInfo": {"kubeletVersion": kubelet_version, "operatingSystem": "linux", "architecture": "amd64",
                "containerRuntimeVersion": "played://1"},
        }}));
    }

    let mut labels = node.labels().clone();
    for (label, value) in [("os", "linux"), ("arch", "amd64"), ("hostname", &node.name_any())] {
        labels.entry(format!("kubernetes.io/{label}")).or_insert_with(|| value.into());
    }
    let spec = node.spec.clone().unwrap_or_default();
    let before = spec.taints.unwrap_or_default();
    let mut taints = before.clone();
    for (key, effect, is_wanted) in [
        (NOT_READY, "NoSchedule", false),
        (UNREACHABLE, "NoSchedule", !is_alive),
        (UNREACHABLE, "NoExecute", !is_alive),
        (CORDONED, "NoSchedule", spec.unschedulable == Some(true)),
    ] {
        let is_meant = |taint: &Taint| taint.key == key && taint.effect == effect;
        if !is_wanted {
            taints.retain(|taint| !is_meant(taint));
        } else if !taints.iter().any(is_meant) {
            taints.push(Taint { key: key.into(), effect: effect.into(), time_added: time(now), value: None });
        }
    }
    if (&labels, &taints) == (node.labels(), &before) {
        return Step::Leave;
    }
    Step::Patch(json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}))
}
