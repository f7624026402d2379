//! What only our CRDs can express.

use anyhow::Context;
use kube::api::{Patch, PatchParams};
use podless_core::Next;
use podless_operations::api::{
    AppDeployment, AppDeploymentSpec as App, CacheSpec, OperationSpec as Op, REVISION_ANNOTATION, RequirementSpec,
};
use podless_testbed::{ControlPlane, Crds, Result, Run, operations::graph};
use serde_json::json;

use super::{Bench, SPENT, application, with};

async fn plane() -> Result<&'static ControlPlane> {
    ControlPlane::shared(&[Crds::Ours("operations")]).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn a_pool_has_the_size_that_is_asked_for() -> Result<()> {
    let bench = Bench::new(plane().await?).await?;
    bench.start::<RequirementSpec>("env", json!({"template": graph("a"), "enableCache": true, "poolSize": 2})).await?;
    let cache = bench.site.names::<CacheSpec>().await?.concat();
    bench.run_until(async || bench.is_full(&cache, 2).await).await?;
    for size in [3_u8, 1] {
        bench.site.edit::<CacheSpec>(&cache, json!({"poolSize": size})).await?;
        bench.run_until(async || bench.is_full(&cache, size.into()).await).await?;
        assert_eq!(bench.site.status::<CacheSpec>(&cache).await?.keep_alive, i32::from(size));
    }
    assert!(bench.site.edit::<CacheSpec>(&cache, json!({"poolSize": -1})).await.is_err());
    Ok(())
}

#[tokio::test]
async fn applications_that_an_edit_removes_go_in_reverse_order_too() -> Result<()> {
    let bench = Bench::new(plane().await?).await?;
    bench.site.create::<Op>("op", with(graph("keep a b:a c:b"), "teardownOrder", json!("ReverseDependencies"))).await?;
    bench.fake_provision("op").await?;
    for child in bench.site.names::<App>().await? {
        bench.settle::<App>(&child).await?;
    }
    bench.site.edit::<Op>("op", graph("keep")).await?;
    let one_left = async || {
        let left = bench.site.names::<App>().await?;
        anyhow::ensure!(left.len() == 1, "{left:?}");
        bench.is_reconciled("op").await
    };
    bench.run_until(one_left).await?;
    assert_eq!(bench.site.kubelet.images_run(), ["c:down", "b:down", "a:down"]);
    Ok(())
}

#[tokio::test]
async fn the_status_says_why_a_job_failed_until_one_succeeds() -> Result<()> {
    let bench = Bench::new(plane().await?).await?;
    bench.start::<App>("app", application()).await?;
    bench.end_job("provision-app", 7).await?;
    assert!(matches!(bench.settle::<App>("app").await?, Next::At(_)));
    let why = bench.site.status::<App>("app").await?.last_failure;
    assert_eq!(why, format!("attempt 1: Job provision-app failed: container main exited with code 7 (Error); {SPENT}"));

    // An edit may be the fix, so it does not wait for the retry.
    bench.site.edit::<App>("app", json!({"provision": podless_testbed::operations::job("fixed")})).await?;
    assert_eq!(bench.settle::<App>("app").await?, Next::Settled);
    bench.end_job("provision-app", 0).await?;
    bench.settle::<App>("app").await?;
    assert_eq!(bench.site.status::<App>("app").await?.last_failure, "");
    Ok(())
}

#[tokio::test]
async fn the_example_in_the_manual_works() -> Result<()> {
    let manual = include_str!("../../../../docs/reconcilers/operations.md");
    let example = manual.split("```").find_map(|block| block.strip_prefix("yaml")).context("it has no example")?;
    let (plane, bench) = (plane().await?, Bench::new(plane().await?).await?);
    plane.kubectl()?.args(["apply", "-n", &bench.site.namespace, "-f", "-"]).feed(example).await?;
    bench.run_until(async || bench.is_ready("review-142").await).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn kubectl_wait_is_safe_after_an_edit() -> Result<()> {
    let plane = plane().await?;
    let bench = Bench::environment(plane, graph("db")).await?;
    let is_ready = async |kind: &str| {
        let wait = ["wait", kind, "--all", "--for=condition=Ready", "--timeout=0", "-n", &bench.site.namespace];
        anyhow::Ok(plane.kubectl()?.args(wait).finish("").await?.code == Some(0))
    };
    for kind in ["requirement", "operation", "appdeployment"] {
        assert!(is_ready(kind).await?, "{kind}");
    }
    let edited = with(graph("db"), "applications/0/provision", podless_testbed::operations::job("db:2"));
    for template in [graph("db:db"), edited] {
        bench.site.edit::<RequirementSpec>("env", json!({"template": template})).await?;
        assert!(!is_ready("requirement").await?, "before any step");
        bench.rest().await?;
        assert!(!is_ready("requirement").await?, "while it is invalid, or its Job runs");
    }
    bench.site.create::<CacheSpec>("pool", json!({"operationTemplate": graph("a"), "poolSize": 1})).await?;
    bench.run_until(async || bench.is_ready("env").await.and(bench.is_full("pool", 1).await)).await?;
    assert!(is_ready("requirement").await? && is_ready("cache").await?);
    assert_eq!(json!(bench.site.status::<RequirementSpec>("env").await?)["observedGeneration"], 3);
    Ok(())
}

#[tokio::test]
async fn what_an_earlier_podless_provisioned_gets_its_condition_and_no_job() -> Result<()> {
    let bench = Bench::environment(plane().await?, graph("db")).await?;
    let name = bench.site.names::<App>().await?.concat();
    let (apps, params) = (bench.site.api::<AppDeployment>(), PatchParams::default());
    let stamp = "e28654f31d39575026a2aa4aab6c1b08f0660db6068d1378bc2d8578ac633bfa";
    apps.patch(&name, &params, &Patch::Merge(json!({"metadata": {"annotations": {REVISION_ANNOTATION: stamp}}})))
        .await?;
    let bare = json!({"status": {"conditions": [], "observedGeneration": null}});
    apps.patch_status(&name, &params, &Patch::Merge(bare)).await?;
    bench.rest().await?;
    let status = bench.site.status::<App>(&name).await?;
    assert_eq!((&*status.conditions[0].status, status.observed_generation), ("True", Some(1)));
    assert_eq!((bench.jobs().await?.len(), bench.site.kubelet.images_run()), (0, vec!["db:up".into()]));
    Ok(())
}
