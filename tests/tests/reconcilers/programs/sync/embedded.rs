//! `podless run`, with both reconcilers on one cluster.

use anyhow::Context;
use podless_testbed::{
    ControlPlane, Crds, Embedded, Result, Run,
    charts::{Group, Museum},
    eventually,
    upgrades::{NEXT_RUN, Site, TOKEN},
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use wiremock::ResponseTemplate;

use super::{CLUSTER, REFRESH};

async fn plane() -> Result<&'static ControlPlane> {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE.get_or_try_init(|| ControlPlane::start(&[Crds::Ours("upgrades"), Crds::Ours("charts")])).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn refresh_prints_each_outcome_and_never_overlaps_the_periodic_step() -> Result<()> {
    let plane = plane().await?;
    let site = Site::new(plane, "operator").await?;
    let arguments = ["--only=upgrades", "--set=OPERATOR_NAMESPACE=operator", "--set=UPGRADES_MINUTE=20ms"];
    let engine = Embedded::start(CLUSTER, &plane.confined("upgrades", &arguments[1..2]).await?, &arguments).await?;
    let expect = async |code, line: &str| {
        let ended = engine.podless(REFRESH)?.finish("").await?;
        anyhow::ensure!(ended.code == Some(code) && ended.stdout.trim_end() == line, "{ended:?}");
        Ok(())
    };
    site.configure("upgradeType: OSD").await?;
    expect(0, "not configured: configManager.source is not set").await?;
    site.use_ocm(&site.ocm.url(), 0).await?;
    site.ocm.book("4.17.3");
    expect(0, &format!("changed: upgrade to 4.17.3 at {NEXT_RUN}")).await?;
    site.ocm.script().fault =
        Some(("", ResponseTemplate::new(403).insert_header("x-operation-id", TOKEN).set_body_string(TOKEN)));
    expect(1, "failed: asking OCM for the cluster: it answered with status 403").await?;
    assert!(engine.podless(&["status"])?.read().await?.contains("never synced"));

    // The periodic sync now runs back to back.
    site.ocm.set_down(false);
    site.use_ocm(&site.ocm.url(), 1).await?;
    let synced =
        || async { engine.podless(&["status"])?.read().await?.contains("last sync ").then_some(()).context("not yet") };
    eventually("a periodic sync", synced).await?;
    let unchanged = format!("unchanged: upgrade to 4.17.3 at {NEXT_RUN}");
    futures::future::try_join_all((0..8).map(|_| expect(0, &unchanged))).await?;
    let answer: Value = serde_json::from_str(&engine.podless(&[REFRESH, &["-o", "json"]].concat())?.read().await?)?;
    assert_eq!(answer["outcome"], "unchanged");

    engine.kill().await?;
    let steps = engine.steps("");
    assert!(steps.len() > 5 && steps.windows(2).all(|pair| pair[0].ended() <= pair[1].started), "{steps:?}");
    let log = engine.daemon.log();
    assert!(log.contains("[token]") && !log.contains(TOKEN));
    for file in std::fs::read_dir(&engine.state)? {
        let stored = std::fs::read(file?.path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains(TOKEN));
    }
    let unanswered = engine.podless(&[REFRESH, &["--timeout=1s"]].concat())?.finish("").await?;
    assert!(unanswered.code == Some(1) && unanswered.stderr.contains("is the engine running?"), "{unanswered:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn charts_are_counted_and_purged() -> Result<()> {
    let (plane, museum) = (plane().await?, Museum::start().await);
    let url = format!("--set=CHARTS_URL={}", museum.url());
    let engine = Embedded::start(
        CLUSTER,
        &plane.confined("charts", &[]).await?,
        &["--only=charts", &url, "--set=CHARTS_DELETE_DELAY=1s"],
    )
    .await?;
    let group = Group::new(plane, "shop", json!({})).await?;
    for name in ["web", "api"] {
        museum.stock("shop", name, &["1.0.0"]);
        group.add(name, json!({}), &["1.0.0"]).await?;
    }
    group.wait_for(2).await?;
    assert_eq!(group.count().await?, 2);
    group.delete("web").await?;
    group.wait_for(1).await?;
    assert_eq!((group.count().await?, museum.take_calls()), (1, vec!["DELETE /api/t/shop/charts/web/1.0.0".into()]));

    let refused = engine.podless(REFRESH)?.finish("").await?;
    assert!(refused.code == Some(1) && refused.stderr.contains("upgrades is not enabled"), "{refused:?}");
    Ok(())
}
