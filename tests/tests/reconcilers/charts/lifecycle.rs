//! Charts that are staying.

use std::time::Duration;

use kube::ResourceExt;
use podless_charts::{
    FINALIZER,
    api::{Phase, Visibility},
};
use podless_core::{Change, Message, Next};
use podless_testbed::{Fault, Result};
use serde_json::{Value, json};

use super::{Bench, VERSIONS};

#[tokio::test]
async fn a_new_chart_is_held_counted_and_available() -> Result<()> {
    let bench = Bench::new().await?;
    bench.group.add("web", json!({}), &[]).await?;
    assert_eq!((bench.chart("web").await?.status, bench.group.count().await?), (None, 0));
    let last = bench.settle("web").await?;
    assert_eq!((last.next, last.timer, bench.group.count().await?), (Ok(Next::Settled), None, 1));
    let status = bench.status("web").await?;
    assert_eq!(
        (&status["phase"], &status["reason"], &status["message"]),
        (&json!("Available"), &Value::Null, &Value::Null)
    );
    assert!(status["lastTransitionTime"].is_string() && bench.chart("web").await?.finalizers() == [FINALIZER]);

    // In place of a timer, any change to the chart brings a step.
    assert!(!bench.stepper.scan().await?.contains(&bench.key("web")));
    bench
        .group
        .set_status("web", json!({"phase": "Pending", "reason": "Old", "message": "old", "pullCount": 4}))
        .await?;
    assert!(bench.stepper.scan().await?.contains(&bench.key("web")));
    bench.settle("web").await?;
    let status = bench.status("web").await?;
    assert_eq!((&status["reason"], &status["message"], &status["pullCount"]), (&Value::Null, &Value::Null, &json!(4)));
    Ok(())
}

#[tokio::test]
async fn a_conflict_requeues_and_a_404_ends() -> Result<()> {
    let bench = Bench::new().await?;
    bench.group.add("web", json!({}), &[]).await?;
    let second = Duration::from_secs(1);
    for (code, next, timer) in [(409, Next::After(second), Some(second)), (404, Next::Gone, None)] {
        bench.stepper.proxy.spoil(move |call| call.path.ends_with("/charts/web/status").then_some(Fault::Refuse(code)));
        let stepped = bench.settle("web").await?;
        assert_eq!((stepped.next, stepped.timer), (Ok(next), timer));
    }
    Ok(())
}

#[tokio::test]
async fn an_available_or_absent_chart_needs_nothing() -> Result<()> {
    let bench = Bench::new().await?;
    bench.publish("web", VERSIONS).await?;
    assert!(bench.step("web").await?.writes.is_empty() && bench.museum.take_calls().is_empty());

    bench.group.patch("web", json!({"metadata": {"finalizers": null}})).await?;
    bench.group.delete("web").await?;
    assert_eq!(bench.step("web").await?.next, Ok(Next::Gone));
    assert_eq!(bench.stepper.ports.table.record(&bench.key("web")).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_private_chart_follows_its_group() -> Result<()> {
    for (kind, visibility, expected) in [
        ("personal", "Private", Visibility::User),
        ("project", "Private", Visibility::Project),
        ("SelfBuilt", "User", Visibility::User),
        ("SelfBuilt", "Public", Visibility::Private),
    ] {
        let bench = Bench::with(json!({"type": kind, "visibility": visibility}), &[]).await?;
        bench.group.add("web", json!({"visibility": "Private"}), &[]).await?;
        bench.settle("web").await?;
        let chart = bench.chart("web").await?;
        assert_eq!((chart.spec.visibility, chart.phase()), (Some(expected), Phase::Available), "{kind} {visibility}");
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_migration_is_retried() -> Result<()> {
    let bench = Bench::with(json!({"type": "personal", "visibility": "Private"}), &[]).await?;
    bench.group.add("web", json!({"visibility": "Private"}), &[]).await?;
    bench.stepper.proxy.spoil(|call| call.body.contains("visibility").then_some(Fault::Refuse(500)));
    assert!(bench.settle("web").await?.retries_in(10));
    bench.stepper.proxy.mend();
    bench.settle("web").await?;
    assert_eq!(bench.chart("web").await?.spec.visibility, Some(Visibility::User));
    Ok(())
}

#[tokio::test]
async fn other_phases_are_left_alone() -> Result<()> {
    let bench = Bench::new().await?;
    bench.publish("web", VERSIONS).await?;
    bench.group.add("uncounted", json!({}), &[]).await?;
    for phase in ["Failed", "Terminating"] {
        bench.group.set_status("web", json!({"phase": phase})).await?;
        let stepped = bench.step("web").await?;
        assert!(stepped.writes.is_empty() && stepped.next == Ok(Next::Settled), "{phase}");
        assert_eq!((bench.packages().len(), bench.group.count().await?), (2, 1));
    }
    Ok(())
}

#[tokio::test]
async fn a_change_to_the_group_migrates_a_chart_that_stayed_private() -> Result<()> {
    let bench = Bench::new().await?;
    bench.group.add("web", json!({"visibility": "Private"}), &[]).await?;
    bench.settle("web").await?;
    bench.group.patch_group(json!({"spec": {"visibility": "Project"}})).await?;
    let change: Change = serde_json::from_value(
        json!({"cluster": "c1", "group": "registry.tkestack.io", "kind": "ChartGroup", "name": bench.group.namespace}),
    )?;
    bench.stepper.handle(&Message::Change(change)).await?;
    assert_eq!(bench.chart("web").await?.spec.visibility, Some(Visibility::Project));
    Ok(())
}

#[tokio::test]
async fn the_crds_fill_in_defaults_and_keep_a_charts_identity() -> Result<()> {
    let bench = Bench::new().await?;
    bench.group.add("web", json!({}), &[]).await?;
    bench.group.set_status("web", json!({"pullCount": 1})).await?;
    let (chart, group) =
        (json!(bench.chart("web").await?), json!(bench.group.groups().get(&bench.group.namespace).await?));
    assert_eq!(
        json!([
            chart["spec"]["visibility"],
            chart["spec"]["finalizers"],
            chart["status"]["phase"],
            chart["status"]["versions"]
        ]),
        json!(["Public", ["chart"], "Pending", []])
    );
    assert_eq!(
        json!([group["spec"]["visibility"], group["spec"]["type"], group["spec"]["finalizers"]]),
        json!(["Public", "SelfBuilt", ["chartgroup"]])
    );
    for field in ["name", "tenantID", "chartGroupName"] {
        for value in [json!("other"), Value::Null] {
            let refused = bench.group.patch("web", json!({"spec": {field: value}})).await;
            assert!(refused.is_err_and(|error| error.to_string().contains("immutable")), "{field} to {value}");
        }
    }
    Ok(())
}
