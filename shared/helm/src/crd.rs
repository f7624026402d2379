//! What a CRD lets its objects hold, and which chart wrote it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    chart::Identity,
    manifest::{items, set_metadata, text},
};

/// The chart that last wrote a CRD, as `NAME@VERSION`. For one in a release's manifest it may be left out.
const WRITER: &str = "packages.eks.amazonaws.com/chart";

/// Whether replacing `old` by `new` takes away a version or a field. The API server then drops it from every object.
pub fn loses(old: &Value, new: &Value) -> bool {
    // Most CRDs are unchanged, and comparing them is far quicker than listing their fields.
    old["spec"]["versions"] != new["spec"]["versions"] && !fields(old).is_subset(&fields(new))
}

/// Whether applying `wanted` would change nothing. The API server takes about a second for each megabyte to find that out.
pub fn is_current(wanted: &Value, live: &Value) -> bool {
    let kind = text(&wanted["spec"]["names"]["kind"]);
    let names = json!({"singular": kind.to_lowercase(), "listKind": format!("{kind}List")});
    let mut defaulted = json!({"conversion": {"strategy": "None"}, "names": names});
    json_patch::merge(&mut defaulted, &wanted["spec"]);
    // Many CRDs write this default out, and the API server does not store it.
    if defaulted["preserveUnknownFields"] == false {
        json_patch::merge(&mut defaulted, &json!({"preserveUnknownFields": null}));
    }
    // The note of the writer is not the chart's, so it may be there on top.
    let marks = |crd: &Value, section: &str| {
        let mut marks = crd["metadata"][section].as_object().cloned().unwrap_or_default();
        marks.retain(|name, _| name != WRITER || !wanted["metadata"][section][WRITER].is_null());
        marks
    };
    defaulted == live["spec"] && ["labels", "annotations"].iter().all(|it| marks(wanted, it) == marks(live, it))
}

pub fn served_versions(crd: &Value) -> impl Iterator<Item = &str> {
    items(&crd["spec"]["versions"]).filter(|version| version["served"] == true).map(|version| text(&version["name"]))
}

/// Whether the CRD serves this object's kind, in its API version.
pub fn serves(crd: &Value, body: &Value) -> bool {
    let (group, version) = text(&body["apiVersion"]).split_once('/').unwrap_or_default();
    crd["spec"]["group"] == group
        && crd["spec"]["names"]["kind"] == body["kind"]
        && served_versions(crd).any(|it| it == version)
}

/// The schema of one version; null if the CRD has no such version.
pub fn schema<'a>(crd: &'a Value, version: &str) -> &'a Value {
    let found = items(&crd["spec"]["versions"]).find(|it| it["name"] == version);
    found.map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
}

/// The path of the first field of a resource that the API server would drop under this schema.
pub fn pruned_field(resource: &Value, schema: &Value) -> Option<String> {
    pruned(resource, schema, true)
}

fn pruned(value: &Value, schema: &Value, is_resource: bool) -> Option<String> {
    let keeps_unknown = schema["x-kubernetes-preserve-unknown-fields"] == true;
    let in_field = |(name, field): (&String, &Value)| {
        let inner = schema["properties"].get(name).or(schema.get("additionalProperties"));
        match inner {
            _ if is_resource && matches!(name.as_str(), "apiVersion" | "kind" | "metadata") => None,
            Some(inner @ Value::Object(_)) => {
                let rest = pruned(field, inner, inner["x-kubernetes-embedded-resource"] == true)?;
                Some(format!(".{name}{rest}"))
            }
            _ if keeps_unknown || inner == Some(&Value::Bool(true)) => None,
            _ => Some(format!(".{name}")),
        }
    };
    match value {
        Value::Object(fields) => fields.iter().find_map(in_field),
        Value::Array(list) if schema["items"].is_object() => {
            let embeds = schema["items"]["x-kubernetes-embedded-resource"] == true;
            list.iter().find_map(|item| Some(format!("[]{}", pruned(item, &schema["items"], embeds)?)))
        }
        _ => None,
    }
}

