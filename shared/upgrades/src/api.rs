//! The `UpgradeConfig` resource. Its status belongs to the controller that performs the upgrade.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An absent field is read as empty or false, so `==` is the comparison that decides on a replacement.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "upgrade.managed.openshift.io",
    version = "v1alpha1",
    kind = "UpgradeConfig",
    doc = "The next upgrade of the cluster.",
    shortname = "upgrade",
    namespaced,
    status = "UpgradeConfigStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name": "desired_version", "type": "string", "jsonPath": ".spec.desired.version"}"#,
    printcolumn = r#"{"name": "phase", "type": "string", "jsonPath": ".status.history[0].phase"}"#,
    printcolumn = r#"{"name": "stage", "type": "string", "jsonPath": ".status.history[0].conditions[0].type"}"#,
    printcolumn = r#"{"name": "status", "type": "string", "jsonPath": ".status.history[0].conditions[0].status"}"#,
    printcolumn = r#"{"name": "reason", "type": "string", "jsonPath": ".status.history[0].conditions[0].reason"}"#,
    printcolumn = r#"{"name": "message", "type": "string", "jsonPath": ".status.history[0].conditions[0].message"}"#
)]
#[schemars(description = "What to upgrade to, and when.")]
#[serde(rename_all = "camelCase")]
pub struct UpgradeConfigSpec {
    pub desired: Desired,
    /// When the upgrade starts, in RFC 3339.
    pub upgrade_at: String,
    /// Minutes before a drain that a disruption budget blocks is forced.
    #[serde(rename = "PDBForceDrainTimeout")]
    #[schemars(range(min = 0))]
    pub pdb_force_drain_timeout: i32,
    /// Which flavour of upgrade is performed.
    #[serde(rename = "type")]
    pub upgrade_type: UpgradeType,
    /// Whether spare nodes are added first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub capacity_reservation: bool,
}

/// The release to upgrade to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Desired {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub channel: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum UpgradeType {
    Osd,
    #[default]
    Aro,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeConfigStatus {
    /// Every upgrade, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<History>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    pub preceding_version: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub start_time: Option<Time>,
    pub complete_time: Option<Time>,
    pub worker_start_time: Option<Time>,
    pub worker_complete_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    New,
    Pending,
    Upgrading,
    Upgraded,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub stage: String,
    pub status: String,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub start_time: Option<Time>,
    pub complete_time: Option<Time>,
    pub last_probe_time: Option<Time>,
    pub last_transition_time: Option<Time>,
}

#[cfg(test)]
mod tests {
    use podless_core::{Reconciler, util::yaml};
    use serde_json::{Value, json};

    use crate::Upgrades;

    /// What a schema accepts, without its prose. Ours also lets an optional field be null.
    fn rules(schema: &Value) -> Value {
        let mut required: Vec<_> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        required.sort_unstable();
        let fields =
            schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.clone(), rules(field)));
        let scalar = [&schema["type"], &schema["format"], &schema["enum"]];
        json!([
            scalar,
            schema["minimum"].as_f64(),
            required,
            Value::Object(fields.collect()),
            schema.get("items").map(rules)
        ])
    }

    #[test]
    fn our_one_crd_has_the_rules_of_the_one_upstream() {
        let [ours] = &*Upgrades::default().crds() else { panic!("ClusterVersion's CRD is not ours to install") };
        let file = xtask::upstream().unwrap().join("upgrades/crds/upgrade.managed.openshift.io_upgradeconfigs.yaml");
        let theirs: Value = yaml::parse(&std::fs::read_to_string(file).unwrap()).unwrap();
        for part in ["spec", "status"] {
            let of = |crd: &Value| rules(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part]);
            assert_eq!(of(&json!(ours)), of(&theirs), "{part}");
        }
    }
}
