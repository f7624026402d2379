//! What no retry would mend, and what podless must not undo on its own.

use podless_core::Next;
use podless_testbed::{Chart, ControlPlane, Result, Run, eventually, packages::SYSTEM};
use serde_json::json;

use super::crd;
use crate::{Bench, takeover::as_the_original_left_it, web};

fn deployed() -> Chart {
    let deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: '{{ .Release.Name }}'}, spec: {
 {{ with .Values.strategy }} strategy: {type: {{ . }} }, {{ end }} selector: {matchLabels: {a: b}},
 template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: {{ .Values.image | default \"one\" }},
 env: [{name: A, value: a} {{ if .Values.twice }}, {name: A, value: b} {{ end }}]}]}}}}";
    web().file("templates/deployment.yaml", deployment)
}

pub async fn a_repeated_env_name_does_not_block_an_upgrade(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[deployed()]).await?;
    bench.by_hand("web", &deployed(), &["--set=twice=true", "--server-side=false"]).await?;
    for name in ["web", "new"] {
        for (image, twice) in [("one", true), ("two", true), ("three", false)] {
            let config = format!(
                "{{twice: {twice}{}}}",
                if image == "one" { String::new() } else { format!(", image: {image}") }
            );
            bench.succeed(name, json!({"packageName": "web", "adopt": name == "web", "config": config})).await?;
            let live = bench.object(&format!("deployment/{name}")).await?;
            assert_eq!(live["spec"]["template"]["spec"]["containers"][0]["image"], image);
            bench.wake(name).await?;
            assert_eq!(bench.condition(name).await?, "Ready/Succeeded", "{}", bench.site.status(name).await?.detail);
        }
    }
    Ok(())
}

pub async fn a_deployment_can_change_to_recreate(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[deployed()]).await?;
    for (config, expected) in [("", "RollingUpdate"), ("strategy: Recreate", "Recreate"), ("", "RollingUpdate")] {
        bench.succeed("web", json!({"config": config})).await?;
        assert_eq!(bench.object("deployment/web").await?["spec"]["strategy"]["type"], expected);
    }
    Ok(())
}

pub async fn a_removed_api_does_not_block_an_upgrade(plane: &ControlPlane) -> Result<()> {
    let thing = |api_version: &str| format!("{{apiVersion: {api_version}, kind: Thing, metadata: {{name: one}}}}");
    let first = web()
        .file("templates/a.yaml", &thing("narrowed.example/v1beta1"))
        .file("templates/b.yaml", &thing("withdrawn.example/v1"));
    let bench =
        Bench::new(plane, &[first, Chart::new("web", "2.0.0").file("templates/a.yaml", &thing("narrowed.example/v1"))])
            .await?;
    plane.apply(&crd("narrowed.example", &[("v1beta1", "a"), ("v1", "a")])).await?;
    plane.apply(&crd("withdrawn.example", &[("v1", "a")])).await?;
    eventually("the CRDs", || bench.kubectl(&["get", "things.narrowed.example,things.withdrawn.example"])).await?;
    bench.succeed("web", json!({})).await?;
    let uid = bench.object("things.narrowed.example/one").await?["metadata"]["uid"].take();

    plane.apply(&crd("narrowed.example", &[("v1", "a")])).await?;
    bench.kubectl(&["delete", "crd/things.withdrawn.example"]).await?;
    let unlisted = || async {
        let groups = bench.kubectl(&["get", "--raw=/apis"]).await?;
        anyhow::ensure!(!groups.contains("narrowed.example/v1beta1") && !groups.contains("withdrawn.example"));
        Ok(())
    };
    eventually("the APIs to go", unlisted).await?;
    bench.succeed("web", json!({"packageVersion": "2.0.0"})).await?;
    assert_eq!(bench.object("things.v1.narrowed.example/one").await?["metadata"]["uid"], uid);
    Ok(())
}

pub async fn a_rollback_by_hand_outlives_the_state(plane: &ControlPlane) -> Result<()> {
    let mut bench = Bench::installed(plane, json!({"config": "title: good"})).await?;
    bench.succeed("web", json!({"config": "title: bad"})).await?;
    bench.site.helm(&["rollback", "web", "1"]).await?;
    bench.stepper = Bench::stepper(plane, &bench.site.cluster, &[]).await?;
    for _ in 0..2 {
        bench.stall("web", json!({"config": "title: bad"}), "revision 3 was made by hand*").await?;
    }
    assert_eq!(bench.values("web").await?["title"], "good");
    bench.wake("web").await?;
    assert_eq!(bench.values("web").await?["title"], "bad");
    Ok(())
}

pub async fn a_large_config_gets_a_status(plane: &ControlPlane) -> Result<()> {
    let chart = web().file("templates/config.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}");
    let bench = Bench::new(plane, &[chart]).await?;
    // The API server stores `<` as six bytes, so this is close to the most that etcd takes.
    bench.succeed("web", json!({"config": format!("text: a{}", "<>abcdef".repeat(511 * 128))})).await?;
    assert_eq!(bench.step("web").await?.writes.len(), 0);
    Ok(())
}

pub async fn objects_stay_where_the_original_controller_put_them(plane: &ControlPlane) -> Result<()> {
    let (bench, name) = (Bench::new(plane, &[web()]).await?, "strayed");
    as_the_original_left_it(&bench, name).await?;
    // Its Helm library put an object that names no namespace into the controller's own.
    let mut map = bench.object("configmap/strayed").await?;
    json_patch::merge(&mut map["metadata"], &json!({"namespace": SYSTEM, "uid": null, "resourceVersion": null}));
    plane.kubectl()?.args(["create", "--field-manager=manager", "-f", "-"]).feed(&map.to_string()).await?;
    bench.kubectl(&["delete", "configmap/strayed"]).await?;
    let there = async || {
        let each = "-o=jsonpath={range .items[*]}{.metadata.namespace} {.metadata.uid} {.data.values}{end}";
        plane.kubectl()?.args(["get", "configmaps", "-A", "--field-selector=metadata.name=strayed", each]).read().await
    };
    let before = there().await?;

    bench.succeed(name, json!({"packageName": "web", "config": "title: one"})).await?;
    bench.wake(name).await?;
    assert_eq!((there().await?, bench.condition(name).await?), (before.clone(), "Ready/Succeeded".into()));
    for title in ["two", "three"] {
        bench.succeed(name, json!({"packageName": "web", "config": format!("title: {title}")})).await?;
        let (after, location) = (there().await?, before.split('{').next().unwrap_or_default());
        assert!(after.starts_with(location) && after.contains(title) && after.matches("title").count() == 1, "{after}");
    }
    bench.site.delete(name).await?;
    assert_eq!((bench.settle(name).await?.next, there().await?), (Ok(Next::Gone), String::new()));
    Ok(())
}
