//! The bundle controller.

use std::time::Duration;

use anyhow::Context;
use kube::api::DeleteParams;
use podless_bundles::{ControllerState, PackageBundle, PackageBundleController, PrivateKey};
use podless_core::{Next, util::digest_of};
use podless_testbed::{ControlPlane, Result, packages::SYSTEM};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path_regex};

use crate::{Bench, fits, web};

const DAILY: Result<Next, String> = Ok(Next::After(Duration::from_hours(24)));

/// A controller that follows its registry, where the site's bundle is the latest, and has just been created.
async fn following(plane: &ControlPlane) -> Result<Bench<'_>> {
    let mut bench = Bench::new(plane, &[]).await?;
    bench.site.bundle.push('1');
    bench.site.push_bundle(&bench.site.make_bundle(&bench.site.bundle, &[web()]).await?).await?;
    follow(&bench, json!({"activeBundle": ""})).await?;
    Ok(bench)
}

async fn follow(bench: &Bench<'_>, mut spec: Value) -> Result<()> {
    spec["bundleRepository"] = json!("bundles");
    bench.site.set_controller(spec).await
}

async fn expect(bench: &Bench<'_>, state: ControllerState, detail: &str) -> Result<()> {
    let status = bench.site.controller().await?.status.unwrap_or_default();
    anyhow::ensure!(
        status.state == Some(state) && fits(&status.detail, detail),
        "expected {state:?} {detail:?}, found {status:?}"
    );
    Ok(())
}

async fn stored(bench: &Bench<'_>, name: &str) -> Result<Option<PackageBundle>> {
    Ok(bench.site.plane.cluster().await?.get(SYSTEM, name).await?)
}

pub async fn a_new_controller_activates_the_latest_bundle(plane: &ControlPlane) -> Result<()> {
    let bench = following(plane).await?;
    assert_eq!(bench.stepper.step(&bench.controller_key()).await?.next, Ok(Next::Now));
    assert_eq!(bench.site.controller().await?.spec.active_bundle, bench.site.bundle);
    assert!(stored(&bench, &bench.site.bundle).await?.is_some());
    bench.stepper.step(&bench.controller_key()).await?;
    expect(&bench, ControllerState::Active, "").await?;
    let idle = bench.sync().await?;
    assert_eq!((idle.next, idle.writes.len()), (DAILY, 0));
    bench.install("web", json!({})).await
}

pub async fn a_newer_bundle_is_offered_and_not_activated(plane: &ControlPlane) -> Result<()> {
    let bench = following(plane).await?;
    bench.sync().await?;
    let (older, newer) = ("v1-34-15", format!("{}0", bench.site.bundle));
    bench.site.push_bundle(&bench.site.make_bundle(older, &[]).await?).await?;
    bench.sync().await?;
    expect(&bench, ControllerState::Active, "").await?;

    bench.site.push_bundle(&bench.site.make_bundle(&newer, &[]).await?).await?;
    assert_eq!(bench.sync().await?.next, DAILY);
    expect(&bench, ControllerState::UpgradeAvailable, &format!("{newer} available")).await?;
    assert!(stored(&bench, &newer).await?.is_some() && bench.sync().await?.writes.is_empty());
    assert_eq!(bench.site.controller().await?.spec.active_bundle, bench.site.bundle);

    follow(&bench, json!({"activeBundle": newer})).await?;
    bench.sync().await?;
    expect(&bench, ControllerState::Active, "").await
}

