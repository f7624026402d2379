//! A chart's schema judges the config merged over the chart's defaults. A bundle's judges the config alone.

use serde_json::{Map, Value};

/// Keywords whose verdict the defaults could change.
const NEED_DEFAULTS: [&str; 11] = [
    "required",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "minProperties",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
/// These only take up room, and a bundle must fit in etcd twice over.
const ANNOTATIONS: [&str; 5] = ["description", "title", "default", "examples", "$comment"];

/// Drops keywords and adds none, so it never refuses a config that Helm would accept.
pub fn for_config(schema: Value) -> Value {
    edit_each(schema, |keywords| {
        keywords.retain(|keyword, _| {
            !NEED_DEFAULTS.contains(&keyword.as_str()) && !ANNOTATIONS.contains(&keyword.as_str())
        });
    })
}

/// Later drafts narrow these keywords with others that draft 7 does not know, so it would refuse too much.
pub fn for_draft_7(schema: Value) -> Value {
    edit_each(schema, |keywords| {
        for (keyword, narrowed_by) in [("items", "prefixItems"), ("contains", "minContains")] {
            if keywords.contains_key(narrowed_by) {
                keywords.remove(keyword);
            }
        }
    })
}

fn edit_each(mut schema: Value, edit: impl Fn(&mut Map<String, Value>)) -> Value {
    let mut pending = vec![&mut schema];
    while let Some(schema) = pending.pop() {
        let Some(keywords) = schema.as_object_mut() else { continue };
        edit(keywords);
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                ("properties" | "patternProperties" | "definitions" | "$defs", Value::Object(named)) => {
                    pending.extend(named.values_mut());
                }
                ("allOf" | "items", Value::Array(several)) => pending.extend(several),
                ("items" | "additionalItems" | "additionalProperties", one) => pending.push(one),
                _ => {}
            }
        }
    }
    schema
}
