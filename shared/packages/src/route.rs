//! Which other Packages a change concerns.

use kube::ResourceExt;
use podless_core::{Cluster, ClusterError, ObjectRef, Route};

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
    // Most changes end here, which keeps a namespace of many Packages from being listed for each.
    let matters = |package: Package| {
        matches!(package.state(), Some(State::Installed | State::Uninstalling)) || !package.spec.depends_on.is_empty()
    };
    if !cluster.get::<Package>(&object.namespace, &object.name).await?.is_none_or(matters) {
        return Ok(Vec::new());
    }
    // A Package looks at its neighbours only after it has saved such a state, so one in any other will see the change.
    let may_wait =
        |package: &Package| matches!(package.state(), Some(State::InstallingDependencies | State::Uninstalling));
    among(cluster, &object.namespace, may_wait).await
}

/// The Packages that take values from this object.
async fn readers(object: &ObjectRef, cluster: &Cluster) -> Result<Vec<Package>, ClusterError> {
    let reads = |package: &Package| {
        package.spec.values_from.iter().any(|source| source.kind.as_str() == object.kind && source.name == object.name)
    };
    among(cluster, &object.namespace, reads).await
}

/// The Packages whose release has this name.
async fn release_owners(release: &str, cluster: &Cluster) -> Result<Vec<Package>, ClusterError> {
    let (namespaces, mut owners) = ([&namespace_for(cluster.name()), SYSTEM_NAMESPACE], Vec::new());
    let owns = |package: &Package| package.release_name() == release;
    for namespace in namespaces {
        owners.extend(cluster.get(namespace, release).await?.filter(owns));
    }
    // Most releases have their Package's name, and need no list.
    if owners.is_empty() {
        for namespace in namespaces {
            owners.extend(among(cluster, namespace, owns).await?);
        }
    }
    Ok(owners)
}

async fn among(
    cluster: &Cluster,
    namespace: &str,
    keep: impl Fn(&Package) -> bool,
) -> Result<Vec<Package>, ClusterError> {
    if Placement::of(namespace, cluster.name()).is_none() {
        return Ok(Vec::new());
    }
    Ok(cluster.list(namespace).await?.into_iter().filter(keep).collect())
}
