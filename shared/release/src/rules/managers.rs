//! Hands fields over to Helm's server-side apply, which removes only those that it holds itself.
//!
//! Forcing an upgrade settles conflicts, but a field that the chart no longer renders would stay for as long as another
//! manager holds it.

use podless_helm::{
    manifest::{HELM_MANAGER, is_helm_manager, items, text},
    values::merge,
};
use serde_json::{Value, json};

use crate::gitops;

/// The managers of the commands that make an object, as opposed to editing it.
const KUBECTL: [&str; 4] = ["kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace"];

/// Who may hold fields that are the release's, beside Helm under any of its names.
#[derive(Clone, Copy, PartialEq)]
pub enum Predecessor {
    Nobody,
    /// Any program that used Helm's library, which shows by its holding Helm's annotation.
    HelmLibrary,
    GitOps,
}

/// The new `managedFields`; `None` if there is nothing to do. `secret_keys` are keys of `data` that Helm is to hold too.
pub fn handed_over(entries: &Value, predecessor: Predecessor, secret_keys: &[String]) -> Option<Vec<Value>> {
    let is_helms = |entry: &Value| {
        let marked_it = entry["fieldsV1"]["f:metadata"]["f:annotations"].get("f:meta.helm.sh/release-name").is_some();
        let is_predecessor = match predecessor {
            Predecessor::Nobody => false,
            Predecessor::HelmLibrary => marked_it,
            Predecessor::GitOps => gitops::is_field_manager(text(&entry["manager"])),
        };
        text(&entry["subresource"]).is_empty() && (is_helm_manager(text(&entry["manager"])) || is_predecessor)
    };
    let (helms, mut others): (Vec<_>, Vec<_>) = items(entries).cloned().partition(is_helms);
    if secret_keys.is_empty()
        && helms.iter().all(|entry| entry["manager"] == HELM_MANAGER && entry["operation"] == "Apply")
    {
        return None;
    }
    let mut merged = helms.iter().max_by_key(|entry| text(&entry["time"]))?.clone();
    let mut fields = serde_json::Map::new();
    // Another API version's paths mean nothing in this one.
    for entry in helms.iter().filter(|entry| entry["apiVersion"] == merged["apiVersion"]) {
        merge(&mut fields, entry["fieldsV1"].as_object().cloned().unwrap_or_default());
    }
    for key in secret_keys {
        fields.entry("f:data").or_insert(json!({}))[format!("f:{key}")] = json!({});
    }
    merged["manager"] = HELM_MANAGER.into();
    merged["operation"] = "Apply".into();
    merged["fieldsV1"] = fields.into();
    others.push(merged);
    Some(others)
}

/// For an object that was taken over: the entries once the `kubectl` that made it holds nothing that Helm holds too.
/// `None` if that is so already.
///
/// Shared fields would outlive the release's dropping them. The others must keep their manager, since the API server
/// deletes a whole map along with the last key that has one.
pub fn without_kubectl(entries: &[Value]) -> Option<Vec<Value>> {
    let helms = &entries.iter().find(|entry| entry["manager"] == HELM_MANAGER)?["fieldsV1"];
    let rest = |entry: &Value| {
        let mut entry = entry.clone();
        if KUBECTL.contains(&text(&entry["manager"])) && text(&entry["subresource"]).is_empty() {
            entry["fieldsV1"] = subtract(&entry["fieldsV1"], helms)?;
        }
        Some(entry)
    };
    Some(entries.iter().filter_map(rest).collect::<Vec<_>>()).filter(|rest| rest != entries)
}

/// `None` if no field is left. An item of a list goes whole, so that no part of it stays when the release drops it.
fn subtract(fields: &Value, helms: &Value) -> Option<Value> {
    let rest = |(name, inner): (&String, &Value)| match helms.get(name) {
        None => Some((name.clone(), inner.clone())),
        Some(_) if name.starts_with("k:") => None,
        Some(helms) => Some((name.clone(), subtract(inner, helms)?)),
    };
    let rest: serde_json::Map<_, _> = fields.as_object()?.iter().filter_map(rest).collect();
    rest.keys().any(|name| name != ".").then(|| rest.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: &Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields})
    }

    #[test]
    fn only_helms_fields_change_hands_and_only_once() {
        let data = |key: &str| json!({"f:data": {key: {}}});
        let stamp = json!({"f:metadata": {"f:annotations": {"f:meta.helm.sh/release-name": {}}}});
        let person = entry("kubectl-edit", "Update", &data("f:mine"));
        let before = json!([
            entry("terraform-provider-helm_v2.13.0_x5", "Update", &data("f:a")),
            entry("helm-controller", "Apply", &data("f:b")),
            entry("some-operator", "Update", &stamp),
            person,
        ]);
        let fields = json!({"f:data": {"f:a": {}, "f:b": {}}, "f:metadata": stamp["f:metadata"]});
        let after = handed_over(&before, Predecessor::HelmLibrary, &[]).unwrap();
        assert_eq!(after, [person, entry("helm", "Apply", &fields)]);
        assert_eq!(
            (
                handed_over(&after.into(), Predecessor::HelmLibrary, &[]),
                handed_over(&Value::Null, Predecessor::HelmLibrary, &[])
            ),
            (None, None)
        );
    }

    #[test]
    fn kubectl_loses_only_the_fields_that_helm_has_and_an_edit_by_hand_loses_none() {
        let shared = json!({"f:data": {"f:a": {}}, "f:ports": {"k:80": {".": {}}}});
        let [helm, edit] = ["helm", "kubectl-edit"].map(|manager| entry(manager, "Apply", &shared));
        let made = |fields| entry("kubectl-create", "Update", &fields);
        let before =
            made(json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:ports": {".": {}, "k:80": {"f:name": {}}}}));
        let after = vec![made(json!({"f:data": {".": {}, "f:b": {}}})), helm.clone(), edit.clone()];
        assert_eq!(without_kubectl(&[before.clone(), helm.clone(), edit.clone()]).as_ref(), Some(&after));
        assert_eq!(without_kubectl(&[made(shared), helm.clone()]), Some(vec![helm]));
        assert_eq!((without_kubectl(&after), without_kubectl(&[before, edit])), (None, None));
    }
}
