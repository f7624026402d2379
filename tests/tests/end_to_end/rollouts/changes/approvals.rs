//! An approval counts for what was shown, and a command that can have no effect is refused.

use anyhow::Context;
use podless_testbed::{
    Chart, Result,
    fleet::{Console, Fleet},
};
use serde_json::json;

use super::{
    super::{TWO_WAVES, dev_and_prod, turn, web},
    GATED, approve, kubectl, only_dev, printed_command, says, set, versions,
};

#[tokio::test]
async fn an_approval_names_all_that_it_ships_and_counts_for_one_rollout() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.put(&Chart::new("dns", "1.0.0"))?;
    let file = |value: &str| set(&[("web", ""), ("dns", &format!("values: {{x: {value}}}"))], GATED);
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&file("old-resolver"), "", 0).await?;
    says(&approve(&fleet, 1).await?, &["On prod:\n    install dns 1.0.0\n    install web 1.0.0\n"]);

    fleet.put(&web("2.0.0"))?;
    let stale = printed_command(&fleet.apply(&file("old-resolver"), "", 0).await?, "podless rollout approve")?;
    assert_eq!(stale, "rollout approve platform --wave prod --rollout 2");
    let both = "On prod:\n    change dns (values.x)\n    upgrade web 1.0.0 -> 2.0.0\n";
    for printed in [fleet.apply(&file("new-resolver"), "", 0).await?, fleet.expect("rollout status", 0).await?] {
        says(&printed, &["On dev:\n    change dns (values.x)\n", &format!("lets through:\n  {both}")]);
        assert!(!printed.contains("-resolver"), "{printed}");
    }

    says(&fleet.expect(&stale, 1).await?, &["meant for rollout 2, but the newest is 3"]);
    says(&fleet.expect("rollout approve --wave prod", 1).await?, &["rollout 2 was superseded", "--rollout 3"]);
    assert_eq!(fleet.summary().await?, "3 awaiting approval: dev done, prod pending");
    assert_eq!(fleet.revisions("prod", "web").await?, ["deployed"]);

    says(&approve(&fleet, 3).await?, &[both]);
    assert_eq!(versions(&fleet, "web", &["prod"]).await?, "2.0.0");
    assert_eq!(fleet.live("prod", "dns").await?[1], json!({"x": "new-resolver"}));
    approve(&fleet, 3).await?;
    assert_eq!(fleet.status().await?["actions"].as_array().map(Vec::len), Some(2));
    says(&fleet.expect("rollout list", 0).await?, &["change dns (values.x); upgrade web 1.0.0 -> 2.0.0; wave prod"]);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_joins_an_approved_wave_with_other_contents_waits() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.add("back", "--label env=prod").await?;
    let (file, _engine) = (set(&[("web", "")], GATED), fleet.run(&[]).await?);
    fleet.apply(&file, "", 0).await?;
    approve(&fleet, 1).await?;
    fleet.expect("cluster remove back", 0).await?;
    for (number, version) in [(2, "2.0.0"), (3, "3.0.0")] {
        fleet.put(&web(version))?;
        fleet.apply(&file, "", 0).await?;
        approve(&fleet, number).await?;
    }

    // A cluster that has nothing can lose nothing, so it needs no approval.
    fleet.add("new", "--label env=prod").await?;
    fleet.add_again("back", "--label env=prod").await?;
    fleet.wait_for("3 complete: dev done, back pending, new done, prod done").await?;
    let printed = fleet.apply(&file, "", 0).await?;
    says(&printed, &["lets through:\n  On back:\n    upgrade web 1.0.0 -> 3.0.0\n"]);
    assert_eq!(versions(&fleet, "web", &["back", "new"]).await?, "1.0.0 3.0.0");
    fleet.expect(&printed_command(&printed, "podless rollout approve")?, 0).await?;
    fleet.wait_for("3 complete: dev done, back done, new done, prod done").await?;
    assert_eq!(versions(&fleet, "web", &["back"]).await?, "3.0.0");
    Ok(())
}

