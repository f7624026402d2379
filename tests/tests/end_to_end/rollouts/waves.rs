//! Waves in order, a halt, and the ways out of one.

use podless_testbed::{Result, Stack, fleet::Fleet};
use serde_json::{Value, json};

use super::{TWO_WAVES, dev_and_prod, file, turn, web};

#[tokio::test]
async fn the_second_wave_waits_for_the_soak_and_an_approval() -> Result<()> {
    let _turn = turn().await;
    Box::pin(variables_soak_and_approval(None)).await.map(drop)
}

pub async fn variables_soak_and_approval(stack: Option<&Stack>) -> Result<Fleet<'_>> {
    let mut fleet = Fleet::new(stack)?;
    fleet.add("dev", "--label env=dev --var size=1 --var zone=1.30").await?;
    fleet.add("prod-1", "--label env=prod --var size=2 --var zone=a:").await?;
    fleet.add("prod-2", "--label env=prod --var size=3 --var zone=#b").await?;
    fleet.put(&web("1.0.0"))?;
    let more = "    overrides:
      - {clusters: {env: prod}, values: {tier: high}}
      - {clusters: {name: prod-2}, values: {tier: '${labels.env}'}}
waves:
  - {name: canary, clusters: {env: dev}, soak: 3s}
  - {name: prod, approve: true, atOnce: 50%}
";
    let file = file("{id: '${cluster.name}/${vars.zone}', size: '${vars.size}', tier: low}", more);
    let printed = fleet.apply(&file, "", 0).await?;
    assert!(
        printed.contains("is soaking")
            && printed.contains("`podless rollout approve platform --wave prod --rollout 1 --sta"),
        "{printed}"
    );
    assert_eq!(fleet.summary().await?, "1 awaiting approval: dev done, prod-1 pending, prod-2 pending");
    assert_eq!(fleet.live("dev", "web").await?, json!(["1.0.0", {"id": "dev/1.30", "size": 1, "tier": "low"}]));
    assert!(fleet.packages("prod-1").await?.get("web").await.is_err());

    // The rollout is frozen, so a new variable changes nothing.
    fleet.add_again("prod-1", "--label env=prod --var size=9 --var zone=a:").await?;
    assert!(fleet.expect("rollout approve --wave canary", 1).await?.contains("these do: prod"));
    fleet.expect("rollout approve --wave prod", 0).await?;
    let _engine = if stack.is_none() { Some(fleet.run(&[]).await?) } else { None };
    let printed = fleet.expect("rollout status --watch", 0).await?;
    assert!(printed.contains("Rollout 1 is complete\nThe labels or variables of prod-1 differ"), "{printed}");
    assert_eq!(fleet.live("prod-1", "web").await?, json!(["1.0.0", {"id": "prod-1/a:", "size": 2, "tier": "high"}]));
    assert_eq!(fleet.live("prod-2", "web").await?, json!(["1.0.0", {"id": "prod-2/#b", "size": 3, "tier": "prod"}]));
    let actions = &fleet.status().await?["actions"];
    assert!(
        actions[1]["action"] == "approve" && actions[1]["by"].is_string() && actions[1]["at"].is_string(),
        "{actions}"
    );
    Ok(fleet)
}

#[tokio::test]
async fn a_bad_version_stops_in_the_first_wave_and_is_rolled_back() -> Result<()> {
    let _turn = turn().await;
    Box::pin(a_bad_version_is_rolled_back(None)).await.map(drop)
}

pub async fn a_bad_version_is_rolled_back(stack: Option<&Stack>) -> Result<Fleet<'_>> {
    let (fleet, policy) = (dev_and_prod(stack).await?, format!("{TWO_WAVES}onFailure: rollback\n"));
    fleet.apply(&file("{a: 1}", &policy), "", 0).await?;

    // The API server refuses this only after the ConfigMap has changed.
    let service = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 99999}]}}";
    fleet.put(&web("2.0.0").file("templates/service.yaml", service))?;
    let printed = fleet.apply(&file("{a: 2}", &policy), "", 1).await?;
    assert!(printed.contains("99999") && printed.ends_with("error: rollout 2 was rolled back\n"), "{printed}");
    assert_eq!(fleet.summary().await?, "3 complete: prod done, dev done");
    for (cluster, revisions) in [("dev", &["superseded", "failed", "deployed"][..]), ("prod", &["deployed"])] {
        assert_eq!(fleet.live(cluster, "web").await?, json!(["1.0.0", {"a": 1}]));
        assert_eq!(fleet.revisions(cluster, "web").await?, revisions);
    }
    let listed: Value = serde_json::from_str(&fleet.expect("rollout list -o json", 0).await?)?;
    assert_eq!(
        json!([listed[1]["state"], listed[1]["changes"]]),
        json!(["rolled back", "upgrade web 1.0.0 -> 2.0.0 (values.a)"])
    );
    Ok(fleet)
}

#[tokio::test]
async fn only_a_fix_ends_a_halt_and_an_old_approval_does_not_count() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let waves = TWO_WAVES.replace("{name: prod}", "{name: prod, approve: true}");
    let printed = fleet.apply(&file("{fail: the host is missing}", &waves), "", 1).await?;
    let tree = ["Wave/canary", "Cluster/dev", "AddonSet/platform", "Package/web", "the host is missing", "fix: "];
    for text in [printed.clone(), fleet.expect("why rollout/platform", 0).await?] {
        assert!(tree.iter().try_fold(&*text, |rest, part| Some(rest.split_once(part)?.1)).is_some(), "{text}");
    }
    assert!(printed.contains("`podless rollout resume platform --state state`"), "{printed}");
    fleet.expect("rollout approve --wave prod", 0).await?;

    fleet.apply(&file("{fail: the host is missing}", &format!("{waves}deadline: 1h\n")), "", 1).await?;
    assert_eq!(fleet.summary().await?, "2 halted: dev failed, prod pending");
    fleet.expect("rollout approve --wave prod", 0).await?;

    let fixed = file("{}", &waves);
    fleet.apply(&fixed, "", 0).await?;
    assert_eq!(fleet.summary().await?, "3 awaiting approval: dev done, prod pending");
    // With no engine running, the same `apply` carries on.
    assert!(fleet.expect("rollout approve --wave prod", 0).await?.contains("No engine is running"));
    fleet.apply(&fixed, "", 0).await?;
    assert_eq!(fleet.summary().await?, "3 complete: dev done, prod done");
    Ok(())
}
