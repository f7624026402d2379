//! What is special about some kinds.

use podless_helm::manifest::{CRD, condition, text};
use serde_json::Value;

pub const TTL: &str = "ttlSecondsAfterFinished";
/// The field of a `StatefulSet` that says when Kubernetes deletes its claims.
pub const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";

/// Whether deleting it destroys data.
pub fn holds_data(body: &Value) -> bool {
    is_data(body) || body["spec"][RETENTION]["whenDeleted"] == "Delete"
}

/// Whether it is never deleted to be created again. A `StatefulSet` may be, since it then leaves its claims.
pub fn is_data(body: &Value) -> bool {
    matches!(text(&body["kind"]), "PersistentVolumeClaim" | "PersistentVolume" | "Namespace" | CRD)
}

pub fn is_deleting(live: &Value) -> bool {
    live["metadata"]["deletionTimestamp"].is_string()
}

/// Whether a Job or a Pod has succeeded; `None` while it has not finished.
pub fn outcome(live: &Value) -> Option<bool> {
    match text(&live["status"]["phase"]) {
        "Succeeded" => Some(true),
        "Failed" => Some(false),
        _ => condition(live, "Complete", "True").map(|_| true).or(condition(live, "Failed", "True").map(|_| false)),
    }
}

pub fn created_at(live: &Value) -> jiff::Timestamp {
    text(&live["metadata"]["creationTimestamp"]).parse().unwrap_or_default()
}

/// Keeps a Job from expiring, so that its outcome cannot be missed.
pub fn withhold_ttl(body: &mut Value) {
    if let Some(Value::Object(spec)) = body.get_mut("spec") {
        spec.remove(TTL);
    }
}
