//! A hook runs once, however long it takes and whoever began it.

use std::{process::Command, time::Duration};

use anyhow::ensure;
use podless_core::Next;
use podless_testbed::{Chart, ControlPlane, Daemon, Kubelet, Result, Run, eventually};
use serde_json::{Value, json};

use crate::{Bench, web};

/// `metadata` is the inside of a flow mapping.
fn job(metadata: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{ {metadata} }}, spec: {{ {spec} backoffLimit: 0,\n\
         template: {{spec: {{restartPolicy: Never, containers: [{{name: job, image: none}}]}} }} }} }}"
    )
}

fn migrating() -> Chart {
    web().file("templates/hook.yaml", &job("name: migrate, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}", ""))
}

impl Bench<'_> {
    async fn job_uid(&self, name: &str) -> Result<Value> {
        Ok(self.object(&format!("job/{name}")).await?["metadata"]["uid"].take())
    }

    /// Steps until the Package has this condition.
    async fn reach(&self, name: &str, condition: &str) -> Result<()> {
        let reached = || async {
            self.settle(name).await?;
            ensure!(self.condition(name).await? == condition, "{:?}", self.site.status(name).await?);
            Ok(())
        };
        eventually(condition, reached).await
    }
}

pub async fn a_hook_of_twenty_minutes_runs_once(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[migrating()]).await?;
    bench.site.apply("web", json!({"timeout": "1h"})).await?;
    bench.settle("web").await?;
    let uid = bench.job_uid("migrate").await?;
    for _ in 0..4 {
        bench.stepper.advance(Duration::from_mins(5));
        let stepped = bench.step("web").await?;
        assert!(matches!(stepped.next, Ok(Next::After(_))) && stepped.writes.is_empty(), "{stepped:?}");
    }
    assert!(!bench.has("configmap/web").await?);
    Kubelet::new(plane, &bench.site.target).await?.exit_job("migrate", 0).await?;
    bench.reach("web", "Ready/Succeeded").await?;
    assert!(uid.is_string() && bench.job_uid("migrate").await? == uid);
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);
    Ok(())
}

pub async fn a_hook_past_its_timeout_may_still_succeed(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[migrating()]).await?;
    bench.site.apply("web", super::rolling_back(json!({}))).await?;
    bench.settle("web").await?;
    let uid = bench.job_uid("migrate").await?;
    for _ in 0..3 {
        bench.stepper.advance(Duration::from_mins(6));
        bench.wake("web").await?;
        assert_eq!(bench.condition("web").await?, "Stalled/HookFailed");
    }
    Kubelet::new(plane, &bench.site.target).await?.exit_job("migrate", 0).await?;
    bench.reach("web", "Ready/Succeeded").await?;
    assert!(uid.is_string() && bench.job_uid("migrate").await? == uid);
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);
    Ok(())
}

pub async fn a_new_spec_waits_for_a_running_hook(plane: &ControlPlane) -> Result<()> {
    // With this policy, only the attempt that began the hook can clear it away.
    let hook =
        job("name: migrate, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}", "");
    let (bench, spec) = (
        Bench::new(plane, &[web().file("templates/hook.yaml", &hook)]).await?,
        |title: &str| json!({"config": format!("title: {title}")}),
    );
    let kubelet = Kubelet::new(plane, &bench.site.target).await?;
    bench.site.apply("web", spec("one")).await?;
    bench.settle("web").await?;
    let uid = bench.job_uid("migrate").await?;
    bench.site.apply("web", spec("two")).await?;
    assert!(matches!(bench.settle("web").await?.next, Ok(Next::After(_))));
    assert_eq!(
        (bench.job_uid("migrate").await?, bench.site.revisions("web").await?),
        (uid, vec!["pending-install".into()])
    );

    kubelet.succeed_during(bench.reach("web", "Ready/Succeeded")).await?;
    assert_eq!((kubelet.images_run().len(), &bench.values("web").await?["title"]), (2, &json!("two")));
    Ok(())
}

pub async fn a_hook_with_a_generated_name_runs_once(plane: &ControlPlane) -> Result<()> {
    let hook = job("generateName: migrate-, annotations: {helm.sh/hook: post-install}", "");
    let bench = Bench::new(plane, &[web().file("templates/hook.yaml", &hook)]).await?;
    bench.site.apply("web", json!({})).await?;
    for _ in 0..3 {
        bench.settle("web").await?;
    }
    Kubelet::new(plane, &bench.site.target).await?.succeed_during(bench.reach("web", "Ready/Succeeded")).await?;
    let jobs = bench.kubectl(&["get", "jobs", "-o=name"]).await?;
    assert!(jobs.starts_with("job.batch/migrate-") && jobs.lines().count() == 1, "{jobs}");
    Ok(())
}

pub async fn an_object_may_become_a_hook_and_turn_back(plane: &ControlPlane) -> Result<()> {
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: turns, annotations: {{ toJson .Values.marks }} } }";
    let bench = Bench::new(plane, &[web().file("templates/map.yaml", map)]).await?;
    for events in ["pre-install", "", "pre-upgrade", "", "post-upgrade", ""] {
        let marks = if events.is_empty() { json!({}) } else { json!({"helm.sh/hook": events}) };
        bench.succeed("web", json!({"config": json!({"marks": marks}).to_string()})).await?;
        let annotations = bench.object("configmap/turns").await?["metadata"]["annotations"].take();
        assert_eq!(
            (&annotations["helm.sh/hook"], annotations["meta.helm.sh/release-name"].is_string()),
            (&marks["helm.sh/hook"], events.is_empty()),
            "{events}: {annotations}"
        );
        assert_eq!(bench.warnings().await?, "", "{events}");
    }
    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert!(!bench.has("configmap/turns").await?);
    Ok(())
}