pub async fn a_failed_pull_disconnects_until_one_succeeds(plane: &ControlPlane) -> Result<()> {
    let bench = following(plane).await?;
    let wrong = json!({"defaultRegistry": format!("{}/elsewhere", bench.site.registry.host), "upgradeCheckShortInterval": "30m"});
    follow(&bench, wrong.clone()).await?;
    assert!(bench.sync().await?.retries_in(10), "it has never worked");
    for _ in 0..2 {
        follow(&bench, json!({"upgradeCheckInterval": "90s"})).await?;
        assert_eq!(bench.sync().await?.next, Ok(Next::After(Duration::from_secs(90))));
        expect(&bench, ControllerState::Active, "").await?;
        follow(&bench, wrong.clone()).await?;
        assert!(bench.sync().await?.retries_in(1800) && bench.sync().await?.retries_in(1800));
        expect(&bench, ControllerState::Disconnected, "pulling package bundle: the registry answered 404*").await?;
    }

    let (cluster, mut stray) =
        (plane.cluster().await?, PackageBundleController::new("stray", bench.site.controller().await?.spec));
    stray.metadata.namespace = Some("default".into());
    cluster.create(&stray).await?;
    let stepped = bench.stepper.step(&bench.stepper.key("PackageBundleController", "default", "stray")).await?;
    let status = cluster.get::<PackageBundleController>("default", "stray").await?.and_then(|stray| stray.status);
    assert_eq!((stepped.timer, status.and_then(|status| status.state)), (None, Some(ControllerState::Ignored)));
    Ok(())
}

pub async fn a_deleted_active_bundle_is_pulled_by_name(plane: &ControlPlane) -> Result<()> {
    let bench = following(plane).await?;
    bench.sync().await?;
    bench.site.push_bundle(&bench.site.make_bundle(&format!("{}0", bench.site.bundle), &[]).await?).await?;
    bench.sync().await?;
    let active = stored(&bench, &bench.site.bundle).await?.context("no bundle")?;
    plane.cluster().await?.delete(&active, DeleteParams::default()).await?;
    assert!(bench.stepper.scan().await?.contains(&bench.controller_key()));
    assert_eq!(bench.sync().await?.next, DAILY);
    assert_eq!(stored(&bench, &bench.site.bundle).await?.map(|bundle| bundle.spec), Some(active.spec));
    Ok(())
}

async fn serving(manifest: Vec<u8>, blob: Vec<u8>) -> MockServer {
    let server = MockServer::start().await;
    for (path, body) in [("/manifests/", manifest), ("/blobs/", blob)] {
        Mock::given(path_regex(path))
            .respond_with(ResponseTemplate::new(200).set_body_bytes(body))
            .mount(&server)
            .await;
    }
    server
}

pub async fn the_artifact_is_its_first_layer_as_plain_yaml(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[]).await?;
    for (content, size, detail) in [
        (None, 0, "pulling package bundle: missing layer"),
        (Some(" \n"), 2, "package bundle artifact is empty"),
        (Some("kind: Other"), 11, "unmarshalling package bundle: *"),
        (Some("kind: Other"), 12, "pulling package bundle: the layer does not match its digest"),
    ] {
        let layers: Vec<_> =
            content.iter().map(|text| json!({"digest": digest_of(text.as_bytes()), "size": size})).collect();
        let server = serving(json!({"layers": layers}).to_string().into(), content.unwrap_or_default().into()).await;
        follow(&bench, json!({"defaultRegistry": server.address().to_string()})).await?;
        bench.sync().await?;
        expect(&bench, ControllerState::Disconnected, detail).await?;
    }
    Ok(())
}

pub async fn a_badly_signed_bundle_is_neither_stored_nor_activated(plane: &ControlPlane) -> Result<()> {
    for has_worked in [false, true] {
        let bench = following(plane).await?;
        if has_worked {
            bench.sync().await?;
        }
        let (before, name) = (bench.site.controller().await?.spec, format!("{}0", bench.site.bundle));
        let mut forged = bench.site.make_bundle(&name, &[]).await?;
        PrivateKey::generate().sign(&mut forged)?;
        bench.site.push_bundle(&forged).await?;
        assert!(bench.sync().await?.retries_in(if has_worked { 3600 } else { 10 }));
        expect(
            &bench,
            ControllerState::Disconnected,
            "package * failed validation with error: The signature is invalid *",
        )
        .await?;
        assert!(stored(&bench, &name).await?.is_none());
        assert_eq!(bench.site.controller().await?.spec, before);
    }
    Ok(())
}
