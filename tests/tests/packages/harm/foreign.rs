//! What belongs to someone else is not changed.

use podless_core::{Condition, Next};
use podless_testbed::{Chart, ControlPlane, Daemon, Result, eventually};
use serde_json::json;

use crate::{Bench, web};

pub async fn a_namespace_that_exists_is_not_edited(plane: &ControlPlane) -> Result<()> {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {pod-security.kubernetes.io/enforce: restricted}}}";
    let bench = Bench::new(plane, &[Chart::new("team", "1.0.0").file("templates/team.yaml", namespace), web()]).await?;
    bench.site.set_controller(json!({"createNamespace": true})).await?;
    bench.succeed("team", json!({})).await?;
    let before = bench.object("namespace/team").await?;
    bench.succeed("web", json!({"targetNamespace": "team"})).await?;
    assert_eq!(bench.object("namespace/team").await?, before);

    bench.site.delete("team").await?;
    assert_eq!(bench.settle("team").await?.next, Ok(Next::Gone));
    assert!(bench.has("namespace/team").await?, "another release is installed in it");
    Ok(())
}

pub async fn of_two_packages_for_one_release_one_is_refused(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web()]).await?;
    let spec = |title| json!({"packageName": "web", "releaseName": "shared", "config": format!("title: {title}")});
    bench.site.apply("one", spec("one")).await?;
    bench.site.apply("two", spec("two")).await?;
    tokio::try_join!(bench.poke("two"), bench.poke("one"))?;
    tokio::try_join!(bench.run("two"), bench.run("one"))?;
    bench.stall("two", spec("two"), "*Package *one *").await?;
    let creates = |call: &podless_testbed::Call| call.is_write() && call.path.contains("/secrets");
    assert!(!bench.step("two").await?.writes.iter().any(creates));
    assert_eq!(
        (bench.site.revisions("shared").await?.len(), &bench.values("shared").await?["title"]),
        (1, &json!("one"))
    );

    // It does not matter whose step comes first.
    let spec = json!({"packageName": "web", "releaseName": "later"});
    bench.site.apply("four", spec.clone()).await?;
    bench.stall("three", spec, "*Package four asks for the same release").await?;
    assert_eq!(bench.site.releases().await?, ["shared"]);
    Ok(())
}

pub async fn a_hand_run_upgrade_is_dated_by_its_record(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    bench.kubectl(&["label", "secret/sh.helm.release.v1.web.v1", "modifiedAt=1000000000", "--overwrite"]).await?;
    let mut helm = plane.helm()?;
    helm.args(["upgrade", "web", "-n", &bench.site.target]).arg(web().with_hook("pre-upgrade").package().await?);
    let _by_hand = Daemon::start("helm", &mut helm)?;
    eventually("the hook", || bench.kubectl(&["get", "job/web-hook-2"])).await?;
    assert!(matches!(bench.settle("web").await?.next, Ok(Next::At(_))));
    assert_eq!(bench.site.revisions("web").await?, ["deployed", "pending-upgrade"]);
    Ok(())
}

pub async fn aggregated_rules_are_no_drift(plane: &ControlPlane) -> Result<()> {
    let roles = "\
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: aggregate},
 aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: aggregate}}]}, rules: []}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: aggregate-part, labels: {part-of: aggregate}},
 rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}";
    let bench = Bench::new(plane, &[web().file("templates/roles.yaml", roles)]).await?;
    bench.succeed("web", json!({"driftDetection": {"mode": "enabled"}})).await?;
    let aggregated = || async {
        let role = bench.object("clusterrole/aggregate").await?;
        anyhow::ensure!(role["rules"][0].is_object());
        Ok(role)
    };
    let before = eventually("the aggregated rules", aggregated).await?;
    bench.wake("web").await?;
    bench.expect_report("web", Condition::Ready, &[]).await?;
    assert_eq!(
        (bench.object("clusterrole/aggregate").await?, bench.events("web").await?),
        (before, vec!["Normal/Installed".into()])
    );
    Ok(())
}

