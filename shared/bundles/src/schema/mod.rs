//! The JSON Schema that a bundle gives for a Package's config.

use jsonschema::Draft;
use podless_helm::{
    packed::{FILE_LIMIT, pack, unpack},
    values::{Schema, Values},
};
use serde_json::Value;

mod relax;
mod wording;

/// Without a schema, every config is allowed.
#[derive(Default)]
pub struct ConfigSchema(Schema);

impl ConfigSchema {
    /// Reads the `schema` of a bundle's entry.
    pub fn unpack(packed: &str) -> Result<Self, String> {
        if packed.is_empty() {
            return Ok(Self::default());
        }
        let schema = Schema::from_json(&unpack(packed.as_bytes(), FILE_LIMIT).map_err(|error| error.to_string())?);
        schema.json().is_some().then_some(Self(schema)).ok_or_else(|| "it is not JSON".into())
    }

    /// A chart's schema as a bundle's entry can carry it; empty if nothing usable is left.
    pub fn pack(chart: &Schema) -> String {
        let relaxed = Self(chart.json().cloned().map(relax::for_config).map(Schema::from).unwrap_or_default());
        let usable =
            relaxed.0.json().filter(|_| relaxed.violations(&Values::new()).is_ok_and(|found| found.is_empty()));
        usable.and_then(|schema| pack(schema.to_string().as_bytes()).ok()).unwrap_or_default()
    }

    /// Whether this top-level value may be set.
    pub fn allows(&self, name: &str, value: &Value) -> bool {
        self.0.allows(name, value)
    }

    /// What is wrong with a config, as `FIELD: MESSAGE`. No value is quoted. Fails if the schema itself is wrong.
    pub fn violations(&self, config: &Values) -> Result<Vec<String>, String> {
        let Some(schema) = self.0.json() else { return Ok(Vec::new()) };
        // Whether a format is enforced depends on the draft, which a bundle's schema does not name. Helm decides.
        let schema = relax::for_draft_7(schema.clone());
        let build = |draft| jsonschema::options().with_draft(draft).should_validate_formats(false).build(&schema);
        let validator = build(Draft::Draft7).or_else(|error| build(Draft::Draft4).map_err(|_| error));
        let (validator, config) = (validator.map_err(|error| error.masked().to_string())?, without_nulls(config));
        Ok(validator.iter_errors(&config).flat_map(|error| wording::violations(&error)).collect())
    }
}

/// To Helm, a null is no value but an order to drop the chart's default.
fn without_nulls(values: &Values) -> Value {
    let kept = values.iter().filter(|(_, value)| !value.is_null());
    kept.map(|(name, value)| (name.clone(), value.as_object().map_or_else(|| value.clone(), without_nulls))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bundles_schema_leaves_to_helm_what_the_defaults_could_satisfy() {
        let chart = r##"{"required": ["image"], "additionalProperties": false, "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
            "properties": {"image": {"$ref": "#/$defs/image"}, "required": {"type": "boolean", "description": "long"}},
            "$defs": {"image": {"required": ["tag"], "properties": {"name": {"type": "string"}}}}}"##;
        let schema = ConfigSchema::unpack(&ConfigSchema::pack(&Schema::from_json(chart.as_bytes()))).unwrap();
        for (config, violations) in [
            (json!({}), 0),
            (json!({"image": {"name": "a"}}), 0),
            (json!({"image": {"name": 1}, "required": 1, "typo": 1}), 3),
        ] {
            assert_eq!(schema.violations(config.as_object().unwrap()).unwrap().len(), violations, "{config}");
        }
        assert_eq!(ConfigSchema::pack(&Schema::from_json(br#"{"type": "nonsense"}"#)), "");
    }
}
