//! What each error means to whoever must deal with it: its reason, whether it will pass, and the remedy.

use std::time::Duration;

use podless_core::{Condition, Obstacle};
use podless_helm::{
    chart::ChartError,
    manifest::ObjectError,
    records::RecordError,
    render::HelmError,
    values::{Mask, SourceError},
};
use podless_sets::package::{Package, Reason, State};

use super::{
    failure,
    outcome::{Outcome, Then},
    refused::{CHECK_CLUSTER, for_call, for_object},
};
use crate::{
    config::ConfigError,
    error::{Conflict, DependencyError, Error, SetError},
};

impl Outcome {
    pub fn from_error(error: &Error, mask: &Mask) -> Self {
        let (reason, condition, remedy) = classify(error);
        // Helm and the API server may quote the release's values.
        let detail = match error {
            Error::Helm { source: HelmError::Refused(reason), verb, release } => {
                failure::during(*verb, release, mask.message(reason))
            }
            Error::Objects { source: ObjectError::Cluster(cause), .. } if !cause.is_unreachable() => {
                format!("{error}: {}", mask.message(&cause.to_string()))
            }
            Error::Attempt { source, verb, release }
                if let Some(cause) = source.cluster().filter(|it| !it.is_unreachable()) =>
            {
                failure::during(*verb, release, mask.message(&cause.to_string()))
            }
            Error::Failed { failure, verb, release } => {
                failure::during(*verb, release, failure::describe(failure, mask))
            }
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

/// What a person can do about an error that no Package's status tells of.
pub fn remedy_for(error: &Error) -> &'static str {
    classify(error).2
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
        Error::Loading { source, .. } => (R::ChartNotAvailable, Working, for_chart(source)),
        Error::Dependency(DependencyError::NotInBundle { .. }) => {
            (R::NotInBundle, Stalled, "Activate a bundle that also has this version's dependencies.")
        }
        Error::Dependency(DependencyError::BundleCycle { .. }) => {
            (R::DependencyCycle, Stalled, "Activate a bundle without one of the cycle's dependencies.")
        }
        Error::Dependency(DependencyError::PackageCycle(_)) => {
            (R::DependencyCycle, Stalled, "Take one link of the cycle out of its dependsOn.")
        }
        Error::Dependency(DependencyError::Creating { .. }) => {
            (R::DependencyNotReady, Working, "Create a Package for the dependency yourself, under any name.")
        }
        Error::Config(ConfigError::Source { source: SourceError::Missing, .. }) => {
            (R::ValuesNotAvailable, Working, "Create it, or mark it optional in valuesFrom.")
        }
        Error::Config(ConfigError::Source { source: SourceError::Cluster(_), .. }) => {
            (R::ValuesNotAvailable, Working, CHECK_CLUSTER)
        }
        Error::Config(ConfigError::Source { .. }) => {
            (R::ValuesNotAvailable, Stalled, "Correct the object, or its entry in valuesFrom.")
        }
        Error::Config(ConfigError::Aws { source: SourceError::Unavailable(_), .. }) => {
            (R::ValuesNotAvailable, Working, "It tries again by itself. If the version is gone, apply the file again.")
        }
        // A frozen version never changes, so waiting cannot help.
        Error::Config(ConfigError::Aws { .. }) => {
            (R::InvalidSpec, Stalled, "Correct the secret or its entry in valuesFrom, and apply the file again.")
        }
        Error::Config(_) => (R::InvalidSpec, Stalled, "Correct spec.config."),
        Error::Denied { .. } | Error::Spec(_) => (R::InvalidSpec, Stalled, "Correct the field that the error names."),
        Error::Set(error) => (R::InvalidSpec, Stalled, for_set(error)),
        Error::NamespaceMoved { .. } | Error::Renamed { .. } => (
            R::InvalidSpec,
            Stalled,
            "Put the field back. To move the release, prune the add-on and add it again, or create its Package anew.",
        ),
        Error::Conflict { conflict, .. } => (R::ReleaseRefused, Stalled, way_out(conflict)),
        Error::Failed { failure, .. } => failure::classify(failure),
        Error::Helm { source: HelmError::Cluster(error), .. } | Error::Cluster(error) => {
            (R::ClusterError, Working, for_call(error))
        }
        Error::Helm { source: HelmError::Refused(_), .. } => {
            (R::ReleaseFailed, Stalled, "The chart does not accept its values. Correct the value that the error names.")
        }
        Error::Helm { .. } => (
            R::ReleaseFailed,
            Working,
            "Helm could not render the chart. For a large one, give podless more memory, or raise HELM_TIMEOUT.",
        ),
        Error::Objects { source, .. } | Error::Attempt { source: podless_release::Error::Object(source), .. } => {
            (R::ReleaseFailed, Working, for_object(source))
        }
        Error::Attempt { source: podless_release::Error::Record(source), .. } => {
            (R::ReleaseFailed, Working, for_record(source))
        }
        Error::Release(error) => (R::ReleaseFailed, Working, for_record(&error.source)),
        Error::Kubeconfig { .. } => {
            (R::ClusterError, Working, "Register the cluster, or put its kubeconfig into the Secret in eksa-system.")
        }
        Error::Dependency(DependencyError::Listing(_)) | Error::Engine(_) | Error::Setting(_) => {
            (R::ClusterError, Working, CHECK_CLUSTER)
        }
    }
}

fn way_out(conflict: &Conflict) -> &'static str {
    match conflict {
        Conflict::Owned { .. } | Conflict::StoredElsewhere { .. } => {
            "Stop whatever manages the release and set adopt: true, or choose another releaseName."
        }
        Conflict::NotAdoptable(_) => {
            "Check the namespace, releaseName and storageNamespace against `helm list --all-namespaces`."
        }
        Conflict::DropsValues(_) => {
            "Give it the values that `helm get values` shows. Once it is adopted, you can edit them."
        }
        Conflict::OtherChart { .. } => {
            "Put the old chart back. To replace it, prune the add-on and add it again. If it was only renamed, run `helm upgrade` to it once."
        }
        Conflict::InstalledElsewhere { .. } => {
            "To take that release over, give its namespace and releaseName, and set adopt: true. For a second copy, set only releaseName."
        }
        Conflict::Claimed(_) => "Delete one of the two Packages, or choose another releaseName.",
        Conflict::Managed(_) => failure::LET_GO,
    }
}

