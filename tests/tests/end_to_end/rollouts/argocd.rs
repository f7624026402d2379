//! Applications are imported, and their objects are taken over in place.
//!
//! Argo CD does not run here. Its objects are rendered, marked and applied in the way that its source says.

use anyhow::Context;
use podless_core::util::yaml;
use podless_testbed::{Finished, Result, Run, fleet::Fleet, kustomize, podless};
use serde_json::{Value, json};

use super::{import::serve_kinds, turn, web};

const DEPLOYMENT: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {containers: [{name: app, image: app, args: [ARGS]}]}
";

const APPLICATIONS: &str = "
- metadata: {name: web-CLUSTER}
  spec:
    sources:
      - {repoURL: 'https://git.example.com/platform.git', ref: values}
      - repoURL: https://git.example.com/platform.git
        path: charts/web
        helm:
          valueFiles: [$values/values/CLUSTER.yaml, gone.yaml]
          ignoreMissingValueFiles: true
          valuesObject: {script: 'echo ${vars.x}'}
          parameters: [{name: account, value: '210987654321'}]
    syncPolicy: {managedNamespaceMetadata: {labels: {team: a}}}
    ignoreDifferences: [{kind: Deployment, jsonPointers: [/spec/replicas]}]
  status: {sourceTypes: ['', Helm]}
- metadata: {name: CLUSTER-shop}
  spec:
    source: {repoURL: 'https://git.example.com/platform.git', path: shop, kustomize: {images: ['app=example.com/shop:1.10'], commonLabels: {tier: CLUSTER}}}
- metadata: {name: plain-CLUSTER}
  spec: {source: {repoURL: 'https://git.example.com/platform.git', path: plain, directory: {recurse: true}}}
  status: {sourceType: Directory}
- metadata: {name: listed-CLUSTER}
  spec:
    source: {repoURL: 'https://example.com', chart: a, helm: {valueFiles: [a.yaml], parameters: [{name: 'hosts[1].port', value: '9'}]}}
";

/// Marks each object with its Application, and applies it as Argo CD's controller does.
async fn sync(fleet: &Fleet<'_>, cluster: &str, application: &str, rendered: &str, is_server_side: bool) -> Result<()> {
    let mut objects = yaml::documents(rendered)?;
    objects.retain(Value::is_object);
    for object in &mut objects {
        let [version, kind, name] =
            ["/apiVersion", "/kind", "/metadata/name"].map(|it| object.pointer(it).and_then(Value::as_str));
        let group = version.and_then(|it| it.split_once('/')).map_or("", |(group, _)| group);
        let id = format!(
            "{application}:{group}/{}:{}/{}",
            kind.context("no kind")?,
            fleet.namespace,
            name.context("no name")?
        );
        object["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"] = id.into();
    }
    let mut kubectl = fleet.plane(cluster)?.kubectl()?;
    kubectl.args(["apply", "-f=-", "--field-manager=argocd-controller", "-n", &fleet.namespace]);
    kubectl.args(is_server_side.then_some("--server-side")).feed(&yaml::print_all(&objects)?).await.map(drop)
}

async fn install(fleet: &Fleet<'_>, cluster: &str) -> Result<()> {
    let (plane, is_server_side) = (fleet.plane(cluster)?, cluster == "prod");
    plane.create_namespace(&fleet.namespace).await?;
    fleet.write(&format!("values/{cluster}.yaml"), &format!("size: {cluster}"))?;
    let (release, files) = (format!("web-{cluster}"), format!("-f=values/{cluster}.yaml"));
    let mut helm = plane.helm()?;
    helm.current_dir(&fleet.folder).args(["template", &release, "charts/web", &files, "-n", &fleet.namespace]);
    let rendered = helm.args(["--set=account=210987654321", "--set-literal=script=echo ${vars.x}"]).read().await?;
    sync(fleet, cluster, &release, &rendered, is_server_side).await?;

    let edited = format!("edited-{cluster}");
    fleet.write(&format!("{edited}/kustomization.yaml"), "resources: [shop.yaml]")?;
    fleet.write(&format!("{edited}/shop.yaml"), &workload("shop", ""))?;
    let run =
        async |line: &str| kustomize()?.current_dir(fleet.folder.join(&edited)).args(line.split(' ')).read().await;
    run("edit set image app=example.com/shop:1.10").await?;
    run(&format!("edit add label tier:{cluster}")).await?;
    sync(fleet, cluster, &format!("{cluster}-shop"), &run("build").await?, is_server_side).await?;
    sync(fleet, cluster, &format!("plain-{cluster}"), &workload("plain", ""), is_server_side).await
}

