//! What the last release left behind, taken up by this build.

use std::{fs, os::unix::fs::symlink, process::Command};

use anyhow::Context;
use podless_testbed::{
    Chart, ControlPlane, Crds, Embedded, Kubelet, Result, Run, eventually, packages::Site, podless, scratch,
};
use serde_json::json;

#[tokio::test]
#[ignore = "runs with --full"]
async fn packages_carry_on_with_no_new_revision_from_the_last_release() -> Result<()> {
    let released = xtask::released().context(xtask::needs::Need::Released.lack())?;
    let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: '{{ .Release.Name }}'},\n\
               spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: none}]}}}}";
    let charts = [
        Chart::new("web", "1.0.0"),
        Chart::new("slow", "1.0.0").file("templates/job.yaml", job),
        Chart::new("hooked", "1.0.0").with_hook("pre-install"),
    ];
    let site = Site::new(&plane, "c", &charts).await?;

    // The program is a link, so that the same command can start either build.
    let (ours, link) = (podless()?, scratch("program")?.join("podless"));
    symlink(released, &link)?;
    let mut command = Command::new(&link);
    command.env_clear().envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut engine = Embedded::start_with(command, "c", plane.kubeconfig(), &[]).await?;
    site.put_secret(&site.namespace, "db", json!({"values.yaml": "password: hunter2"})).await?;
    let sources = json!([{"kind": "Secret", "name": "db"}]);
    site.apply("web", json!({"config": "a: {b: [1.0, yes]}", "valuesFrom": sources})).await?;
    for name in ["paused", "cut-off"] {
        site.apply(name, json!({"packageName": "web"})).await?;
    }
    site.apply("slow", json!({"wait": true})).await?;
    site.apply("waiting", json!({"packageName": "web", "dependsOn": [{"name": "slow"}]})).await?;
    for name in ["web", "paused", "cut-off", "slow"] {
        site.wait_installed(name).await?;
    }
    Command::new(&link).args(["pause", "package/paused", "--state"]).arg(&engine.state).read().await?;
    site.apply("paused", json!({"packageName": "web", "config": "edited: true"})).await?;
    site.apply("hooked", json!({})).await?;
    let hook = || async {
        plane
            .kubectl()?
            .args(["get", "job/hooked-hook-1", "-o=jsonpath={.metadata.uid}", "-n", &site.target])
            .read()
            .await
    };
    let hook_uid = eventually("the hook", hook).await?;
    engine.kill().await?;
    // As if it had been killed between Helm's success and its own status write.
    let patch = r#"--patch={"status": {"state": "installing", "currentVersion": "", "conditions": null}}"#;
    let arguments = ["patch", "package/cut-off", "--subresource=status", "--type=merge", patch, "-n", &site.namespace];
    plane.kubectl()?.args(arguments).read().await?;

    fs::remove_file(&link)?;
    symlink(ours.get_program(), &link)?;
    engine.restart().await?;
    engine.podless(&["wake", "package/web"])?.read().await?;
    eventually("a step of web", || async { engine.steps("/web").pop().context("none") }).await?;
    let kubelet = Kubelet::new(&plane, &site.target).await?;
    for job in ["slow", "hooked-hook-1"] {
        kubelet.exit_job(job, 0).await?;
    }
    for name in ["web", "cut-off", "slow", "waiting", "hooked"] {
        site.wait_for(name, |status| status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True"))
            .await?;
    }
    for name in ["web", "paused", "cut-off", "slow", "waiting", "hooked"] {
        assert_eq!(site.revisions(name).await?, ["deployed"], "{name}");
    }
    assert_eq!(hook().await?, hook_uid, "the hook that the last release's Helm began ran once");
    assert!(engine.steps("/paused").is_empty());
    Ok(())
}
