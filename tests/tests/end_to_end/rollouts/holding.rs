//! A set's releases go only when they are pruned, and change only through a rollout.

use anyhow::{Context, ensure};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use podless_core::store::health::{Health, Outage};
use podless_sets::package::Package;
use podless_testbed::{Chart, Result, Run, eventually, fleet::Fleet};
use serde_json::{Value, json};

use super::{dev_and_prod, file, turn, web};

#[tokio::test]
async fn only_prune_uninstalls_and_it_takes_dependants_first() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.put(&Chart::new("db", "1.0.0"))?;
    // It holds up the uninstall of `web`, so that the order shows.
    let held = "{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/hold]}}";
    fleet.put(&web("1.0.0").file("templates/held.yaml", held))?;
    let both = file(
        "{}",
        "    dependsOn: [db]\n    clusters: {env: [dev, prod]}\n  db: {chart: ./charts/db, namespace: NAMESPACE, clusters: {env: [dev, prod]}}\n",
    );
    fleet.apply(&both, "", 0).await?;

    fleet.expect("cluster set prod --label env-", 0).await?;
    assert!(fleet.apply(&both, "", 0).await?.contains("left over: db on prod\nleft over: web on prod\n"));
    let only_db = "name: platform\naddons:\n  db: {chart: ./charts/db, namespace: NAMESPACE, clusters: {env: dev}}\n";
    fleet.apply(only_db, "", 0).await?;
    assert!(fleet.expect("rollout status", 0).await?.contains("left over: web on dev, prod\n"));
    for (cluster, release) in [("dev", "db"), ("dev", "web"), ("prod", "db"), ("prod", "web")] {
        assert_eq!(fleet.revisions(cluster, release).await?, ["deployed"]);
    }

    let let_go = async {
        for cluster in ["dev", "prod"] {
            let gone = || async { fleet.live(cluster, "web").await?.is_null().then_some(()).context("it is there") };
            eventually("web to be uninstalled", gone).await?;
            ensure!(fleet.revisions(cluster, "db").await? == ["deployed"], "db went first");
            let patch =
                ["patch", "cm/held", "--type=merge", r#"-p={"metadata":{"finalizers":null}}"#, "-n", &fleet.namespace];
            fleet.plane(cluster)?.kubectl()?.args(patch).read().await?;
        }
        Ok(())
    };
    let (printed, ()) = tokio::try_join!(fleet.apply(only_db, "--prune", 0), let_go)?;
    assert!(!printed.contains("left over"), "{printed}");
    for (cluster, release, revisions) in [("dev", "db", 1), ("dev", "web", 0), ("prod", "db", 0), ("prod", "web", 0)] {
        assert_eq!(fleet.revisions(cluster, release).await?.len(), revisions, "{release} on {cluster}");
    }
    assert!(fleet.apply(only_db, "--prune", 0).await?.contains("Nothing has changed"));
    Ok(())
}

/// Waits until the Package `web` is ready, and passes `check`.
async fn ready(fleet: &Fleet<'_>, check: impl Fn(&Package) -> bool) -> Result<Package> {
    let passes = || async {
        let package = fleet.packages("dev").await?.get("web").await?;
        ensure!(package.is_ready() && !package.is_deleted() && check(&package), "it is {package:?}");
        Ok(package)
    };
    eventually("the Package", passes).await
}

#[tokio::test]
async fn a_hand_written_edited_or_deleted_package_changes_no_release() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let plane = fleet.add("dev", "").await?;
    fleet.put(&web("1.0.0"))?;
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&file("{a: 1}", ""), "", 0).await?;
    let (packages, original) = (fleet.packages("dev").await?, ready(&fleet, |_| true).await?);
    let edit = async |patch: Value| packages.patch("web", &PatchParams::default(), &Patch::Merge(patch)).await;

    let mut copy = Package::new("copy", original.spec.clone());
    copy.metadata.labels.clone_from(&original.metadata.labels);
    packages.create(&PostParams::default(), &copy).await?;
    let refused = || async {
        let status = json!(packages.get("copy").await?.status);
        (status["conditions"][2]["reason"] == "NotPinned").then_some(()).context(status)
    };
    eventually("the copy to be refused", refused).await?;

    for patch in [
        json!({"spec": {"config": "a: 2"}}),
        json!({"spec": {"chart": {"digest": format!("sha256:{}", "0".repeat(64))}}}),
        json!({"metadata": {"labels": null}, "spec": {"chart": null}}),
    ] {
        edit(patch).await?;
        ready(&fleet, |package| package.spec == original.spec && package.set() == Some("platform")).await?;
    }

    for what in ["packages/web", "namespace/eksa-packages-dev", "crd/packages.packages.eks.amazonaws.com"] {
        let uid = packages.get("web").await?.metadata.uid;
        plane.kubectl()?.args(["delete", "--wait=false", "-n", "eksa-packages-dev", what]).read().await?;
        ready(&fleet, |package| package.metadata.uid != uid).await?;
    }

    // A pause suspends both.
    fleet.expect("pause package/web", 0).await?;
    edit(json!({"spec": {"config": "a: 3"}})).await?;
    let noticed = || async {
        let why = fleet.expect("why addonset/platform", 0).await?;
        (why.contains("Package/web") && why.contains(" it is paused\n")).then_some(()).context(why)
    };
    eventually("the set to see the edit", noticed).await?;
    assert_eq!(packages.get("web").await?.spec.config, "a: 3");
    fleet.expect("resume package/web", 0).await?;
    ready(&fleet, |package| package.spec == original.spec).await?;

    assert_eq!(fleet.live("dev", "web").await?, json!(["1.0.0", {"a": 1}]));
    assert_eq!(
        [fleet.revisions("dev", "web").await?, fleet.revisions("dev", "copy").await?],
        [vec!["deployed"], vec![]]
    );
    Ok(())
}