fn workload(name: &str, arguments: &str) -> String {
    DEPLOYMENT.replace("ARGS", if arguments.is_empty() { "a" } else { arguments }).replace("NAME", name)
}

/// Each Deployment's UID and pod template, and each `ConfigMap`'s UID.
async fn identities(fleet: &Fleet<'_>) -> Result<String> {
    let mut all = String::new();
    for cluster in ["dev", "prod"] {
        let shown = "-o=jsonpath={range .items[*]}{.metadata.uid} {.spec.template}{'\\n'}{end}";
        all += &fleet
            .plane(cluster)?
            .kubectl()?
            .args(["get", "deployments,configmaps", shown, "-n", &fleet.namespace])
            .read()
            .await?;
    }
    Ok(all)
}

#[tokio::test]
async fn applications_are_taken_over_with_every_uid_and_pod_template_unchanged() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let (hub, _) = (fleet.add("dev", "").await?, fleet.add("prod", "").await?);
    let arguments = "'{{ .Values.account }}', '{{ .Values.size }}', '{{ .Values.script }}'";
    fleet.put(&web("1.0.0").file("templates/web.yaml", &workload("'{{ .Release.Name }}'", arguments)))?;
    fleet.write("shop/kustomization.yaml", "resources: [shop.yaml]")?;
    fleet.write("shop/shop.yaml", &workload("shop", ""))?;
    fleet.write("plain/deep/plain.yaml", &workload("plain", ""))?;
    serve_kinds(hub, &[("argoproj.io/v1alpha1", "Application", "applications")]).await?;
    let mut objects = Vec::new();
    for cluster in ["dev", "prod"] {
        install(&fleet, cluster).await?;
        let (labels, server) = (
            json!({"argocd.argoproj.io/secret-type": "cluster", "env": cluster}),
            format!("https://{cluster}.example.com"),
        );
        let metadata = json!({"name": cluster, "namespace": fleet.namespace, "labels": labels});
        let data = json!({"name": cluster, "server": server, "config": "hunter2"});
        objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}));
        for mut application in yaml::parse::<Vec<Value>>(&APPLICATIONS.replace("CLUSTER", cluster))? {
            (application["apiVersion"], application["kind"]) = (json!("argoproj.io/v1alpha1"), json!("Application"));
            application["metadata"]["namespace"] = json!(fleet.namespace);
            application["spec"]["destination"] = json!({"server": server, "namespace": fleet.namespace});
            objects.push(application);
        }
    }
    hub.apply(&yaml::print_all(&objects)?).await?;

    let Finished { code, stdout: file, stderr } =
        podless()?.args(["import", "argocd"]).env("KUBECONFIG", hub.kubeconfig()).finish("").await?;
    assert!(
        code == Some(0) && file.contains("podless cluster add prod --context CONTEXT --label env=prod"),
        "{file}{stderr}"
    );
    assert!(file.matches("clusters: {name: [dev, prod]}").count() == 3 && !file.contains("hunter2"), "{file}");
    assert!(stderr.contains("left out: Application listed-dev has the parameter hosts[1].port"), "{stderr}");
    let before = identities(&fleet).await?;
    // No controller runs pods in these clusters.
    fleet.write("addons.yaml", &format!("{file}defaults: {{wait: false}}"))?;
    let plan = fleet.expect("plan -f addons.yaml", 0).await?;
    let mut edits = plan.lines().map(str::trim).filter(|line| line.starts_with("+ ") || line.starts_with("- "));
    assert!(edits.all(|line| !["image", "args", "app:", "tier"].iter().any(|part| line.contains(part))), "{plan}");
    fleet.expect("apply -f addons.yaml", 0).await?;
    assert!(
        before.contains("210987654321") && identities(&fleet).await? == before,
        "{before}\n{}",
        identities(&fleet).await?
    );
    assert_eq!(fleet.revisions("prod", "web-prod").await?, ["deployed"]);
    fleet.expect("plan -f addons.yaml --exit-code", 0).await?;
    hub.kubectl()?.args(["delete", "crd", "applications.argoproj.io"]).read().await.map(drop)
}
