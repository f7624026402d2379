//! Which kinds a cluster serves.

use kube::api::{ApiResource, GroupVersionKind};
use serde::Deserialize;

use super::{
    ClusterError, Reader,
    object::{ObjectPath, checked},
};

/// The kinds of one API version.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiResources {
    pub group_version: String,
    resources: Vec<Discovered>,
}

#[derive(Clone, Deserialize)]
struct Discovered {
    name: String,
    kind: String,
    namespaced: bool,
    #[serde(default)]
    verbs: Vec<String>,
}

impl ApiResources {
    /// `None` if the kind is not served. `namespace` counts only if the kind has one.
    pub fn locate(&self, kind: &str, namespace: &str, name: &str) -> Option<ObjectPath> {
        let listed = self.find(kind)?;
        let (group, version) = self.group_version.split_once('/').unwrap_or(("", &self.group_version));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &listed.name);
        Some(ObjectPath {
            resource,
            namespace: if listed.namespaced { namespace } else { "" }.into(),
            name: name.into(),
        })
    }

    /// Whether the API server offers this verb on the kind. `None` if the kind is not served.
    pub(super) fn offers(&self, kind: &str, verb: &str) -> Option<bool> {
        Some(self.find(kind)?.verbs.iter().any(|offered| offered == verb))
    }

    fn find(&self, kind: &str) -> Option<&Discovered> {
        self.resources.iter().find(|listed| listed.kind == kind && !listed.name.contains('/'))
    }
}

/// The answer of aggregated discovery. Before Kubernetes 1.27 it is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServedKinds {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: GroupName,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupName {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listed {
    resource: String,
    scope: String,
    response_kind: Option<KindName>,
    verbs: Vec<String>,
}

#[derive(Deserialize)]
struct KindName {
    kind: String,
}

impl ServedKinds {
    /// Each API version with its kinds. A group's preferred version comes first.
    pub fn into_versions(self) -> impl Iterator<Item = ApiResources> {
        let kind = |Listed { resource, scope, response_kind, verbs }| {
            Some(Discovered { name: resource, kind: response_kind?.kind, namespaced: scope == "Namespaced", verbs })
        };
        self.items.into_iter().flat_map(move |Group { metadata, versions }| {
            versions.into_iter().map(move |Version { version, resources }| ApiResources {
                group_version: if metadata.name.is_empty() { version } else { format!("{}/{version}", metadata.name) },
                resources: resources.into_iter().filter_map(kind).collect(),
            })
        })
    }
}

impl Reader {
    /// Every kind outside the core group.
    pub async fn served_kinds(&self) -> Result<ServedKinds, ClusterError> {
        let formats =
            ["v2", "v2beta1"].map(|v| format!("application/json;g=apidiscovery.k8s.io;v={v};as=APIGroupDiscoveryList"));
        let request = http::Request::get("/apis").header("accept", format!("{},application/json", formats.join(",")));
        self.send_for(request.body(Vec::new()).map_err(kube::core::request::Error::BuildRequest)).await
    }

    /// The kinds that the cluster serves in this API version; none if it does not know the version.
    pub async fn discover(&self, api_version: &str) -> Result<ApiResources, ClusterError> {
        let path = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", checked(group)?, checked(version)?),
            None => format!("/api/{}", checked(api_version)?),
        };
        let request = http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        match self.send_for(request).await {
            Err(error) if error.code() == Some(404) => Ok(ApiResources::default()),
            reply => reply,
        }
    }
}