#[tokio::test]
async fn a_foreign_release_needs_adopt_and_a_forgotten_set_keeps_running() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let plane = fleet.add("dev", "").await?;
    fleet.put(&web("1.0.0"))?;
    let install = ["install", "web", "./charts/web", "--set=a=1", "--create-namespace", "-n", &fleet.namespace];
    plane.helm()?.current_dir(&fleet.folder).args(install).read().await?;
    let _engine = fleet.run(&[]).await?;
    assert!(fleet.apply(&file("{a: 1}", ""), "", 1).await?.contains("belongs to no Package"));
    fleet.apply(&file("{a: 1}", "    adopt: true\n"), "", 0).await?;
    let other = file("{a: 1}", "").replace("platform", "other");
    assert!(fleet.apply(&other, "", 1).await?.contains("platform"));

    fleet.expect("rollout forget platform", 0).await?;
    assert!(fleet.expect("rollout status", 1).await?.contains("there is no set"));
    assert!(fleet.apply(&other, "", 1).await?.contains("there is a Package web that is not this set's"));
    assert_eq!(fleet.revisions("dev", "web").await?, ["deployed"]);

    // Its pin and its chart outlive the set.
    plane.helm()?.args(["uninstall", "web", "-n", &fleet.namespace]).read().await?;
    let back = || async { fleet.revisions("dev", "web").await?.pop().filter(|it| it == "deployed").context("none") };
    eventually("the release to be installed again", back).await?;
    ready(&fleet, |_| true).await?;
    fleet.packages("dev").await?.delete("web", &DeleteParams::default()).await?;
    let gone = || async { fleet.revisions("dev", "web").await?.is_empty().then_some(()).context("it is there") };
    eventually("the release to go with its Package", gone).await
}

#[tokio::test]
async fn an_addon_on_a_cluster_that_cannot_be_seen_is_not_shown_as_ready() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.apply(&file("{}", ""), "", 0).await?;
    let conditions = async || {
        let status: serde_json::Value = serde_json::from_str(&fleet.expect("status package -o json", 0).await?)?;
        let objects = status["objects"].as_array().cloned().unwrap_or_default();
        anyhow::Ok(objects.iter().map(|object| object["condition"].clone()).collect::<Vec<_>>())
    };
    fleet.expect("pause --cluster dev", 0).await?;
    assert_eq!(conditions().await?, ["unknown", "ready"]);

    fleet.expect("resume --cluster dev", 0).await?;
    let ports = podless_local::StateDir::open(&fleet.folder.join("state"))?.ports(None);
    let outage = Some(Outage { since: ports.now(), tries: 1, refused: false });
    ports.table.put(&Health { outage, ..Health::new("prod", "packages", ports.now()) }).await?;
    assert_eq!(conditions().await?, ["ready", "unknown"]);
    assert!(fleet.expect("why package/web --cluster prod -o json", 0).await?.contains(r#""condition": "unknown""#));
    Ok(())
}

#[tokio::test]
async fn a_package_outside_the_set_keeps_its_values_and_what_it_needs() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    fleet.put(&web("1.0.0"))?;
    fleet.apply(&file("{}", ""), "", 0).await?;
    let (packages, spec) =
        (fleet.packages("dev").await?, json!({"packageName": "own", "config": "a: 1", "dependsOn": [{"name": "web"}]}));
    packages.create(&PostParams::default(), &Package::new("own", serde_json::from_value(spec)?)).await?;
    let mut status = json!(packages.get("web").await?.status);
    status["conditions"] = json!([]);
    packages.patch_status("own", &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;

    fleet.write("addons.yaml", "name: platform\naddons: {}\n")?;
    let printed = fleet.expect("plan -f addons.yaml --prune", 1).await?;
    assert!(printed.contains("the Package own needs it"), "{printed}");

    let taking = |values: &str| {
        file("{}", &format!("  own: {{chart: ./charts/web, namespace: NAMESPACE, adopt: true, values: {values}}}\n"))
    };
    for lacking in ["{b: 2}", "{b: 3}, valuesFrom: [{kind: ConfigMap, name: other, optional: true}]"] {
        let printed = fleet.apply(&taking(lacking), "", 1).await?;
        assert!(printed.contains("taking over the Package own would drop the values a"), "{printed}");
        assert_eq!(packages.get("own").await?.spec.config, "a: 1");
    }
    fleet.apply(&taking("{a: 2}"), "", 0).await.map(drop)
}
