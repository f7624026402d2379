use podless_core::Condition;
use podless_sets::package::State;
use podless_testbed::{ControlPlane, Result};
use serde_json::json;

use super::DEPLOYMENT;
use crate::{Bench, web};

pub async fn drift_is_repaired_on_request_but_for_what_is_ignored(plane: &ControlPlane) -> Result<()> {
    let others = "\
{apiVersion: v1, kind: Secret, metadata: {name: web, annotations: null}, stringData: {key: text}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: 'web:{{ .Release.Namespace }}'}, rules: []}";
    let chart = web().file("templates/deployment.yaml", DEPLOYMENT).file("templates/others.yaml", others);
    let bench = Bench::new(plane, &[chart]).await?;
    let ignore = json!([{"paths": ["/spec/replicas"], "target": {"kind": "Deployment|StatefulSet"}}]);
    bench.install("web", json!({})).await?;
    bench.wake("web").await?;
    bench.expect_report("web", Condition::Ready, &[]).await?;

    bench.kubectl(&["scale", "deployment/web", "--replicas=7"]).await?;
    bench.kubectl(&["set", "image", "deployment/web", "app=edited"]).await?;
    bench.kubectl(&["patch", "secret/web", r#"--patch={"stringData": {"key": "other"}}"#]).await?;
    bench.kubectl(&["delete", "configmap/web"]).await?;
    let drift = [
        "ConfigMap/web: was deleted",
        "Secret/web: differs at /data/key",
        "Deployment/web: differs at /spec/template/spec/containers/0/image",
    ];
    for (mode, condition, expected) in [("disabled", Condition::Ready, &[][..]), ("warn", Condition::Stalled, &drift)] {
        bench.site.apply("web", json!({"driftDetection": {"mode": mode, "ignore": ignore}})).await?;
        // A settled Package's timer is its resync.
        bench.step("web").await?;
        bench.expect_report("web", condition, expected).await?;
        assert_eq!(bench.site.live("web").await?, None);
    }
    assert_eq!(bench.condition("web").await?, "Stalled/Degraded");

    bench.site.apply("web", json!({"driftDetection": {"mode": "enabled", "ignore": ignore}})).await?;
    bench.poke("web").await?;
    bench.expect("web", &State::Installed, "").await?;
    let fields =
        "-o=jsonpath={.items[0].spec.replicas} {.items[0].spec.template.spec.containers[0].image} {.items[1].data.key}";
    assert_eq!(bench.kubectl(&["get", "deployment/web", "secret/web", fields]).await?, "7 none dGV4dA==");
    assert_eq!(bench.events("web").await?, ["Normal/DriftCorrected", "Normal/Installed", "Warning/Degraded"]);
    assert_eq!((bench.step("web").await?.writes.len(), bench.site.revisions("web").await?.len()), (0, 1));

    // Helm takes the object that was put back for its own.
    bench.install("web", json!({"config": "title: next"})).await?;
    assert_eq!(bench.values("web").await?["title"], "next");
    Ok(())
}
