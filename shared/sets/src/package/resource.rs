//! The resource `Package`. Field comments become the CRD's descriptions.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use podless_helm::{
    health_check::HealthCheck,
    matcher::PatchTarget,
    patches::Patch,
    records::{ReleaseOwner, Revision},
    values::ValuesReference,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    options::{ChartReference, CrdPolicy, DeletionPolicy, Dependency, DriftDetection, DriftMode, Upgrade},
    state::{AwaitedDependants, Reason, State},
};

/// Holds a deleted Package until its release is uninstalled.
pub const FINALIZER: &str = "packages.eks.amazonaws.com/uninstall";

/// Names the set that a Package belongs to, and is copied to its release's records.
pub const SET_LABEL: &str = "packages.eks.amazonaws.com/set";

/// On a set's Package whose release has dropped objects that are not deleted yet. Its value is the Package's generation.
pub const DROPPED_ANNOTATION: &str = "packages.eks.amazonaws.com/dropped";

/// A chart, installed as a Helm release.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "packages.eks.amazonaws.com",
    version = "v1alpha1",
    kind = "Package",
    doc = "A chart from the active bundle or from a rollout, installed as a Helm release.",
    namespaced,
    status = "PackageStatus",
    derive = "Default",
    derive = "PartialEq",
    selectable = ".status.state",
    selectable = ".spec.releaseName",
    printcolumn = r#"{"name": "Package", "type": "string", "jsonPath": ".spec.packageName"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "CurrentVersion", "type": "string", "jsonPath": ".status.currentVersion"}"#,
    printcolumn = r#"{"name": "TargetVersion", "type": "string", "jsonPath": ".status.targetVersion"}"#,
    printcolumn = r#"{"name": "Detail", "type": "string", "jsonPath": ".status.detail"}"#
)]
#[serde(rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools, reason = "they are the CRD's fields")]
pub struct PackageSpec {
    /// The bundle entry to install, in any case.
    pub package_name: String,
    /// A version's name or digest. Empty or `latest` means the first that the bundle lists.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub package_version: String,
    /// In place of a bundle's entry. It is honoured only if a rollout has given this very spec to the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartReference>,
    /// Helm values, as YAML text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub config: String,
    /// The paths of whole numbers that the chart gets as from `helm --set`, so that it never prints them as `1e+06`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub integers: Vec<String>,
    /// Where the release goes. It cannot change once the release exists.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_namespace: String,
    /// Labels that the release's namespace gets before any object is applied. Those of others stay.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub namespace_labels: BTreeMap<String, String>,
    /// Annotations that the release's namespace gets in the same way.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub namespace_annotations: BTreeMap<String, String>,
    /// The Helm release's name, if it is not the Package's. It cannot change once the release exists.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub release_name: String,
    /// Values from objects in the Package's namespace, or from AWS. Later ones win over earlier ones, and `config` over all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values_from: Vec<ValuesReference>,
    /// Edits to what the chart renders, hooks included, in order. They mean what they mean to Kustomize.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
    /// Objects that may be deleted and created again when an immutable field changes. A claim, a volume, a Namespace or a CRD never is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recreate: Vec<PatchTarget>,
    /// Packages that must be ready before each install or upgrade. They are never created for you.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<Dependency>,
    /// Whether the Package is ready only once its workloads are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wait: bool,
    /// The time for each hook, and again for the workloads to become ready, such as `90s` or `10m`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub timeout: String,
    /// Rules that say when the objects of a kind are healthy, in place of the built-in ones. They count only with `wait`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<HealthCheck>,
    /// Whether the Package is ready only once the chart's `helm test` hooks have passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub test: bool,
    /// Whether the chart's hooks are skipped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disable_hooks: bool,
    /// `Skip` leaves the chart's `crds/` folders alone, and `Create` adds only what is missing. The default is `CreateReplace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crds: Option<CrdPolicy>,
    /// Whether to take over an existing release of this name in `targetNamespace`, and objects that no release owns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Where the records of the release to adopt are, if not in `targetNamespace`. They are moved there.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub storage_namespace: String,
    /// `Orphan` leaves the release in place when the Package is deleted. The default is `Delete`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// What happens when live objects differ from the release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift_detection: Option<DriftDetection>,
    /// How upgrades go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PackageStatus {
    /// How far the Package has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// What it waits for, or what went wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// The chart that is installed, or being installed.
    pub source: Source,
    /// The last version that was installed successfully.
    pub current_version: String,
    /// The version that the spec asks for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_version: String,
    /// The spec that was last acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<PackageSpec>,
    /// Never filled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upgrades_available: Vec<AvailableUpgrade>,
    /// The generation that this status is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `Reconciling` and `Stalled`, of which exactly one is true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// Empty if the bundle leaves it to the controller's default.
    pub registry: String,
    pub repository: String,
    pub version: String,
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AvailableUpgrade {
    pub version: String,
    pub tag: String,
}

impl PackageSpec {
    /// For a set's add-on, which has the name of its Package: the namespace and the name of its release.
    pub fn release(&self) -> (&str, &str) {
        (&self.target_namespace, if self.release_name.is_empty() { &self.package_name } else { &self.release_name })
    }
}

impl Package {
    pub fn state(&self) -> Option<&State> {
        self.status.as_ref()?.state.as_ref()
    }

