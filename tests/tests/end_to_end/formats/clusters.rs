//! Saves what a cluster holds, and puts it back into a new one.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use podless_testbed::{ControlPlane, Result, Run, eventually};
use serde_json::{Value, json};

pub const NAMES: [&str; 3] = ["dev", "staging", "prod"];
const KINDS: &str = "customresourcedefinitions,namespaces,leases,configmaps,secrets,deployments,packages,issuers";

/// Control planes, by the clusters' names.
pub type Planes = BTreeMap<&'static str, ControlPlane>;

/// No other test shares these control planes, since all that they hold is saved or replaced.
pub async fn start() -> Result<Planes> {
    let planes = futures::future::try_join_all(NAMES.map(|_| ControlPlane::start(&[]))).await?;
    Ok(NAMES.into_iter().zip(planes).collect())
}

/// The objects that podless and Helm wrote or depend on. They are whole, but for their resource versions.
pub async fn objects(plane: &ControlPlane) -> Result<Vec<Value>> {
    let arguments = ["get", KINDS, "--all-namespaces", "--show-managed-fields", "--output=json"];
    let mut list: Value = serde_json::from_str(&plane.kubectl()?.args(arguments).read().await?)?;
    let mut objects: Vec<Value> = serde_json::from_value(list["items"].take())?;
    objects.retain(|object| !belongs_to_kubernetes(object));
    for metadata in objects.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
        metadata.remove("resourceVersion");
    }
    Ok(objects)
}

/// The namespace `kube-system` does not count, since podless knows a cluster by that namespace's UID.
fn belongs_to_kubernetes(object: &Value) -> bool {
    let (name, namespace) = (text(&object["metadata"]["name"]), text(&object["metadata"]["namespace"]));
    match namespace {
        "" => ["default", "kube-public", "kube-node-lease"].contains(&name),
        "kube-system" => !name.starts_with("podless-"),
        _ => namespace.starts_with("kube-") || name == "kube-root-ca.crt",
    }
}

/// Writes the objects to etcd, as restoring a backup would. An API server would give each a new UID, generation and
/// field manager, and the table and Helm's records refer to the old ones.
pub async fn put_back(plane: &ControlPlane, saved: &[Value]) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    for object in saved {
        let [key, value] = [etcd_key(object)?, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
        let put = client.post(format!("{}/v3/kv/put", plane.etcd())).json(&json!({"key": key, "value": value}));
        put.send().await?.error_for_status()?;
    }
    let served = || async {
        let found = objects(plane).await?;
        let uids = |objects: &[Value]| objects.iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>();
        ensure!(uids(&found) == uids(saved), "it serves {} of {} objects, or others", found.len(), saved.len());
        Ok(())
    };
    eventually("the cluster to be back", served).await
}

fn etcd_key(object: &Value) -> Result<String> {
    let group = text(&object["apiVersion"]).rsplit_once('/').map(|(group, _)| group);
    // The older built-in kinds are stored without their group.
    let group = group.filter(|group| !["apps", "coordination.k8s.io"].contains(group));
    let plural = format!("{}s", object["kind"].as_str().context("an object has no kind")?.to_lowercase());
    let (namespace, name) = (object["metadata"]["namespace"].as_str(), object["metadata"]["name"].as_str());
    Ok([Some("/registry"), group, Some(&plural), namespace, name].into_iter().flatten().collect::<Vec<_>>().join("/"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
