//! The parts of a Package's spec that the original controller does not have.

use podless_helm::matcher::{Matcher, MatcherError, PatchTarget};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChartReference {
    /// `oci://HOST/REPOSITORY`, an archive's URL, or `table://SET` for a chart that a set keeps.
    pub address: String,
    /// That of the OCI manifest, or else of the archive.
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// A Package in the same namespace.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Orphan,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CrdPolicy {
    CreateReplace,
    Create,
    Skip,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriftDetection {
    /// `warn`, the default, reports drift, and `enabled` repairs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<DriftMode>,
    /// Fields that others may change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<IgnoreRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriftMode {
    Warn,
    Enabled,
    Disabled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IgnoreRule {
    /// JSON Pointers, such as `/spec/replicas`. An empty one is the whole object.
    pub paths: Vec<String>,
    /// The objects that the rule is for. Without it, all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<IgnoreTarget>,
}

#[derive(Debug, thiserror::Error)]
pub enum IgnoreError {
    #[error("the path {0:?} must be empty or start with /")]
    Path(String),
    #[error("the target {0:?} is not a regular expression")]
    Target(String),
}

impl IgnoreRule {
    /// Checks the rule, and returns what selects its objects.
    pub fn matcher(&self) -> Result<Matcher, IgnoreError> {
        if let Some(path) = self.paths.iter().find(|path| !path.is_empty() && !path.starts_with('/')) {
            return Err(IgnoreError::Path(path.clone()));
        }
        let IgnoreTarget { kind, namespace, name } = self.target.clone().unwrap_or_default();
        Matcher::new(&PatchTarget { kind, name, namespace, ..PatchTarget::default() }).map_err(|error| match error {
            MatcherError::Pattern { text, .. } => IgnoreError::Target(text),
            error @ MatcherError::Selector(_) => IgnoreError::Target(error.to_string()),
        })
    }
}

/// Each field is a regular expression that must match in full.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IgnoreTarget {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upgrade {
    /// What follows an upgrade that fails. Without it, the release stays as the upgrade left it until the retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remediation: Option<Remediation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Remediation {
    /// `rollback` returns to the last good revision.
    pub strategy: Strategy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Strategy {
    Rollback,
}
