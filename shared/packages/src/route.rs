//! Which other Packages a change concerns.

use kube::ResourceExt;
use podless_core::{Cluster, ClusterError, ObjectRef, Route, cluster::Freshness};

use crate::{
    api::{Package, State},
    placement::{Placement, SYSTEM_NAMESPACE, namespace_for},
    release,
};

const KIND: &str = "Package";

pub async fn route(object: &ObjectRef, cluster: &Cluster) -> Result<Route, ClusterError> {
    let packages = match (object.kind.as_str(), release::name_in(&object.name)) {
        (KIND, _) => waiting(object, cluster).await?,
        ("Secret", Some(release)) => release_owners(release, cluster).await?,
        ("Secret" | "ConfigMap", _) => readers(object, cluster).await?,
        // A bundle or its controller, which the records know the readers of.
        _ => return Ok(Route::Scan),
    };
    let key = |package: &Package| ObjectRef::new(KIND, &package.namespace().unwrap_or_default(), &package.name_any());
    Ok(Route::Keys(packages.iter().map(key).collect()))
}

/// The Packages that wait for others, if this one may have just become ready, let go of one, or closed a cycle.
async fn waiting(object: &ObjectRef, cluster: &Cluster) -> Result<Vec<Package>, ClusterError> {
    let matters = |package: &Package| {
        matches!(package.state(), Some(State::Installed | State::Uninstalling)) || !package.spec.depends_on.is_empty()
    };
    if Placement::of(&object.namespace, cluster.name()).is_none() {
        return Ok(Vec::new());
    }
    let changed = cluster.get::<Package>(&object.namespace, &object.name).await?;
    if !changed.as_ref().is_none_or(matters) {
        return Ok(Vec::new());
    }
    // A Package looks at its neighbours only after it has saved such a state. So one that was in any other at the
    // time of the change will see it.
    let may_wait =
        |package: &Package| matches!(package.state(), Some(State::InstallingDependencies | State::Uninstalling));
    let version = changed.and_then(|package| package.resource_version());
    let freshness = version.as_deref().map_or(Freshness::Latest, Freshness::Since);
    let others = ["", "installing", "installed", "updating"];
    let found = cluster.excepting(&object.namespace, "status.state", &others, freshness).await?;
    Ok(found.into_iter().filter(may_wait).collect())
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

/// The Packages whose release has this name.
async fn release_owners(release: &str, cluster: &Cluster) -> Result<Vec<Package>, ClusterError> {
    let (namespaces, mut owners) = ([&namespace_for(cluster.name()), SYSTEM_NAMESPACE], Vec::new());
    let owns = |package: &Package| package.release_name() == release;
    for namespace in namespaces {
        owners.extend(cluster.get(namespace, release).await?.filter(owns));
    }
    // Most releases have their Package's name, and need no list. A Package too new for the cache has steps to come.
    if owners.is_empty() {
        for namespace in namespaces {
            let renamed = cluster.excepting(namespace, "spec.releaseName", &[""], Freshness::Cached).await?;
            owners.extend(renamed.into_iter().filter(owns));
        }
    }
    Ok(owners)
}
