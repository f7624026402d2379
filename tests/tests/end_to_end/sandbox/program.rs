//! How the sandbox starts and ends. The test of the tutorial stops it with Ctrl-C.

use anyhow::Context;
use podless_testbed::{Result, Run, Sandbox};
use rustix::process::Signal;

#[tokio::test]
async fn a_mistake_in_the_names_is_explained_and_starts_nothing() -> Result<()> {
    for (line, code, expected) in [
        ("--help", 0, "Usage: cargo xtask sandbox [NAME]..."),
        ("dev Prod", 2, "invalid value 'Prod' for '[NAME]...': a name has 1 to 63 lower-case letters"),
        ("../dev", 2, "invalid value '../dev'"),
        ("dev prod dev", 2, "the name 'dev' is given twice"),
        ("a b c d e f g h i", 2, "9 clusters are too many: the most is 8"),
        ("--keep", 2, "unexpected argument '--keep'"),
    ] {
        let ended = Sandbox::command()?.args(line.split(' ')).finish("").await?;
        let printed = ended.stdout + &ended.stderr;
        assert!(ended.code == Some(code) && printed.contains(expected), "{line}: {printed}");
        assert!(!printed.contains("Starting"), "{line}: {printed}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn two_sandboxes_keep_apart_and_no_signal_leaves_anything_behind() -> Result<()> {
    let (first, second) = tokio::try_join!(Sandbox::start(&["one"]), Sandbox::start(&["one"]))?;
    first.shell("kubectl create configmap mine")?.read().await?;
    first.stop(Signal::TERM).await?;
    let seen = second.shell("kubectl config current-context; kubectl get configmaps -o=name")?.read().await?;
    assert_eq!(seen, "one\nconfigmap/kube-root-ca.crt\n");
    second.stop(Signal::HUP).await?;
    Sandbox::start(&["one"]).await?.stop(Signal::KILL).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn a_process_that_dies_is_named_and_ends_the_sandbox() -> Result<()> {
    let sandbox = Sandbox::start(&["one"]).await?;
    let etcd = sandbox.daemon.process().child_called("etcd").context("there is no etcd")?;
    sandbox.ends_after(etcd, Signal::KILL).await?;
    let log = sandbox.daemon.log();
    assert!(log.contains("error: the sandbox has stopped, because of cluster one: etcd has ended."), "{log}");
    Ok(())
}
