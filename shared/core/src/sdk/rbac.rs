//! The rights that a reconciler declares. Its Kubernetes roles are made from them.

use k8s_openapi::{
    api::authorization::v1::ResourceAttributes,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Resource;

use crate::{cluster::crd_name, model::Watch};

pub enum Rights {
    ClusterAdmin,
    Only(Vec<Grant>),
}

/// Some verbs on one resource; unless narrowed, on all its objects.
#[derive(Clone, Debug)]
pub struct Grant {
    pub(crate) group: String,
    pub(crate) resource: String,
    pub(crate) verbs: &'static [&'static str],
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
}

impl Grant {
    pub fn new(group: &str, resource: &str, verbs: &'static [&'static str]) -> Self {
        Self { group: group.into(), resource: resource.into(), verbs, namespace: None, name: None }
    }

    pub fn on<K: Resource<DynamicType = ()>>(verbs: &'static [&'static str]) -> Self {
        Self::new(&K::group(&()), &K::plural(&()), verbs)
    }

    /// Reading the CRD of `K`, to tell whether an object [went with it](crate::cluster::Reader::went_with_crd).
    pub fn on_crd_of<K: Resource<DynamicType = ()>>() -> Self {
        Self::on::<CustomResourceDefinition>(&["get"]).named(&crd_name::<K>())
    }

    pub fn with_verbs(self, verbs: &'static [&'static str]) -> Self {
        Self { verbs, ..self }
    }

    pub fn subresource(self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A watch of one name lists with a field selector, which a rule for that name allows.
    fn reading(watch: Watch) -> Self {
        let grant = Self::new(&watch.resource.group, &watch.resource.plural, &["get", "list", "watch"]);
        Self { namespace: watch.namespace, name: watch.name, ..grant }
    }
}

impl Rights {
    /// All that a reconciler with these rights and watches may do.
    pub(crate) fn grants(self, watches: Vec<Watch>) -> Vec<Grant> {
        match self {
            Self::ClusterAdmin => vec![Grant::new("*", "*", &["*"])],
            Self::Only(grants) => watches.into_iter().map(Grant::reading).chain(grants).collect(),
        }
    }
}

/// Each thing that the grants allow, as a question for the API server.
pub(crate) fn resource_attributes(grants: Vec<Grant>) -> Vec<ResourceAttributes> {
    let questions = |grant: Grant| {
        grant.verbs.iter().map(move |verb| {
            let mut resource = grant.resource.splitn(2, '/').map(str::to_owned);
            ResourceAttributes {
                verb: Some((*verb).into()),
                group: Some(grant.group.clone()),
                resource: resource.next(),
                subresource: resource.next(),
                namespace: grant.namespace.clone(),
                name: grant.name.clone(),
                ..ResourceAttributes::default()
            }
        })
    };
    grants.into_iter().flat_map(questions).collect()
}
