//! Takes over a release from the original controller, which kept every release's records in its own namespace.
//!
//! Only records move. Helm is not run, and no workload is touched.

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_core::{Cluster, cluster::is_dns_label};

use super::{History, ReleaseError, UID_LABEL};
use crate::{
    api::{Package, State},
    placement::SYSTEM_NAMESPACE,
};

/// Returns the release's namespace if there was anything to take over. It may be stopped anywhere and run again.
pub async fn take_over(cluster: &Cluster, package: &Package) -> Result<Option<String>, ReleaseError> {
    let old = History::read(cluster, SYSTEM_NAMESPACE, &package.name_any()).await?;
    let Some(newest) = old.newest().filter(|newest| newest.label(UID_LABEL).is_empty()) else { return Ok(None) };
    let (namespace, status) = (newest.content(cluster).await?.namespace, package.status.clone().unwrap_or_default());
    if !is_dns_label(&namespace) {
        return Err(ReleaseError::Unreadable(newest.0.name_any()));
    }
    // Helm itself never keeps a record outside the release's namespace, so those are the original's.
    let in_place = namespace == SYSTEM_NAMESPACE;
    if status.current_version.is_empty() && (in_place || old.ever_deployed()) {
        // This Package has never installed anything, so the release is another's.
        let owner = "a Package of the same name that the original controller installed".into();
        return if in_place { Ok(None) } else { Err(ReleaseError::Foreign { namespace, owner }) };
    }
    if !in_place {
        if cluster.get::<PartialObjectMeta<Namespace>>("", &namespace).await?.is_none() {
            // The records have outlived their release.
            old.delete(cluster).await?;
            return Ok(None);
        }
        History::read(cluster, &namespace, &package.name_any()).await?.check_owner(package)?;
    }

    let up_to_date = status.state == Some(State::Installed) && status.current_version == status.source.version;
    // The newest goes last in both loops, since it is what a repeated run goes by.
    for revision in &old.revisions {
        let added = old.adoption_labels(revision, package, up_to_date.then_some(&status.source.digest));
        if in_place {
            revision.relabel(cluster, |labels| labels.extend(added)).await?;
        } else {
            revision.copy_to(cluster, &namespace, added).await?;
        }
    }
    if !in_place {
        old.delete(cluster).await?;
    }
    cluster.forget::<Secret>();
    Ok(Some(namespace))
}
