//! What each error means to whoever must deal with it: its reason, whether it will pass, and the remedy.

use std::time::Duration;

use podless_core::{Failure, Obstacle};

use crate::{error::Error, release::ReleaseError, values::SourceError};

pub const RETRY: Duration = Duration::from_mins(1);
const QUICK_RETRY: Duration = Duration::from_secs(30);
const OBSTACLES_LISTED: usize = 5;

/// The `reason` of conditions and Events. People match on these, so they are part of the API.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Succeeded,
    Drifted,
    Progressing,
    Uninstalling,
    DependencyNotReady,
    DependencyCycle,
    StillNeeded,
    WorkloadsNotReady,
    HealthCheckFailed,
    BundleNotUsable,
    NotInBundle,
    ChartNotAvailable,
    InvalidSpec,
    ValuesNotAvailable,
    ReleaseRefused,
    ReleaseFailed,
    HookFailed,
    RolledBack,
    ClusterError,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: Reason,
    pub detail: String,
    /// Trying again is unlikely to help.
    pub lasting: bool,
    pub obstacles: Vec<Obstacle>,
    pub remedy: &'static str,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// The first delay.
    Backoff(Duration),
    After(Duration),
}

impl Problem {
    pub fn new(reason: Reason, detail: String) -> Self {
        Self { reason, detail, lasting: false, obstacles: Vec::new(), remedy: "", retry: Retry::Backoff(RETRY) }
    }

    pub fn retried_sooner(self) -> Self {
        Self { retry: Retry::Backoff(QUICK_RETRY), ..self }
    }

    pub fn failure(&self) -> Failure {
        match self.retry {
            Retry::Backoff(first) => Failure::new(&self.detail).retry_in(first),
            Retry::After(delay) => Failure::new(&self.detail).retry_every(delay),
        }
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        let (reason, lasting, remedy) = classify(error);
        let obstacles = match error {
            Error::Values { object, source } => {
                vec![Obstacle { object: (**object).clone(), problem: source.to_string() }]
            }
            _ => Vec::new(),
        };
        Self { lasting, obstacles, remedy, ..Self::new(reason, error.detail()) }
    }
}

fn classify(error: &Error) -> (Reason, bool, &'static str) {
    use Reason as R;
    match error {
        Error::Controller(_) => {
            (R::BundleNotUsable, false, "Create a PackageBundleController with the cluster's name in eksa-packages.")
        }
        Error::NoActiveBundle | Error::Bundle(_) | Error::ActiveBundleAbsent(_) => {
            (R::BundleNotUsable, false, "Push or apply a bundle, and name it in the controller's spec.activeBundle.")
        }
        Error::PullingBundle(_) | Error::NotABundle(_) => (
            R::BundleNotUsable,
            false,
            "Check that the controller's registry can be reached and holds a bundle for this Kubernetes version.",
        ),
        Error::Refused(refusal) => (R::BundleNotUsable, true, refusal.remedy()),
        Error::WrongMinor { .. } => {
            (R::BundleNotUsable, true, "Activate a bundle for the cluster's Kubernetes version.")
        }
        Error::NotInBundle { .. } => {
            (R::NotInBundle, true, "Correct spec.packageName or spec.packageVersion, or activate a bundle that has it.")
        }
        Error::UnknownDependency { .. } => {
            (R::NotInBundle, true, "Activate a bundle that also has this version's dependencies.")
        }
        Error::Loading { .. } => (
            R::ChartNotAvailable,
            false,
            "Check that the registry can be reached and holds the chart with the bundle's digest.",
        ),
        Error::Cycle { .. } => (R::DependencyCycle, true, "Activate a bundle without one of the cycle's dependencies."),
        Error::PackageCycle(_) => {
            (R::DependencyCycle, true, "Take one link of the cycle out of its Package's spec.dependsOn.")
        }
        Error::CreatingDependency { .. } => {
            (R::DependencyNotReady, false, "Create a Package for the dependency yourself, under any name.")
        }
        Error::Config(_) => (R::InvalidSpec, true, "Correct spec.config."),
        Error::Values { source: SourceError::Missing, .. } => (
            R::ValuesNotAvailable,
            false,
            "Create it in the Package's namespace, or mark it optional in spec.valuesFrom.",
        ),
        Error::Values { source: SourceError::Cluster(_), .. } => (R::ValuesNotAvailable, false, ""),
        Error::Values { .. } => (R::ValuesNotAvailable, true, "Correct the object, or its entry in spec.valuesFrom."),
        Error::Denied { .. }
        | Error::Timeout { .. }
        | Error::Ignore(_)
        | Error::AdoptWhere
        | Error::BadNamespace { .. }
        | Error::BadReleaseName(_)
        | Error::NameTooLong(_) => (R::InvalidSpec, true, "Correct the field that the error names."),
        Error::NamespaceMoved { .. } | Error::Renamed { .. } => {
            (R::InvalidSpec, true, "Put the field back, or delete the Package and create it anew.")
        }
        Error::Release { source: ReleaseError::Foreign { .. } | ReleaseError::StoredElsewhere { .. }, .. } => (
            R::ReleaseRefused,
            true,
            "Stop whatever manages the release and set spec.adopt, or choose another spec.releaseName.",
        ),
        Error::Release { source: ReleaseError::NotAdoptable(_), .. } => (
            R::ReleaseRefused,
            true,
            "Check spec.releaseName, spec.targetNamespace and spec.storageNamespace against `helm list --all-namespaces`.",
        ),
        Error::Helm { source, .. } if source.is_about_rendering() => (
            R::ReleaseFailed,
            true,
            "Correct the values in spec.config or spec.valuesFrom, which the chart does not accept.",
        ),
        Error::Helm { .. } | Error::Objects { .. } | Error::Release { .. } => (R::ReleaseFailed, false, ""),
        Error::Kubeconfig { .. } => {
            (R::ClusterError, false, "Register the cluster, or put its kubeconfig into the Secret in eksa-system.")
        }
        Error::Cluster(_) | Error::Engine(_) | Error::Setting(_) => (R::ClusterError, false, ""),
    }
}

/// The first few, each with its problem if it has one.
pub fn list(obstacles: &[Obstacle]) -> String {
    let one = |Obstacle { object, problem }: &Obstacle| {
        if problem.is_empty() { object.to_string() } else { format!("{object} ({problem})") }
    };
    let more =
        obstacles.len().checked_sub(OBSTACLES_LISTED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    obstacles.iter().take(OBSTACLES_LISTED).map(one).chain(more).collect::<Vec<_>>().join(", ")
}