fn for_chart(error: &ChartError) -> &'static str {
    match error {
        ChartError::Registry(error) if error.is_refused_login() => {
            "Give the cluster a login for this registry, as the manual's page on private registries shows."
        }
        ChartError::Registry(_) => {
            "Check that the registry can be reached, and that it still has this version of the chart."
        }
        ChartError::Stored(_) => {
            "The chart cannot be read from podless's own table. Apply the file again to store it anew."
        }
        _ => "The chart itself is damaged. Mend what the error names, or use another version.",
    }
}

fn for_record(error: &RecordError) -> &'static str {
    match error {
        RecordError::Unreadable(_) => "Restore that Secret from a backup. If it is an old revision, you can delete it.",
        RecordError::Changed => "Another Helm operation is changing the release. podless tries again by itself.",
        RecordError::Packing(_) => "podless tries again by itself.",
        RecordError::Cluster(error) => for_call(error),
    }
}

fn for_set(error: &SetError) -> &'static str {
    match error {
        SetError::Render { .. } => {
            "Correct the add-on in the file, or this cluster's variables, and apply the file again."
        }
        SetError::OtherSet { .. } => "Keep the add-on in only one of the two sets, or give one of them another name.",
        SetError::NotOurs(_) => "Set adopt: true to take that Package over, or give the add-on another name.",
        SetError::TakeOverDrops { .. } => "Give the add-on what the error names, or change the Package first.",
        SetError::ForeignCrd(_) => {
            "Stop the controller that uses that CRD, and then run the command that the error names."
        }
    }
}
