//! The reconciler of `docs/internals/write-a-reconciler.md`, with only the role that it declares.

use std::path::PathBuf;

use anyhow::ensure;
use podless_testbed::{ControlPlane, Daemon, Result, Run, Stack, eventually, program, scratch};

pub async fn runs_embedded(plane: &ControlPlane) -> Result<()> {
    let (kubeconfig, mut run) = (prepare(plane).await?, program("podless-quotas")?);
    run.args(["run", "--cluster=dev", "--only=quotas", "--set=QUOTA_PODS=7", "--state"]).arg(scratch("state")?);
    let _engine = Daemon::start("podless-quotas", run.env("KUBECONFIG", kubeconfig))?;
    keeps_the_quota(plane).await
}

pub async fn runs_on_lambda(stack: &Stack, plane: &ControlPlane) -> Result<()> {
    let kubeconfig = prepare(plane).await?;
    let podless = |arguments: &[&str]| {
        let mut command = program("podless-quotas")?;
        command.envs(stack.emulator.environment()).env("KUBECONFIG", &kubeconfig);
        command.args(arguments).args(["--stack", Stack::NAME]);
        anyhow::Ok(command)
    };
    podless(&["cluster", "add", "dev", "--reconcilers=quotas", "--set=QUOTA_PODS=7"])?.read().await?;
    let _forward = Daemon::start("forward", &mut podless(&["forward", "--cluster=dev"])?)?;
    keeps_the_quota(plane).await?;
    assert!(podless(&["why", "namespace/guests"])?.read().await?.starts_with("Namespace/guests  ready  (limited)"));
    Ok(())
}

async fn prepare(plane: &ControlPlane) -> Result<PathBuf> {
    let mut bootstrap = program("podless-quotas")?;
    bootstrap.args(["cluster", "bootstrap", "dev", "--reconcilers=quotas"]).env("KUBECONFIG", plane.kubeconfig());
    bootstrap.read().await?;
    Ok(plane.kubeconfig().with_file_name("kubeconfig-quotas"))
}

async fn keeps_the_quota(plane: &ControlPlane) -> Result<()> {
    let kubectl = async |line: &str| plane.kubectl()?.args(line.split(' ')).read().await;
    let limited = || async {
        let pods = kubectl("-n guests get quota standard -o jsonpath={.spec.hard.pods}").await?;
        ensure!(pods == "7", "it allows {pods}");
        Ok(())
    };
    plane.apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: guests, labels: {quota: standard}}").await?;
    eventually("the quota", limited).await?;
    kubectl(r#"-n guests patch quota standard -p {"spec":{"hard":{"pods":"99"}}}"#).await?;
    eventually("the quota to be put back", limited).await
}
