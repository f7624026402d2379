//! What a request asks for, and what can be wrong with that.

use std::collections::BTreeMap;

use podless_core::{Key, ObjectRef};
use serde::Deserialize;

/// A query string, or a form.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Params(BTreeMap<String, String>);

/// Any other error of a page means that the store cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    Refused(String),
}

impl Params {
    /// Empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str, Mistake> {
        let value = Some(self.get(name)).filter(|value| !value.is_empty());
        value.ok_or_else(|| Mistake::Invalid(format!("The parameter `{name}` is missing.")))
    }

    pub fn number(&self, name: &str) -> Result<u64, Mistake> {
        self.required(name)?.parse().map_err(|_| Mistake::Invalid(format!("The parameter `{name}` must be a number.")))
    }

    pub fn key(&self) -> Result<Key, Mistake> {
        let object = ObjectRef::new(self.required("kind")?, self.get("namespace"), self.required("name")?);
        Ok(Key::new(self.required("reconciler")?, self.get("cluster"), object))
    }
}
