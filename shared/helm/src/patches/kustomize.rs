//! Compares our patches with those of the real kustomize.

use std::{fs, process::Command};

use anyhow::Result;
use podless_core::util::yaml;
use serde_json::{Value, json};

use super::apply;

const OBJECTS: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web, tier: front}, finalizers: [a, b]}
spec:
  replicas: 1
  template:
    spec:
      tolerations: [{key: a}]
      volumes: [{name: data, emptyDir: {}}]
      containers:
        - {name: app, image: one, args: [a, b], env: [{name: A, value: a}, {name: B, value: b}],
           ports: [{containerPort: 1}, {containerPort: 2}], volumeMounts: [{name: data, mountPath: /a}]}
        - {name: side, image: two}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: apps, labels: {app: web}, annotations: {helm.sh/hook: test}}
spec: {ports: [{port: 53, protocol: TCP, name: t}, {port: 53, protocol: UDP, name: u}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web-2}
secrets: [{name: a}]
imagePullSecrets: [{name: a}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: check}
webhooks: [{name: a, timeoutSeconds: 1}, {name: b, timeoutSeconds: 1}]
---
apiVersion: example.com/v1
kind: Thing
metadata: {name: thing, finalizers: [a]}
spec: {containers: [{name: a}], size: {min: 1, max: 2}}
";

/// Each is a target, if it has one, and a patch. `POD` wraps a pod's spec, and `ANY` is a kind and a name.
const CASES: &str = "\
{kind: Deployment} | POD {containers: [{name: side, image: three}, {name: new, image: four}], tolerations: [{key: b}]}
{kind: Deployment} | POD {containers: [{name: app, args: [c], env: [{name: C, value: on}, {name: B, value: null}]}]}
{kind: Deployment} | POD {containers: [{name: app, ports: [{containerPort: 2, name: b}], volumeMounts: [{mountPath: /b}]}]}
{kind: Deployment} | POD {containers: [{name: side, $patch: delete}, {name: gone, $patch: delete}]}
{kind: Deployment} | POD {containers: [{$patch: replace}, {name: only}], volumes: [{$patch: delete}]}
{kind: Deployment} | POD {volumes: [{name: data, emptyDir: null, secret: {secretName: a}}], hostAliases: [{ip: a}]}
{kind: Deployment} | POD {$patch: replace, containers: [{name: only}]}
{kind: Deployment} | POD {$patch: other}
{kind: Deployment} | POD {containers: {name: app}}
{kind: Service} | {ANY, spec: {ports: [{port: 53, protocol: UDP, name: new}, {port: 1, protocol: TCP}]}}
{kind: Service} | {ANY, spec: {ports: [{port: 53, name: new}]}}
{kind: ServiceAccount} | {ANY, secrets: [{name: b}], imagePullSecrets: [{name: b}]}
{group: 'admission.*'} | {ANY, webhooks: [{name: b, failurePolicy: Ignore}]}
{version: v1, kind: Thing} | {ANY, spec: {containers: [{name: b}], size: {min: null}, new: {a: null, b: 1}}}
{name: 'web|thing'} | {kind: Any, metadata: {name: any, namespace: any, finalizers: [c, b], annotations: {a: 1}}}
{labelSelector: 'app=web,tier'} | {ANY, $patch: delete}
{labelSelector: 'app in (db, web), tier != front'} | {ANY, $patch: delete}
{labelSelector: 'tier notin (front)', annotationSelector: '!helm.sh/hook'} | {ANY, $patch: delete}
{labelSelector: 'app in web'} | {ANY, $patch: delete}
{namespace: default, name: 'web.*'} | {ANY, $patch: delete}
{kind: Absent} | {ANY, $patch: delete}
{kind: Service} | {spec: {type: NodePort}}
null | {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 3}}
null | {apiVersion: v1, kind: Service, metadata: {name: web, namespace: apps}, $patch: delete}
null | {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort}}
null | - {op: remove, path: /spec}
{kind: Deployment} | - {op: add, path: /spec/template/spec/containers/0/args/-, value: c}
{kind: Deployment} | - {op: remove, path: /spec/template/spec/containers/-1}
{kind: Deployment} | - {op: replace, path: /spec/paused, value: true}
{kind: Deployment} | - {op: add, path: /metadata/annotations/example.com~1a, value: 1}
{kind: Deployment} | - {op: remove, path: /spec/absent}
{kind: Deployment} | - {op: test, path: /spec/replicas, value: 2}
{kind: Thing} | - {op: add, path: /metadata/labels/a, value: b}
{kind: Thing} | [{\"op\": \"move\", \"from\": \"/spec/size\", \"path\": \"/spec/range\"}]
";

#[test]
fn patches_mean_what_they_mean_to_kustomize() -> Result<()> {
    let (folder, mut differences, mut refused) = (tempfile::tempdir()?, Vec::new(), 0);
    let (folder, kubectl) = (folder.path(), xtask::CLIENTS.bin()?.join("kubectl"));
    fs::write(folder.join("objects.yaml"), OBJECTS)?;
    let sorted = |mut objects: Vec<Value>| {
        objects.retain(|object| !object.is_null());
        objects.sort_by_key(|object| object["kind"].to_string());
        objects
    };
    for (target, text) in CASES.lines().filter_map(|case| case.split_once(" | ")) {
        let pod = text.strip_prefix("POD ").map(|pod| format!("{{ANY, spec: {{template: {{spec: {pod}}}}}}}"));
        let text = pod.unwrap_or(text.into()).replace("ANY", "kind: Any, metadata: {name: any}");
        let patch = json!({"target": yaml::document(target)?, "patch": text});
        fs::write(
            folder.join("kustomization.yaml"),
            json!({"resources": ["objects.yaml"], "patches": [patch]}).to_string(),
        )?;
        let output = Command::new(&kubectl).env_clear().env("HOME", folder).arg("kustomize").arg(folder).output()?;
        let theirs = output.status.success().then(|| String::from_utf8_lossy(&output.stdout));
        let theirs = theirs.map(|text| yaml::documents(&text)).transpose()?.map(sorted);
        let ours = apply(&[serde_json::from_value(patch)?], yaml::documents(OBJECTS)?).ok().map(sorted);
        refused += usize::from(theirs.is_none());
        if ours != theirs {
            differences.push(format!("{target} {text}\n ours: {}\n theirs: {}", json!(ours), json!(theirs)));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(refused, 9, "the other cases are meant to be valid");
    Ok(())
}