/// Opens a confirmation. Returns its page, and the form that its button would send.
async fn confirmation(console: &Console, action: &str) -> Result<(String, String)> {
    let (_, page) = console.get(&format!("/confirm?{action}")).await?;
    let shown = page.split(r#"name="shown" value=""#).nth(1).and_then(|rest| rest.split('"').next());
    let form = format!("{action}&shown={}", shown.with_context(|| page.clone())?);
    Ok((page, form))
}

#[tokio::test]
async fn a_confirmation_in_the_console_counts_only_for_the_list_that_it_showed() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&set(&[("web", "")], TWO_WAVES), "", 0).await?;
    fleet.put(&web("2.0.0"))?;
    fleet.apply(&set(&[("web", "")], GATED), "", 0).await?;
    let console = Console::start(fleet.podless("ui")?).await?.sign_in().await?;
    let (undo, approval) = ("action=undo&set=platform&number=2", "action=approve&wave=prod&set=platform&number=2");
    let (page, of_dev) = confirmation(&console, undo).await?;
    says(&page, &["On dev:", "downgrade web 2.0.0 → 1.0.0", "It changes 1 cluster"]);

    let (page, form) = confirmation(&console, approval).await?;
    says(&page, &["On prod:", "upgrade web 1.0.0 → 2.0.0"]);
    assert_eq!(console.act(&of_dev.replace(undo, approval)).await?.0, 409);
    assert_eq!(console.act(&form).await?.0, 200);
    fleet.wait_for("2 complete: dev done, prod done").await?;

    let (status, page) = console.act(&of_dev).await?;
    assert!(status == 409 && page.contains("no longer the ones that you were shown"), "{page}");
    assert_eq!(fleet.summary().await?, "2 complete: dev done, prod done");
    let (page, of_both) = confirmation(&console, undo).await?;
    says(&page, &["On dev, prod:", "It changes 2 clusters"]);
    assert_eq!(console.act(&of_both).await?.0, 200);
    fleet.wait_for("3 complete: prod done, dev done").await?;
    assert_eq!(versions(&fleet, "web", &["dev", "prod"]).await?, "1.0.0 1.0.0");
    Ok(())
}

async fn refuses(fleet: &Fleet<'_>, line: &str, parts: &[&str]) -> Result<()> {
    let before = fleet.status().await?["actions"].take();
    says(&fleet.expect(line, 1).await?, parts);
    assert_eq!(fleet.status().await?["actions"], before, "{line}");
    Ok(())
}

#[tokio::test]
async fn a_soak_can_be_skipped_and_a_skip_that_leads_nowhere_is_refused() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let (waves, _engine) = (TWO_WAVES.replace("dev}", "dev}, soak: 1h"), fleet.run(&[]).await?);
    fleet.apply(&set(&[("web", "")], &waves), "--no-wait", 0).await?;
    fleet.wait_for("1 soaking: dev done, prod pending").await?;
    refuses(&fleet, "rollout skip --cluster dev", &["dev is done in rollout 1 already"]).await?;
    refuses(&fleet, "rollout resume", &["nothing to resume"]).await?;
    refuses(&fleet, "rollout skip --soak --rollout 7", &["meant for rollout 7"]).await?;
    assert_eq!(versions(&fleet, "web", &["prod"]).await?, "-");
    fleet.expect("rollout skip --soak", 0).await?;
    fleet.wait_for("1 complete: dev done, prod done").await?;
    says(&fleet.expect("rollout list", 0).await?, &["soak of wave canary skipped by "]);
    refuses(&fleet, "rollout skip --soak", &["no soak to end"]).await?;

    let printed = fleet.apply(&set(&[("web", "values: {fail: broken}")], &waves), "", 1).await?;
    assert!(!printed.contains("rollout skip"), "{printed}");
    let ways = ["wave canary has no cluster that could succeed", "rollout resume", "rollout undo", "apply the file"];
    refuses(&fleet, "rollout skip --cluster dev", &ways).await?;
    assert_eq!(fleet.summary().await?, "2 halted: dev failed, prod pending");
    assert_eq!(fleet.revisions("prod", "web").await?, ["deployed"]);
    Ok(())
}

#[tokio::test]
async fn an_apply_fails_while_a_latecomer_does_and_tries_it_again() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, only_dev().await?);
    fleet.put(&web("1.0.0"))?;
    let file = set(&[("web", "")], "");
    fleet.apply(&file, "", 0).await?;
    fleet.add("late", "").await?.create_namespace(&fleet.namespace).await?;
    kubectl(&fleet, "late", "create configmap web").await?;
    for _ in 0..2 {
        says(&fleet.apply(&file, "", 1).await?, &["rollout 1 has failed on late"]);
    }
    kubectl(&fleet, "late", "delete configmap web").await?;
    says(&fleet.apply(&file, "", 0).await?, &["tried again"]);
    assert_eq!(fleet.summary().await?, "1 complete: dev done, late done");
    assert_eq!(versions(&fleet, "web", &["dev", "late"]).await?, "1.0.0 1.0.0");
    assert_eq!(fleet.revisions("dev", "web").await?, ["deployed"]);
    Ok(())
}
