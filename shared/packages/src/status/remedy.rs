//! What each error means to whoever must deal with it: its reason, whether it will pass, and the remedy.

use std::time::Duration;

use podless_core::{Condition, Obstacle};
use podless_helm::{
    manifest::ObjectError,
    render::HelmError,
    values::{Mask, SourceError},
};
use podless_sets::package::{Package, Reason, State};

use super::{
    failure,
    outcome::{Outcome, Then},
};
use crate::{
    config::ConfigError,
    error::{Conflict, DependencyError, Error},
};

impl Outcome {
    pub fn from_error(error: &Error, mask: &Mask) -> Self {
        let (reason, condition, remedy) = classify(error);
        // Helm and the API server may quote the release's values.
        let detail = match error {
            Error::Helm { source: HelmError::Refused(reason), .. } => format!("{error}: {}", mask.message(reason)),
            Error::Objects { source: ObjectError::Cluster(cause), .. } if !cause.is_unreachable() => {
                format!("{error}: {}", mask.message(&cause.to_string()))
            }
            Error::Attempt { source, .. } if let Some(cause) = source.cluster().filter(|it| !it.is_unreachable()) => {
                format!("{error}: {}", mask.message(&cause.to_string()))
            }
            Error::Failed { failure, .. } => format!("{error}: {}", failure::describe(failure, mask)),
            ours => ours.detail(),
        };
        let mut outcome = Self { condition, remedy, ..Self::failed(reason, detail) };
        match error {
            Error::Config(ConfigError::Source { object, source }) => {
                outcome.obstacles.push(Obstacle { object: (**object).clone(), problem: source.to_string() });
            }
            Error::Failed { failure, .. } => {
                (outcome.obstacles, outcome.lacks_text) = (failure::obstacles(failure), failure::lacks_text(failure));
            }
            Error::Config(_) | Error::Dependency(DependencyError::Listing(_)) => {
                outcome.then = Then::Backoff(Duration::from_secs(30));
            }
            // Someone else wrote first, and reading again is all that it takes.
            Error::Cluster(error) if error.is_conflict() => outcome.then = Then::Backoff(Duration::from_secs(1)),
            Error::Attempt { source, .. } if source.cluster().is_some_and(|it| it.code() == Some(409)) => {
                outcome.then = Then::Backoff(Duration::from_secs(1));
            }
            _ => {}
        }
        Self { state: matches!(error, Error::Dependency(_)).then_some(State::InstallingDependencies), ..outcome }
    }

    pub fn foreign(package: &Package, conflict: Conflict) -> Self {
        Self::from_error(&Error::Conflict { release: package.release_name().into(), conflict }, &Mask::default())
    }
}

