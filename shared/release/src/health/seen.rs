//! The facts that one object is judged by.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use podless_helm::{health_check::HealthCheck, manifest::text};
use serde_json::Value;

/// How often each container that has ever restarted had done so at some time, by a digest of its pod's UID and its name.
pub type Restarts = BTreeMap<podless_core::cluster::Fingerprint, i64>;

#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub live: &'a Value,
    /// A workload's own pods. Without them, a workload is judged by its status alone.
    pub pods: Option<&'a [Value]>,
    /// The names of the nodes that are not ready.
    pub lost_nodes: &'a BTreeSet<String>,
    /// What the last Event says that tells of a pod which could not be created.
    pub refusal: Option<&'a str>,
    /// The conditions that a custom resource's CRD has printer columns for.
    pub printed: &'a [String],
    pub check: Option<&'a HealthCheck>,
    /// In a soak: the restarts at its beginning.
    pub restarts_before: Option<&'a Restarts>,
}

impl<'a> Seen<'a> {
    pub fn only(live: &'a Value) -> Self {
        static NONE: BTreeSet<String> = BTreeSet::new();
        Self { live, pods: None, lost_nodes: &NONE, refusal: None, printed: &[], check: None, restarts_before: None }
    }

    pub(super) fn is_on_lost_node(&self, pod: &Value) -> bool {
        self.lost_nodes.contains(text(&pod["spec"]["nodeName"]))
    }
}

pub(super) fn is_workload(body: &Value) -> bool {
    matches!(
        (text(&body["apiVersion"]), text(&body["kind"])),
        ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch/v1", "Job") | ("v1", "Pod")
    )
}

/// When a condition took on its status.
pub(super) fn since(condition: &Value) -> Option<Timestamp> {
    text(&condition["lastTransitionTime"]).parse().ok()
}
