//! What becomes of the packages when a chart goes with its CRD or its namespace.

use std::time::Duration;

use anyhow::{Context, ensure};
use podless_core::{Next, store::Access};
use podless_testbed::{ControlPlane, Crds, Fault, Result, Run, eventually};
use serde_json::json;

use super::{Bench, VERSIONS, plane};

impl Bench {
    /// Waits until Kubernetes has deleted `web`, and steps it until it is gone. Returns how many packages are left.
    async fn see_off(&self) -> Result<usize> {
        let deleted = || async { self.chart("web").await?.metadata.deletion_timestamp.context("not yet") };
        eventually("the deletion", deleted).await?;
        self.stepper.advance(Duration::from_secs(5));
        let stepped = self.settle("web").await?;
        ensure!(stepped.next == Ok(Next::Gone), "{stepped:?}");
        Ok(self.packages().len())
    }

    /// As for a role that was applied before it had the right.
    fn may_not_read_crds(&self) {
        self.stepper
            .proxy
            .spoil(|call| call.path.contains("/customresourcedefinitions/").then_some(Fault::Refuse(403)));
    }
}

#[tokio::test]
async fn packages_outlast_the_crd_unless_their_chart_was_deleted_first() -> Result<()> {
    let plane = ControlPlane::start(&[Crds::Ours("charts")]).await?;
    let published = async || {
        let bench = Bench::on(&plane, json!({}), &[]).await?;
        bench.publish("web", VERSIONS).await.map(|()| bench)
    };
    let (kept, old_role, groupless, unwanted) =
        (published().await?, published().await?, published().await?, published().await?);
    old_role.may_not_read_crds();
    // Only the right to read the CRD tells which deletion came first, so this shows that the printed role has it.
    let table = &unwanted.stepper.ports.table;
    let mut cluster = table.clusters().await?.remove(0);
    cluster.access = Access::Files { paths: vec![plane.confined("charts", &[]).await?], context: None };
    table.register(&cluster).await?;
    unwanted.delete("web").await?;
    // The API server keeps times in whole seconds.
    tokio::time::sleep(Duration::from_millis(1_100)).await;

    plane.kubectl()?.args(["delete", "crd", "charts.registry.tkestack.io", "--wait=false"]).read().await?;
    assert_eq!([kept.see_off().await?, old_role.see_off().await?, unwanted.see_off().await?], [2, 2, 0]);
    plane.kubectl()?.args(["delete", "crd", "chartgroups.registry.tkestack.io"]).read().await?;
    assert_eq!(groupless.see_off().await?, 2);
    assert!([kept, old_role, groupless].iter().all(|bench| bench.museum.take_calls().is_empty()));
    Ok(())
}

#[tokio::test]
async fn deleting_the_namespace_purges_even_with_a_role_that_may_not_read_the_crd() -> Result<()> {
    for is_old_role in [false, true] {
        let bench = Bench::new().await?;
        bench.publish("web", VERSIONS).await?;
        if is_old_role {
            bench.may_not_read_crds();
        }
        plane().await?.kubectl()?.args(["delete", "namespace", &bench.group.namespace, "--wait=false"]).read().await?;
        assert_eq!(bench.see_off().await?, 0);
    }
    Ok(())
}
