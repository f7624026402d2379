//! Everything that can stand in a Package's `status.detail` as an error.

use podless_bundles::{Minor, ParseError, Refusal};
use podless_core::{ClusterError, settings::SettingError, util::text::describe};
use podless_helm::{
    chart::ChartError, manifest::ObjectError, matcher::MatcherError, patches, records::ReleaseError, render::HelmError,
};
use podless_release::{Failure, Verb, gitops::Manager};
use podless_sets::RenderError;

use crate::config::ConfigError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("getting PackageBundleController: {0}")]
    Controller(String),
    #[error("no activeBundle set in PackageBundleController")]
    NoActiveBundle,
    #[error("getting PackageBundle: {0}")]
    Bundle(String),
    #[error("Waiting for PackageBundleController {0} to fetch the bundle")]
    Syncing(String),
    #[error("Package {package} is not in the active bundle ({bundle}).")]
    NotInBundle { package: String, bundle: String },
    #[error(transparent)]
    Dependency(#[from] DependencyError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error("getting kubeconfig for cluster {cluster:?}: {cause}")]
    Kubeconfig { cluster: String, cause: String },
    #[error("package {package} failed validation with error: {reason}")]
    Denied { package: String, reason: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    // Misspelt as in the original, for the sake of those who match on it.
    #[error("kuberneetes version {cluster} does not match {bundle}")]
    WrongMinor { cluster: Minor, bundle: String },
    #[error("activeBundle {0:?} not present on cluster")]
    ActiveBundleAbsent(String),
    #[error("pulling package bundle: {0}")]
    PullingBundle(String),
    #[error(transparent)]
    NotABundle(#[from] ParseError),
    #[error("package {package} targetNamespace is immutable: its release is in namespace {current}")]
    NamespaceMoved { package: String, current: String },
    #[error("package {package} releaseName is immutable: its release is called {current}")]
    Renamed { package: String, current: String },
    #[error("loading helm chart {release}")]
    Loading { release: String, source: ChartError },
    #[error(transparent)]
    Release(#[from] ReleaseError),
    #[error("getting helm release {release}: {conflict}")]
    Conflict { release: String, conflict: Conflict },
    #[error("{} helm chart {release}", verb.doing())]
    Helm { verb: Verb, release: String, source: HelmError },
    #[error("{} helm chart {release}", verb.doing())]
    Attempt { verb: Verb, release: String, source: podless_release::Error },
    /// Its words may quote the release's values, so only [`Outcome`](crate::status::Outcome) tells them, masked.
    #[error("{} helm chart {release}", verb.doing())]
    Failed { verb: Verb, release: String, failure: Box<Failure> },
    #[error("{doing} of helm release {release}")]
    Objects { doing: &'static str, release: String, source: ObjectError },
    #[error(transparent)]
    Set(#[from] SetError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Engine(#[from] podless_core::Error),
    #[error(transparent)]
    Setting(#[from] SettingError),
}

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("spec.timeout cannot be {value:?}: {reason}")]
    Timeout { value: String, reason: String },
    #[error("spec.driftDetection.ignore: {0}")]
    Ignore(podless_sets::package::IgnoreError),
    #[error(transparent)]
    Patch(#[from] patches::Refusal),
    #[error("spec.recreate[{0}]: {1}")]
    Recreate(usize, MatcherError),
    #[error("spec.healthChecks[{0}]: {1}")]
    HealthCheck(usize, podless_helm::health_check::CheckError),
    #[error("spec.adopt needs spec.targetNamespace, the namespace that the release is installed in")]
    AdoptWhere,
    #[error("spec.releaseName {0:?} is not a valid release name")]
    ReleaseName(String),
    #[error("{field} {value:?} is not a valid namespace name")]
    Namespace { field: &'static str, value: String },
    #[error(
        "a Helm release's name, which is the Package's unless spec.releaseName is set, may have at most {0} characters"
    )]
    NameTooLong(usize),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum DependencyError {
    #[error("invalid package bundle. ({package}@{version} bundle: {bundle})")]
    NotInBundle { package: String, version: String, bundle: String },
    #[error("dependency cycle in bundle {bundle}: {path}")]
    BundleCycle { bundle: String, path: String },
    #[error("dependency cycle among Packages: {0}")]
    PackageCycle(String),
    #[error("creating dependency {name}: {cause}")]
    Creating { name: String, cause: String },
    #[error(transparent)]
    Listing(ClusterError),
}

/// Why a cluster cannot take what a set gives it.
#[derive(Debug, thiserror::Error)]
pub enum SetError {
    #[error("add-on {addon}")]
    Render { addon: String, source: RenderError },
    #[error("add-on {addon} belongs to set {set} on this cluster")]
    OtherSet { addon: String, set: String },
    #[error("there is a Package {0} that is not this set's; to take it over, set adopt: true")]
    NotOurs(String),
    #[error("taking over the Package {addon} would drop {lost}")]
    TakeOverDrops { addon: String, lost: String },
    #[error(
        "the cluster's CRD of Packages is another program's; replace it with `podless cluster bootstrap {0} --replace-crds`"
    )]
    ForeignCrd(String),
}

/// Why a release that exists is not the Package's to change.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Conflict {
    #[error(
        "the release in namespace {namespace} belongs to {owner}; adopt it, uninstall it, or choose another releaseName"
    )]
    Owned { namespace: String, owner: String },
    #[error(
        "it is installed in namespace {namespace} already, with its records in {storage}; to take it over, set adopt: true and storageNamespace: {storage}"
    )]
    StoredElsewhere { namespace: String, storage: String },
    #[error("it cannot be adopted: {0}")]
    NotAdoptable(String),
    #[error("adopting it would drop the values {0}")]
    DropsValues(String),
    #[error("its chart is {installed}, and upgrading it to {desired} would delete all that it has")]
    OtherChart { installed: String, desired: String },
    #[error("chart {chart} is installed already, as release {release} in namespace {namespace}")]
    InstalledElsewhere { chart: String, namespace: String, release: String },
    #[error("Package {0} asks for the same release")]
    Claimed(String),
    #[error("it cannot be adopted yet: {0}")]
    Managed(Manager),
}

impl Error {
    pub fn detail(&self) -> String {
        describe(self)
    }
}
