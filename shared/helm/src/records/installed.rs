//! The releases that a cluster has, whoever made them. `podless import` starts from these.

use podless_core::{ClusterError, cluster::Reader};
use serde_json::Value;

use super::{history::History, revision::ReleaseError};
use crate::values::Values;

/// The revision that is running, or else the newest.
#[derive(Clone, Debug, Default)]
pub struct Installed {
    pub name: String,
    pub namespace: String,
    /// Where its records are.
    pub storage: String,
    pub chart: String,
    pub version: String,
    pub values: Values,
    /// Without the hooks.
    pub objects: Vec<Value>,
    /// Helm's word for the newest revision.
    pub status: String,
    /// Whether a Package has made or adopted it.
    pub has_package: bool,
}

impl Installed {
    /// All that are not uninstalled. One whose record cannot be read is an error of its own.
    pub async fn all(cluster: &Reader) -> Result<Vec<Result<Self, ReleaseError>>, ClusterError> {
        let mut found = Vec::new();
        for history in History::all(cluster, "").await? {
            let Some((base, newest)) = history.base().zip(history.recent().last()) else { continue };
            found.push(base.content(cluster).await.and_then(|content| {
                Ok(Self {
                    name: history.release.clone(),
                    namespace: content.namespace.clone(),
                    storage: history.namespace.clone(),
                    chart: content.chart().name,
                    version: content.chart().version,
                    values: content.config.clone(),
                    objects: content.objects().map_err(|_| base.unreadable())?.to_vec(),
                    status: newest.status().to_string(),
                    has_package: newest.owner().is_some(),
                })
            }));
        }
        Ok(found)
    }
}
