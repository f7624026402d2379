//! Kubernetes objects, their names, and the URLs made from those.

use kube::{
    Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta},
    core::Request,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::ClusterError;

/// A typed Kubernetes object. Read `PartialObjectMeta<K>` to fetch only the metadata of a `K`.
pub trait Object: Resource<DynamicType = ()> + serde::Serialize + DeserializeOwned + Clone + Send + Sync {}

impl<K: Resource<DynamicType = ()> + serde::Serialize + DeserializeOwned + Clone + Send + Sync> Object for K {}

/// Where the API server keeps one object.
#[derive(Clone, Debug)]
pub struct ObjectPath {
    pub(super) resource: ApiResource,
    /// Empty if the kind is cluster-scoped.
    pub namespace: String,
    pub name: String,
}

/// All objects of one kind. Records hold many, so it is a single string, such as `apps/v1/deployments/Deployment`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collection(String);

impl Collection {
    pub fn of<K: Object>() -> Self {
        ObjectPath::of::<K>("", "").collection()
    }

    pub fn resource(&self) -> ApiResource {
        let mut parts = self.0.rsplitn(3, '/');
        let [kind, plural, api_version] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
    }
}

impl ObjectPath {
    pub fn collection(&self) -> Collection {
        let ApiResource { api_version, plural, kind, .. } = &self.resource;
        Collection(format!("{api_version}/{plural}/{kind}"))
    }

    pub(super) fn key(&self) -> [String; 4] {
        [&self.resource.group, &self.resource.plural, &self.namespace, &self.name].map(Clone::clone)
    }

    pub fn plural(&self) -> &str {
        &self.resource.plural
    }

    pub(crate) fn of<K: Object>(namespace: &str, name: &str) -> Self {
        Self { resource: ApiResource::erase::<K>(&()), namespace: namespace.into(), name: name.into() }
    }

    /// The name as a part of a URL. Some kinds, such as roles, take names with any character but `/` and `%`.
    pub(super) fn url_name(&self) -> Result<String, ClusterError> {
        const KEPT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
        if matches!(&*self.name, "" | "." | "..") || self.name.contains(['/', '%']) {
            return Err(ClusterError::InvalidName(self.name.clone()));
        }
        Ok(utf8_percent_encode(&self.name, KEPT).to_string())
    }
}

/// Whether `text` can name a namespace: a DNS label in lower case.
pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// Names often come from users' fields and go into a URL or a selector, where they must stay names.
pub(super) fn checked(name: &str) -> Result<&str, ClusterError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    if plain && !matches!(name, "" | "." | "..") { Ok(name) } else { Err(ClusterError::InvalidName(name.into())) }
}

pub(super) fn collection(resource: &ApiResource, namespace: &str) -> Result<Request, ClusterError> {
    let namespace = if namespace.is_empty() { None } else { Some(checked(namespace)?) };
    Ok(Request::new(DynamicObject::url_path(resource, namespace)))
}

pub(super) fn metadata(object: &Value) -> Result<ObjectMeta, ClusterError> {
    ObjectMeta::deserialize(&object["metadata"]).map_err(|error| ClusterError::malformed("an object's metadata", error))
}

pub(super) fn typed<K: Object>(object: Value) -> Result<K, ClusterError> {
    serde_path_to_error::deserialize(object).map_err(|error| ClusterError::malformed(&K::kind(&()), error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_request() {
        for name in ["", ".", "..", "../secrets/x", "a?watch=true", "a#b", "a%2Fb", "a b", "a,b=c"] {
            assert!(matches!(checked(name), Err(ClusterError::InvalidName(_))), "{name:?}");
        }
        assert!(checked("sh.helm.release.v1.web-1.v2").is_ok());

        let in_url = |name| ObjectPath::of::<k8s_openapi::api::rbac::v1::Role>("ns", name).url_name().ok();
        assert_eq!(in_url("team a:me@x?watch=1").as_deref(), Some("team%20a:me%40x%3Fwatch%3D1"));
        assert_eq!([in_url(".."), in_url("a/b"), in_url("a%2Fb")], [None, None, None]);
    }
}
