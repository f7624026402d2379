//! Lists, a page at a time.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, ListMeta, ListParams, ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Cluster, ClusterError, collection};

const PAGE_SIZE: u32 = 500;

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    /// It may be null, but a reply without it is no list.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<T>>,
}

/// What a scan needs of an object. Most of the metadata is annotations and managed fields, which this skips unparsed.
#[derive(Deserialize)]
pub(super) struct Outline {
    metadata: Essentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Essentials {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl From<Outline> for ObjectMeta {
    fn from(outline: Outline) -> Self {
        let Essentials { name, namespace, uid, resource_version, labels, owner_references } = outline.metadata;
        Self { name, namespace, uid, resource_version, labels, owner_references, ..Self::default() }
    }
}

impl Cluster {
    pub(super) async fn page<T: DeserializeOwned + Send>(
        &self,
        resource: &ApiResource,
        namespace: &str,
        mut params: ListParams,
        metadata_only: bool,
        mut each: impl FnMut(T) -> Result<(), ClusterError> + Send,
    ) -> Result<(), ClusterError> {
        let collection = collection(resource, namespace)?;
        // With a limit, the client would leave out the wish for a cached answer.
        if params.resource_version.as_deref() != Some("0") {
            params = params.limit(PAGE_SIZE);
        }
        loop {
            let request = if metadata_only { collection.list_metadata(&params) } else { collection.list(&params) };
            let page: Page<T> = self.send_for(request).await.map_err(|error| explain(resource, error))?;
            page.items.into_iter().flatten().try_for_each(&mut each)?;
            match page.metadata.continue_.as_deref() {
                None | Some("") => return Ok(()),
                Some(token) => params = params.continue_token(token),
            }
        }
    }
}

/// A list answers 404 only if the kind itself is unknown.
pub(super) fn explain(resource: &ApiResource, error: ClusterError) -> ClusterError {
    match error.code() {
        Some(404) => ClusterError::NotServed(format!("{}.{}", resource.plural, resource.group)),
        _ => error,
    }
}
