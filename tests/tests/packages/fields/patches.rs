use std::fs;

use podless_core::util::yaml;
use podless_helm::patches;
use podless_sets::package::State;
use podless_testbed::{ControlPlane, Result, Run, scratch, tool};
use serde_json::{Value, json};

use super::DEPLOYMENT;
use crate::{Bench, web};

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

#[tokio::test]
async fn patches_mean_what_they_mean_to_kustomize() -> Result<()> {
    let (folder, mut differences, mut refused) = (scratch("kustomize")?, Vec::new(), 0);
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
        let theirs = tool("kubectl")?.arg("kustomize").arg(&folder).read().await.ok();
        let theirs = theirs.map(|text| yaml::documents(&text)).transpose()?.map(sorted);
        let ours = patches::apply(&[serde_json::from_value(patch)?], yaml::documents(OBJECTS)?).ok().map(sorted);
        refused += usize::from(theirs.is_none());
        if ours != theirs {
            differences.push(format!("{target} {text}\n ours: {}\n theirs: {}", json!(ours), json!(theirs)));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(refused, 9, "the other cases are meant to be valid");
    Ok(())
}

/// Applied twice, it would add the argument twice.
fn with_argument(argument: &str) -> Value {
    let path = "/spec/template/spec/containers/0/args/-";
    json!([{"target": {"kind": "Deployment"}, "patch": json!([{"op": "add", "path": path, "value": argument}]).to_string()}])
}

fn deployment(arguments: &str) -> String {
    DEPLOYMENT.replace("image: none", &format!("image: none, args: [{arguments}]"))
}

async fn arguments(bench: &Bench<'_>, name: &str) -> Result<String> {
    bench.kubectl(&["get", "deployment", name, "-o=jsonpath={.spec.template.spec.containers[0].args[*]}"]).await
}

pub async fn patches_are_part_of_a_revision(plane: &ControlPlane) -> Result<()> {
    let chart = web().file("templates/deployment.yaml", &deployment("a")).with_hook("pre-install");
    let bench = Bench::new(plane, &[chart]).await?;
    let spec = |patches: Value| json!({"config": "title: one", "patches": patches, "upgrade": {"remediation": {"strategy": "rollback"}}});
    let newest = async || anyhow::Ok(bench.site.history("web").await?.last().map(|newest| newest.revision));

    // Nothing would finish the hook's Job.
    let no_hook = json!({"target": {"kind": "Job"}, "patch": "{kind: Job, metadata: {name: any}, $patch: delete}"});
    bench.install("web", spec(json!([with_argument("b")[0], no_hook]))).await?;
    bench.wake("web").await?;
    assert_eq!((&*arguments(&bench, "web").await?, newest().await?), ("a b", Some(1)));
    bench.install("web", spec(with_argument("c"))).await?;
    assert_eq!((&*arguments(&bench, "web").await?, newest().await?), ("a c", Some(2)));

    let bad = |patch: &str| json!([{"target": {"kind": "Deployment"}, "patch": patch}]);
    for (patch, detail, revision) in [
        ("a: [hunter2", "spec.patches[0]: it is not valid YAML: *", 2),
        (
            "- {op: test, path: /spec/replicas, value: hunter2}",
            "spec.patches[0], on Deployment web: the test of /spec/replicas fails",
            2,
        ),
        ("- {op: replace, path: /spec/replicas, value: -1}", "*; rolled back to revision 2, with version 0.1.0", 4),
    ] {
        bench.site.apply("web", spec(bad(patch))).await?;
        bench.poke("web").await?;
        let status = bench.site.status("web").await?;
        assert!(detail.split('*').all(|part| status.detail.contains(part)), "{}", status.detail);
        assert!(!status.detail.contains("hunter2") && bench.condition("web").await?.starts_with("Stalled/"));
        assert_eq!(newest().await?, Some(revision));
    }
    bench.site.apply("web", spec(with_argument("c"))).await?;
    bench.poke("web").await?;
    bench.expect("web", &State::Installed, "").await?;
    assert_eq!(newest().await?, Some(4), "the rollback is known to have these patches");

    bench.install("web", spec(json!([]))).await?;
    assert_eq!((&*arguments(&bench, "web").await?, newest().await?), ("a", Some(5)));
    Ok(())
}

pub async fn a_release_is_upgraded_on_adoption_only_if_it_lacks_the_patches(plane: &ControlPlane) -> Result<()> {
    // Helm would refuse the chart for this object, if no patch deleted it.
    let unserved = "{apiVersion: absent.example/v1, kind: Monitor, metadata: {name: web}";
    let chart = web().file("templates/deployment.yaml", &deployment("a"));
    let bench = Bench::new(plane, &[chart.file("templates/monitor.yaml", &format!("{unserved}}}"))]).await?;
    let patches = json!([with_argument("b")[0], {"patch": format!("{unserved}, $patch: delete}}")}]);
    for (name, installed, revisions) in [("has", "a, b", 1), ("lacks", "a", 2)] {
        let archive = web().file("templates/deployment.yaml", &deployment(installed)).package().await?;
        bench.site.helm(&["install", name, &archive.to_string_lossy(), "--set=title=one"]).await?;
        let spec = json!({"packageName": "web", "config": "title: one", "adopt": true, "patches": patches});
        bench.install(name, spec).await?;
        bench.wake(name).await?;
        assert_eq!((&*arguments(&bench, name).await?, bench.site.revisions(name).await?.len()), ("a b", revisions));
    }
    Ok(())
}
