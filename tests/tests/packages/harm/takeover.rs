//! Objects that others made, and objects that can only be replaced or removed with care.

use podless_core::Next;
use podless_testbed::{Chart, ControlPlane, Result, Run, eventually};
use serde_json::{Value, json};

use super::crd;
use crate::{Bench, web};

const SETTINGS: &str = "{{ with .Values.data }}{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {{ toJson . }} }{{ end }}";

impl Bench<'_> {
    /// Applies the object in the target namespace, as that field manager would.
    async fn put_as(&self, manager: &str, body: &Value) -> Result<()> {
        let arguments = ["apply", "--server-side", "--field-manager", manager, "-n", &self.site.target, "-f", "-"];
        eventually("the object", || async { self.site.plane.kubectl()?.args(arguments).feed(&body.to_string()).await })
            .await
            .map(drop)
    }

    /// Makes the cluster serve a kind of Flux or Argo CD. None of their controllers runs.
    async fn serve(&self, group: &str, kind: &str) -> Result<()> {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        self.site.plane.apply(&crd.to_string()).await
    }
}

fn settings(annotations: &Value) -> Value {
    let metadata = json!({"name": "settings", "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "old", "b": "old"}})
}

pub async fn what_kubectl_made_is_taken_over_and_outlives_the_release(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[Chart::new("dns", "1.0.0").file("templates/settings.yaml", SETTINGS)]).await?;
    bench.put_as("kubectl", &settings(&json!({}))).await?;
    let uid = bench.object("configmap/settings").await?["metadata"]["uid"].take();
    bench.stall("dns", json!({"config": "data: {a: new}"}), "*ConfigMap/*/settings*adopt: true*").await?;
    assert!(!bench.has("configmap/dns").await?);

    bench.succeed("dns", json!({"config": "data: {a: new}", "adopt": true})).await?;
    let taken = bench.object("configmap/settings").await?;
    assert_eq!((&taken["metadata"]["uid"], &taken["data"]), (&uid, &json!({"a": "new", "b": "old"})));
    bench.succeed("dns", json!({})).await?;
    assert!(bench.report("dns").await?.detail.contains("/settings (it was there before"));
    bench.site.delete("dns").await?;
    assert_eq!(bench.settle("dns").await?.next, Ok(Next::Gone));
    assert!(bench.has("configmap/settings").await? && !bench.has("configmap/dns").await?);
    Ok(())
}

pub async fn a_field_that_kubectl_had_too_goes_when_the_chart_drops_it(plane: &ControlPlane) -> Result<()> {
    let login = SETTINGS.replace("ConfigMap", "Secret").replace("data: {{", "stringData: {{");
    let chart =
        Chart::new("proxy", "1.0.0").file("templates/settings.yaml", SETTINGS).file("templates/login.yaml", &login);
    let bench = Bench::new(plane, &[chart]).await?;
    let secret = ["create", "secret", "generic", "settings", "--from-literal=a=old", "--from-literal=b=old"];
    plane.kubectl()?.args(secret).args(["-n", &bench.site.target]).read().await?;
    let arguments = ["apply", "-n", &bench.site.target, "-f", "-"];
    plane.kubectl()?.args(arguments).feed(&settings(&json!({})).to_string()).await?;
    bench.succeed("proxy", json!({"config": "data: {a: old, c: new}", "adopt": true})).await?;
    bench.succeed("proxy", json!({"config": "data: {c: new}"})).await?;
    assert_eq!(bench.object("configmap/settings").await?["data"], json!({"b": "old", "c": "new"}));
    assert_eq!(bench.object("secret/settings").await?["data"], json!({"b": "b2xk", "c": "bmV3"}));
    Ok(())
}

pub async fn what_argo_cd_made_is_taken_over_once_it_lets_go(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[Chart::new("shop", "1.0.0").file("templates/settings.yaml", SETTINGS)]).await?;
    let (name, spec) = (&bench.site.target, json!({"config": "data: {a: new}", "adopt": true}));
    let application =
        |spec| json!({"apiVersion": "argoproj.io/v1", "kind": "Application", "metadata": {"name": name}, "spec": spec});
    bench.serve("argoproj.io", "Application").await?;
    bench.put_as("kubectl", &application(json!({"syncPolicy": {"automated": {"prune": true}}}))).await?;
    let tracking = json!({"argocd.argoproj.io/tracking-id": format!("{name}:/ConfigMap:{name}/settings")});
    bench.put_as("argocd-controller", &settings(&tracking)).await?;
    bench.stall("shop", spec.clone(), "*Argo CD's Application*--sync-policy none*").await?;

    bench.put_as("kubectl", &application(json!({"project": "default"}))).await?;
    bench.succeed("shop", spec).await?;
    assert_eq!(bench.object("configmap/settings").await?["data"], json!({"a": "new"}));
    bench.succeed("shop", json!({})).await?;
    assert!(!bench.has("configmap/settings").await?);
    Ok(())
}

