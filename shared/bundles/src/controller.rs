//! The resource `PackageBundleController`. Field comments become the CRD's descriptions.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const DEFAULT_REGISTRY: &str = "public.ecr.aws/eks-anywhere";
pub const DEFAULT_IMAGE_REGISTRY: &str = "783794618700.dkr.ecr.us-west-2.amazonaws.com";

/// Where one cluster's packages come from.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "packages.eks.amazonaws.com",
    version = "v1alpha1",
    kind = "PackageBundleController",
    doc = "Where the packages of the cluster of the same name come from.",
    shortname = "pbc",
    namespaced,
    status = "ControllerStatus",
    printcolumn = r#"{"name": "ActiveBundle", "type": "string", "jsonPath": ".spec.activeBundle"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "Detail", "type": "string", "jsonPath": ".status.detail"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageBundleControllerSpec {
    /// The bundle that this cluster installs from.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub active_bundle: String,
    /// The registry of bundles, and of charts whose entry names none.
    pub default_registry: String,
    /// The repository of bundles within the default registry. If it is empty, bundles are applied by hand.
    pub bundle_repository: String,
    /// Handed to charts as the value `sourceRegistry`.
    pub default_image_registry: String,
    /// Takes the place of the default image registry.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub private_registry: String,
    /// The time between checks for a newer bundle.
    pub upgrade_check_interval: String,
    /// The time between checks after one has failed.
    pub upgrade_check_short_interval: String,
    /// Whether a release's namespace is created if it is missing.
    pub create_namespace: bool,
    /// Has no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_level: Option<i32>,
}

impl PackageBundleControllerSpec {
    pub fn registry(&self) -> &str {
        if self.default_registry.is_empty() { DEFAULT_REGISTRY } else { &self.default_registry }
    }
}

impl Default for PackageBundleControllerSpec {
    fn default() -> Self {
        Self {
            active_bundle: String::new(),
            default_registry: DEFAULT_REGISTRY.into(),
            bundle_repository: "eks-anywhere-packages-bundles".into(),
            default_image_registry: DEFAULT_IMAGE_REGISTRY.into(),
            private_registry: String::new(),
            upgrade_check_interval: "24h".into(),
            upgrade_check_short_interval: "1h".into(),
            create_namespace: false,
            log_level: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControllerStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<ControllerState>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// The spec when the status was last saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<PackageBundleControllerSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ControllerState {
    Ignored,
    Active,
    Disconnected,
    #[serde(rename = "upgrade available")]
    UpgradeAvailable,
}
