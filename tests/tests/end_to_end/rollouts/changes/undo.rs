//! An undo gives each cluster what that cluster had, and nothing else.

use podless_testbed::{Chart, Result, Run, fleet::Fleet};
use serde_json::json;

use super::{
    super::{TWO_WAVES, dev_and_prod, turn, web},
    CLAIM, GATED, approve, crd, follow, kubectl, only_dev, push, says, set, uids, versions,
};

/// The API server refuses it, and only after the release's `ConfigMap` has changed.
const BAD_SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 99999}]}}";

#[tokio::test]
async fn a_rollback_leaves_a_skipped_cluster_alone_and_what_it_never_ran_goes_through_its_gate() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, dev_and_prod(None).await?);
    fleet.add("other", "--label env=prod").await?;
    let (file, _engine) = (set(&[("web", "")], &format!("{GATED}onFailure: rollback\n")), fleet.run(&[]).await?);
    let live = async || versions(&fleet, "web", &["dev", "other", "prod"]).await;
    fleet.apply(&file, "", 0).await?;
    approve(&fleet, 1).await?;
    fleet.put(&web("2.0.0"))?;
    fleet.apply(&file, "", 0).await?;
    fleet.expect("rollout skip --cluster prod", 0).await?;
    approve(&fleet, 2).await?;

    fleet.put(&web("3.0.0").file("templates/service.yaml", BAD_SERVICE))?;
    says(&fleet.apply(&file, "", 1).await?, &["rollout 3 was rolled back"]);
    assert_eq!(fleet.status().await?["state"], "complete");
    assert_eq!(live().await?, "2.0.0 2.0.0 1.0.0");
    assert_eq!(fleet.revisions("prod", "web").await?, ["deployed"]);

    let printed = fleet.expect("rollout undo --to 2", 0).await?;
    says(&printed, &["Rollout 5 is awaiting approval", "On prod:\n    upgrade web 1.0.0 -> 2.0.0\n"]);
    assert_eq!(live().await?, "2.0.0 2.0.0 1.0.0");
    approve(&fleet, 5).await?;
    assert_eq!(live().await?, "2.0.0 2.0.0 2.0.0");
    // Every cluster has run this one, so no gate applies.
    says(&fleet.expect("rollout undo --to 1", 0).await?, &["Rollout 6 is complete"]);
    assert_eq!(live().await?, "1.0.0 1.0.0 1.0.0");
    Ok(())
}

#[tokio::test]
async fn an_undo_names_what_it_cannot_take_back_and_is_not_undone_in_turn() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    let with_beta = |version, is_served| {
        web(version).file("crds/things.yaml", &crd(&fleet, &[("v1", true), ("v1beta1", is_served)]).1)
    };
    let things = crd(&fleet, &[]).0;
    let is_beta_served =
        async || kubectl(&fleet, "dev", &format!("get crd/{things} -o=jsonpath={{.spec.versions[1].served}}")).await;
    fleet.put(&with_beta("1.0.0", true))?;
    fleet.put(&Chart::new("db", "1.0.0"))?;
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&set(&[("web", "")], ""), "", 0).await?;
    says(&fleet.expect("rollout undo", 1).await?, &["nothing to go back to"]);

    fleet.put(&with_beta("2.0.0", false))?;
    fleet.apply(&set(&[("web", ""), ("db", "")], ""), "", 0).await?;
    assert_eq!(is_beta_served().await?, "false");
    let printed = fleet.expect("rollout undo", 0).await?;
    says(&printed, &["downgrade web 2.0.0 -> 1.0.0", "Rollout 3 is complete", "left over: db on dev"]);
    assert_eq!(is_beta_served().await?, "true");

    says(&fleet.expect("rollout undo", 1).await?, &["has undone rollout 2 already", "--to N"]);
    assert_eq!(fleet.summary().await?, "3 complete: dev done");
    assert_eq!(versions(&fleet, "web", &["dev"]).await?, "1.0.0");
    assert_eq!(fleet.revisions("dev", "db").await?, ["deployed"]);

    // An add-on that was never installed is cancelled, so that it cannot come later.
    fleet.put(&with_beta("1.0.0", true))?;
    let broken = ("late", "chart: ./charts/web, values: {fail: broken}");
    fleet.apply(&set(&[("web", ""), broken], ""), "", 1).await?;
    says(&fleet.expect("rollout undo", 0).await?, &["cancel the install of late", "Rollout 5 is complete"]);
    assert!(fleet.packages("dev").await?.get_opt("late").await?.is_none());

    // This time the older CRD would take a version away, so the newer one stays.
    let newer = crd(&fleet, &[("v1", true), ("v1beta1", false), ("v2", true)]).1;
    fleet.put(&web("3.0.0").file("crds/things.yaml", &newer))?;
    fleet.apply(&set(&[("web", "")], ""), "", 0).await?;
    let kept = format!("On dev, web kept CustomResourceDefinition/{things}");
    says(&fleet.expect("rollout undo", 0).await?, &["Rollout 7 is complete", &kept]);
    assert_eq!(is_beta_served().await?, "false");
    assert_eq!(versions(&fleet, "web", &["dev"]).await?, "1.0.0");
    Ok(())
}

