//! What a change to a `StatefulSet` does to its pods and claims, which no diff shows. `old` and `new` are its specs.

use podless_core::ObjectRef;
use podless_helm::manifest::items;
use serde_json::Value;

/// Kubernetes deletes the claims of the pods that a `StatefulSet` loses, if its policy says so.
pub fn scaled_away(name: &ObjectRef, old: &Value, new: &Value) -> Option<String> {
    let (before, after) = (old["replicas"].as_i64()?, new["replicas"].as_i64()?);
    let deletes = new["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete" && claims(new).next().is_some();
    (deletes && after < before)
        .then(|| format!("scales {name} from {before} to {after}, which deletes the claims of the pods that go"))
}

/// One that is recreated leaves its pods and claims to its replacement, which takes them as they are, or cannot.
pub fn left_behind(name: &ObjectRef, old: &Value, new: &Value) -> Option<String> {
    let names = |spec| claims(spec).map(|claim| &claim["metadata"]["name"]);
    let storage = |spec| {
        claims(spec).flat_map(|claim| ["resources", "storageClassName", "accessModes"].map(|it| &claim["spec"][it]))
    };
    let blocks = "so its old pods will block the new ones until you delete them";
    if old["selector"] != new["selector"] {
        Some(format!("{name} gets a new selector, {blocks}"))
    } else if !names(old).eq(names(new)) {
        Some(format!("{name} gets other claims, {blocks}"))
    } else if !storage(old).eq(storage(new)) {
        Some(format!(
            "{name} asks for other storage, but the claims that exist keep their size, class and access modes"
        ))
    } else {
        None
    }
}

fn claims(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["volumeClaimTemplates"])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claim(name: &str, size: &str) -> Value {
        json!([{"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": size}}}}])
    }

    /// What `judge` says of three pods with a claim each, which get this merge patch.
    fn said(judge: fn(&ObjectRef, &Value, &Value) -> Option<String>, patch: &Value) -> Option<String> {
        let old = json!({"replicas": 3, "selector": {"matchLabels": {"a": "b"}}, "volumeClaimTemplates": claim("data", "1Gi"),
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
        let mut new = old.clone();
        json_patch::merge(&mut new, patch);
        judge(&ObjectRef::new("StatefulSet", "ns", "db"), &old, &new)
    }

    #[test]
    fn fewer_pods_are_a_hazard_only_if_their_claims_go_too() {
        for (patch, is_hazard) in [
            (json!({"replicas": 2}), true),
            (json!({"replicas": 0}), true),
            (json!({}), false),
            (json!({"replicas": 4}), false),
            (json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}}), false),
            (json!({"replicas": 2, "volumeClaimTemplates": null}), false),
        ] {
            assert_eq!(said(scaled_away, &patch).is_some(), is_hazard, "{patch}");
        }
    }

    #[test]
    fn what_a_replacement_cannot_change_is_noted() {
        for (patch, expected) in [
            (json!({"selector": {"matchLabels": {"a": "c"}}}), "a new selector"),
            (json!({"volumeClaimTemplates": claim("other", "1Gi")}), "other claims"),
            (json!({"volumeClaimTemplates": claim("data", "2Gi")}), "keep their size"),
        ] {
            assert!(said(left_behind, &patch).is_some_and(|note| note.contains(expected)), "{patch}");
        }
        assert_eq!(said(left_behind, &json!({"serviceName": "other"})), None);
    }
}
