//! A chart's JSON Schema for its values. Nothing is ever fetched.

use std::collections::BTreeSet;

use podless_core::util::text::decode;
use serde_json::{Value, json};

/// The default allows everything.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    json: Option<Value>,
    /// It refers to other schemas, so only Helm knows all that it refuses.
    pub is_partial: bool,
}

impl From<Value> for Schema {
    fn from(mut json: Value) -> Self {
        Self { is_partial: localise(&mut json), json: Some(json) }
    }
}

impl Schema {
    /// A chart's schema. One that cannot be read allows everything: judging the chart is Helm's job.
    pub fn from_json(text: &[u8]) -> Self {
        decode(text).and_then(|text| serde_json::from_str::<Value>(&text).ok()).map(Self::from).unwrap_or_default()
    }

    /// `None` if the chart has no schema that can be read.
    pub fn json(&self) -> Option<&Value> {
        self.json.as_ref()
    }

    /// Whether setting this top-level value raises an objection that was not there without it.
    pub fn allows(&self, name: &str, value: &Value) -> bool {
        let Some(schema) = &self.json else { return true };
        // Helm reads a schema that names no draft as the newest, but many are written in draft 7's dialect.
        let Ok(validator) = jsonschema::draft202012::new(schema).or_else(|_| jsonschema::draft7::new(schema)) else {
            return schema["additionalProperties"] != false || schema["properties"].get(name).is_some();
        };
        let objections = |values: &Value| -> BTreeSet<_> {
            validator.iter_errors(values).map(|error| error.evaluation_path().to_string()).collect()
        };
        objections(&json!({name: value})).is_subset(&objections(&json!({})))
    }
}

/// Drops whatever would have to be fetched: references to other documents, and the meta-schema.
///
/// Returns whether there was such a reference.
fn localise(schema: &mut Value) -> bool {
    let (mut pending, mut is_partial) = (vec![schema], false);
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(fields) => {
                if fields.get("$ref").and_then(Value::as_str).is_some_and(|target| !target.starts_with('#')) {
                    is_partial = fields.remove("$ref").is_some();
                }
                fields.retain(|name, value| name != "$schema" || !value.is_string());
                pending.extend(fields.values_mut());
            }
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    is_partial
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_left_out_only_where_it_would_be_refused() {
        for (schema, allowed) in [
            ("not json", true),
            (r#"{"required": ["image"]}"#, true),
            (r#"{"additionalProperties": false}"#, false),
            (r#"{"additionalProperties": false, "required": ["image"], "properties": {"image": {}}}"#, false),
            (r#"{"additionalProperties": false, "properties": {"sourceRegistry": {"type": "string"}}}"#, true),
            (r#"{"properties": {"sourceRegistry": {"type": "object"}}}"#, false),
            (r#"{"unevaluatedProperties": false}"#, false),
            (r##"{"$ref": "#/$defs/values", "$defs": {"values": {"additionalProperties": false}}}"##, false),
            (r#"{"$schema": "http://json-schema.org/schema#", "additionalProperties": false}"#, false),
            (r#"{"additionalProperties": false, "properties": {"a": {"items": [{}]}}}"#, false),
            (r#"{"additionalProperties": false, "properties": {"a": {"$ref": "http://127.0.0.1:1/s#/a"}}}"#, false),
            (r#"{"additionalProperties": false, "properties": {"a": {"type": "nonsense"}}}"#, false),
        ] {
            assert_eq!(Schema::from_json(schema.as_bytes()).allows("sourceRegistry", &json!("r")), allowed, "{schema}");
        }
    }
}