/// Checks that `web` is as Helm installed it, and that no Package has it.
async fn is_helms_again(fleet: &Fleet<'_>, objects: &[String]) -> Result<()> {
    assert_eq!(fleet.live("dev", "web").await?, json!(["1.0.0", {"a": 1}]));
    assert_eq!(uids(fleet, "dev", "configmap/web pvc/data").await?, objects);
    assert!(fleet.packages("dev").await?.get_opt("web").await?.is_none());
    assert_eq!(fleet.revisions("dev", "web").await?.iter().filter(|it| *it == "deployed").count(), 1);
    let listed = fleet.plane("dev")?.helm()?.args(["list", "-n", &fleet.namespace]).read().await?;
    says(&listed, &["deployed", "web-1.0.0"]);
    Ok(())
}

#[tokio::test]
async fn an_adopted_release_goes_back_as_it_was_and_is_never_uninstalled() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    let chart = |version| web(version).file("templates/data.yaml", CLAIM);
    fleet.put(&chart("1.0.0"))?;
    let install = ["install", "web", "./charts/web", "--set=a=1", "--create-namespace", "-n", &fleet.namespace];
    fleet.plane("dev")?.helm()?.current_dir(&fleet.folder).args(install).read().await?;
    let (before, _engine) = (uids(&fleet, "dev", "configmap/web pvc/data").await?, fleet.run(&[]).await?);
    let file = |a| set(&[("web", &format!("adopt: true, wait: false, values: {{a: {a}}}"))], "onFailure: rollback\n");

    // The adoption changes nothing, then it upgrades the release, and then it breaks it.
    for (version, a) in [("1.0.0", 1), ("2.0.0", 2)] {
        fleet.put(&chart(version))?;
        says(&fleet.apply(&file(a), "", 0).await?, &[&format!("adopt web {version}")]);
        assert_eq!(fleet.live("dev", "web").await?, json!([version, {"a": a}]));
        says(&fleet.expect("rollout undo --prune", 0).await?, &["put back and let go of web", "is complete"]);
        is_helms_again(&fleet, &before).await?;
    }
    fleet.put(&chart("3.0.0").file("templates/service.yaml", BAD_SERVICE))?;
    says(&fleet.apply(&file(3), "", 1).await?, &["rollout 5 was rolled back"]);
    assert_eq!(fleet.summary().await?, "6 complete: dev done");
    is_helms_again(&fleet, &before).await
}

#[tokio::test]
async fn a_commit_that_waited_for_a_pause_stays_held_after_an_undo() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let (git, file) = (follow(&fleet, "").await?, |waves| set(&[("web", "")], waves));
    let sync = async |flags: &str| fleet.expect(&format!("source sync platform {flags}"), 0).await;
    push(&fleet, &git, &file(TWO_WAVES), &[web("1.0.0")]).await?;
    sync("").await?;
    push(&fleet, &git, &file(GATED), &[web("2.0.0")]).await?;
    sync("").await?;
    for _ in 0..2 {
        fleet.expect("rollout pause", 0).await?;
    }
    assert_eq!(fleet.status().await?["actions"].as_array().map(Vec::len), Some(2));
    push(&fleet, &git, &file(TWO_WAVES), &[web("3.0.0")]).await?;
    says(&sync("").await?, &["waits, since rollout 2 is paused"]);

    fleet.expect("rollout undo", 0).await?;
    says(&sync("").await?, &["stays held", "--retry"]);
    push(&fleet, &git, &format!("# A comment changes nothing.\n{}", file(TWO_WAVES)), &[]).await?;
    says(&sync("").await?, &["stays held"]);
    assert_eq!(fleet.status().await?["number"], 3);
    assert_eq!(versions(&fleet, "web", &["dev", "prod"]).await?, "1.0.0 1.0.0");

    says(&sync("--retry").await?, &["Rollout 4 is complete"]);
    assert_eq!(versions(&fleet, "web", &["dev", "prod"]).await?, "3.0.0 3.0.0");
    Ok(())
}

#[tokio::test]
async fn an_undo_goes_by_what_was_adopted_and_not_by_what_the_file_says() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    fleet.put(&web("1.0.0").file("templates/data.yaml", CLAIM))?;
    let (things, manifest) = crd(&fleet, &[("v1", true)]);
    fleet.put(&Chart::new("fresh", "1.0.0").file("crds/things.yaml", &manifest))?;
    let install = ["install", "web", "./charts/web", "--set=a=1", "--create-namespace", "-n", &fleet.namespace];
    fleet.plane("dev")?.helm()?.current_dir(&fleet.folder).args(install).read().await?;
    let (before, _engine) = (uids(&fleet, "dev", "configmap/web pvc/data").await?, fleet.run(&[]).await?);
    fleet.apply(&set(&[], ""), "", 0).await?;
    for fields in ["adopt: true, wait: false, values: {a: 2}", "wait: false, values: {a: 3}"] {
        fleet.apply(&set(&[("web", fields), ("fresh", "adopt: true")], ""), "", 0).await?;
    }

    let printed = fleet.expect("rollout undo --to 1 --prune", 0).await?;
    let kept = format!("`kubectl delete customresourcedefinition {things} --context CONTEXT`");
    says(&printed, &["uninstall fresh 1.0.0", "put back and let go of web 1.0.0", &kept]);
    assert_eq!(versions(&fleet, "fresh", &["dev"]).await?, "-");
    says(&fleet.expect("rollout undo --to 1 --prune", 1).await?, &["there is nothing to undo"]);
    is_helms_again(&fleet, &before).await
}
