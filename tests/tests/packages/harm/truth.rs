//! `Ready` and "uninstalled" are true.

use std::time::Duration;

use podless_core::Next;
use podless_testbed::{Chart, ControlPlane, Fault, Result};
use serde_json::json;

use super::{SERVICE, crd, rolling_back};
use crate::{Bench, fits, web};

fn served() -> Chart {
    web().file("templates/service.yaml", SERVICE)
}

pub async fn a_release_that_was_never_deployed_is_installed(plane: &ControlPlane) -> Result<()> {
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: seeded, annotations: {helm.sh/hook: post-install}}}";
    let bench = Bench::new(plane, &[served().file("templates/hook.yaml", hook)]).await?;
    bench.fail("web", json!({"config": "port: 99999"}), "*must be between 1 and 65535*").await?;
    bench.succeed("web", json!({})).await?;
    assert!(bench.has("configmap/seeded").await?);
    Ok(())
}

pub async fn an_object_without_an_api_version_stops_every_write(plane: &ControlPlane) -> Result<()> {
    let bench =
        Bench::new(plane, &[web().file("templates/bad.yaml", "{kind: Service, metadata: {name: bad}}")]).await?;
    for _ in 0..2 {
        bench.fail("web", json!({}), "*apiVersion*").await?;
        assert!(!bench.has("configmap/web").await? && bench.site.releases().await?.is_empty());
    }
    Ok(())
}

pub async fn what_a_failed_or_killed_upgrade_made_goes(plane: &ControlPlane) -> Result<()> {
    let extra = "{{ with .Values.extra }}{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ . }} } }{{ end }}";
    let bench = Bench::new(plane, &[served().file("templates/extra.yaml", extra)]).await?;
    let fail_with = async |name: &str| {
        bench.fail("web", json!({"config": format!("{{extra: {name}, port: 99999}}")}), "*65535*").await?;
        anyhow::ensure!(bench.has(&format!("configmap/{name}")).await?);
        Ok(())
    };
    bench.succeed("web", json!({})).await?;
    fail_with("failed").await?;
    bench.succeed("web", json!({})).await?;
    assert!(!bench.has("configmap/failed").await?);

    bench.site.apply("web", json!({"config": "extra: killed"})).await?;
    bench.stepper.proxy.spoil(|call| (call.is_write() && call.path.ends_with("/killed")).then_some(Fault::StallAfter));
    while bench.stepper.step_until(&bench.key("web"), bench.stepper.proxy.stalled()).await?.is_some() {}
    bench.stepper.proxy.mend();
    bench.stepper.outlast_lease();
    bench.succeed("web", json!({})).await?;
    assert!(!bench.has("configmap/killed").await?);

    fail_with("first").await?;
    fail_with("second").await?;
    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(bench.kubectl(&["get", "configmaps,services", "-o=name"]).await?, "");
    Ok(())
}

