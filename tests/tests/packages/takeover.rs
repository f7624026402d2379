//! Releases that the original controller installed.

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams};
use podless_bundles::DEFAULT_IMAGE_REGISTRY;
use podless_core::Next;
use podless_testbed::{ControlPlane, Fault, Result, Run, packages::SYSTEM};
use serde_json::json;

use crate::{Bench, web};

/// Helm's own program cannot keep a release's records in another namespace.
pub async fn move_records(bench: &Bench<'_>, release: &str, storage: &str) -> Result<()> {
    let cluster = bench.site.plane.cluster().await?;
    if bench.site.target != storage {
        for record in cluster.search::<Secret>(Some(&bench.site.target), "name", release).await? {
            let ObjectMeta { name, labels, .. } = record.metadata.clone();
            let metadata = ObjectMeta { name, labels, namespace: Some(storage.into()), ..ObjectMeta::default() };
            cluster.create(&Secret { metadata, ..record.clone() }).await?;
            cluster.delete(&record, DeleteParams::default()).await?;
        }
    }
    Ok(())
}

/// Leaves what the original would: two revisions applied client-side, their records in its own namespace, and a status.
pub async fn as_the_original_left_it(bench: &Bench<'_>, name: &str) -> Result<()> {
    let site = &bench.site;
    let chart = format!("oci://{}/charts/web", site.registry.host);
    let secrets = json!([{"name": "ecr-token"}, {"name": "registry-mirror-cred"}]);
    let values = format!(
        "--set-json={}",
        json!({"title": "one", "sourceRegistry": DEFAULT_IMAGE_REGISTRY, "imagePullSecrets": secrets})
    );
    for verb in ["install", "upgrade"] {
        site.helm(&[verb, name, &chart, "--plain-http", "--server-side=false", &values]).await?;
    }
    move_records(bench, name, SYSTEM).await?;
    site.apply(name, json!({"packageName": "web", "config": "title: one"})).await?;
    let digest = &site.stored_bundle().await?.spec.packages[0].source.versions[0].digest;
    let source = json!({"registry": "", "repository": "web", "version": "0.1.0", "digest": digest});
    let status = Patch::Merge(json!({"status": {"state": "installed", "currentVersion": "0.1.0", "source": source}}));
    site.packages().patch_status(name, &PatchParams::default(), &status).await?;
    Ok(())
}

pub async fn the_originals_release_is_adopted_by_moving_its_records(plane: &ControlPlane) -> Result<()> {
    let (mut bench, cluster) = (Bench::new(plane, &[web()]).await?, plane.cluster().await?);
    // The move has four writes. It runs whole, is killed after each of them, and last finds the records in place.
    let cuts = [("move-1", 1), ("move-2", 2), ("move-3", 3), ("move-4", 4)];
    for (name, killed_after) in [("whole", 0)].into_iter().chain(cuts).chain([("in-place", 0)]) {
        if name == "in-place" {
            bench.site.target = SYSTEM.into();
        }
        as_the_original_left_it(&bench, name).await?;
        let workload = cluster.get::<ConfigMap>(&bench.site.target, name).await?;
        if killed_after > 0 {
            let mut writes = 0;
            bench.stepper.proxy.spoil(move |call| {
                writes += usize::from(call.is_write() && call.path.contains("/secrets"));
                (call.is_write() && writes == killed_after).then_some(Fault::StallAfter)
            });
            assert!(bench.stepper.step_until(&bench.key(name), bench.stepper.proxy.stalled()).await?.is_none());
            bench.stepper.proxy.mend();
            bench.stepper.outlast_lease();
        }
        assert_eq!(bench.step(name).await?.next, Ok(Next::Settled), "{name}");
        assert_eq!(bench.site.revisions(name).await?, ["superseded", "deployed"]);
        assert_eq!(cluster.search::<Secret>(None, "name", name).await?.len(), 2, "no record is left behind");
        assert_eq!(cluster.get::<ConfigMap>(&bench.site.target, name).await?, workload, "not even its version changed");

        if killed_after == 0 {
            bench.install(name, json!({"packageName": "web", "config": "title: two"})).await?;
            assert_eq!(bench.site.live(name).await?.context("no release")?.1["title"], "two");
        }
    }
    Ok(())
}

pub async fn only_the_package_that_installed_a_release_takes_it_over(plane: &ControlPlane) -> Result<()> {
    let (original, mut newcomer) = (Bench::new(plane, &[web()]).await?, Bench::new(plane, &[web()]).await?);
    as_the_original_left_it(&original, "contested").await?;
    newcomer.site.target.clone_from(&original.site.target);
    newcomer.site.apply("contested", json!({"packageName": "web"})).await?;
    assert!(
        newcomer
            .settle("contested")
            .await?
            .next
            .is_err_and(|error| error.contains("the original controller installed"))
    );
    newcomer.site.delete("contested").await?;
    assert_eq!(newcomer.settle("contested").await?.next, Ok(Next::Gone));
    assert!(original.site.live("contested").await?.is_some());
    assert_eq!(original.step("contested").await?.next, Ok(Next::Settled));
    Ok(())
}

pub async fn records_that_outlived_their_namespace_wedge_nothing(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web()]).await?;
    as_the_original_left_it(&bench, "orphaned").await?;
    plane.kubectl()?.args(["delete", "namespace", &bench.site.target]).read().await?;
    bench.site.set_controller(json!({"createNamespace": true})).await?;
    bench.install("orphaned", json!({"packageName": "web"})).await?;
    assert_eq!(plane.cluster().await?.search::<Secret>(None, "name", "orphaned").await?.len(), 1);
    Ok(())
}
