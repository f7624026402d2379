//! Clusters that join late, are away, or turn out to be another.

use anyhow::{Context, ensure};
use podless_testbed::{Result, Run, eventually};
use serde_json::json;

use super::{TWO_WAVES, dev_and_prod, file, turn};

#[tokio::test]
async fn a_cluster_that_joins_during_a_halt_gets_the_last_good_rollout() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.add_again("dev", "--label env=dev --var size=1").await?;
    fleet.add_again("prod", "--label env=prod --var size=2").await?;
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&file("{size: '${vars.size}'}", TWO_WAVES), "", 0).await?;
    fleet.apply(&file("{fail: broken}", TWO_WAVES), "", 1).await?;

    fleet.add("late", "--label env=dev").await?;
    fleet.wait_for("2 halted: dev failed, late failed, prod pending").await?;
    assert!(fleet.expect("rollout status", 0).await?.contains("add-on web: ${vars.size} is not defined, at size"));

    fleet.add_again("late", "--label env=dev --var size=3").await?;
    fleet.wait_for("2 halted: dev failed, late pending, prod pending").await?;
    let installed = || async { fleet.live("late", "web").await?.as_array().cloned().context("nothing") };
    assert_eq!(eventually("the release", installed).await?, [json!("1.0.0"), json!({"size": 3})]);
    Ok(())
}

#[tokio::test]
async fn an_unreachable_cluster_holds_its_wave_or_is_passed_over_and_catches_up() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let (_engine, away) = (fleet.run(&[]).await?, fleet.plane("prod")?);
    away.stop().await;
    let passed_over = async {
        let printed = fleet.apply(&file("{a: 1}", "deadline: 8s\n"), "", 1).await?;
        ensure!(
            printed.contains("is held: cluster prod is unreachable")
                && printed.contains("skip platform --cluster prod"),
            "{printed}"
        );
        ensure!(fleet.summary().await? == "1 halted: dev done, prod unreachable", "{printed}");
        fleet.apply(&file("{a: 2}", "waves: [{name: all, maxUnreachable: 1}]\n"), "", 0).await?;
        fleet.summary().await
    };
    let summary = passed_over.await;
    away.restart().await?;
    assert_eq!(summary?, "2 complete: dev done, prod unreachable");
    fleet.wait_for("2 complete: dev done, prod done").await?;
    assert_eq!(fleet.live("prod", "web").await?, json!(["1.0.0", {"a": 2}]));
    assert_eq!(fleet.revisions("prod", "web").await?, ["deployed"]);
    Ok(())
}

#[tokio::test]
async fn a_rebuilt_cluster_is_a_latecomer_and_a_second_name_is_refused() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, dev_and_prod(None).await?);
    let file = file("{id: '${cluster.name}'}", "");
    fleet.apply(&file, "", 0).await?;
    let rebuilt = fleet.add("spare", "").await?;
    fleet.expect("cluster remove spare", 0).await?;
    fleet
        .podless("cluster add prod --label env=prod --rebuilt")?
        .env("KUBECONFIG", rebuilt.kubeconfig())
        .read()
        .await?;
    assert!(fleet.apply(&file, "", 0).await?.contains("Nothing has changed"));
    assert_eq!(fleet.live("spare", "web").await?, json!(["1.0.0", {"id": "prod"}]));

    fleet.podless("cluster add twin")?.env("KUBECONFIG", fleet.plane("dev")?.kubeconfig()).read().await?;
    let printed = fleet.apply(&file, "", 1).await?;
    assert!(printed.contains("twin failed: packages serves this cluster already, as dev"), "{printed}");
    assert_eq!(fleet.live("dev", "web").await?, json!(["1.0.0", {"id": "dev"}]));
    Ok(())
}
