//! What is wrong with a text, and where.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

/// It quotes no value, since the text may be secret. It may name a key, so tell only the `line` of a secret document.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}, at line {line}")]
pub struct YamlError {
    pub problem: String,
    pub line: u64,
}

/// Serde makes an error without knowing its line. Real lines start at 1.
const NO_LINE: u64 = 0;

impl YamlError {
    /// Gives the error this line, unless a node further in has given it one.
    pub(super) fn or_at(self, line: u64) -> Self {
        if self.line == NO_LINE { Self { line, ..self } } else { self }
    }
}

impl de::Error for YamlError {
    fn custom<T: Display>(problem: T) -> Self {
        Self { problem: problem.to_string(), line: NO_LINE }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Unit => "nothing",
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) | Unexpected::Float(_) => "a number",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a mapping",
            _ => "text",
        };
        let expected = expected.to_string();
        // Serde would name the Rust type.
        let expected = if expected.starts_with("struct ") { "a mapping" } else { &expected };
        Self::custom(format_args!("expected {expected}, and found {found}"))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}"))
    }
}
