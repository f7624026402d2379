//! `cluster add` on a registered name and `cluster set` change what they are given, and keep the rest.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use podless_testbed::{
    Chart, Proxy, Result, Run, eventually,
    fleet::{Fleet, GitServer},
    scratch,
};
use serde_json::{Value, json};

use super::{binding::command, plane};
use crate::rollouts::turn;

const ROLE: &str = "arn:aws:iam::111122223333:role/podless-prod";

/// A state folder on which no engine runs.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Result<Self> {
        scratch("state").map(Self)
    }

    /// Runs `podless LINE` with that kubeconfig, and checks the exit code. Returns all that was printed.
    pub async fn with(&self, kubeconfig: &Path, line: &str, code: i32) -> Result<String> {
        let ended = command(&self.0, kubeconfig, line)?.finish("").await?;
        ensure!(ended.code == Some(code), "podless {line}: {ended:?}");
        Ok(ended.stdout + &ended.stderr)
    }

    pub async fn expect(&self, line: &str, code: i32) -> Result<String> {
        self.with(Path::new("none"), line, code).await
    }

    /// What `cluster list -o json` says of that cluster.
    pub async fn cluster(&self, name: &str) -> Result<Value> {
        let listed: Vec<Value> = serde_json::from_str(&self.expect("cluster list -o json", 0).await?)?;
        listed.into_iter().find(|cluster| cluster["name"] == name).context("it is not listed")
    }
}

#[tokio::test]
async fn a_new_kubeconfig_keeps_the_labels_and_a_pruning_source_removes_nothing() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let plane = fleet.add("prod", "--label env=prod --var size=2").await?;
    Chart::new("web", "1.0.0").write(&fleet.folder.join("repo/charts/web"))?;
    let web = "{chart: ./charts/web, namespace: NAMESPACE, clusters: {env: prod}, values: {size: '${vars.size}'}}";
    fleet.write("repo/addons.yaml", &format!("name: platform\naddons:\n  web: {web}\n"))?;
    let git = GitServer::start(&fleet.folder.join("repo")).await?;
    git.commit().await?;
    let _engine = fleet.run(&[]).await?;
    fleet.expect(&format!("source add platform --git {} --prune", git.url), 0).await?;
    fleet.wait_for("1 complete: prod done").await?;

    let renewed = plane.confined("packages", &[]).await?;
    let printed = fleet.podless("cluster add prod")?.env("KUBECONFIG", renewed).finish("").await?;
    assert_eq!((&*printed.stdout, &*printed.stderr), ("cluster prod updated\n  credentials replaced\n", ""));
    let synced = fleet.expect("source sync platform", 0).await?;
    assert!(synced.contains("gives the same as rollout 1"), "{synced}");
    assert_eq!(fleet.live("prod", "web").await?, json!(["1.0.0", {"size": 2}]));

    let version = plane.client().await?.apiserver_version().await?.git_version;
    let shown = || async {
        let listed = fleet.expect("cluster list", 0).await?;
        ensure!(listed.lines().any(|line| line.split_whitespace().take(3).eq(["prod", &version, "env=prod"])), listed);
        Ok(())
    };
    eventually("the version and the labels", shown).await?;
    let listed: Value = serde_json::from_str(&fleet.podless("cluster list -o json")?.read().await?)?;
    assert_eq!(listed[0]["kubernetesVersion"], version);
    Ok(())
}

#[tokio::test]
async fn adding_again_keeps_all_that_it_is_not_given_and_a_file_does_not() -> Result<()> {
    let (folder, plane) = (Folder::new()?, plane().await?);
    let first = "--reconcilers=charts,operations --label=env=prod --label=old=1 --var=token=hunter2 --set=RETRY_MAX=5m";
    folder.with(plane.kubeconfig(), &format!("cluster add prod {first}"), 0).await?;
    folder.expect("pause --cluster prod", 0).await?;
    let mut expected = folder.cluster("prod").await?;
    assert_eq!(folder.with(plane.kubeconfig(), "cluster add prod", 0).await?, "cluster prod unchanged\n");

    let proxy = Proxy::start(plane).await?;
    let line = "cluster add prod --label=tier=1 --label=old- --var=token=hunter3 --var=size=2";
    assert_eq!(
        folder.with(&proxy.kubeconfig, line, 0).await?,
        "cluster prod updated\n  credentials replaced\n  label old removed\n  label tier added: 1\n  \
         variable size added\n  variable token changed\n"
    );
    expected["labels"] = json!({"env": "prod", "tier": "1"});
    expected["vars"] = json!({"size": 2, "token": "hunter3"});
    assert_eq!((&folder.cluster("prod").await?, &expected["paused"]), (&expected, &json!(true)));
    assert_eq!(
        folder.with(&proxy.kubeconfig, "cluster add prod --reconcilers=charts", 0).await?,
        "cluster prod updated\n  reconcilers changed: charts,operations -> charts\n"
    );

    command(&folder.0, Path::new("none"), "cluster apply -f -")?.feed("clusters: [{name: prod, eks: prod}]").await?;
    let declared = folder.cluster("prod").await?;
    assert_eq!(
        json!(["labels", "vars", "settings", "reconcilers", "paused"].map(|field| &declared[field])),
        json!([{}, {}, {}, ["packages"], true])
    );
    Ok(())
}

