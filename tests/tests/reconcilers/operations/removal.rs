//! An environment stays when a CRD goes. Each test has a cluster of its own, since it deletes CRDs.

use std::time::Duration;

use anyhow::{Context, ensure};
use kube::ResourceExt;
use podless_core::store::Access;
use podless_operations::api::{AppDeploymentSpec as App, CacheSpec, OperationSpec as Op, RequirementSpec as Req, Spec};
use podless_testbed::{ControlPlane, Crds, Fault, Result, Run, eventually, operations::graph, podless};
use serde_json::json;

use super::Bench;

/// The API server keeps times in whole seconds.
const NEXT_SECOND: Duration = Duration::from_millis(1_100);

async fn delete_crd<S: Spec>(plane: &ControlPlane, wait: bool) -> Result<()> {
    let (name, wait) = (format!("{}.{}", S::PLURAL, S::GROUP), format!("--wait={wait}"));
    plane.kubectl()?.args(["delete", "crd", &name, &wait]).read().await.map(drop)
}

impl Bench {
    /// As for a role that was applied before it had the right.
    fn may_not_read_crds(&self) {
        self.stepper
            .proxy
            .spoil(|call| call.path.contains("/customresourcedefinitions/").then_some(Fault::Refuse(403)));
    }

    async fn use_the_printed_role(&self, plane: &ControlPlane) -> Result<()> {
        let table = &self.stepper.ports.table;
        let mut cluster = table.cluster("c").await?.context("not registered")?;
        cluster.access = Access::Files { paths: vec![plane.confined("operations", &[]).await?], context: None };
        Ok(table.register(&cluster).await?)
    }

    /// Waits until the one object of that kind is being deleted, and settles it. A scan needs all four CRDs.
    async fn settle_deleted<S: Spec>(&self) -> Result<()> {
        let deleted = || async {
            let object = self.site.list::<S>().await?.pop().context("there is none")?;
            ensure!(object.is_terminating(), "it is not being deleted");
            Ok(object.name_any())
        };
        self.settle::<S>(&eventually("the deletion", deleted).await?).await.map(drop)
    }

    async fn keeps_its_application(&self) -> Result<()> {
        let name = self.site.names::<Op>().await?.concat();
        self.settle_deleted::<Op>().await?;
        let application = self.site.list::<App>().await?.pop().context("the application is gone")?;
        ensure!(!application.is_terminating() && application.owner_references().is_empty(), "{application:?}");
        self.site.has_no::<Op>().await?;
        self.warned(&name, "Kept").await
    }
}

#[tokio::test]
async fn an_environment_outlasts_the_crd_of_its_requirement_or_its_pool() -> Result<()> {
    let plane = ControlPlane::start(&[Crds::Ours("operations")]).await?;
    let environment = || Bench::environment(&plane, graph("db"));
    let (prompt, old_role, late, unwanted) =
        (environment().await?, environment().await?, environment().await?, environment().await?);
    let pool = Bench::new(&plane).await?;
    pool.site.create::<CacheSpec>("pool", json!({"operationTemplate": graph("db"), "poolSize": 1})).await?;
    pool.rest().await?;
    old_role.may_not_read_crds();
    late.use_the_printed_role(&plane).await?;

    // The older role does not stand in the way of an ordinary deletion.
    unwanted.may_not_read_crds();
    unwanted.site.delete::<Req>("env").await?;
    unwanted.run_until(async || unwanted.site.has_no::<Op>().await).await?;
    assert_eq!(unwanted.site.kubelet.images_run(), ["db:up", "db:down"]);

    delete_crd::<Req>(&plane, true).await?;
    delete_crd::<CacheSpec>(&plane, true).await?;
    for bench in [&prompt, &old_role, &pool] {
        // The garbage collector does this too, unless it has already forgotten the owner's kind.
        bench.site.delete::<Op>(&bench.site.names::<Op>().await?.concat()).await?;
        bench.keeps_its_application().await?;
    }

    tokio::time::sleep(NEXT_SECOND).await;
    plane.apply(&podless()?.args(["crds", "operations"]).read().await?).await?;
    late.site.delete::<Op>("env").await?;
    late.keeps_its_application().await?;

    // What was kept is torn down once someone asks for that.
    prompt.site.delete::<App>(&prompt.site.names::<App>().await?.concat()).await?;
    prompt.run_until(async || prompt.site.has_no::<App>().await).await?;
    assert_eq!(prompt.site.kubelet.images_run(), ["db:up", "db:down"]);
    Ok(())
}

#[tokio::test]
async fn an_environment_outlasts_its_own_crds_unless_it_was_deleted_first() -> Result<()> {
    let plane = ControlPlane::start(&[Crds::Ours("operations")]).await?;
    let environment = || Bench::environment(&plane, graph("db"));
    let (kept, old_role, unwanted) = (environment().await?, environment().await?, environment().await?);
    old_role.may_not_read_crds();
    unwanted.site.delete::<Op>("env").await?;
    tokio::time::sleep(NEXT_SECOND).await;

    delete_crd::<Op>(&plane, false).await?;
    kept.keeps_its_application().await?;
    old_role.keeps_its_application().await?;
    unwanted.settle_deleted::<Op>().await?;
    tokio::time::sleep(NEXT_SECOND).await;

    delete_crd::<App>(&plane, false).await?;
    for bench in [&kept, &old_role] {
        let name = bench.site.names::<App>().await?.concat();
        bench.settle_deleted::<App>().await?;
        bench.site.has_no::<App>().await?;
        bench.warned(&name, "Kept").await?;
        assert!(bench.jobs().await?.is_empty());
    }

    let name = unwanted.site.names::<App>().await?.concat();
    unwanted.settle::<App>(&name).await?;
    unwanted.end_job(&format!("teardown-{name}"), 0).await?;
    let torn_down = || async {
        ensure!(unwanted.settle::<App>(&name).await? == podless_core::Next::Gone, "it is still there");
        Ok(())
    };
    eventually("the teardown", torn_down).await?;
    assert_eq!(unwanted.site.kubelet.images_run(), ["db:up", "db:down"]);

    // The Operation does not wait for children whose kind is no longer served.
    let unserved = || async { unwanted.site.list::<App>().await.err().context("the kind is still served") };
    eventually("the CRD to go", unserved).await?;
    assert_eq!(unwanted.settle::<Op>("env").await?, podless_core::Next::Gone);
    Ok(())
}
