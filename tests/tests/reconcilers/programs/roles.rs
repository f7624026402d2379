//! Each reconciler does its work with nothing but the role that `podless rbac` prints.

use anyhow::{Context, ensure};
use podless_operations::api::{CacheSpec, OperationSpec, RequirementPhase, RequirementSpec};
use podless_testbed::{
    ControlPlane, Crds, Embedded, Result,
    charts::{Group, Museum},
    eventually, operations, upgrades,
};
use serde_json::json;
use tokio::sync::Mutex;

/// The tests take turns, since each engine that starts deletes the Leases of the one before.
static TURN: Mutex<()> = Mutex::const_new(());

async fn plane() -> Result<&'static ControlPlane> {
    ControlPlane::shared(&["operations", "upgrades", "charts"].map(Crds::Ours)).await
}

async fn confined(reconciler: &str, settings: &[&str]) -> Result<Embedded> {
    let file = plane().await?.confined(reconciler, settings).await?;
    let connection = podless_core::cluster::Kubeconfig::from_files(std::slice::from_ref(&file), None)?;
    let client = podless_core::cluster::Connection::new(connection).await?.client;
    let secrets = client.request_text(http::Request::get("/api/v1/secrets").body(Vec::new())?).await;
    ensure!(matches!(&secrets, Err(kube::Error::Api(status)) if status.code == 403), "it is not confined");
    Embedded::start("c", &file, &[&["--only", reconciler], settings].concat()).await
}

fn assert_never_refused(engine: &Embedded) {
    let log = engine.daemon.log();
    assert!(!log.contains("is forbidden"), "{log}");
}

#[tokio::test]
async fn operations() -> Result<()> {
    let _turn = TURN.lock().await;
    let (engine, site) = (confined("operations", &[]).await?, operations::Site::new(plane().await?).await?);
    let spec = json!({"template": operations::graph("web"), "enableCache": true});
    site.create::<RequirementSpec>("env", spec).await?;
    let ready = || async {
        (site.status::<RequirementSpec>("env").await?.phase == RequirementPhase::Ready)
            .then_some(())
            .context("not ready")
    };
    site.kubelet.succeed_during(eventually("the Requirement", ready)).await?;
    assert_eq!(site.names::<CacheSpec>().await?.len(), 1);

    site.create::<OperationSpec>("circle", operations::graph("a:b b:a")).await?;
    let warned = || async { site.warnings("circle").await?.pop().context("no Event") };
    eventually("a warning", warned).await?;

    site.edit::<RequirementSpec>("env", json!({"expireAt": operations::in_seconds(-1)})).await?;
    site.kubelet.succeed_during(eventually("the Requirement to expire", || site.has_no::<RequirementSpec>())).await?;
    let torn_down =
        || async { site.kubelet.images_run().contains(&"web:down".into()).then_some(()).context("not yet") };
    site.kubelet.succeed_during(eventually("the teardown", torn_down)).await?;
    assert_never_refused(&engine);
    Ok(())
}

#[tokio::test]
async fn upgrades() -> Result<()> {
    let _turn = TURN.lock().await;
    let site = upgrades::Site::new(plane().await?, "operator").await?;
    site.use_ocm(&site.ocm.url(), 1).await?;
    let engine = confined("upgrades", &["--set=OPERATOR_NAMESPACE=operator", "--set=UPGRADES_MINUTE=500ms"]).await?;
    for version in ["4.17.3", "4.17.5"] {
        site.ocm.book(version);
        site.wait_for(Some(version)).await?;
    }
    site.ocm.script().policies.clear();
    site.wait_for(None).await?;
    assert_never_refused(&engine);
    Ok(())
}

#[tokio::test]
async fn charts() -> Result<()> {
    let _turn = TURN.lock().await;
    let museum = Museum::start().await;
    let engine =
        confined("charts", &[&format!("--set=CHARTS_URL={}", museum.url()), "--set=CHARTS_DELETE_DELAY=1s"]).await?;
    let group = Group::new(plane().await?, "shop", json!({})).await?;
    museum.stock("shop", "web", &["1.0.0"]);
    group.add("web", json!({}), &["1.0.0"]).await?;
    group.wait_for(1).await?;
    group.delete("web").await?;
    group.wait_for(0).await?;
    assert_eq!((group.count().await?, museum.take_calls().len()), (0, 1));
    assert_never_refused(&engine);
    Ok(())
}
