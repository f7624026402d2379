use anyhow::ensure;
use kube::{ResourceExt, api::PostParams};
use podless_core::Next;
use podless_operations::api::{
    CACHE_KEY_LABEL, CACHE_MODE_ANNOTATION, CacheSpec, Operation, OperationSpec as Op, RequirementSpec,
};
use podless_testbed::{
    ControlPlane, Fault, Result, eventually,
    operations::{graph, in_seconds},
};
use serde_json::json;

use super::{Bench, with};

impl Bench {
    pub async fn members(&self, cache: &str) -> Result<Vec<Operation>> {
        let cache = self.site.get::<CacheSpec>(cache).await?;
        Ok(self.site.list::<Op>().await?.into_iter().filter(|member| cache.owns(member)).collect())
    }

    pub async fn is_full(&self, cache: &str, size: usize) -> Result<()> {
        let members: Vec<_> = self.members(cache).await?.iter().map(ResourceExt::name_any).collect();
        let listed = self.site.status::<CacheSpec>(cache).await?.available_caches;
        ensure!(members.len() == size && members == listed, "{members:?} are members, and {listed:?} are listed");
        Ok(())
    }

    /// A Cache called `pool` that has not been stepped, with members that are ready and one that is not.
    async fn with_members(plane: &ControlPlane, ready: usize) -> Result<Self> {
        let bench = Self::new(plane).await?;
        let cache = bench.site.create::<CacheSpec>("pool", json!({"operationTemplate": graph("a")})).await?;
        for index in 0..=ready {
            let member = cache.child(&format!("m{index}"), cache.spec.operation_template.clone());
            bench.site.api().create(&PostParams::default(), &member).await?;
            let phase = if index < ready { "Reconciled" } else { "Reconciling" };
            bench.site.force_phase::<Op>(&member.name_any(), phase).await?;
        }
        Ok(bench)
    }
}

pub async fn a_new_cache_fills_and_an_expired_one_goes(plane: &ControlPlane) -> Result<()> {
    let (bench, expiry) = (Bench::new(plane).await?, in_seconds(3600));
    let template = with(graph("a"), "expireAt", json!(in_seconds(-60)));
    let next = bench.start::<CacheSpec>("pool", json!({"operationTemplate": template, "expireTime": expiry})).await?;
    let (status, members) = (bench.site.status::<CacheSpec>("pool").await?, bench.members("pool").await?);
    assert_eq!((next, status.keep_alive, members.len()), (Next::At(expiry.parse()?), 5, 5));
    for member in members {
        assert_eq!(status.cache_key, podless_operations::cache_key(&member.spec.applications));
        let suffix = member.name_any().replace(&format!("cached-operation-{}-", &status.cache_key[..8]), "");
        assert_eq!((suffix.len(), &*member.labels()[CACHE_KEY_LABEL]), (5, &status.cache_key[..63]));
        assert_eq!((&*member.annotations()[CACHE_MODE_ANNOTATION], &member.spec.expire_at), ("true", &None));
    }
    assert!(bench.step::<CacheSpec>("pool").await?.writes.is_empty());

    bench.site.edit::<CacheSpec>("pool", json!({"expireTime": in_seconds(-1)})).await?;
    assert_eq!(bench.settle::<CacheSpec>("pool").await?, Next::Gone);
    eventually("the garbage collector", || bench.site.has_no::<Op>()).await
}

pub async fn a_pool_is_trimmed_and_topped_up(plane: &ControlPlane) -> Result<()> {
    for (ready, deleted_created_listed) in [(7, (3, 0, 5)), (1, (0, 3, 1))] {
        let bench = Bench::with_members(plane, ready).await?;
        let writes = bench.step::<CacheSpec>("pool").await?.writes;
        let count = |method| writes.iter().filter(|call| call.method == method).count();
        let (listed, left) =
            (bench.site.status::<CacheSpec>("pool").await?.available_caches, bench.site.names::<Op>().await?);
        assert_eq!((count("DELETE"), count("POST"), listed.len()), deleted_created_listed);
        assert!(left.len() == 5 && listed.iter().all(|name| left.contains(name)), "{listed:?} of {left:?}");
    }
    Ok(())
}

pub async fn a_member_that_was_just_taken_is_not_trimmed(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::with_members(plane, 6).await?;
    bench
        .stepper
        .proxy
        .spoil(|call| (call.method == "DELETE" && call.path.ends_with("/m5")).then_some(Fault::StallBefore));
    assert!(bench.stepper.step_until(&bench.key::<CacheSpec>("pool"), bench.stepper.proxy.stalled()).await?.is_none());
    let held_up = bench.stepper.proxy.take_calls().pop().filter(|call| call.method == "DELETE");

    let taker =
        bench.site.create::<RequirementSpec>("env", json!({"template": graph("a"), "enableCache": true})).await?;
    let mut member = bench.site.get::<Op>("m5").await?;
    taker.adopt(&mut member);
    bench.site.api().replace("m5", &PostParams::default(), &member).await?;

    // The deletion reaches the API server only now.
    let Some(call) = held_up else { anyhow::bail!("no deletion was held up") };
    let late =
        http::Request::delete(call.path).header("content-type", "application/json").body(call.body.into_bytes())?;
    let answer = plane.client().await?.request_text(late).await;
    assert!(matches!(&answer, Err(kube::Error::Api(status)) if status.code == 409), "{answer:?}");
    Ok(())
}
