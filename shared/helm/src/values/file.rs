//! Reading and writing a values file.

use std::fmt::Write;

use podless_core::util::yaml::{self, YamlError};
use serde_json::Value;

use super::merge::{Values, merge};

/// The most that the values of one release may take as a file, in bytes. A Package holds them, and etcd takes 1.5 MiB.
pub const VALUES_LIMIT: usize = 512 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ValuesError {
    #[error("is not valid YAML: {0}")]
    Syntax(#[from] YamlError),
    #[error("must be a YAML mapping of names to values, not {0}")]
    NotAMapping(&'static str),
}

/// As `helm --values` reads a file. `None` if it has nothing but comments and nulls.
pub fn parse(text: &str) -> Result<Option<Values>, ValuesError> {
    let mut values = None;
    for document in yaml::documents(text)? {
        match document {
            Value::Null => {}
            Value::Object(more) => merge(values.get_or_insert_default(), more),
            other => return Err(ValuesError::NotAMapping(type_of(&other))),
        }
    }
    Ok(values)
}

/// JSON that Helm's YAML parser reads as the same values. Unescaped, it would fold or refuse some characters.
pub fn to_file(values: &impl serde::Serialize) -> String {
    let mut file = String::new();
    for character in format!("{}\n", serde_json::json!(values)).chars() {
        match character {
            '\u{7f}'..='\u{ffff}' => drop(write!(file, "\\u{:04x}", u32::from(character))),
            plain => file.push(plain),
        }
    }
    file
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a mapping",
    }
}