pub async fn a_release_is_not_adopted_while_flux_manages_it(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web()]).await?;
    let release = |suspend| json!({"apiVersion": "helm.toolkit.fluxcd.io/v1", "kind": "HelmRelease", "metadata": {"name": "web"}, "spec": {"suspend": suspend}});
    bench.serve("helm.toolkit.fluxcd.io", "HelmRelease").await?;
    bench.put_as("kubectl", &release(false)).await?;
    bench.by_hand("web", &web(), &[]).await?;
    bench.stall("web", json!({"adopt": true}), "*flux suspend helmrelease web -n*").await?;
    bench.put_as("kubectl", &release(true)).await?;
    bench.succeed("web", json!({"adopt": true})).await?;
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);
    Ok(())
}

pub async fn an_immutable_field_changes_only_by_recreate(plane: &ControlPlane) -> Result<()> {
    let objects = "{apiVersion: v1, kind: ConfigMap, metadata: {name: fixed}, immutable: true, data: {a: {{ .Values.a }} } }\n---\n\
        {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},\n\
         spec: {accessModes: [{{ .Values.mode | default \"ReadWriteOnce\" }}], resources: {requests: {storage: 1Gi}}}}";
    let bench = Bench::new(plane, &[web().file("templates/objects.yaml", objects)]).await?;
    bench.succeed("web", json!({"config": "a: one"})).await?;
    bench.stall("web", json!({"config": "a: two"}), "*ConfigMap/*/fixed*immutable*recreate*").await?;
    assert_eq!(bench.values("web").await?["a"], "one", "nothing was written");

    let recreate = json!([{"kind": "ConfigMap", "name": "fixed"}, {"kind": "PersistentVolumeClaim"}]);
    bench.succeed("web", json!({"config": "a: two", "recreate": recreate})).await?;
    assert_eq!(bench.object("configmap/fixed").await?["data"]["a"], "two");
    let spec = json!({"config": "{a: two, mode: ReadWriteMany}", "recreate": recreate});
    bench.stall("web", spec, "*PersistentVolumeClaim/*/data*immutable*").await?;
    assert!(bench.has("pvc/data").await?);
    Ok(())
}

pub async fn an_operator_goes_after_its_resources(plane: &ControlPlane) -> Result<()> {
    let objects = "{apiVersion: last.example/v1, kind: Thing, metadata: {name: one, finalizers: [last.example/operator]}}\n---\n\
        {apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}";
    let chart =
        web().file("crds/thing.yaml", &crd("last.example", &[("v1", "a")])).file("templates/objects.yaml", objects);
    let bench = Bench::new(plane, &[chart]).await?;
    bench.succeed("web", json!({})).await?;
    bench.site.delete("web").await?;
    for _ in 0..2 {
        assert!(matches!(bench.settle("web").await?.next, Ok(Next::After(_))));
        assert!(bench.has("serviceaccount/operator").await? && !bench.has("things.last.example/one").await?);
    }
    bench
        .kubectl(&["patch", "things.last.example/one", "--type=merge", r#"-p={"metadata": {"finalizers": null}}"#])
        .await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert!(!bench.has("serviceaccount/operator").await?);
    Ok(())
}
