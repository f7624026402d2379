//! Whether an object is deleted for its own sake, or only because something that it depends on is.
//!
//! Kubernetes deletes every object of a CRD or a namespace that goes, and then whatever those objects own. To a
//! finalizer this looks like any other deletion, though nobody asked for what the object stands for to be destroyed.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Resource,
    api::{ObjectMeta, PartialObjectMeta},
};

use super::{ClusterError, Object, Reader};

/// How the CRD of a kind stands. A time is `None` if the role may not read the CRD.
enum Definition {
    /// There is none, as for a kind that an aggregated API server serves.
    Absent,
    Present {
        created: Option<Timestamp>,
    },
    Leaving {
        since: Option<Timestamp>,
    },
}

/// The name of the CRD that defines `K`.
pub(crate) fn crd_name<K: Resource<DynamicType = ()>>() -> String {
    format!("{}.{}", K::plural(&()), K::group(&()))
}

fn deleted_at(metadata: &ObjectMeta) -> Option<Timestamp> {
    metadata.deletion_timestamp.as_ref().map(|time| time.0)
}

impl Reader {
    /// Whether the object's namespace was being deleted already when the object was.
    pub async fn went_with_namespace<K: Object>(&self, object: &K) -> Result<bool, ClusterError> {
        let Some((deleted, name)) = deleted_at(object.meta()).zip(object.meta().namespace.as_deref()) else {
            return Ok(false);
        };
        let namespace = self.get::<PartialObjectMeta<Namespace>>("", name).await?;
        Ok(namespace.and_then(|namespace| deleted_at(&namespace.metadata)).is_some_and(|since| since <= deleted))
    }

    /// Whether the object's CRD was being deleted already when the object was.
    ///
    /// It takes [`Grant::on_crd_of`](crate::rbac::Grant::on_crd_of). Without that right the order is unknown, so
    /// every deleted object of a CRD that is being deleted counts.
    pub async fn went_with_crd<K: Object>(&self, object: &K) -> Result<bool, ClusterError> {
        let Some(deleted) = deleted_at(object.meta()) else { return Ok(false) };
        Ok(match self.definition::<K>().await? {
            Definition::Leaving { since } => since.is_none_or(|since| since <= deleted),
            Definition::Absent | Definition::Present { .. } => false,
        })
    }

    /// Whether the object's controller is of the custom kind `O`, and has gone with its CRD.
    ///
    /// The garbage collector may come only once the CRD is installed again, so a CRD that is younger than
    /// `owned_since` counts too. Only a role with [`Grant::on_crd_of`](crate::rbac::Grant::on_crd_of) can see that.
    pub async fn owner_went_with_crd<O: Object>(
        &self,
        object: &ObjectMeta,
        owned_since: Option<Timestamp>,
    ) -> Result<bool, ClusterError> {
        let controller = object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let Some(owner) = controller.filter(|owner| owner.kind == O::kind(&())) else { return Ok(false) };
        let found = self.get::<O>(object.namespace.as_deref().unwrap_or_default(), &owner.name).await?;
        if found.is_some_and(|found| found.meta().uid.as_ref() == Some(&owner.uid)) {
            return Ok(false);
        }
        Ok(match self.definition::<O>().await? {
            Definition::Absent => true,
            Definition::Leaving { since } => since.is_none_or(|since| Some(since) <= deleted_at(object)),
            Definition::Present { created } => created.zip(owned_since).is_some_and(|(created, owned)| created > owned),
        })
    }

    async fn definition<K: Object>(&self) -> Result<Definition, ClusterError> {
        match self.get::<PartialObjectMeta<CustomResourceDefinition>>("", &crd_name::<K>()).await {
            Ok(None) => Ok(Definition::Absent),
            Ok(Some(crd)) => Ok(match deleted_at(&crd.metadata) {
                None => Definition::Present { created: crd.metadata.creation_timestamp.map(|time| time.0) },
                since => Definition::Leaving { since },
            }),
            // Every role may read discovery, where the kind of a CRD that is being deleted can no longer be created.
            Err(error) if error.code() == Some(403) => {
                Ok(match self.discover(&K::api_version(&())).await?.offers(&K::kind(&()), "create") {
                    None => Definition::Absent,
                    Some(true) => Definition::Present { created: None },
                    Some(false) => Definition::Leaving { since: None },
                })
            }
            Err(error) => Err(error),
        }
    }
}
