use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use kube::ResourceExt;
use podless_core::Next;
use podless_operations::api::{
    ACQUIRED_ANNOTATION, AppDeploymentSpec as App, CacheSpec, Operation, OperationSpec as Op,
    RequirementPhase as Phase, RequirementSpec as Req,
};
use podless_testbed::{
    ControlPlane, Result,
    operations::{graph, in_seconds, job},
};
use serde_json::{Value, json};

use super::{Bench, with};

fn wanting(template: &Value, enable_cache: bool) -> Value {
    json!({"template": template, "enableCache": enable_cache})
}

fn cache_name() -> Result<String> {
    let template: Op = serde_json::from_value(graph("web"))?;
    Ok(format!("cache-{}", podless_operations::cache_key(&template.applications)))
}

impl Bench {
    /// A pool for the application `web`, of which only so many members are ready.
    async fn with_pool(plane: &ControlPlane, ready: usize) -> Result<Self> {
        let (bench, cache) = (Self::new(plane).await?, cache_name()?);
        bench
            .start::<CacheSpec>(&cache, json!({"operationTemplate": graph("web"), "expireTime": in_seconds(3600)}))
            .await?;
        for member in bench.site.names::<Op>().await?.iter().take(ready) {
            bench.fake_provision(member).await?;
        }
        bench.settle::<CacheSpec>(&cache).await?;
        Ok(bench)
    }

    /// The Operation that a Requirement names, which must be its own.
    async fn operation_of(&self, name: &str) -> Result<Operation> {
        let requirement = self.site.get::<Req>(name).await?;
        let operation = self.site.get::<Op>(&requirement.status().operation_name).await?;
        anyhow::ensure!(requirement.owns(&operation) && operation.owner_references().len() == 1, "{operation:?}");
        Ok(operation)
    }

    async fn conditions(&self, name: &str) -> Result<Vec<String>> {
        let conditions = self.site.status::<Req>(name).await?.conditions;
        let of_the_pool = conditions.iter().filter(|is| is.type_ != "Ready");
        Ok(of_the_pool.map(|is| format!("{} {} {}", is.type_, is.status, is.reason)).collect())
    }

    async fn has_missed(&self, name: &str) -> Result<()> {
        self.settle::<Req>(name).await?;
        assert_eq!(self.conditions(name).await?, ["CachedOpAcquired False CacheMiss"]);
        assert_eq!(self.site.status::<Req>(name).await?.phase, Phase::Operating);
        assert_eq!(self.operation_of(name).await?.name_any(), name);
        Ok(())
    }
}

pub async fn an_uncached_requirement_gets_its_own_operation(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    assert_eq!(bench.start::<Req>("env", wanting(&graph("web"), false)).await?, Next::Settled);
    assert_eq!(bench.site.status::<Req>("env").await?.phase, Phase::Operating);
    bench.run_until(async || bench.is_ready("env").await).await?;

    let (status, operation) = (bench.site.status::<Req>("env").await?, bench.operation_of("env").await?.status());
    bench.is_reconciled("env").await?;
    assert_eq!((status.operation_id, status.original_cache_key), (operation.operation_id, operation.cache_key));
    assert!(bench.step::<Req>("env").await?.writes.is_empty());
    bench.site.has_no::<CacheSpec>().await
}

pub async fn the_first_cached_requirement_starts_a_pool(plane: &ControlPlane) -> Result<()> {
    let (bench, cache) = (Bench::new(plane).await?, cache_name()?);
    bench.site.create::<Req>("env", wanting(&graph("web"), true)).await?;
    bench.run_until(async || bench.is_ready("env").await.and(bench.is_full(&cache, 5).await)).await?;
    assert_eq!((&*bench.operation_of("env").await?.name_any(), bench.site.names::<Op>().await?.len()), ("env", 6));
    assert_eq!(bench.conditions("env").await?, ["CacheCRFound False CacheCRNotFound"]);
    assert_eq!(bench.site.get::<CacheSpec>(&cache).await?.owner_references(), []);
    Ok(())
}

