//! Reads back a chart that podless made of plain manifests, so that installing it needs no Helm process.
//!
//! Each numbered file of such a chart is one object in JSON. The only template actions in it stand for a value: either
//! a whole one, or one within a string. Real Helm renders the same chart to the same objects.

use std::collections::BTreeMap;

use podless_core::ObjectRef;
use serde_json::Value;

use super::each_file;
use crate::{
    manifest::{CRD, identity},
    values::Values,
};

/// The version that every such chart has.
pub const VERSION: &str = "0.0.0";

const ACTION_START: &str = "{{ index .Values \"";
const WHOLE_END: &str = " | toJson }}";
const TEXT_END: &str = r#" | toJson | trimPrefix "\"=" | trimSuffix "\"" }}"#;

/// What a cluster adds to an object. It means nothing to another cluster, which would refuse some of it.
const SAVED_FIELDS: [&str; 6] =
    ["uid", "resourceVersion", "managedFields", "creationTimestamp", "generation", "selfLink"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The action that stands for the value of this key, in the place of a JSON value.
pub fn whole(key: &str) -> String {
    format!("{ACTION_START}{key}\"{WHOLE_END}")
}

/// The action that stands for the value of this key within a JSON string. The value must start with `=`, which is cut.
pub fn within_text(key: &str) -> String {
    format!("{ACTION_START}{key}\"{TEXT_END}")
}

pub struct Plain {
    pub metadata: Value,
    /// The text of each object, in the order of the manifests.
    templates: Vec<String>,
}

impl Plain {
    /// `None` for any other chart.
    pub(super) fn read(archive: &[u8], metadata: &[u8]) -> Option<Self> {
        let metadata = serde_json::from_slice::<Value>(metadata).ok().filter(|it| it["version"] == VERSION)?;
        let (mut templates, mut is_plain) = (BTreeMap::new(), true);
        let see = |path: &str, content: Vec<u8>| {
            let name = path.strip_prefix("templates/").or(path.strip_prefix("crds/"));
            let number = name.and_then(|name| name.strip_suffix(".yaml")?.parse::<u32>().ok());
            match number.zip(String::from_utf8(content).ok()) {
                Some((number, text)) if fill(&text, &Values::new()).is_some() => drop(templates.insert(number, text)),
                _ => is_plain = false,
            }
        };
        each_file(archive, |path| path != "Chart.yaml", see).ok()?;
        is_plain.then(|| Self { metadata, templates: templates.into_values().collect() })
    }

    fn objects(&self, values: &Values) -> impl Iterator<Item = Value> {
        self.templates.iter().filter_map(|template| fill(template, values)).map(as_written)
    }

    /// CRDs are applied like the files of a chart's `crds/`, so that they stay out of the record.
    pub fn crds(&self, values: &Values) -> Vec<Value> {
        self.objects(values).filter(|body| body["kind"] == CRD).collect()
    }

    /// Each object's kind and name, with variables as they are written; its text; and the keys of the values in it.
    pub fn outlines(&self) -> impl Iterator<Item = (String, &str, Vec<String>)> {
        self.templates.iter().map(|template| {
            let keys = template.split(ACTION_START).skip(1).filter_map(|part| Some(part.split_once('"')?.0.to_owned()));
            let keys: Vec<_> = keys.collect();
            let written = |key: &String| match key.split_once(' ') {
                Some((variable, _)) => (key.clone(), format!("=${{{variable}}}").into()),
                None => (key.clone(), format!("${{{key}}}").into()),
            };
            let body = fill(template, &keys.iter().map(written).collect()).unwrap_or_default();
            let [_, kind, namespace, name] = identity(&body, "");
            (ObjectRef::new(kind, namespace, name).to_string(), template.as_str(), keys)
        })
    }

    /// The objects of the release itself.
    pub fn others(&self, values: &Values) -> Vec<Value> {
        self.objects(values).filter(|body| body["kind"] != CRD).collect()
    }
}

/// `None` if the text has any other action, or is not an object in JSON.
fn fill(template: &str, values: &Values) -> Option<Value> {
    let mut parts = template.split(ACTION_START);
    let mut json = parts.next().filter(|text| !text.contains("{{"))?.to_owned();
    for part in parts {
        let (key, rest) = part.split_once('"')?;
        let value = values.get(key).unwrap_or(&Value::Null).to_string();
        let (value, rest) = match rest.strip_prefix(WHOLE_END) {
            Some(rest) => (&*value, rest),
            None => (
                value.strip_prefix("\"=").and_then(|it| it.strip_suffix('"')).unwrap_or(&value),
                rest.strip_prefix(TEXT_END)?,
            ),
        };
        json.extend([value, Some(rest).filter(|text| !text.contains("{{"))?]);
    }
    serde_json::from_str(&json).ok().filter(Value::is_object)
}

/// Drops what a manifest has only because it was saved from a cluster.
fn as_written(mut body: Value) -> Value {
    if let Some(Value::Object(annotations)) = body.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
        metadata.retain(|field, _| !SAVED_FIELDS.contains(&field.as_str()));
    }
    body.as_object_mut().map(|fields| fields.remove("status"));
    body
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_two_actions_are_filled_in() {
        let values = Values::from_iter([("n".into(), json!([1])), ("t".into(), json!("=a\"{{ b }}"))]);
        let ours = format!(r#"{{"list": {}, "text": "<{}>"}}"#, whole("n"), within_text("t"));
        assert_eq!(fill(&ours, &values), Some(json!({"list": [1], "text": "<a\"{{ b }}>"})));
        for other in [r#"{"a": "{{ .Release.Name }}"}"#, r#"{"a": {{ index .Values "n" | quote }}}"#, "a: 1", "[]"] {
            assert_eq!(fill(other, &values), None, "{other}");
        }
    }

    #[test]
    fn what_a_cluster_added_is_dropped() {
        let metadata = json!({"name": "a", "uid": "1", "resourceVersion": "2", "managedFields": [], "annotations": {LAST_APPLIED: "{}", "b": "c"}});
        let saved = json!({"metadata": metadata, "data": {"status": "kept"}, "status": {}});
        assert_eq!(
            as_written(saved),
            json!({"metadata": {"name": "a", "annotations": {"b": "c"}}, "data": {"status": "kept"}})
        );
    }
}
