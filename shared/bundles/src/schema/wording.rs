//! Schema violations, with the common ones in the words that the original controller's users know.

use jsonschema::{
    ValidationError,
    error::{TypeKind, ValidationErrorKind},
};
use serde_json::Value;

pub fn violations(error: &ValidationError<'_>) -> Vec<String> {
    let path =
        error.instance_path().as_str().trim_start_matches('/').replace('/', ".").replace("~1", "/").replace("~0", "~");
    let field = if path.is_empty() { "(root)" } else { &path };
    let messages = match error.kind() {
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            unexpected.iter().map(|name| format!("Additional property {name} is not allowed")).collect()
        }
        ValidationErrorKind::Required { property } => {
            vec![format!("{} is required", property.as_str().unwrap_or_default())]
        }
        ValidationErrorKind::Type { kind } => {
            let expected = match kind {
                TypeKind::Single(one) => one.to_string(),
                TypeKind::Multiple(several) => {
                    format!("[{}]", several.iter().map(|one| one.to_string()).collect::<Vec<_>>().join(","))
                }
            };
            vec![format!("Invalid type. Expected: {expected}, given: {}", type_of(error.instance()))]
        }
        _ => vec![error.masked().to_string()],
    };
    messages.into_iter().map(|message| format!("{field}: {message}")).collect()
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() != 0.0) => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
