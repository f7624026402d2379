//! Whether anything uses what a new copy of a CRD lacks.

use podless_core::{ClusterError, ObjectRef, cluster::Reader};
use podless_helm::{
    crd,
    manifest::{items, text},
};
use serde_json::Value;

/// Names the first use that it finds.
pub async fn of_what_is_lost(cluster: &Reader, live: &Value, wanted: &Value) -> Result<Option<String>, ClusterError> {
    let has_version = |version: &str| items(&wanted["spec"]["versions"]).any(|it| it["name"] == version);
    if let Some(version) = items(&live["status"]["storedVersions"]).map(text).find(|version| !has_version(version)) {
        return Ok(Some(format!("version {version} is among its status.storedVersions")));
    }
    let (group, kind) = (text(&live["spec"]["group"]), text(&live["spec"]["names"]["kind"]));
    for version in crd::served_versions(live).filter(|version| has_version(version)) {
        // A kind that cannot be listed may still have resources, so that is an error, and not a sign of no use.
        let path = cluster.discover(&format!("{group}/{version}")).await?.locate(kind, "", "");
        let path = path.ok_or_else(|| ClusterError::NotServed(format!("{kind} in {group}/{version}")))?;
        let uses = |resource: Value| {
            let (field, metadata) =
                (crd::pruned_field(&resource, crd::schema(wanted, version))?, &resource["metadata"]);
            Some(format!("{} has {field}", ObjectRef::new(kind, text(&metadata["namespace"]), text(&metadata["name"]))))
        };
        if let Some(used) = cluster.list_dynamic(&path, None, uses).await?.into_iter().next() {
            return Ok(Some(used));
        }
    }
    Ok(None)
}