/// Each version, and each path in its schema.
fn fields(crd: &Value) -> BTreeSet<String> {
    let (mut found, mut pending) = (BTreeSet::new(), Vec::new());
    for version in items(&crd["spec"]["versions"]) {
        let name = text(&version["name"]);
        found.extend((version["served"] == true).then(|| format!("{name} is served")));
        pending.push((name.to_owned(), &version["schema"]["openAPIV3Schema"]));
    }
    while let Some((path, schema)) = pending.pop() {
        let named = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, field)| (format!("{path}.{name}"), field));
        let others = ["items", "additionalProperties"].map(|keyword| (format!("{path}/{keyword}"), &schema[keyword]));
        pending.extend(named.chain(others.into_iter().filter(|(_, inner)| inner.is_object() || **inner == true)));
        found.extend((schema["x-kubernetes-preserve-unknown-fields"] == true).then(|| format!("{path}/any")));
        found.insert(path);
    }
    found
}

/// What a CRD's annotation says of the chart that last wrote it.
#[derive(Debug, PartialEq)]
pub enum Writer {
    NotAnnotated,
    /// podless could not tell which chart it was.
    Unknown,
    Chart(Identity),
}

pub fn noted_writer(crd: &Value) -> Writer {
    let Some(note) = crd["metadata"]["annotations"][WRITER].as_str() else { return Writer::NotAnnotated };
    let chart = |(name, version): (&str, &str)| Writer::Chart(Identity { name: name.into(), version: version.into() });
    note.split_once('@').map_or(Writer::Unknown, chart)
}

pub fn note_writer(crd: &mut Value, chart: Option<&Identity>) {
    let note = chart.map_or("unknown".into(), |chart| format!("{}@{}", chart.name, chart.version));
    set_metadata(crd, "annotations", WRITER, &note);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With one version, whose objects have a field for each letter.
    fn crd(letters: &str) -> Value {
        let fields: Value = letters.chars().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": {"items": {"properties": fields}}}}});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "a"},
            "spec": {"versions": [{"name": "v1", "served": true, "schema": schema}]}})
    }

    #[test]
    fn only_the_api_servers_defaults_may_differ_in_one_that_is_current() {
        let edited = |letters, patch: Value| {
            let mut crd = crd(letters);
            json_patch::merge(&mut crd, &json!({"spec": {"names": {"kind": "Widget"}}}));
            json_patch::merge(&mut crd, &patch);
            crd
        };
        let defaults =
            json!({"conversion": {"strategy": "None"}, "names": {"singular": "widget", "listKind": "WidgetList"}});
        let live = edited("ab", json!({"metadata": {"uid": "1"}, "spec": defaults}));
        for (letters, patch, expected) in [
            ("ab", json!({}), true),
            ("a", json!({}), false),
            ("abc", json!({}), false),
            ("ab", json!({"spec": {"names": {"shortNames": ["w"]}}}), false),
            ("ab", json!({"metadata": {"labels": {"a": "b"}}}), false),
        ] {
            assert_eq!(is_current(&edited(letters, patch.clone()), &live), expected, "{letters} {patch}");
        }
    }

    #[test]
    fn a_field_counts_as_used_only_if_a_resource_has_it() {
        let resource =
            |spec: Value| json!({"apiVersion": "a/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec});
        let (narrow, free) =
            (crd("a"), json!({"properties": {"spec": {"x-kubernetes-preserve-unknown-fields": true}}}));
        assert_eq!(pruned_field(&resource(json!([{"a": "1"}])), schema(&narrow, "v1")), None);
        assert_eq!(
            pruned_field(&resource(json!([{"a": "1"}, {"b": "2"}])), schema(&narrow, "v1")).unwrap(),
            ".spec[].b"
        );
        assert_eq!(pruned_field(&resource(json!({"b": {"c": 1}})), &free), None);
    }

    #[test]
    fn fields_versions_and_free_form_parts_can_be_lost() {
        let with = |field: &str, value: Value| {
            let mut crd = crd("a");
            json_patch::merge(&mut crd["spec"]["versions"][0], &json!({field: value}));
            crd
        };
        let free = with("schema", json!({"openAPIV3Schema": {"x-kubernetes-preserve-unknown-fields": true}}));
        for (old, new, lost) in [
            (crd("a"), crd("ab"), false),
            (crd("ab"), crd("ac"), true),
            (crd("a"), with("name", json!("v2")), true),
            (crd("a"), with("served", json!(false)), true),
            (free, crd("a"), true),
        ] {
            assert_eq!(loses(&old, &new), lost, "{old} to {new}");
        }
    }
}
