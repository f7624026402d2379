//! The resource `PackageBundle`. Field comments become the CRD's descriptions.

use kube::CustomResource;
use podless_core::util::yaml;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// More than etcd would store.
const SIZE_LIMIT: usize = 2 << 20;

/// A catalogue of charts.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "packages.eks.amazonaws.com",
    version = "v1alpha1",
    kind = "PackageBundle",
    doc = "A catalogue of charts, named v<Kubernetes major>-<minor>-<build>.",
    namespaced,
    status = "BundleStatus",
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PackageBundleSpec {
    /// The oldest controller that can use this bundle.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub min_controller_version: String,
    pub packages: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// What a Package calls this chart.
    pub name: String,
    /// The chart is not meant for a management cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workloadonly: bool,
    pub source: EntrySource,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EntrySource {
    /// An OCI registry's host, with a path if it has one. Empty means the controller's default registry.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub registry: String,
    pub repository: String,
    /// The first is the latest.
    #[schemars(length(min = 1))]
    pub versions: Vec<Version>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub name: String,
    /// The digest of the chart's OCI manifest, by which it is pulled.
    pub digest: String,
    /// The images that the chart uses, for tools that mirror them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// A JSON Schema for a Package's config: gzipped, then in base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub schema: String,
    /// The entries that must be installed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub repository: String,
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BundleStatus {
    pub state: BundleState,
    /// The spec when the state last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<PackageBundleSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BundleState {
    Available,
    Ignored,
    Invalid,
    #[serde(rename = "controller upgrade required")]
    ControllerUpgradeRequired,
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("package bundle artifact is empty")]
    Empty,
    #[error("unmarshalling package bundle: {0}")]
    Malformed(String),
}

pub fn parse(bytes: &[u8]) -> Result<PackageBundle, ParseError> {
    if bytes.len() > SIZE_LIMIT {
        return Err(ParseError::Malformed(format!("it has more than {} MiB", SIZE_LIMIT >> 20)));
    }
    let text = std::str::from_utf8(bytes).map_err(|_| ParseError::Malformed("it is not UTF-8 text".into()))?;
    if text.trim().is_empty() {
        return Err(ParseError::Empty);
    }
    yaml::parse(text).map_err(|error| ParseError::Malformed(error.to_string()))
}