pub async fn a_job_expires_only_once_its_outcome_is_known(plane: &ControlPlane) -> Result<()> {
    let template = job("name: '{{ .Release.Name }}'", "ttlSecondsAfterFinished: 0,");
    let bench = Bench::new(plane, &[web().file("templates/job.yaml", &template)]).await?;
    let kubelet = Kubelet::new(plane, &bench.site.target).await?;
    for (name, code, condition) in [("bad", 1, "Stalled/HealthCheckFailed"), ("good", 0, "Ready/Succeeded")] {
        bench.attempt(name, json!({"packageName": "web", "wait": true})).await?;
        assert!(bench.object(&format!("job/{name}")).await?["spec"]["ttlSecondsAfterFinished"].is_null());
        kubelet.exit_job(name, code).await?;
        bench.reach(name, condition).await?;
    }
    bench.kubectl(&["delete", "job/bad", "--wait=false"]).await?;
    bench.fail("bad", json!({"packageName": "web", "wait": true}), "*Job/*/bad*").await?;
    bench.attempt("bad", json!({"packageName": "web", "wait": true, "config": "title: new"})).await?;
    assert!(bench.has("job/bad").await?, "it has never succeeded, so it runs again");

    // It has its TTL now, and may have expired already.
    let expiring = bench.object("job/good").await?;
    assert!(expiring.is_null() || expiring["spec"]["ttlSecondsAfterFinished"] == 0, "{expiring}");
    bench.kubectl(&["delete", "job/good", "--ignore-not-found", "--wait=false"]).await?;
    bench.succeed("good", json!({"packageName": "web", "wait": true, "config": "title: new"})).await?;
    assert!(!bench.has("job/good").await?, "it is not made again");

    bench.succeed("unawaited", json!({"packageName": "web"})).await?;
    assert_eq!(bench.object("job/unawaited").await?["spec"]["ttlSecondsAfterFinished"], 0);
    Ok(())
}

pub async fn a_release_that_helm_left_in_a_hook_carries_on(plane: &ControlPlane) -> Result<()> {
    take_turns_with(&xtask::KUBERNETES, plane).await
}

pub async fn a_release_that_helm_3_left_in_a_hook_carries_on(plane: &ControlPlane) -> Result<()> {
    take_turns_with(&xtask::HELM_3, plane).await
}

/// That Helm is killed in a hook, podless finishes and upgrades the release, and that Helm works on it again.
async fn take_turns_with(tool: &xtask::Tool, plane: &ControlPlane) -> Result<()> {
    let (bench, archive) = (Bench::new(plane, &[migrating()]).await?, migrating().package().await?);
    let (program, pointed, kubelet) =
        (tool.bin()?.join("helm"), plane.helm()?, Kubelet::new(plane, &bench.site.target).await?);
    let helm = |line: &str| {
        let mut helm = Command::new(&program);
        helm.env_clear().envs(pointed.get_envs().filter_map(|(name, value)| Some((name, value?))));
        helm.args(line.split(' ')).args(["-n", &bench.site.target]);
        helm
    };
    let killed = Daemon::start("helm", helm("install web --set=title=one").arg(&archive))?;
    let uid = eventually("the hook", || async {
        let uid = bench.job_uid("migrate").await?;
        ensure!(uid.is_string());
        Ok(uid)
    })
    .await?;
    drop(killed);

    bench.site.apply("web", json!({"adopt": true, "config": "title: one"})).await?;
    assert!(matches!(bench.settle("web").await?.next, Ok(Next::At(_))), "that Helm may still be running");
    kubelet.exit_job("migrate", 0).await?;
    bench.stepper.advance(Duration::from_mins(6));
    bench.reach("web", "Ready/Succeeded").await?;
    assert_eq!((bench.job_uid("migrate").await?, bench.site.revisions("web").await?), (uid, vec!["deployed".into()]));
    assert_eq!(bench.values("web").await?["title"], "one");

    bench.succeed("web", json!({"config": "title: two", "disableHooks": true})).await?;
    helm("upgrade web --no-hooks --set=title=three").arg(&archive).read().await?;
    assert_eq!(bench.values("web").await?["title"], "three");
    helm("rollback web 2").read().await?;
    assert_eq!(bench.values("web").await?["title"], "two");
    helm("uninstall web").read().await?;
    assert!(!bench.has("configmap/web").await?);
    Ok(())
}

/// Rendering relies on Helm's memory driver, which Helm keeps only for its own tests.
pub async fn helm_is_told_the_revision_and_can_read_the_cluster(plane: &ControlPlane) -> Result<()> {
    let facts = "{apiVersion: v1, kind: ConfigMap, metadata: {name: facts}, data: {facts: '{{ .Release.Revision }} \
        {{ .Release.IsUpgrade }} {{ .Capabilities.APIVersions.Has \"packages.eks.amazonaws.com/v1alpha1/Package\" }} \
        {{ dig \"data\" \"version\" \"none\" (lookup \"v1\" \"ConfigMap\" .Release.Namespace \"web\") }}'} }";
    let bench = Bench::new(plane, &[web().file("templates/facts.yaml", facts)]).await?;
    for (title, expected) in [("one", "1 false true none"), ("two", "2 true true 0.1.0")] {
        bench.succeed("web", json!({"config": format!("title: {title}")})).await?;
        assert_eq!(bench.object("configmap/facts").await?["data"]["facts"], expected);
    }
    Ok(())
}
