//! Which other Packages, and which set, a change concerns.

use kube::ResourceExt;
use podless_core::{Cluster, ClusterError, ObjectRef, Owner, Route, cluster::Freshness};
use podless_helm::records::release_of_record;
use podless_sets::{
    cluster_key,
    package::{Package, Placement, SET_LABEL, SYSTEM_NAMESPACE, State, namespace_for},
};

use crate::observe::order;

const KIND: &str = "Package";

pub async fn route(object: &ObjectRef, owner: Option<&Owner>, cluster: &Cluster) -> Result<Route, ClusterError> {
    let mut set = owner.filter(|owner| owner.kind == SET_LABEL).map(|owner| owner.name.clone());
    let packages = match (object.kind.as_str(), release_of_record(&object.name)) {
        (KIND, _) if Placement::of(&object.namespace, cluster.name()).is_none() => Vec::new(),
        (KIND, _) => {
            let changed = cluster.get::<Package>(&object.namespace, &object.name).await?;
            // The audit log does not show labels.
            set = set.or(changed.as_ref().and_then(Package::set).map(Into::into));
            waiting(object, changed, cluster).await?
        }
        ("Secret", Some(release)) => release_owners(release, &object.namespace, cluster).await?,
        ("Secret" | "ConfigMap", _) => readers(object, cluster).await?,
        // A bundle or its controller, which the records know the readers of.
        _ => return Ok(Route::Scan),
    };
    let key = |package: &Package| ObjectRef::new(KIND, &package.namespace().unwrap_or_default(), &package.name_any());
    let set = set.map(|set| cluster_key(&set, cluster.name()).object);
    Ok(Route::Keys(packages.iter().map(key).chain(set).collect()))
}

/// The Packages that wait for others, and that this one's change may have helped or hindered.
async fn waiting(
    object: &ObjectRef,
    changed: Option<Package>,
    cluster: &Cluster,
) -> Result<Vec<Package>, ClusterError> {
    if !changed.as_ref().is_none_or(may_matter) {
        return Ok(Vec::new());
    }
    // A Package reads its neighbours again after it has saved a waiting state, so one that is not in such a state yet
    // will see this change by itself. One that is gone has no version, and a timer makes up for a cache that lags.
    let version = changed.as_ref().and_then(Package::resource_version);
    let freshness = version.as_deref().map_or(Freshness::Cached, Freshness::Since);
    let (namespace, others) = (&object.namespace, ("status.state", &["", "installing", "installed", "updating"][..]));
    // Listing all that wait, whenever one is ready, would make a long chain slow.
    let label = order::dependency_label(&object.name);
    let mut found = cluster.list_except(namespace, others, label.as_ref().map(|_| order::LABELLED), freshness).await?;
    if let Some(label) = &label {
        found.extend(cluster.list_labelled(namespace, &[(label, "")], freshness).await?);
    }
    Ok(found.into_iter().filter(|package| is_concerned(package, &object.name, changed.as_ref())).collect())
}

/// Whether it may have just become ready, let go of another, or found a cycle, which then passes along its members.
fn may_matter(package: &Package) -> bool {
    match package.state() {
        // It lets go of others only once it is uninstalled.
        _ if package.is_deleted() => !package.has_finalizer(),
        // The step for a new spec writes the status, and that change is routed in its turn.
        Some(State::Installed) => {
            let observed = package.status.as_ref().and_then(|status| status.observed_generation);
            observed.is_none() || observed == package.metadata.generation
        }
        Some(State::InstallingDependencies) => package.reports_cycle(),
        // An edit may have taken a dependency away, though the Package never gets installed.
        _ => package.metadata.generation > Some(1) && package.reports_failure(),
    }
}

/// `changed` is `None` if it is gone, and nothing is known of what it was.
fn is_concerned(package: &Package, name: &str, changed: Option<&Package>) -> bool {
    let can_stand_in = |changed: &Package| changed.spec.package_name.eq_ignore_ascii_case(&package.spec.package_name);
    match package.state() {
        Some(State::InstallingDependencies) => changed.is_none_or(|changed| order::may_need(package, changed)),
        // One that names no dependant may be listing them just now.
        Some(State::Uninstalling) => {
            let dependants = package.awaited_dependants();
            dependants.is_empty() || dependants.contains(&name) || changed.is_some_and(can_stand_in)
        }
        _ => false,
    }
}