pub async fn the_second_cached_requirement_takes_a_member_and_the_pool_refills(plane: &ControlPlane) -> Result<()> {
    let (bench, cache, began) = (Bench::with_pool(plane, 5).await?, cache_name()?, Timestamp::now());
    let (before, expiry) = (bench.site.names::<Op>().await?, in_seconds(86_400));
    bench.start::<Req>("env", wanting(&with(graph("web"), "expireAt", json!(expiry)), true)).await?;
    bench.is_ready("env").await?;
    assert_eq!(bench.conditions("env").await?, ["OperationReady True CacheHit"]);

    let taken = bench.operation_of("env").await?;
    assert!(
        before.contains(&taken.name_any()) && taken.annotations()[ACQUIRED_ANNOTATION].parse::<Timestamp>().is_ok()
    );
    assert_eq!(bench.site.status::<Req>("env").await?.operation_id, taken.status().operation_id);
    assert_eq!(taken.spec.expire_at, Some(expiry));
    let extended = bench.site.get::<CacheSpec>(&cache).await?.spec.expire_time.context("no expiry")?;
    assert!(extended.parse::<Timestamp>()? >= began + Duration::from_secs(7199));

    bench.run_until(async || bench.is_full(&cache, 5).await).await?;
    assert_eq!(bench.site.kubelet.images_run(), ["web:up"], "only the replacement is provisioned");
    Ok(())
}

pub async fn an_edited_template_is_provisioned_again(plane: &ControlPlane) -> Result<()> {
    for cached in [false, true] {
        let bench = if cached { Bench::with_pool(plane, 1).await? } else { Bench::new(plane).await? };
        bench.site.create::<Req>("env", wanting(&graph("web"), cached)).await?;
        bench.settle::<Req>("env").await?;
        let before = bench.operation_of("env").await?;
        let name = before.name_any();
        bench.fake_provision(&name).await?;
        bench.settle::<Req>("env").await?;
        bench.is_ready("env").await?;

        let template = with(graph("web"), "applications/0/provision", job("web:2"));
        bench.site.edit::<Req>("env", json!({"template": template})).await?;
        let child = format!("{}-web", bench.site.status::<Op>(&name).await?.operation_id);
        for key in [bench.key::<Req>("env"), bench.key::<Op>(&name), bench.key::<App>(&child)] {
            bench.stepper.settle(&key).await?;
            bench.settle::<Req>("env").await?;
            assert_eq!(bench.site.status::<Req>("env").await?.phase, Phase::Operating, "after {key}");
        }
        bench.end_job(&format!("provision-{child}"), 0).await?;
        bench.settle::<App>(&child).await?;
        bench.settle::<Op>(&name).await?;
        bench.settle::<Req>("env").await?;
        bench.is_ready("env").await?;
        assert_eq!(bench.operation_of("env").await?.uid(), before.uid());
        assert_eq!(bench.site.kubelet.images_run(), ["web:2"]);
    }
    Ok(())
}

pub async fn a_requirement_that_misses_the_cache_gets_its_own_operation(plane: &ControlPlane) -> Result<()> {
    let empty = Bench::with_pool(plane, 0).await?;
    empty.site.create::<Req>("env", wanting(&graph("web"), true)).await?;
    empty.has_missed("env").await?;

    let bench = Bench::with_pool(plane, 1).await?;
    let only = bench.site.status::<CacheSpec>(&cache_name()?).await?.available_caches;
    for name in ["quick", "slow"] {
        bench.site.create::<Req>(name, wanting(&graph("web"), true)).await?;
        bench.step::<Req>(name).await?;
        bench.step::<Req>(name).await?;
        assert_eq!([bench.site.status::<Req>(name).await?.operation_name], *only);
    }
    // It has taken the member, but has not said so yet.
    assert!(bench.crash(&bench.key::<Req>("quick")).await?);
    bench.has_missed("slow").await?;
    bench.settle::<Req>("quick").await?;
    assert_eq!([bench.operation_of("quick").await?.name_any()], *only);
    bench.is_ready("quick").await
}

pub async fn a_member_with_another_teardown_is_not_taken(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::with_pool(plane, 1).await?;
    bench
        .site
        .create::<Req>("env", wanting(&with(graph("web"), "applications/0/teardown", job("other")), true))
        .await?;
    bench.has_missed("env").await
}