fn classify(error: &Error) -> (Reason, Condition, &'static str) {
    use Condition::{Stalled, Working};
    use Reason as R;
    match error {
        Error::Controller(_) => {
            (R::BundleNotUsable, Working, "Create a PackageBundleController with the cluster's name in eksa-packages.")
        }
        Error::NoActiveBundle | Error::Bundle(_) | Error::Syncing(_) | Error::ActiveBundleAbsent(_) => {
            (R::BundleNotUsable, Working, "Push or apply a bundle, and name it in the controller's spec.activeBundle.")
        }
        Error::PullingBundle(_) | Error::NotABundle(_) => (
            R::BundleNotUsable,
            Working,
            "Check that the controller's registry can be reached and holds a bundle for this Kubernetes version.",
        ),
        Error::Refused(refusal) => (R::BundleNotUsable, Stalled, refusal.remedy()),
        Error::WrongMinor { .. } => {
            (R::BundleNotUsable, Stalled, "Activate a bundle for the cluster's Kubernetes version.")
        }
        Error::NotInBundle { .. } => (
            R::NotInBundle,
            Stalled,
            "Correct spec.packageName or spec.packageVersion, or activate a bundle that has it.",
        ),
        Error::Loading { .. } => (
            R::ChartNotAvailable,
            Working,
            "Check that the registry can be reached and holds the chart with the bundle's digest.",
        ),
        Error::Dependency(DependencyError::NotInBundle { .. }) => {
            (R::NotInBundle, Stalled, "Activate a bundle that also has this version's dependencies.")
        }
        Error::Dependency(DependencyError::BundleCycle { .. }) => {
            (R::DependencyCycle, Stalled, "Activate a bundle without one of the cycle's dependencies.")
        }
        Error::Dependency(DependencyError::PackageCycle(_)) => {
            (R::DependencyCycle, Stalled, "Take one link of the cycle out of its Package's spec.dependsOn.")
        }
        Error::Dependency(DependencyError::Creating { .. }) => {
            (R::DependencyNotReady, Working, "Create a Package for the dependency yourself, under any name.")
        }
        Error::Config(ConfigError::Source { source: SourceError::Missing, .. }) => {
            (R::ValuesNotAvailable, Working, "Create it, or mark it optional in spec.valuesFrom.")
        }
        Error::Config(ConfigError::Source { source: SourceError::Cluster(_), .. }) => {
            (R::ValuesNotAvailable, Working, CHECK_CLUSTER)
        }
        Error::Config(ConfigError::Source { .. }) => {
            (R::ValuesNotAvailable, Stalled, "Correct the object, or its entry in spec.valuesFrom.")
        }
        Error::Config(ConfigError::Aws { source: SourceError::Unavailable(_), .. }) => {
            (R::ValuesNotAvailable, Working, "It tries again by itself. If the version is gone, apply the file again.")
        }
        // A frozen version never changes, so waiting cannot help.
        Error::Config(ConfigError::Aws { .. }) => {
            (R::InvalidSpec, Stalled, "Correct the secret or its entry in valuesFrom, and apply the file again.")
        }
        Error::Config(_) => (R::InvalidSpec, Stalled, "Correct spec.config."),
        Error::Denied { .. } | Error::Spec(_) | Error::Set(_) => {
            (R::InvalidSpec, Stalled, "Correct the field that the error names.")
        }
        Error::NamespaceMoved { .. } | Error::Renamed { .. } => (
            R::InvalidSpec,
            Stalled,
            "Put the field back; or delete the Package and create it anew, or prune the add-on and add it again.",
        ),
        Error::Conflict { conflict, .. } => (R::ReleaseRefused, Stalled, way_out(conflict)),
        Error::Failed { failure, .. } => failure::classify(failure),
        Error::Helm { source: HelmError::Cluster(_), .. } => (R::ClusterError, Working, CHECK_CLUSTER),
        Error::Helm { source: HelmError::Refused(_), .. } => (
            R::ReleaseFailed,
            Stalled,
            "Correct the values in spec.config or spec.valuesFrom, which the chart does not accept.",
        ),
        Error::Helm { .. } | Error::Attempt { .. } | Error::Objects { .. } | Error::Release(_) => {
            (R::ReleaseFailed, Working, failure::CORRECT_OBJECT)
        }
        Error::Kubeconfig { .. } => {
            (R::ClusterError, Working, "Register the cluster, or put its kubeconfig into the Secret in eksa-system.")
        }
        Error::Cluster(_) | Error::Dependency(DependencyError::Listing(_)) | Error::Engine(_) | Error::Setting(_) => {
            (R::ClusterError, Working, CHECK_CLUSTER)
        }
    }
}

fn way_out(conflict: &Conflict) -> &'static str {
    match conflict {
        Conflict::Owned { .. } | Conflict::StoredElsewhere { .. } => {
            "Stop whatever manages the release and set spec.adopt, or choose another spec.releaseName."
        }
        Conflict::NotAdoptable(_) => {
            "Check spec.releaseName, spec.targetNamespace and spec.storageNamespace against `helm list --all-namespaces`."
        }
        Conflict::DropsValues(_) => {
            "Put what `helm get values` shows into spec.config or spec.valuesFrom. Once it is adopted, you can edit them."
        }
        Conflict::OtherChart { .. } => {
            "Put spec.packageName back. To replace the chart, delete the Package and create it anew; if the chart was only renamed, run `helm upgrade` to it once."
        }
        Conflict::InstalledElsewhere { .. } => {
            "To take that release over, set spec.adopt, spec.targetNamespace and spec.releaseName. For a second copy, set spec.releaseName and no spec.adopt."
        }
        Conflict::Claimed(_) => "Delete one of the two Packages, or choose another spec.releaseName.",
        Conflict::Managed(_) => failure::LET_GO,
    }
}

const CHECK_CLUSTER: &str = "Run `podless doctor`, which checks the settings, the connection and the rights.";