#[tokio::test]
async fn access_through_eks_stays_until_a_flag_names_a_kubeconfig() -> Result<()> {
    let (folder, current) = (Folder::new()?, plane().await?.kubeconfig());
    folder.expect(&format!("cluster add prod --eks=Prod --region=eu-west-1 --role=packages={ROLE}"), 0).await?;
    let access = folder.cluster("prod").await?["access"].take();
    for (more, change) in [("--label=a=1", "label a added: 1"), ("--eks=Prod --label=a=2", "label a changed: 1 -> 2")] {
        let printed = folder.with(current, &format!("cluster add prod {more}"), 0).await?;
        assert_eq!(printed, format!("cluster prod updated\n  {change}\n"));
        assert_eq!(folder.cluster("prod").await?["access"], access, "{more}");
    }
    let refused = folder.expect("cluster add prod --reconcilers=packages,charts", 2).await?;
    assert!(refused.contains("no role is given for charts"), "{refused}");

    folder.with(current, "cluster add prod --context=test", 0).await?;
    assert_eq!(folder.cluster("prod").await?["access"]["type"], "secret");
    Ok(())
}

#[tokio::test]
async fn set_changes_only_what_it_names_and_a_mistake_changes_nothing() -> Result<()> {
    let folder = Folder::new()?;
    folder.expect("cluster add prod --eks=prod --label=env=prod --var=token=hunter2 --set=RETRY_MAX=5m", 0).await?;
    folder.expect("pause --cluster prod", 0).await?;
    let mut expected = folder.cluster("prod").await?;
    for (line, code, message) in [
        ("prod", 2, "--label"),
        ("prdo --label=a=1", 1, "no cluster \"prdo\" is registered"),
        ("prod --label=a=1 --label=evn-", 2, "no label \"evn\" to remove"),
        ("prod --var=env-", 2, "no variable \"env\" to remove"),
        ("prod --set=RETRY_FIRST-", 2, "no setting \"RETRY_FIRST\" to remove"),
        ("prod --label=env", 2, "expected KEY=VALUE, or KEY-"),
        ("prod --label=name=x", 2, "always the cluster's own name"),
        ("prod --var=a:b=1", 2, "cannot name a label or a variable"),
        ("prod --set=RETRY_MAX=soon", 2, "expected a duration"),
        ("prod --set=RETRY=1m", 2, "there is no setting RETRY"),
        (&format!("prod --var=big={}", "x".repeat(16 << 10)), 2, "the limit is"),
    ] {
        let printed = folder.expect(&format!("cluster set {line}"), code).await?;
        assert!(printed.contains(message), "{line}: {printed}");
    }
    assert_eq!(folder.cluster("prod").await?, expected);

    let line = "cluster set prod --label=zone=a- --var=token- --var=n=3 --set=RETRY_MAX- --set=RETRY_FIRST=5s";
    assert_eq!(
        folder.expect(line, 0).await?,
        "cluster prod updated\n  label zone added: a-\n  variable n added\n  variable token removed\n  \
         setting RETRY_FIRST added: 5s\n  setting RETRY_MAX removed\n"
    );
    expected["labels"]["zone"] = json!("a-");
    (expected["vars"], expected["settings"]) = (json!({"n": 3}), json!({"RETRY_FIRST": "5s"}));
    assert_eq!(folder.cluster("prod").await?, expected);
    assert_eq!(folder.expect("cluster set prod --var=n=3", 0).await?, "cluster prod unchanged\n");
    Ok(())
}

#[tokio::test]
async fn commands_that_run_at_once_lose_no_update() -> Result<()> {
    let folder = Folder::new()?;
    folder.expect("cluster add prod --eks=prod", 0).await?;
    let lines: Vec<_> = ["set", "add"]
        .repeat(6)
        .iter()
        .zip(0..)
        .map(|(verb, n)| format!("cluster {verb} prod --label=l{n}=1"))
        .collect();
    try_join_all(lines.iter().map(|line| folder.expect(line, 0))).await?;
    assert_eq!(folder.cluster("prod").await?["labels"].as_object().map(serde_json::Map::len), Some(12));
    Ok(())
}

#[tokio::test]
async fn a_set_is_woken_for_a_latecomer_that_gets_its_variable() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "--var size=1").await?;
    fleet.put(&Chart::new("web", "1.0.0"))?;
    // With these intervals, nothing but the command's own wake comes in time.
    let _engine = fleet.run(&[("ROLLOUT_CHECK_INTERVAL", "1h"), ("SWEEP_INTERVAL", "1h")]).await?;
    let web = "{chart: ./charts/web, namespace: NAMESPACE, values: {size: '${vars.size}'}}";
    fleet.apply(&format!("name: platform\naddons:\n  web: {web}\n"), "", 0).await?;
    fleet.add("late", "").await?;
    fleet.wait_for("1 complete: dev done, late failed").await?;

    fleet.expect("cluster set late --var size=3", 0).await?;
    fleet.wait_for("1 complete: dev done, late done").await?;
    assert_eq!(fleet.live("late", "web").await?, json!(["1.0.0", {"size": 3}]));
    Ok(())
}

#[tokio::test]
async fn adding_again_mends_a_damaged_registration() -> Result<()> {
    let folder = Folder::new()?;
    folder.expect("cluster add prod --eks=prod", 0).await?;
    let table = podless_local::StateDir::open(&folder.0)?.ports(None).table;
    let mut row = table.store().list("cluster").await?.remove(0);
    row.body = "{".into();
    assert!(table.store().put(&row, Some(&row.version)).await?);
    assert!(folder.expect("cluster set prod --label=a=1", 1).await?.contains("cannot be used"));
    assert_eq!(folder.expect("cluster add prod --eks=prod", 0).await?, "cluster prod registered for packages\n");
    Ok(())
}
