//! Generated objects that are not hooks.

use fastrand::Rng;
use serde_json::{Value, json};

use super::pick;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConfigMap,
    SecretWithData,
    SecretWithStringData,
    Service,
    Deployment,
    /// A service account, a role and their binding, in one file.
    Rights,
    ClusterRole,
    List,
    Claim,
    Namespace,
    CrdInTemplates,
    CrdInFolder,
    /// A resource of the CRD with this number.
    Resource(u32),
}

pub const KINDS: [Kind; 12] = [
    Kind::ConfigMap,
    Kind::SecretWithData,
    Kind::SecretWithStringData,
    Kind::Service,
    Kind::Deployment,
    Kind::Rights,
    Kind::ClusterRole,
    Kind::List,
    Kind::Claim,
    Kind::Namespace,
    Kind::CrdInTemplates,
    Kind::CrdInFolder,
];

/// One file of a chart.
#[derive(Clone)]
pub struct Item {
    pub kind: Kind,
    pub number: u32,
    /// It grows with each change.
    edition: u32,
    has_optional_fields: bool,
    is_kept: bool,
}

impl Item {
    pub fn new(random: &mut Rng, kind: Kind, number: u32) -> Self {
        Self { kind, number, edition: 1, has_optional_fields: random.bool(), is_kept: random.u8(..5) == 0 }
    }

    pub fn change(&mut self, random: &mut Rng) {
        match pick(random, &[0, 0, 1, 1, 2]) {
            0 => self.edition += 1,
            1 => self.has_optional_fields ^= true,
            _ => self.is_kept ^= true,
        }
    }

    /// Whether deleting it takes long enough that a rollback could find it half gone.
    pub fn goes_slowly(&self) -> bool {
        matches!(self.kind, Kind::Claim | Kind::Namespace | Kind::CrdInTemplates)
    }

    /// Its path in the chart, and its text. `namespace` keeps one story's cluster-scoped objects apart from another's.
    pub fn file(&self, namespace: &str) -> (String, String) {
        let folder = if self.kind == Kind::CrdInFolder { "crds" } else { "templates" };
        let documents: Vec<_> = self.documents(namespace).iter().map(|document| format!("{document:#}\n")).collect();
        (format!("{folder}/item-{}.yaml", self.number), documents.join("---\n"))
    }

    fn documents(&self, namespace: &str) -> Vec<Value> {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let (name, edition) = (format!("{namespace}-{}", self.number), self.edition);
        let object = |api_version: &str, kind: &str, fields: Value| self.object(api_version, kind, &name, fields);
        let texts = self.with(json!({"edition": edition.to_string()}), json!({"colour": "{{ .Values.colour }}"}));
        let rules = json!([{"apiGroups": [""], "resources": [format!("things{edition}")], "verbs": ["get"]}]);
        match self.kind {
            Kind::ConfigMap => vec![object("v1", "ConfigMap", json!({"data": texts}))],
            Kind::SecretWithStringData => vec![object("v1", "Secret", json!({"stringData": texts}))],
            Kind::SecretWithData => {
                let always = json!({"edition": format!("{{{{ b64enc `{edition}` }}}}")});
                let data = self.with(always, json!({"colour": "{{ b64enc .Values.colour }}"}));
                vec![object("v1", "Secret", json!({"data": data}))]
            }
            Kind::Service => {
                let spec = self.with(json!({"ports": [{"port": 80 + edition}]}), json!({"selector": {"app": name}}));
                vec![object("v1", "Service", json!({"spec": spec}))]
            }
            Kind::Deployment => {
                let optional = json!({"env": [{"name": "COLOUR", "value": "{{ .Values.colour }}"}]});
                let container = self.with(json!({"name": "app", "image": format!("app:{edition}")}), optional);
                vec![object("apps/v1", "Deployment", json!({"spec": deployment_spec(&name, &container)}))]
            }
            Kind::Rights => {
                let (role, account) =
                    (json!({"kind": "Role", "name": name}), json!({"kind": "ServiceAccount", "name": name}));
                vec![
                    object(RBAC, "RoleBinding", json!({"roleRef": role, "subjects": [account]})),
                    object(RBAC, "Role", json!({"rules": rules})),
                    object("v1", "ServiceAccount", json!({})),
                ]
            }
            Kind::ClusterRole => vec![object(RBAC, "ClusterRole", json!({"rules": rules}))],
            Kind::List => {
                let mut items = vec![object("v1", "ConfigMap", json!({"data": texts}))];
                items.extend(self.has_optional_fields.then(|| object("v1", "ServiceAccount", json!({}))));
                vec![json!({"apiVersion": "v1", "kind": "List", "items": items})]
            }
            Kind::Claim => {
                let resources = json!({"requests": {"storage": "1Gi"}});
                let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": resources});
                vec![object("v1", "PersistentVolumeClaim", json!({"spec": spec}))]
            }
            Kind::Namespace => vec![object("v1", "Namespace", json!({}))],
            Kind::CrdInTemplates | Kind::CrdInFolder => vec![self.crd(&group(namespace, self.number))],
            Kind::Resource(crd) => {
                let spec = self.with(json!({"field1": edition.to_string()}), json!({"field0": "{{ .Values.colour }}"}));
                vec![object(&format!("{}/v1", group(namespace, crd)), "Thing", json!({"spec": spec}))]
            }
        }
    }

    /// Each edition has one more field.
    fn crd(&self, group: &str) -> Value {
        let fields: Value =
            (0..=self.edition).map(|field| (format!("field{field}"), json!({"type": "string"}))).collect();
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Thing", "plural": "things"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        });
        self.object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &format!("things.{group}"),
            json!({"spec": spec}),
        )
    }

    fn object(&self, api_version: &str, kind: &str, name: &str, mut object: Value) -> Value {
        (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
        object["metadata"] = self.with(json!({"name": name}), json!({"labels": {"edition": self.edition.to_string()}}));
        if self.is_kept {
            object["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        }
        object
    }

    fn with(&self, always: Value, optional: Value) -> Value {
        if self.has_optional_fields { podless_testbed::packages::overlaid(always, optional) } else { always }
    }
}

fn group(namespace: &str, number: u32) -> String {
    format!("g{number}.{namespace}.example.com")
}

pub fn deployment_spec(label: &str, container: &Value) -> Value {
    let labels = json!({"app": label});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template})
}

/// An object that the API server finds invalid.
pub fn refused(random: &mut Rng) -> Value {
    let metadata = json!({"name": "refused"});
    match random.u8(..3) {
        0 => json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"not a key": ""}}),
        1 => json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata}),
        _ => {
            let spec = deployment_spec("refused", &json!({"name": "no-image"}));
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
        }
    }
}
