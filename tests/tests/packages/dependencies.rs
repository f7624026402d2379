use kube::{ResourceExt, api::ListParams};
use podless_core::Next;
use podless_sets::package::State;
use podless_testbed::{Chart, ControlPlane, Fault, Result};
use serde_json::json;

use crate::{Bench, observe::states_saved, web};

pub async fn an_absent_dependency_is_created_and_awaited(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web().needs("test-dep"), Chart::new("test-dep", "1.0.0")]).await?;
    bench.site.apply("web", json!({"config": "password: hunter2"})).await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Settled));
    bench.expect("web", &State::InstallingDependencies, "Waiting for dependencies: test-dep").await?;
    let created = bench.site.packages().get("test-dep").await?;
    assert_eq!(
        serde_json::to_value(&created.spec)?,
        json!({"packageName": "test-dep", "targetNamespace": bench.site.target})
    );
    assert!(created.owner_references().is_empty());

    bench.force_state("test-dep", "installing").await?;
    let waiting = bench.step("web").await?;
    assert_eq!((waiting.next, waiting.writes.len()), (Ok(Next::Settled), 0));

    bench.settle("test-dep").await?;
    assert_eq!(states_saved(&bench.step("web").await?), ["installing", "installed"]);
    bench.expect("web", &State::Installed, "").await
}

pub async fn a_broken_bundle_or_listing_is_reported(plane: &ControlPlane) -> Result<()> {
    let charts = [web().needs("nowhere"), Chart::new("api", "1.0.0").needs("db"), Chart::new("db", "1.0.0")];
    let bench = Bench::new(plane, &charts).await?;
    bench.site.apply("web", json!({})).await?;
    assert!(bench.settle("web").await?.retries_in(60));
    let detail = format!("invalid package bundle. (web@0.1.0 bundle: {})", bench.site.bundle);
    bench.expect("web", &State::InstallingDependencies, &detail).await?;

    bench.site.apply("api", json!({})).await?;
    bench.stepper.proxy.spoil(|call| call.path.ends_with("/packages").then_some(Fault::Refuse(500)));
    assert!(bench.settle("api").await?.retries_in(30));
    bench.expect("api", &State::InstallingDependencies, "boom").await?;

    bench.stepper.proxy.spoil(|call| (call.method == "POST").then_some(Fault::Refuse(403)));
    assert!(bench.step("api").await?.next.is_err());
    bench.expect("api", &State::InstallingDependencies, "creating dependency db: boom").await
}

pub async fn a_cycle_is_named_and_nothing_is_created(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[Chart::new("a", "1.0.0").needs("b"), Chart::new("b", "1.0.0").needs("a")]).await?;
    bench.site.apply("a", json!({})).await?;
    assert!(bench.settle("a").await?.retries_in(60));
    bench.expect("a", &State::InstallingDependencies, "dependency cycle in bundle *: a -> b -> a").await?;
    assert_eq!(bench.site.packages().list(&ListParams::default()).await?.items.len(), 1);
    Ok(())
}

pub async fn a_parents_config_does_not_break_its_dependency(plane: &ControlPlane) -> Result<()> {
    let strict = Chart::new("db", "1.0.0").file("values.schema.json", r#"{"additionalProperties": false}"#);
    let bench = Bench::new(plane, &[web().needs("db"), strict]).await?;
    bench.site.apply("web", json!({"config": "title: shop\nsourceRegistry: mirror.example"})).await?;
    for name in ["web", "db", "web"] {
        assert_eq!(bench.settle(name).await?.next, Ok(Next::Settled));
    }
    assert_eq!(bench.site.releases().await?, ["db", "web"]);
    Ok(())
}

pub async fn a_new_bundle_upgrades_the_dependency_first(plane: &ControlPlane) -> Result<()> {
    let charts =
        |version| [Chart::new("emissary", version).needs("emissary-crds"), Chart::new("emissary-crds", version)];
    let bench = Bench::new(plane, &charts("1.0.0")).await?;
    bench.install("emissary-crds", json!({})).await?;
    bench.install("emissary", json!({})).await?;
    let newer = format!("{}0", bench.site.bundle);
    plane.cluster().await?.create(&bench.site.make_bundle(&newer, &charts("2.0.0")).await?).await?;
    bench.site.set_controller(json!({"activeBundle": newer})).await?;
    let woken = bench.stepper.scan().await?;
    assert!(woken.contains(&bench.key("emissary")) && woken.contains(&bench.key("emissary-crds")));

    bench.settle("emissary").await?;
    bench.expect("emissary", &State::InstallingDependencies, "Waiting for dependencies: emissary-crds").await?;
    for name in ["emissary-crds", "emissary"] {
        assert_eq!(bench.site.status(name).await?.current_version, "1.0.0");
        bench.settle(name).await?;
        assert_eq!(bench.site.status(name).await?.current_version, "2.0.0");
    }
    Ok(())
}
