//! Whether an apply would change an object. Where the facts do not settle that, a dry run does.

use podless_helm::{
    crd,
    manifest::{CRD, HELM_MANAGER, items, text},
    object::Object,
};
use serde_json::Value;

use crate::facts::{Context, Found};

const BOOKKEEPING: [&str; 3] = ["managedFields", "resourceVersion", "generation"];

#[derive(Debug, PartialEq)]
pub(crate) enum Guess {
    Unchanged,
    /// It changes, in a way that needs no preparation and cannot touch an immutable field.
    Changed,
    NeedsTrial,
}

/// `sent` is the object as it would be applied.
pub(crate) fn guess(context: &Context, found: &Found, sent: &Object, live: &Value) -> Guess {
    let mut writers = items(&live["metadata"]["managedFields"]).filter(|entry| text(&entry["subresource"]).is_empty());
    let is_ours_alone = writers.all(|entry| entry["manager"] == HELM_MANAGER && entry["operation"] == "Apply");
    let is_as_before = |field: &str| {
        let is_same = |earlier: &Value| earlier[field] == found.object.body[field];
        found.deployed.is_some() && found.earlier().all(is_same) && holds(&live[field], &sent.body[field])
    };
    let fields = || found.earlier().chain([&sent.body]).filter_map(Value::as_object).flat_map(|body| body.keys());
    // Most kinds ignore a manifest's status, but a custom resource with no subresource for it does not.
    let has_same_status = found.earlier().all(|earlier| earlier["status"] == found.object.body["status"]);
    let only_changes = |part: &str| {
        has_same_status && fields().all(|field| [part, "metadata", "status"].contains(&&**field) || is_as_before(field))
    };
    let differs = |part: &str| {
        sent.body[part]
            .as_object()
            .is_some_and(|wanted| wanted.iter().any(|(key, it)| it.is_string() && live[part][key] != *it))
    };
    let has_new_labels = sent.body["metadata"]["labels"].as_object().is_some_and(|labels| {
        labels.iter().any(|(label, value)| value.is_string() && live["metadata"]["labels"][label] != *value)
    });
    match found.kind() {
        // A dry run of a CRD takes the API server as long as the write: about a second for each megabyte.
        CRD if crd::is_current(&sent.body, live) => Guess::Unchanged,
        _ if is_ours_alone && !context.has_failures && is_as_before("metadata") && only_changes("") => Guess::Unchanged,
        CRD if has_new_labels => Guess::Changed,
        // An attempt that is resumed, or one before it, may have written the new spec already.
        CRD if context.began.is_none()
            && !context.has_failures
            && found.deployed.as_ref().is_some_and(|it| it["spec"] != sent.body["spec"]) =>
        {
            Guess::Changed
        }
        _ if context.was_client_side || !is_ours_alone => Guess::NeedsTrial,
        "ConfigMap" if live["immutable"] != true && differs("data") => Guess::Changed,
        "Deployment" | "DaemonSet" | "StatefulSet"
            if only_changes("spec")
                && found.earlier().all(|earlier| without_programs(earlier) == without_programs(&found.object.body))
                && found.deployed.as_ref().is_some_and(|it| holds(&live["spec"], &it["spec"]))
                && !holds(&live["spec"], &sent.body["spec"]) =>
        {
            Guess::Changed
        }
        _ if has_new_labels && only_changes("") => Guess::Changed,
        _ => Guess::NeedsTrial,
    }
}

/// A workload's spec without its containers' images and arguments. The API server takes those as they are written.
fn without_programs(body: &Value) -> Value {
    let mut spec = body["spec"].clone();
    let containers = spec.pointer_mut("/template/spec/containers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
        container.retain(|field, _| !matches!(field.as_str(), "image" | "args" | "command"));
    }
    spec
}

/// Whether the live value has all that is wanted. The API server stores no empty values, and adds its defaults.
fn holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        (Value::Null | Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, it)| holds(&live[name], it))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| holds(live, wanted))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, Value::String(wanted)) => wanted.is_empty(),
        _ => live == wanted,
    }
}

/// Whether two forms of an object differ in anything but who owns their fields.
pub(crate) fn differ(one: &Value, other: &Value) -> bool {
    let differs_in = |one: &Value, other: &Value, skipped: &[&str]| {
        let mut fields = [one, other].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        fields.any(|field| !skipped.contains(&&**field) && one[field] != other[field])
    };
    differs_in(one, other, &["metadata"]) || differs_in(&one["metadata"], &other["metadata"], &BOOKKEEPING)
}

/// The fields that a manager holds by applying them.
pub(crate) fn applied_fields<'a>(object: &'a Value, manager: &str) -> Option<&'a Value> {
    let is_its = |entry: &&Value| entry["manager"] == manager && entry["operation"] == "Apply";
    items(&object["metadata"]["managedFields"]).find(is_its).map(|entry| &entry["fieldsV1"])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_dry_run_is_left_out_only_where_the_facts_settle_it() {
        use Guess::{Changed, NeedsTrial, Unchanged};
        let edited = |patch: &Value| {
            let mut body = json!({"kind": "Service", "metadata": {"labels": {"v": "1"}}, "spec": {"ports": [{"port": 80}], "a": ""}});
            json_patch::merge(&mut body, patch);
            body
        };
        let (same, theirs) =
            (json!({}), json!({"metadata": {"managedFields": [{"manager": "kubectl", "operation": "Update"}]}}));
        let (label, port) = (json!({"metadata": {"labels": {"v": "2"}}}), json!({"spec": {"ports": [{"port": 81}]}}));
        for (case, wanted, live, expected) in [
            ("nothing changed", &same, &same, Unchanged),
            ("the API server added a default", &same, &json!({"spec": {"type": "ClusterIP", "a": null}}), Unchanged),
            ("someone else wrote to it", &same, &theirs, NeedsTrial),
            ("someone removed a field", &same, &json!({"spec": {"ports": null}}), NeedsTrial),
            ("only a label changes", &label, &same, Changed),
            ("the spec changes", &port, &same, NeedsTrial),
            ("a field is dropped", &json!({"spec": {"ports": null}}), &same, NeedsTrial),
            ("a label is dropped", &json!({"metadata": {"labels": null}}), &same, NeedsTrial),
            ("a section is dropped", &json!({"spec": null}), &same, NeedsTrial),
        ] {
            let object = Object::unlocated(edited(wanted), "ns");
            let found = Found { object: object.clone(), deployed: Some(edited(&same)), ..Found::default() };
            assert_eq!(guess(&Context::default(), &found, &object, &edited(live)), expected, "{case}");
        }
    }
}