    /// Whether `Ready` is true, for the current generation.
    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| {
            status.observed_generation == self.metadata.generation
                && status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
        })
    }

    /// Whether its current generation has been ready, and has since lost an object or gone bad.
    pub fn is_degraded(&self) -> bool {
        let status = self.status.as_ref().filter(|status| status.observed_generation == self.metadata.generation);
        status.is_some_and(|status| status.conditions.iter().any(|condition| Reason::Degraded.is_in(condition)))
    }

    pub fn has_been_ready(&self) -> bool {
        self.is_ready() || self.is_degraded()
    }

    /// Whether the objects of its current generation have been written. They need not be ready.
    pub fn has_applied(&self) -> bool {
        let is_checking = |condition: &Condition| {
            [Reason::WorkloadsNotReady, Reason::HealthCheckFailed, Reason::TestFailed]
                .iter()
                .any(|it| it.is_in(condition))
        };
        let status = self.status.as_ref().filter(|status| status.observed_generation == self.metadata.generation);
        self.has_been_ready()
            || self.has_dropped()
            || status.is_some_and(|status| status.conditions.iter().any(is_checking))
    }

    /// Whether its current generation has been applied, and has dropped objects that are not deleted yet.
    pub fn has_dropped(&self) -> bool {
        let generation = self.metadata.annotations.as_ref().and_then(|all| all.get(DROPPED_ANNOTATION)?.parse().ok());
        generation.is_some() && generation == self.metadata.generation
    }

    pub fn reports_cycle(&self) -> bool {
        self.status.iter().flat_map(|status| &status.conditions).any(|it| Reason::DependencyCycle.is_in(it))
    }

    /// Whether the install or upgrade of its current generation has failed.
    pub fn reports_failure(&self) -> bool {
        let status = self.status.iter().filter(|status| status.observed_generation == self.metadata.generation);
        let mut conditions = status.flat_map(|status| &status.conditions);
        conditions.any(|it| Reason::ReleaseFailed.is_in(it) || Reason::HookFailed.is_in(it))
    }

    /// The Packages that its status says must be uninstalled before it.
    pub fn awaited_dependants(&self) -> Vec<&str> {
        self.status.as_ref().map(|status| AwaitedDependants::read(&status.detail).0).unwrap_or_default()
    }

    /// What the records of its release say of it.
    pub fn as_owner(&self) -> ReleaseOwner<'_> {
        ReleaseOwner {
            namespace: self.metadata.namespace.as_deref().unwrap_or_default(),
            name: self.metadata.name.as_deref().unwrap_or_default(),
            uid: self.metadata.uid.as_deref().unwrap_or_default(),
            generation: self.metadata.generation.unwrap_or_default(),
            release: self.release_name(),
            inherited: self.set().map(|set| (SET_LABEL, set)),
            patches: &self.spec.patches,
            integers: &self.spec.integers,
            adopts: self.spec.adopt,
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
    }

    pub fn has_installed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| !status.current_version.is_empty())
    }

    pub fn release_name(&self) -> &str {
        match self.spec.release_name.as_str() {
            "" => self.metadata.name.as_deref().unwrap_or_default(),
            name => name,
        }
    }

    pub fn set(&self) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(SET_LABEL).map(String::as_str)
    }

    /// Whether a set has taken this Package over, and has yet to mark its release, which has this `newest` revision.
    pub fn is_being_taken_over(&self, newest: &Revision) -> bool {
        self.spec.adopt && self.set().is_some_and(|set| newest.label(SET_LABEL) != set)
    }

    pub fn repairs_drift(&self) -> bool {
        self.spec.drift_detection.as_ref().is_some_and(|detection| detection.mode == Some(DriftMode::Enabled))
    }

    pub fn rolls_back(&self) -> bool {
        self.spec.upgrade.as_ref().is_some_and(|upgrade| upgrade.remediation.is_some())
    }
}
