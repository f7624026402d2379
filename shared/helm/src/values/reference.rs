//! An entry of `valuesFrom`. Field comments become descriptions in the CRD of Packages.

use podless_core::ports::values::Service;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValuesReference {
    pub kind: ValuesKind,
    pub name: String,
    /// The default is the Package's. Only a Package with `chart` may name one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// For `SecretsManager` and `Parameter`: the version that the rollout has frozen.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The key that holds the values. The default is `values.yaml`, and for a secret in AWS its whole text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub values_key: String,
    /// Makes the key's whole text one string value, at a path such as `auth.password`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_path: String,
    /// Sets `targetPath` as this flag of Helm's would: over `config`, and with list indexes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub helm_flag: Option<HelmFlag>,
    /// Whether the object may be absent. If it exists, it must have the key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HelmFlag {
    Set,
    SetLiteral,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ValuesKind {
    Secret,
    ConfigMap,
    SecretsManager,
    Parameter,
}

impl ValuesKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
            Self::SecretsManager => "SecretsManager",
            Self::Parameter => "Parameter",
        }
    }

    /// `None` for an object in the cluster.
    pub fn service(self) -> Option<Service> {
        match self {
            Self::Secret | Self::ConfigMap => None,
            Self::SecretsManager => Some(Service::SecretsManager),
            Self::Parameter => Some(Service::ParameterStore),
        }
    }

    pub fn is_secret(self) -> bool {
        self != Self::ConfigMap
    }
}
