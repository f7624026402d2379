//! Operations from `kubectl` to Jobs, through the emulated stack and through `podless run`.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use kube::ResourceExt;
use podless_operations::api::{
    AppDeploymentSpec, CacheSpec, OperationPhase, OperationSpec, RequirementPhase, RequirementSpec,
};
use podless_testbed::{
    ControlPlane, Crds, Embedded, Kubelet, Result, Stack, eventually,
    operations::{Site, graph, in_seconds},
};
use serde_json::json;
use tokio::sync::Mutex;

/// The tests take turns, so that neither starves the other of processor time.
static TURN: Mutex<()> = Mutex::const_new(());

/// Waits until exactly these images are running and the function has nothing more to do, and then ends them.
async fn wave(stack: &Stack, site: &Site, images: &[&str]) -> Result<()> {
    let exactly = || async {
        let running: BTreeSet<_> = site.kubelet.waiting().await?.iter().map(Kubelet::image).collect();
        ensure!(running.iter().eq(images), "running: {running:?}");
        Ok(())
    };
    eventually(&format!("{images:?}"), exactly).await?;
    stack.drained("operations").await?;
    exactly().await?;
    let phase = site.status::<OperationSpec>("shop").await?.phase;
    assert!(matches!(phase, OperationPhase::Reconciling | OperationPhase::Deleting), "{phase:?} during {images:?}");
    site.kubelet.succeed_all().await.map(drop)
}

/// No sweep runs, and so no scan after the first: only changes and timers can move anything.
#[tokio::test]
#[ignore = "runs with --full"]
async fn a_graph_is_provisioned_in_order_expires_by_timer_and_is_torn_down_in_reverse() -> Result<()> {
    let _turn = TURN.lock().await;
    let (stack, plane) =
        tokio::try_join!(Stack::deploy(Stack::QUICK), ControlPlane::start(&[Crds::Ours("operations")]))?;
    stack.register("e2e", &plane, &["--reconcilers", "operations"]).await?;
    let (_forward, site) = (stack.forward("e2e", &plane).await?, Site::new(&plane).await?);

    let mut spec = graph("web:api api:db,mq jobs:mq db mq");
    spec["teardownOrder"] = json!("ReverseDependencies");
    site.create::<OperationSpec>("shop", spec).await?;
    for images in [&["db:up", "mq:up"][..], &["api:up", "jobs:up"], &["web:up"]] {
        wave(&stack, &site, images).await?;
    }
    let reconciled = || async {
        (site.status::<OperationSpec>("shop").await?.phase == OperationPhase::Reconciled).then_some(()).context("no")
    };
    eventually("the Operation", reconciled).await?;
    stack.drained("operations").await?;
    for step in stack.steps("operations", "").await? {
        assert!(matches!(step.next.as_deref(), Some("Now" | "Settled") | None), "it polls: {step:?}");
    }

    let expiry = in_seconds(10);
    site.edit::<OperationSpec>("shop", json!({"expireAt": expiry})).await?;
    for images in [&["jobs:down", "web:down"][..], &["api:down"], &["db:down", "mq:down"]] {
        wave(&stack, &site, images).await?;
    }
    eventually("the Operation to go", || site.has_no::<OperationSpec>()).await?;
    site.has_no::<AppDeploymentSpec>().await?;
    assert_eq!(site.kubelet.images_run().len(), 10);

    let steps = stack.steps("operations", "/shop").await?;
    let expired = steps.iter().find(|step| step.state == "Expired").context("no step found it expired")?;
    assert!(expired.span.trigger == "timer" && expired.ended() >= expiry.parse()?, "{expired:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn twenty_requirements_race_for_a_pool_of_five() -> Result<()> {
    let _turn = TURN.lock().await;
    let plane = ControlPlane::start(&[Crds::Ours("operations")]).await?;
    let arguments = ["--only", "operations", "--concurrency", "20", "--set", "SWEEP_INTERVAL=1h"];
    let kubeconfig = plane.confined("operations", &[]).await?;
    let (_podless, site) = (Embedded::start("e2e", &kubeconfig, &arguments).await?, Site::new(&plane).await?);
    let template: OperationSpec = serde_json::from_value(graph("web"))?;
    let cache = format!("cache-{}", podless_operations::cache_key(&template.applications));
    let full = || async {
        let (cache, operations) = (site.get::<CacheSpec>(&cache).await?, site.list::<OperationSpec>().await?);
        let members: Vec<_> = operations.iter().filter(|op| cache.owns(op)).map(ResourceExt::name_any).collect();
        ensure!(members.len() == 5 && members == cache.status().available_caches, "{members:?} in {:?}", cache.status);
        Ok(members)
    };
    site.create::<CacheSpec>(&cache, json!({"operationTemplate": template})).await?;
    let pool = site.kubelet.succeed_during(eventually("a full pool", full)).await?;

    let (names, spec) = ((0..20).map(|n| format!("env-{n}")), json!({"template": template, "enableCache": true}));
    try_join_all(names.map(async |name| site.create::<RequirementSpec>(&name, spec.clone()).await)).await?;
    let served = || async {
        let all = site.list::<RequirementSpec>().await?;
        let unready = all.iter().filter(|one| one.status().phase != RequirementPhase::Ready).count();
        ensure!(unready == 0, "{unready} are not ready");
        Ok(all)
    };
    let requirements = site.kubelet.succeed_during(eventually("every Requirement", served)).await?;
    site.kubelet.succeed_during(eventually("the pool to refill", full)).await?;

    let mut used = BTreeSet::new();
    for requirement in &requirements {
        let status = requirement.status();
        let operation = site.get::<OperationSpec>(&status.operation_name).await?;
        assert!(requirement.owns(&operation) && operation.status().phase == OperationPhase::Reconciled);
        assert_eq!(status.operation_id, operation.status().operation_id);
        used.insert(status.operation_name);
    }
    assert!(pool.iter().any(|member| used.contains(member)), "nobody took a member");
    assert_eq!((used.len(), site.names::<OperationSpec>().await?.len()), (20, 25));
    assert_eq!(site.kubelet.images_run().len(), 25);
    Ok(())
}
