//! `--only` takes some add-ons past a change that waits, which then carries on.

use podless_testbed::{Chart, Result, fleet::Fleet};
use serde_json::json;

use super::{
    super::{TWO_WAVES, dev_and_prod, turn, web},
    GATED, approve, follow, push, says, set, versions,
};

const BOTH: &[&str] = &["dev", "prod"];
const STILL_TO_DO: &str = "Rollout 2 was interrupted. Still to do, with the next plain apply or sync:\n  On prod:\n    upgrade web 1.0.0 -> 2.0.0\n";

fn file(x: u8, waves: &str) -> String {
    set(&[("web", ""), ("dns", &format!("values: {{x: {x}}}"))], waves)
}

/// With `web` 2.0.0 on `dev` alone, and the hot fix of `dns` waiting for its approval as rollout 3.
async fn only_the_fix_is_shipped(fleet: &Fleet<'_>) -> Result<()> {
    fleet.wait_for("3 awaiting approval: dev done, prod pending").await?;
    let approved = approve(fleet, 3).await?;
    assert!(approved.contains("change dns (values.x)") && !approved.contains("web"), "{approved}");
    for cluster in BOTH {
        assert_eq!(fleet.live(cluster, "dns").await?[1], json!({"x": 2}));
    }
    assert_eq!(versions(fleet, "web", BOTH).await?, "2.0.0 1.0.0");
    says(&fleet.expect("rollout status", 0).await?, &["hot fix: change dns (values.x)", STILL_TO_DO]);
    Ok(())
}

async fn the_waiting_change_carries_on(fleet: &Fleet<'_>, number: u64) -> Result<()> {
    fleet.wait_for(&format!("{number} awaiting approval: dev done, prod pending")).await?;
    assert_eq!(versions(fleet, "web", BOTH).await?, "2.0.0 1.0.0");
    let approved = approve(fleet, number).await?;
    assert!(approved.contains("upgrade web 1.0.0 -> 2.0.0") && !approved.contains("dns"), "{approved}");
    assert_eq!(versions(fleet, "web", BOTH).await?, "2.0.0 2.0.0");
    for (cluster, release) in [("dev", "web"), ("dev", "dns"), ("prod", "web"), ("prod", "dns")] {
        assert_eq!(fleet.revisions(cluster, release).await?, ["superseded", "deployed"], "{release} on {cluster}");
    }
    Ok(())
}

#[tokio::test]
async fn a_hot_fix_passes_a_waiting_change_which_the_next_apply_carries_on() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.put(&Chart::new("dns", "1.0.0"))?;
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&file(1, TWO_WAVES), "", 0).await?;
    fleet.put(&web("2.0.0"))?;
    fleet.apply(&file(1, GATED), "", 0).await?;
    says(&fleet.apply(&file(1, GATED), "--only dns", 0).await?, &["would change no cluster"]);
    says(&fleet.apply(&file(2, GATED), "--only dsn", 1).await?, &["\"dsn\"", "dns, web"]);

    let planned = fleet.expect("plan -f addons.yaml --only dns", 0).await?;
    assert!(planned.contains("On dev, prod:\n  change dns (values.x)\n") && !planned.contains("web"), "{planned}");
    fleet.apply(&file(2, GATED), "--only dns", 0).await?;
    only_the_fix_is_shipped(&fleet).await?;
    fleet.apply(&file(2, GATED), "--only dns", 0).await?;
    fleet.apply(&file(2, GATED), "", 0).await?;
    the_waiting_change_carries_on(&fleet, 4).await?;

    // Neither add-on is in the file, and only the one that is named goes.
    fleet.apply(&set(&[], GATED), "--only dns --prune", 0).await?;
    approve(&fleet, 5).await?;
    assert_eq!(versions(&fleet, "dns", BOTH).await?, "- -");
    assert_eq!(versions(&fleet, "web", BOTH).await?, "2.0.0 2.0.0");
    Ok(())
}

#[tokio::test]
async fn a_hot_fix_from_git_passes_a_waiting_change_which_the_next_sync_carries_on() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let git = follow(&fleet, "--every 1h").await?;
    push(&fleet, &git, &file(1, TWO_WAVES), &[web("1.0.0"), Chart::new("dns", "1.0.0")]).await?;
    fleet.expect("source sync platform", 0).await?;
    push(&fleet, &git, &file(1, GATED), &[web("2.0.0")]).await?;
    fleet.expect("source sync platform", 0).await?;

    push(&fleet, &git, &file(2, GATED), &[]).await?;
    says(&fleet.expect("source sync platform --only dns", 0).await?, &["started rollout 3"]);
    let _engine = fleet.run(&[]).await?;
    only_the_fix_is_shipped(&fleet).await?;
    fleet.expect("source sync platform", 0).await?;
    the_waiting_change_carries_on(&fleet, 4).await
}
