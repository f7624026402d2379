//! The Kubernetes roles that follow from what a reconciler declares.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::authorization::v1::ResourceAttributes;
use kube::Resource;
use serde_json::{Value, json};

use crate::{Reconciler, Settings, Watch};

const GROUP: &str = "rbac.authorization.k8s.io";

pub enum Rights {
    ClusterAdmin,
    Only(Vec<Grant>),
}

/// Some verbs on one resource; unless narrowed, on all its objects.
#[derive(Clone, Debug)]
pub struct Grant {
    group: String,
    resource: String,
    verbs: &'static [&'static str],
    namespace: Option<String>,
    name: Option<String>,
}

impl Grant {
    pub fn new(group: &str, resource: &str, verbs: &'static [&'static str]) -> Self {
        Self { group: group.into(), resource: resource.into(), verbs, namespace: None, name: None }
    }

    pub fn on<K: Resource<DynamicType = ()>>(verbs: &'static [&'static str]) -> Self {
        Self::new(&K::group(&()), &K::plural(&()), verbs)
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

/// The roles and bindings that let the group `podless:RECONCILER` do a reconciler's work.
pub fn manifests(reconciler: &dyn Reconciler, settings: &Settings) -> Vec<Value> {
    roles(&format!("podless:{}", reconciler.name()), reconciler.watches(settings), reconciler.rights(settings))
}

/// Each thing that those roles allow, as a question for the API server.
pub(crate) fn needed(reconciler: &dyn Reconciler, settings: &Settings) -> Vec<ResourceAttributes> {
    let grants = match reconciler.rights(settings) {
        Rights::ClusterAdmin => vec![Grant::new("*", "*", &["*"])],
        Rights::Only(grants) => reconciler.watches(settings).into_iter().map(Grant::reading).chain(grants).collect(),
    };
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

fn roles(group: &str, watches: Vec<Watch>, rights: Rights) -> Vec<Value> {
    let Rights::Only(grants) = rights else { return vec![binding(group, None, "cluster-admin")] };
    let mut by_namespace = BTreeMap::<_, BTreeMap<_, BTreeSet<&str>>>::new();
    for grant in watches.into_iter().map(Grant::reading).chain(grants) {
        let rules = by_namespace.entry(grant.namespace).or_default();
        rules.entry((grant.group, grant.resource, grant.name)).or_default().extend(grant.verbs);
    }
    let mut manifests = Vec::new();
    for (namespace, rules) in by_namespace {
        let rules = rules.into_iter().map(|((group, resource, name), verbs)| {
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            if let Some(name) = name {
                rule["resourceNames"] = json!([name]);
            }
            rule
        });
        let mut role = object(role_kind(namespace.as_deref()), group, namespace.as_deref());
        role["rules"] = rules.collect();
        manifests.extend([role, binding(group, namespace.as_deref(), group)]);
    }
    manifests
}

fn role_kind(namespace: Option<&str>) -> &'static str {
    if namespace.is_some() { "Role" } else { "ClusterRole" }
}

fn binding(group: &str, namespace: Option<&str>, role: &str) -> Value {
    let mut binding = object(&format!("{}Binding", role_kind(namespace)), group, namespace);
    binding["roleRef"] = json!({"apiGroup": GROUP, "kind": role_kind(namespace), "name": role});
    binding["subjects"] = json!([{"apiGroup": GROUP, "kind": "Group", "name": group}]);
    binding
}

fn object(kind: &str, name: &str, namespace: Option<&str>) -> Value {
    let mut object = json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": name}});
    if let Some(namespace) = namespace {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};

    use super::*;

    #[test]
    fn a_role_reaches_no_further_than_what_was_declared() {
        let watches = vec![Watch::reconciled::<Job>(), Watch::input::<ConfigMap>().in_namespace("n").named("c")];
        let grants = vec![Grant::on::<Job>(&["delete"]), Grant::on::<Job>(&["patch"]).subresource("status")];
        let [wide, _, narrow, bound] = &roles("podless:x", watches, Rights::Only(grants))[..] else { panic!() };
        assert_eq!(
            wide["rules"],
            json!([
                {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["delete", "get", "list", "watch"]},
                {"apiGroups": ["batch"], "resources": ["jobs/status"], "verbs": ["patch"]},
            ])
        );
        assert_eq!(
            narrow["rules"],
            json!([{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["c"], "verbs": ["get", "list", "watch"]}])
        );
        assert_eq!([&bound["kind"], &bound["metadata"]["namespace"]], ["RoleBinding", "n"]);
        assert!(roles("podless:x", Vec::new(), Rights::Only(Vec::new())).is_empty());
    }
}