pub async fn a_key_that_leaves_string_data_goes(plane: &ControlPlane) -> Result<()> {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {{ toJson .Values.keys }} }";
    let bench = Bench::new(plane, &[web().file("templates/secret.yaml", secret)]).await?;
    bench.succeed("web", json!({"config": "keys: {stays: a, goes: b}"})).await?;
    bench.kubectl(&["patch", "secret/keys", r#"--patch={"data": {"theirs": "Yw=="}}"#]).await?;
    bench.succeed("web", json!({"config": "keys: {stays: a}"})).await?;
    assert_eq!(bench.object("secret/keys").await?["data"], json!({"stays": "YQ==", "theirs": "Yw=="}));
    Ok(())
}

pub async fn a_package_stays_until_its_objects_are_gone(plane: &ControlPlane) -> Result<()> {
    let held = "{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [operator.example/hold]}}";
    let charts = [web().needs("operator").file("templates/held.yaml", held), Chart::new("operator", "1.0.0")];
    let bench = Bench::new(plane, &charts).await?;
    for name in ["operator", "web"] {
        bench.succeed(name, json!({})).await?;
    }
    for name in ["operator", "web"] {
        bench.site.delete(name).await?;
    }
    for (name, detail) in
        [("web", "*ConfigMap/*held (held by operator.example/hold)"), ("operator", "*dependants: web")]
    {
        assert_ne!(bench.settle(name).await?.next, Ok(Next::Gone));
        let status = bench.site.status(name).await?;
        assert!(fits(&status.detail, detail), "{status:?}");
    }
    assert!(bench.has("configmap/operator").await?);
    bench.stepper.advance(Duration::from_mins(10));
    bench.step("web").await?;
    assert_eq!(bench.condition("web").await?, "Stalled/ObjectsRemain");

    bench.kubectl(&["patch", "configmap/held", r#"--patch={"metadata": {"finalizers": null}}"#]).await?;
    for name in ["web", "operator"] {
        assert_eq!(bench.settle(name).await?.next, Ok(Next::Gone));
    }
    assert_eq!(bench.kubectl(&["get", "configmaps,secrets", "-o=name"]).await?, "");
    Ok(())
}

pub async fn a_package_goes_only_with_its_release(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    bench.site.delete("web").await?;
    // Each try lets one more read of the records through, whether it is ours or Helm's.
    for allowed in 0..20 {
        let mut reads = 0;
        bench.stepper.proxy.spoil(move |call| {
            reads += usize::from(!call.is_write() && call.path.contains("/secrets"));
            (!call.is_write() && call.path.contains("/secrets") && reads == allowed + 1).then_some(Fault::Refuse(500))
        });
        if bench.settle("web").await?.next == Ok(Next::Gone) {
            assert!(allowed > 0);
            assert_eq!(bench.kubectl(&["get", "configmaps,secrets", "-o=name"]).await?, "", "read {allowed} failed");
            return Ok(());
        }
    }
    anyhow::bail!("the Package never went")
}

pub async fn objects_outside_a_deleted_namespace_are_removed(plane: &ControlPlane) -> Result<()> {
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: outside}}";
    let bench = Bench::new(plane, &[web().file("templates/role.yaml", role)]).await?;
    bench.succeed("web", json!({})).await?;
    bench.kubectl(&["delete", "namespace", &bench.site.target]).await?;
    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert!(!bench.has("clusterrole/outside").await?);
    Ok(())
}

pub async fn a_custom_resource_is_ready_by_its_conditions(plane: &ControlPlane) -> Result<()> {
    plane.apply(&crd("conditions.example", &[("v1", "a")])).await?;
    let thing =
        "{apiVersion: conditions.example/v1, kind: Thing, metadata: {name: one}, status: {{ toJson .Values.status }} }";
    let bench = Bench::new(plane, &[web().file("templates/thing.yaml", thing)]).await?;
    podless_testbed::eventually("the CRD", || bench.kubectl(&["get", "things.conditions.example"])).await?;
    let spec = |status| json!({"wait": true, "config": format!("status: {status}")});
    for status in [
        "{conditions: [{type: Ready, status: 'False'}]}",
        "{observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]}",
        "{conditions: [{type: Reconciling, status: 'True'}]}",
    ] {
        bench.fail("web", spec(status), "Waiting for workloads: Thing/*/one").await?;
    }
    bench.succeed("web", spec("{conditions: [{type: Ready, status: 'True'}]}")).await
}

pub async fn what_was_rolled_back_is_not_tried_again(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[served()]).await?;
    bench.succeed("web", json!({})).await?;
    bench.stall("web", rolling_back(json!({"config": "port: 99999"})), "*rolled back*").await?;
    for _ in 0..2 {
        bench.stepper.advance(Duration::from_hours(1));
        assert_eq!(bench.settle("web").await?.writes.len(), 0);
    }
    assert_eq!(bench.site.history("web").await?.last().map(|newest| newest.revision), Some(3));
    bench.wake("web").await?;
    assert_eq!(bench.site.history("web").await?.last().map(|newest| newest.revision), Some(5));
    Ok(())
}

pub async fn a_retry_keeps_generated_passwords(plane: &ControlPlane) -> Result<()> {
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {password: {{ randAlphaNum 12 | b64enc }} } }";
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}}";
    let bench =
        Bench::new(plane, &[web().file("templates/secret.yaml", secret).file("templates/hook.yaml", hook)]).await?;
    let is_hook = |call: &podless_testbed::Call| {
        call.is_write() && (call.path.ends_with("/hook") || call.body.contains("\"hook\""))
    };
    bench.stepper.proxy.spoil(move |call| is_hook(call).then_some(Fault::Refuse(403)));
    let mut passwords = Vec::new();
    for _ in 0..3 {
        bench.fail("web", json!({}), "*boom*").await?;
        passwords.push(bench.object("secret/db").await?["data"]["password"].take());
    }
    bench.stepper.proxy.mend();
    bench.succeed("web", json!({})).await?;
    let last = bench.object("secret/db").await?["data"]["password"].take();
    assert!(last.is_string() && passwords.iter().all(|password| *password == last), "{passwords:?} {last}");
    bench.wake("web").await?;
    assert_eq!(bench.condition("web").await?, "Ready/Succeeded");
    Ok(())
}
