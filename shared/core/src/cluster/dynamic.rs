//! Objects of kinds that are known only at run time, such as a chart's. They are neither inputs nor changes.

use kube::api::{ApiResource, GetParams, GroupVersionKind, Patch, PatchParams};
use serde::Deserialize;
use serde_json::Value;

use super::{Cluster, ClusterError, checked, collection};

/// The kinds of one API version.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Served {
    group_version: String,
    resources: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    kind: String,
    namespaced: bool,
}

/// Where the API server keeps one object.
#[derive(Clone, Debug)]
pub struct Place {
    resource: ApiResource,
    /// Empty if the kind is cluster-scoped.
    pub namespace: String,
    name: String,
}

impl Served {
    /// `None` if the kind is not served. `namespace` counts only if the kind has one.
    pub fn place(&self, kind: &str, namespace: &str, name: &str) -> Option<Place> {
        let listed = self.resources.iter().find(|listed| listed.kind == kind && !listed.name.contains('/'))?;
        let (group, version) = self.group_version.split_once('/').unwrap_or(("", &self.group_version));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &listed.name);
        Some(Place { resource, namespace: if listed.namespaced { namespace } else { "" }.into(), name: name.into() })
    }
}

impl Cluster {
    /// An API version that the cluster does not know serves nothing.
    pub async fn served(&self, api_version: &str) -> Result<Served, ClusterError> {
        let path = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", checked(group)?, checked(version)?),
            None => format!("/api/{}", checked(api_version)?),
        };
        let request = http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        let Some(reply) = found(self.send(request).await)? else { return Ok(Served::default()) };
        serde_json::from_value(reply).map_err(|error| ClusterError::malformed("the list of kinds", error))
    }

    pub async fn fetch(&self, place: &Place) -> Result<Option<Value>, ClusterError> {
        let request = collection(&place.resource, &place.namespace)?.get(checked(&place.name)?, &GetParams::default());
        found(self.send(request).await)
    }

    /// Sends a patch of any sort, server-side apply and dry runs included, and returns the object as it leaves it.
    pub async fn patch_at(
        &self,
        place: &Place,
        params: &PatchParams,
        patch: &Patch<&Value>,
    ) -> Result<Value, ClusterError> {
        self.send(collection(&place.resource, &place.namespace)?.patch(checked(&place.name)?, params, patch)).await
    }
}

fn found(reply: Result<Value, ClusterError>) -> Result<Option<Value>, ClusterError> {
    match reply {
        Err(error) if error.code() == Some(404) => Ok(None),
        reply => reply.map(Some),
    }
}
