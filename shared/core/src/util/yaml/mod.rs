//! YAML as Helm and Kubernetes read it: `yes` and `on` are booleans, and `0644` is octal.
//!
//! Their Go library is a port of libyaml, so we take the events of another port and give them that library's meaning.
//! [`documents`] and its relatives give exactly what Helm would see. [`parse`] and its relatives fill a Rust type.

use std::{io::BufRead, marker::PhantomData};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

mod composer;
mod error;
mod node;
mod scalar;
mod typed;

use composer::Limits;
pub use error::YamlError;
pub use node::{Field, Kind, Node};
use typed::{RepeatedKey, Typed};

const FILE: Limits<'_> = Limits { depth: 64, nodes: 250_000, keeps: &|_, _| true };
/// A CRD's schema takes two levels for each level of its objects.
const MANIFEST: Limits<'_> = Limits { depth: 120, nodes: usize::MAX, ..FILE };

/// The documents of a values file. An empty document is null.
pub fn documents(text: &str) -> Result<Vec<Value>, YamlError> {
    Ok(nodes(text)?.into_iter().map(Value::from).collect())
}

/// Like [`documents`], with lines.
pub fn nodes(text: &str) -> Result<Vec<Node>, YamlError> {
    composer::split(text, FILE)
}

/// The documents of a file of manifests, with lines.
pub fn manifest_nodes(text: &str) -> Result<Vec<Node>, YamlError> {
    composer::split(text, MANIFEST)
}

/// One document of a manifest.
pub fn document(text: &str) -> Result<Value, YamlError> {
    composer::first(&format!("{text}\n"), MANIFEST).map(Value::from)
}

/// Parses one document. A repeated key is an error.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    Typed(composer::only(text.as_bytes(), FILE)?, RepeatedKey::Refused).read(PhantomData)
}

/// Like [`parse`], but a number that would be printed otherwise than it is written, such as `0123` or `1.10`, is text.
pub fn parse_as_written<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    let mut node = composer::only(text.as_bytes(), FILE)?;
    node.keep_digits();
    Typed(node, RepeatedKey::Refused).read(PhantomData)
}

/// Parses a third party's document, in which the last of a repeated key wins, as it does for Helm.
pub fn parse_lenient<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    Typed(composer::only(text.as_bytes(), FILE)?, RepeatedKey::LastWins).read(PhantomData)
}

/// Like [`parse_lenient`], with no limit on the number of nodes: a chart repository's index can have millions.
///
/// A field takes no memory unless `keeps` accepts its depth and its key. The top fields have depth 1.
pub fn parse_large<T: DeserializeOwned>(
    text: impl BufRead,
    keeps: impl Fn(usize, &str) -> bool,
) -> Result<T, YamlError> {
    let limits = Limits { nodes: usize::MAX, keeps: &keeps, ..FILE };
    Typed(composer::only(text, limits)?, RepeatedKey::LastWins).read(PhantomData)
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct PrintError(#[from] serde_saphyr::ser::Error);

pub fn print<T: Serialize>(value: &T) -> Result<String, PrintError> {
    Ok(serde_saphyr::to_string(value)?)
}

/// One document for each value.
pub fn print_all<T: Serialize>(values: &[T]) -> Result<String, PrintError> {
    values.iter().map(|value| Ok(format!("---\n{}", print(value)?))).collect()
}

#[cfg(test)]
mod tests;
