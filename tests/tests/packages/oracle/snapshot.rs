//! What one cluster holds of a release, and how that looks without what any two clusters would differ in.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::ListParams};
use podless_testbed::{ControlPlane, Result};
use serde_json::{Map, Value, json};

use super::story::Story;

#[derive(Default)]
pub struct Snapshot {
    /// By path. An object that is being deleted counts as gone.
    pub objects: BTreeMap<String, Value>,
    /// The paths whose objects have another UID than in the snapshot before.
    pub replaced: BTreeSet<String>,
    /// Every path that had an object in this snapshot or an earlier one.
    pub seen: BTreeSet<String>,
    /// By revision. Each is the decoded release, with its Secret's type, labels and annotations under `secret`.
    pub records: BTreeMap<u64, Value>,
    /// For each `first_deployed` so far, the first revision that had it.
    first_deployed: BTreeMap<String, u64>,
}

pub struct Camera<'a> {
    client: Client,
    story: &'a Story,
    paths: BTreeSet<String>,
}

impl<'a> Camera<'a> {
    pub async fn new(plane: &ControlPlane, story: &'a Story) -> Result<Self> {
        Ok(Self { client: plane.client().await?, story, paths: BTreeSet::new() })
    }

    pub fn watch(&mut self, path: &str) {
        self.paths.insert(path.into());
    }

    pub async fn take(&self, before: &Snapshot) -> Result<Snapshot> {
        let (seen, first_deployed) = (before.seen.clone(), before.first_deployed.clone());
        let mut now = Snapshot { seen, first_deployed, ..Snapshot::default() };
        for path in &self.paths {
            let Some(object) = self.get(path).await? else { continue };
            if before.objects.get(path).is_some_and(|old| old["metadata"]["uid"] != object["metadata"]["uid"]) {
                now.replaced.insert(path.clone());
            }
            now.seen.insert(path.clone());
            now.objects.insert(path.clone(), object);
        }
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.story.namespace);
        for secret in secrets.list(&ListParams::default().labels("owner=helm")).await? {
            let data = secret.data.unwrap_or_default();
            let packed = data.get("release").context("a record has no release")?;
            let mut record: Value = serde_json::from_slice(&podless_helm::packed::unpack(&packed.0, 100 << 20)?)?;
            let metadata = secret.metadata;
            record["secret"] = json!({
                "name": metadata.name, "type": secret.type_, "labels": metadata.labels, "annotations": metadata.annotations,
            });
            now.records.insert(record["version"].as_u64().context("a record has no revision")?, record);
        }
        for (revision, record) in &now.records {
            now.first_deployed.entry(text(&record["info"]["first_deployed"]).into()).or_insert(*revision);
        }
        Ok(now)
    }

    async fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.client.request::<Value>(http::Request::get(path).body(Vec::new())?).await {
            Ok(object) => Ok(Some(object).filter(|object| object["metadata"]["deletionTimestamp"].is_null())),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(error).context(path.to_owned()),
        }
    }
}

impl Snapshot {
    /// The newest revision with this status.
    pub fn newest(&self, status: &str) -> Option<u64> {
        self.records.iter().rfind(|(_, record)| record["info"]["status"] == status).map(|(revision, _)| *revision)
    }

    /// The object without what Kubernetes made up for it. Its `managedFields` become a mapping called `owners`.
    pub fn object(&self, path: &str) -> Result<Value> {
        let Some(object) = self.objects.get(path) else { return Ok(Value::Null) };
        // A Job's labels and selector hold its UID, and a Pod gets a token's volume with a random name.
        let mut json = object.to_string().replace(text(&object["metadata"]["uid"]), "UID");
        let volumes = items(&object["spec"]["volumes"]).map(|volume| text(&volume["name"]));
        for name in volumes.filter(|name| name.starts_with("kube-api-access-")) {
            json = json.replace(name, "kube-api-access");
        }
        let mut view: Value = serde_json::from_str(&json)?;
        view["owners"] = owners(&view["metadata"]["managedFields"]);
        view["replaced"] = json!(self.replaced.contains(path));
        remove(&mut view, "", &["status"]);
        remove(&mut view, "/metadata", &["managedFields", "resourceVersion", "generation", "creationTimestamp"]);
        remove(&mut view, "/metadata/annotations", &["deployment.kubernetes.io/revision"]);
        remove(&mut view, "/metadata/annotations", &["deprecated.daemonset.template.generation"]);
        if view["kind"] == "Service" && view["spec"]["clusterIP"] != "None" {
            remove(&mut view, "/spec", &["clusterIP", "clusterIPs", "healthCheckNodePort"]);
            for port in 0..items(&object["spec"]["ports"]).count() {
                remove(&mut view, &format!("/spec/ports/{port}"), &["nodePort"]);
            }
        }
        Ok(view)
    }

    /// The record, with the number of the revision that set `first_deployed` in place of that time.
    pub fn record(&self, revision: u64) -> Value {
        let Some(mut record) = self.records.get(&revision).cloned() else { return Value::Null };
        record["info"]["first_deployed"] = json!(self.first_deployed.get(text(&record["info"]["first_deployed"])));
        record
    }
}

/// For each field manager, the fields that it owns. The controllers are left out, since they come when they like.
fn owners(managed: &Value) -> Value {
    fn flatten(fields: &Value, path: &str, into: &mut Map<String, Value>) {
        match fields.as_object().filter(|fields| !fields.is_empty()) {
            Some(fields) => fields.iter().for_each(|(name, inner)| flatten(inner, &format!("{path} {name}"), into)),
            None => drop(into.insert(path.trim_start().into(), json!("owned"))),
        }
    }
    let is_a_client = |entry: &&Value| entry["subresource"].is_null() && entry["manager"] != "kube-controller-manager";
    let owner = |entry: &Value| {
        let mut fields = Map::new();
        flatten(&entry["fieldsV1"], "", &mut fields);
        (format!("{} by {}", text(&entry["operation"]), text(&entry["manager"])), Value::Object(fields))
    };
    items(managed).filter(is_a_client).map(owner).collect()
}

fn remove(object: &mut Value, pointer: &str, fields: &[&str]) {
    if let Some(Value::Object(mapping)) = object.pointer_mut(pointer) {
        mapping.retain(|name, _| !fields.contains(&&**name));
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