/// The Packages that take values from this object.
async fn readers(object: &ObjectRef, cluster: &Cluster) -> Result<Vec<Package>, ClusterError> {
    if Placement::of(&object.namespace, cluster.name()).is_none() {
        return Ok(Vec::new());
    }
    let reads = |package: &Package| {
        package.spec.values_from.iter().any(|source| source.kind.as_str() == object.kind && source.name == object.name)
    };
    Ok(cluster.list(&object.namespace).await?.into_iter().filter(reads).collect())
}

/// The Packages whose release has this name. `place` is the release's namespace.
async fn release_owners(release: &str, place: &str, cluster: &Cluster) -> Result<Vec<Package>, ClusterError> {
    let (namespaces, mut owners) = ([&namespace_for(cluster.name()), SYSTEM_NAMESPACE], Vec::new());
    let owns = |package: &Package| package.release_name() == release;
    for namespace in namespaces {
        owners.extend(cluster.get(namespace, release).await?.filter(owns));
        if owners.iter().any(|owner: &Package| owner.spec.target_namespace == place) {
            break;
        }
    }
    // Most releases have their Package's name, and need no list. A Package too new for the cache has steps to come.
    if owners.is_empty() {
        owners = cluster.list_except("", ("spec.releaseName", &[""]), None, Freshness::Cached).await?;
        owners.retain(|it| owns(it) && namespaces.contains(&it.namespace().unwrap_or_default().as_str()));
    }
    Ok(owners)
}

#[cfg(test)]
mod tests {
    use podless_sets::package::AwaitedDependants;
    use serde_json::json;

    use super::*;

    /// `needs` is a bundle entry, and `after` a Package.
    fn package(name: &str, state: &str, reason: &str, needs: &str, after: &[&str]) -> Package {
        let depends_on: Vec<_> = after.iter().map(|name| json!({"name": name})).collect();
        let spec = json!({"packageName": format!("{name}-Entry"), "dependsOn": depends_on});
        let mut package = Package::new(name, serde_json::from_value(spec).unwrap());
        package.annotations_mut().insert("packages.eks.amazonaws.com/dependencies".into(), needs.into());
        let status = package.status.insert(podless_sets::package::PackageStatus::default());
        status.state = serde_json::from_value(json!(state)).unwrap();
        let condition = json!({"type": "Ready", "status": "False", "reason": reason, "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z"});
        status.conditions = vec![serde_json::from_value(condition).unwrap()];
        package
    }

    #[test]
    fn a_change_wakes_only_those_that_wait_for_it() {
        const CHECKING: &str = "installing dependencies";
        let needed = |name, by: &[&str]| {
            let mut package = package(name, "uninstalling", "", "", &[]);
            package.status.get_or_insert_default().detail = AwaitedDependants(by.into()).to_string();
            package
        };
        let others = [
            package("by-entry", CHECKING, "", "x,db-entry", &[]),
            package("by-name", CHECKING, "", "", &["db"]),
            package("name-taken", CHECKING, "", "db", &[]),
            package("unrelated", CHECKING, "", "x", &["y"]),
            package("done", "installed", "", "db-entry", &["db"]),
            package("leaving", "uninstalling", "", "", &[]),
            needed("needed", &["api", "db"]),
            needed("needed-by-others", &["db-2"]),
        ];
        let edited = |reason| {
            let mut package = package("db", "installing", reason, "", &[]);
            (package.metadata.generation, package.status.get_or_insert_default().observed_generation) =
                (Some(2), Some(2));
            package
        };
        let direct = ["by-entry", "by-name", "name-taken", "leaving", "needed"];
        for (changed, expected) in [
            (Some(package("db", "installed", "", "", &[])), &direct[..]),
            (Some(package("db", "installing", "ReleaseFailed", "", &["x"])), &[]),
            (Some(edited("ReleaseFailed")), &direct),
            (Some(edited("Progressing")), &[]),
            (Some(package("db", CHECKING, "DependencyNotReady", "", &["x"])), &[]),
            (Some(package("db", CHECKING, "DependencyCycle", "", &["x"])), &direct),
            (None, &["by-entry", "by-name", "name-taken", "unrelated", "leaving", "needed"]),
        ] {
            let matters = changed.as_ref().is_none_or(may_matter);
            let woken = others.iter().filter(|other| matters && is_concerned(other, "db", changed.as_ref()));
            assert_eq!(woken.map(Package::name_any).collect::<Vec<_>>(), expected, "{changed:?}");
        }
    }
}
