//! A state folder that is restored from a backup knows less than its clusters do.

use std::fs;

use anyhow::ensure;
use podless_testbed::{Chart, Result, Run, eventually, fleet::Fleet, shell};

use super::{
    super::{TWO_WAVES, dev_and_prod, turn, web},
    GATED, approve, says, set, uids, versions,
};

const BOTH: &[&str] = &["dev", "prod"];

/// No engine may be running.
async fn copy(fleet: &Fleet<'_>, from: &str, to: &str) -> Result<()> {
    if fleet.folder.join(to).exists() {
        fs::remove_dir_all(fleet.folder.join(to))?;
    }
    shell(&format!("cp -a {from} {to}"))?.current_dir(&fleet.folder).read().await.map(drop)
}

#[tokio::test]
async fn after_a_restore_no_cluster_changes_until_the_next_apply() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.put(&Chart::new("db", "1.0.0"))?;
    fleet.apply(&set(&[("web", "")], TWO_WAVES), "", 0).await?;
    copy(&fleet, "state", "backup").await?;
    fleet.put(&web("2.0.0"))?;
    let newest = set(&[("web", ""), ("db", "")], TWO_WAVES);
    fleet.apply(&newest, "", 0).await?;
    let objects = uids(&fleet, "prod", "configmap/web configmap/db").await?;
    let is_untouched = async || {
        for cluster in BOTH {
            assert_eq!(fleet.revisions(cluster, "web").await?, ["superseded", "deployed"], "{cluster}");
            assert_eq!(fleet.revisions(cluster, "db").await?, ["deployed"], "{cluster}");
        }
        assert_eq!(uids(&fleet, "prod", "configmap/web configmap/db").await?, objects);
        anyhow::Ok(())
    };

    copy(&fleet, "backup", "state").await?;
    let _engine = fleet.run(&[]).await?;
    let noticed = || async {
        let status = fleet.expect("rollout status", 0).await?;
        ensure!(status.matches("it has had a later rollout than podless knows of").count() >= 2, status);
        Ok(status)
    };
    says(&eventually("both clusters to say so", noticed).await?, &["Apply or sync the newest file"]);
    says(&fleet.expect("rollout resume", 1).await?, &["only an apply or a sync can go on"]);
    is_untouched().await?;

    fleet.apply(&newest, "", 0).await?;
    assert_eq!(fleet.summary().await?, "2 complete: dev done, prod done");
    says(&fleet.apply(&newest, "", 0).await?, &["Nothing has changed since rollout 2"]);
    is_untouched().await
}

#[tokio::test]
async fn after_a_restore_the_file_that_the_table_knows_goes_through_the_gates_again() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let file = set(&[("web", "")], GATED);
    for (number, version) in [(1, "1.0.0"), (2, "2.0.0")] {
        copy(&fleet, "state", "backup").await?;
        fleet.put(&web(version))?;
        fleet.apply(&file, "", 0).await?;
        fleet.expect(&format!("rollout approve --wave prod --rollout {number}"), 0).await?;
        fleet.apply(&file, "", 0).await?;
    }
    copy(&fleet, "backup", "state").await?;

    // No engine has looked at the clusters, so the command itself must find that they are ahead.
    fleet.put(&web("1.0.0"))?;
    fleet.apply(&file, "", 0).await?;
    assert_eq!(fleet.summary().await?, "2 awaiting approval: dev done, prod pending");
    assert_eq!(versions(&fleet, "web", BOTH).await?, "1.0.0 2.0.0");
    let _engine = fleet.run(&[]).await?;
    says(&approve(&fleet, 2).await?, &["On prod:\n    change web"]);
    assert_eq!(versions(&fleet, "web", BOTH).await?, "1.0.0 1.0.0");
    Ok(())
}