pub async fn another_releases_object_is_neither_changed_nor_deleted(plane: &ControlPlane) -> Result<()> {
    let map = "{{ with .Values.map }}{apiVersion: v1, kind: ConfigMap, metadata: {name: moved}, data: {by: {{ . }} } }{{ end }}";
    let chart = web().file("templates/map.yaml", map);
    let bench = Bench::new(plane, std::slice::from_ref(&chart)).await?;
    bench.succeed("web", json!({"config": "map: web"})).await?;
    bench.by_hand("heir", &chart, &["--set=map=heir", "--take-ownership", "--force-conflicts"]).await?;
    let before = bench.object("configmap/moved").await?;

    bench
        .stall("web", json!({"config": "map: again"}), "*moved cannot be changed: it belongs to release */heir")
        .await?;
    bench.succeed("web", json!({})).await?;
    bench.site.delete("web").await?;
    assert_eq!((bench.settle("web").await?.next, bench.object("configmap/moved").await?), (Ok(Next::Gone), before));
    Ok(())
}

pub async fn an_object_that_another_release_has_just_made_is_not_taken(plane: &ControlPlane) -> Result<()> {
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: wanted}, data: {by: {{ .Release.Name }} } }";
    let chart = web().file("templates/map.yaml", map);
    let bench = Bench::new(plane, std::slice::from_ref(&chart)).await?;
    let mut rival = plane.helm()?;
    rival.args(["install", "rival", "-n", &bench.site.target]).arg(chart.package().await?);
    // The rival gets in after the survey has found the name free, and before the write.
    let mut rival = Some(rival);
    bench.stepper.proxy.spoil(move |call| {
        if let Some(mut rival) = rival.take_if(|_| call.is_write() && call.path.ends_with("/configmaps/wanted")) {
            assert!(rival.output().is_ok_and(|output| output.status.success()));
        }
        None
    });
    bench.stall("web", json!({}), "*/wanted*belongs to release */rival*").await?;
    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(bench.object("configmap/wanted").await?["data"]["by"], "rival");
    Ok(())
}

pub async fn a_hook_does_not_replace_someones_object(plane: &ControlPlane) -> Result<()> {
    let hooks = "{{ with .Values.map }}\n\
        {apiVersion: v1, kind: ConfigMap, metadata: {name: theirs, annotations: {helm.sh/hook: {{ . }} } } }\n\
        {{ end }}\n---\n{{ with .Values.job }}\n\
        {apiVersion: batch/v1, kind: Job, metadata: {name: theirs, annotations: {helm.sh/hook: {{ . }} } },\n\
         spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: none}]} } } }\n{{ end }}";
    let bench = Bench::new(plane, &[web().file("templates/hooks.yaml", hooks)]).await?;
    bench.kubectl(&["create", "configmap", "theirs"]).await?;
    bench.kubectl(&["create", "job", "theirs", "--image=none"]).await?;
    let uids = || bench.kubectl(&["get", "configmap/theirs", "job/theirs", "-o=jsonpath={.items[*].metadata.uid}"]);
    let before = uids().await?;
    bench.stall("web", json!({"config": "map: pre-install"}), "*ConfigMap/*/theirs*no Helm release owns it*").await?;
    bench.stall("web", json!({"config": "job: post-install"}), "*Job/*/theirs*no Helm release owns it*").await?;

    // An earlier revision that has the hook, and has never run it, gives it no right to the name.
    bench.succeed("web", json!({"config": "map: pre-upgrade"})).await?;
    bench.stall("web", json!({"config": "{map: pre-upgrade, a: b}"}), "*ConfigMap/*/theirs*").await?;
    bench.succeed("web", json!({"config": "map: pre-delete"})).await?;
    bench.site.delete("web").await?;
    assert_ne!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(uids().await?, before);

    bench.kubectl(&["delete", "configmap/theirs"]).await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    Ok(())
}
