//! The releases that a cluster has, whoever made them. `podless import` starts from these.

use podless_core::{ClusterError, cluster::Reader};
use serde_json::Value;

use super::{history::History, revision::ReleaseError};
use crate::{manifest, values::Values};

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
                    namespace: content.namespace,
                    storage: history.namespace.clone(),
                    chart: content.chart.metadata.name,
                    version: content.chart.metadata.version,
                    values: content.config,
                    objects: manifest::parse(&content.manifest).map_err(|_| base.unreadable())?,
                    status: newest.status().into(),
                    has_package: newest.owner().is_some(),
                })
            }));
        }
        Ok(found)
    }
}
