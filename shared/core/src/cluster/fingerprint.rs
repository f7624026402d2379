//! Short digests by which a scan recognises objects, so that a record need not hold their names or their contents.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// A number of this size stays exact in every reader of JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(parts: &Value) -> Self {
        let digest = Sha256::digest(parts.to_string());
        Self(digest.iter().take(5).fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// Changes when an object is edited, replaced or being deleted, but not with its status or with autoscaling.
    ///
    /// An edit shows in the managed fields, since it changes its manager's time, or takes a field from another manager.
    pub fn of_state(metadata: &Value) -> Self {
        let entries = || metadata["managedFields"].as_array().into_iter().flatten();
        let is_autoscaler = |entry: &&Value| entry["subresource"] == "scale" && entry["manager"] != "kubectl";
        let edits: Vec<_> = entries().filter(|it| it["subresource"] != "status" && !is_autoscaler(it)).collect();
        let version = match (edits.is_empty(), entries().any(|entry| is_autoscaler(&entry))) {
            (true, _) => &metadata["resourceVersion"],
            (false, true) => &Value::Null,
            (false, false) => &metadata["generation"],
        };
        Self::of(&json!([metadata["uid"], metadata["deletionTimestamp"], version, edits]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_edit_changes_the_fingerprint_of_a_state() {
        let entry = |manager: &str, subresource: Option<&str>, time: u8| json!({"manager": manager, "subresource": subresource, "time": time, "fieldsV1": {"f:spec": {}}});
        let state = |uid: &str, generation: u8, others: &[Value]| {
            let entries = [&[entry("helm", None, 1)], others].concat();
            Fingerprint::of_state(&json!({"uid": uid, "generation": generation, "managedFields": entries}))
        };
        let scaled = |manager| [entry(manager, Some("scale"), 0)];
        let (plain, autoscaled) = (state("a", 1, &[]), state("a", 2, &scaled("kube-controller-manager")));
        assert_eq!(plain, state("a", 1, &[entry("kube-controller-manager", Some("status"), 2)]));
        assert_eq!(autoscaled, state("a", 3, &scaled("kube-controller-manager")));
        assert_ne!(plain, state("b", 1, &[]));
        assert_ne!(plain, state("a", 1, &[entry("kubectl-edit", None, 2)]));
        assert_ne!(state("a", 2, &scaled("kubectl")), state("a", 3, &scaled("kubectl")));
    }
}
