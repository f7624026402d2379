//! Packages that one cluster holds and another gets.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::DeleteParams;
use podless_core::{
    Next, Settings,
    cluster::Kubeconfig,
    store::{Access, Registration},
};
use podless_sets::package::State;
use podless_testbed::{ControlPlane, Result, Run, packages::SYSTEM};
use serde_json::json;

use crate::{Bench, web};

const POLL: Result<Next, String> = Ok(Next::After(Duration::from_mins(3)));

/// It has none of our CRDs.
pub async fn workload_plane() -> Result<&'static ControlPlane> {
    ControlPlane::shared(&[]).await
}

/// The site's cluster is the workload cluster; the engine knows the plane as `hub`.
pub async fn hub(plane: &ControlPlane) -> Result<Bench<'_>> {
    let mut bench = Bench::new(plane, &[web()]).await?;
    bench.stepper = Bench::stepper(plane, "hub", &[]).await?;
    bench.site.set_controller(json!({"createNamespace": true})).await?;
    plane.create_namespace("eksa-system").await?;
    Ok(bench)
}

pub async fn give_kubeconfig(bench: &Bench<'_>) -> Result<()> {
    let text = Kubeconfig::from_files(&[workload_plane().await?.kubeconfig().into()], None)?.to_secret()?;
    bench.site.put_secret("eksa-system", &format!("{}-kubeconfig", bench.site.cluster), json!({"value": text})).await
}

async fn remove_kubeconfig(bench: &Bench<'_>) -> Result<()> {
    let cluster = bench.site.plane.cluster().await?;
    let secret =
        cluster.get::<Secret>("eksa-system", &format!("{}-kubeconfig", bench.site.cluster)).await?.context("none")?;
    Ok(cluster.delete(&secret, DeleteParams::default()).await?)
}

async fn remote(bench: &Bench<'_>, arguments: &[&str]) -> Result<String> {
    workload_plane().await?.helm()?.args(arguments).args(["-n", &bench.site.target]).read().await
}

pub async fn a_workload_cluster_is_reached_by_its_kubeconfig_secret(plane: &ControlPlane) -> Result<()> {
    let bench = hub(plane).await?;
    give_kubeconfig(&bench).await?;
    bench.site.edit_bundle(|bundle| bundle.spec.packages[0].workloadonly = true).await?;
    bench.sync().await?;
    assert!(workload_plane().await?.cluster().await?.get::<Namespace>("", SYSTEM).await?.is_some());
    bench.site.apply("web", json!({})).await?;
    for _ in 0..2 {
        assert_eq!(bench.settle("web").await?.next, POLL);
        assert_eq!(
            (remote(&bench, &["list", "--short"]).await?, bench.site.releases().await?),
            ("web\n".into(), vec![])
        );
        remote(&bench, &["uninstall", "web"]).await?;
    }
    bench.settle("web").await?;
    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(remote(&bench, &["list", "--short"]).await?, "");
    Ok(())
}

pub async fn a_registered_workload_cluster_must_name_its_hub_and_is_never_taken_for_gone(
    plane: &ControlPlane,
) -> Result<()> {
    let bench = hub(plane).await?;
    let access = Access::Files { paths: vec![workload_plane().await?.kubeconfig().into()], context: None };
    let register = async |hub: &str| {
        let settings = Settings::from_iter([("MANAGEMENT_CLUSTER", hub)]);
        let cluster = Registration::new(&bench.site.cluster, [].into(), settings, access.clone());
        bench.stepper.ports.table.register(&cluster).await
    };
    register("another").await?;
    bench.site.apply("web", json!({})).await?;
    bench.settle("web").await?;
    bench
        .expect("web", &State::Installing, "getting kubeconfig for cluster *not with --set MANAGEMENT_CLUSTER=hub")
        .await?;
    register("hub").await?;
    assert_eq!(bench.settle("web").await?.next, POLL);

    bench.site.delete("web").await?;
    plane.cluster().await?.delete(&bench.site.controller().await?, DeleteParams::default()).await?;
    register("another").await?;
    assert!(bench.settle("web").await?.next.is_err());
    register("hub").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(remote(&bench, &["list", "--short"]).await?, "");
    Ok(())
}

pub async fn a_package_is_let_go_once_its_cluster_is_gone(plane: &ControlPlane) -> Result<()> {
    let bench = hub(plane).await?;
    give_kubeconfig(&bench).await?;
    bench.site.apply("web", json!({})).await?;
    assert_eq!(bench.settle("web").await?.next, POLL);
    bench.site.delete("web").await?;
    remove_kubeconfig(&bench).await?;
    assert!(bench.settle("web").await?.retries_in(60));
    bench.expect("web", &State::Uninstalling, "getting kubeconfig for cluster \"*\": there is no Secret *").await?;

    plane.cluster().await?.delete(&bench.site.controller().await?, DeleteParams::default()).await?;
    assert_eq!(bench.step("web").await?.next, Ok(Next::Gone));
    assert_eq!(remote(&bench, &["list", "--short"]).await?, "web\n");
    Ok(())
}

/// The third part, a chart that differs from its digest, is with the other tests of charts.
pub async fn a_bad_kubeconfig_or_source_registry_changes_no_cluster(plane: &ControlPlane) -> Result<()> {
    let (bench, exec) = (
        hub(plane).await?,
        std::fs::read_to_string(plane.kubeconfig())?
            .replace("\"token\"", "\"exec\": {\"command\": \"true\"}, \"token\""),
    );
    let name = format!("{}-kubeconfig", bench.site.cluster);
    bench.site.apply("web", json!({})).await?;
    for (data, cause) in [
        (json!({"other": "x"}), format!("Secret eksa-system/{name} has no key `value`")),
        (json!({"value": exec}), "*may not use `exec`*".into()),
    ] {
        bench.site.put_secret("eksa-system", &name, data).await?;
        assert!(bench.settle("web").await?.next.is_err());
        bench
            .expect(
                "web",
                &State::Installing,
                &format!("getting kubeconfig for cluster \"{}\": {cause}", bench.site.cluster),
            )
            .await?;
    }
    give_kubeconfig(&bench).await?;
    bench.site.apply("web", json!({"config": "sourceRegistry: 5"})).await?;
    bench.settle("web").await?;
    bench.expect("web", &State::Installing, "sourceRegistry in spec.config must be a string, not a number").await?;
    assert_eq!((remote(&bench, &["list", "--short"]).await?, bench.site.releases().await?), (String::new(), vec![]));
    Ok(())
}
