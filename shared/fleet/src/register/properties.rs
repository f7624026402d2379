//! Reads a resource's properties. CloudFormation turns every number and boolean into text.

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use podless_core::util::{digest_of, yaml};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// Each is taken out as it is read, so what is left over is unknown.
#[derive(Default)]
pub struct Properties(Map<String, Value>);

impl Properties {
    /// Text after `base64:` is decoded. That is how Terraform's modules keep it from being changed on the way.
    pub fn decode(mut given: Map<String, Value>) -> anyhow::Result<Self> {
        given.retain(|key, _| !matches!(key.as_str(), "ServiceToken" | "ServiceTimeout"));
        for (key, value) in &mut given {
            if let Some(encoded) = value.as_str().and_then(|text| text.strip_prefix("base64:")) {
                let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                *value = text.with_context(|| format!("{key} starts with base64:, and is not UTF-8 in base64"))?.into();
            }
        }
        Ok(Self(given))
    }

    pub fn name(&self) -> anyhow::Result<&str> {
        self.0.get("Name").and_then(Value::as_str).context("the property Name is required, and must be text")
    }

    pub fn digest(&self) -> String {
        digest_of(json!(self.0).to_string().as_bytes())
    }

    pub fn is_text(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(Value::is_string)
    }

    /// Empty text counts as absent, since a template's parameter cannot be.
    pub fn text(&mut self, key: &str) -> anyhow::Result<Option<String>> {
        match self.0.remove(key) {
            Some(Value::String(text)) => Ok(Some(text).filter(|text| !text.is_empty())),
            Some(_) => bail!("{key} must be text"),
            None => Ok(None),
        }
    }

    pub fn required(&mut self, key: &str) -> anyhow::Result<String> {
        self.text(key)?.with_context(|| format!("the property {key} is required"))
    }

    pub fn flag(&mut self, key: &str) -> anyhow::Result<bool> {
        self.text(key)?.map_or(Ok(false), |text| text.parse().map_err(|_| anyhow!("{key} must be true or false")))
    }

    /// A list or a map, or one that is written out in JSON or YAML.
    pub fn data<T: DeserializeOwned>(&mut self, key: &str) -> anyhow::Result<Option<T>> {
        let read = |value| match value {
            Value::String(text) => serde_json::from_str(&text).or_else(|_| Ok(yaml::parse_as_written(&text)?)),
            other => anyhow::Ok(serde_json::from_value(other)?),
        };
        let given = self.0.remove(key).filter(|value| value != "");
        given.map(read).transpose().with_context(|| format!("{key} cannot be read"))
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.0.keys().next().map_or(Ok(()), |key| bail!("there is no property {key}"))
    }
}

#[cfg(test)]
impl From<Value> for Properties {
    fn from(value: Value) -> Self {
        Self::decode(serde_json::from_value(value).unwrap()).unwrap()
    }
}
