//! Whether an object is deleted only because a CRD is, which is no request to tear an environment down.

use jiff::Timestamp;
use kube::ResourceExt;
use podless_core::{Cluster, ClusterError};

use crate::api::{ACQUIRED_ANNOTATION, AppDeployment, Cache, Operation, Requirement};

/// The reason of the Event on an object whose environment stays.
pub const KEPT: &str = "Kept";

fn created_at(object: &impl ResourceExt) -> Option<Timestamp> {
    object.creation_timestamp().map(|time| time.0)
}

impl Operation {
    /// Whether it is deleted because its own CRD is, or that of the Requirement or the Cache that owned it.
    pub(crate) async fn went_with_a_crd(&self, cluster: &Cluster) -> Result<bool, ClusterError> {
        // A member of a pool is older than its tie to the Requirement that took it.
        let acquired = self.annotations().get(ACQUIRED_ANNOTATION).and_then(|time| time.parse().ok());
        let owned_since = acquired.max(created_at(self));
        Ok(cluster.went_with_crd(self).await?
            || cluster.owner_went_with_crd::<Requirement>(&self.metadata, owned_since).await?
            || cluster.owner_went_with_crd::<Cache>(&self.metadata, owned_since).await?)
    }
}

impl AppDeployment {
    /// Whether it is deleted because its own CRD is, or that of an Operation whose finalizer someone took off.
    pub(crate) async fn went_with_a_crd(&self, cluster: &Cluster) -> Result<bool, ClusterError> {
        Ok(cluster.went_with_crd(self).await?
            || cluster.owner_went_with_crd::<Operation>(&self.metadata, created_at(self)).await?)
    }
}
