//! Bundle state, signatures and the checks that stand in for admission.

use std::path::PathBuf;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Event;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use podless_bundles::{BundleState, EXCLUDES, PackageBundle, PackageBundleController, PrivateKey, SignatureError};
use podless_core::Next;
use podless_sets::package::State;
use podless_testbed::{
    Chart, ControlPlane, Crds, Fault, Result, Run,
    packages::{SYSTEM, public_key, sign},
    podless, scratch,
};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Bench, fits, web};

fn samples() -> Result<PathBuf> {
    Ok(Crds::upstream("packages")?.join("samples"))
}

async fn state_of(bench: &Bench<'_>, bundle: &PackageBundle) -> Result<Option<BundleState>> {
    let (cluster, namespace, name) =
        (bench.site.plane.cluster().await?, bundle.namespace().unwrap_or_default(), bundle.name_any());
    cluster.create(bundle).await?;
    for round in 0..2 {
        let stepped = bench.stepper.step(&bench.stepper.key("PackageBundle", &namespace, &name)).await?;
        assert_eq!((stepped.next, stepped.timer, stepped.writes.is_empty()), (Ok(Next::Settled), None, round == 1));
    }
    let status = cluster.get::<PackageBundle>(&namespace, &name).await?.context("no bundle")?.status;
    assert_eq!(status.as_ref().and_then(|status| status.spec.as_ref()), Some(&bundle.spec));
    Ok(status.map(|status| status.state))
}

pub async fn a_bundle_has_one_of_four_states(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::named(plane, "states", &[], &[("CONTROLLER_VERSION", "v2.2.2")]).await?;
    for (name, namespace, minimum, expected) in [
        ("v1-21-1", SYSTEM, "v2.2.3", BundleState::ControllerUpgradeRequired),
        ("v1-21-2", SYSTEM, "v2.2.2", BundleState::Available),
        ("v1-21-3", SYSTEM, "", BundleState::Available),
        ("v1-21-x", SYSTEM, "", BundleState::Invalid),
        ("v1-21-4", "default", "", BundleState::Ignored),
    ] {
        let mut bundle = bench.site.make_bundle(name, &[]).await?;
        (bundle.metadata.namespace, bundle.spec.min_controller_version) = (Some(namespace.into()), minimum.into());
        assert_eq!(state_of(&bench, &bundle).await?, Some(expected), "{name}");
    }

    bench.site.set_controller(json!({"activeBundle": "v1-21-1"})).await?;
    bench.site.apply("web", json!({})).await?;
    assert!(bench.step("web").await?.retries_in(60));
    assert_eq!(bench.site.status("web").await?.detail, "bundle v1-21-1 needs controller version v2.2.3 or later");
    Ok(())
}

#[tokio::test]
async fn edits_break_the_signatures_of_real_bundles_from_upstream() -> Result<()> {
    type Edit = fn(&mut PackageBundle);
    let samples = samples()?;
    let read = |name: &str| std::fs::read_to_string(samples.join(name));
    for (name, key_file, relocatable) in
        [("v1-21-1001", "public-key-test.txt", false), ("v1-24-116", "public-key-release.txt", true)]
    {
        let file = samples.join(format!("bundle-{name}.yaml"));
        let (original, key) = (podless_bundles::parse(&std::fs::read(&file)?)?, read(key_file)?);
        let hash = BASE64_STANDARD.encode(Sha256::digest(podless_bundles::canonical_form(&original)?));
        assert_eq!(hash, read(&format!("bundle-{name}.digest"))?.trim());
        let edits: [(&str, Edit, bool); 8] = [
            ("nothing", |_| (), true),
            ("minControllerVersion", |bundle| bundle.spec.min_controller_version = "v9.0.0".into(), true),
            ("repository", |bundle| bundle.spec.packages[0].source.repository.push('x'), relocatable),
            ("version name", |bundle| bundle.spec.packages[0].source.versions[0].name.push('x'), false),
            ("digest", |bundle| bundle.spec.packages[0].source.versions[0].digest.push('x'), false),
            ("dependencies", |bundle| bundle.spec.packages[0].source.versions[0].dependencies.push("x".into()), false),
            ("excludes", |bundle| drop(bundle.annotations_mut().insert(EXCLUDES.into(), String::new())), false),
            ("labels", |bundle| drop(bundle.labels_mut().insert("a".into(), "b".into())), false),
        ];
        for (what, edit, holds) in edits {
            let mut edited = original.clone();
            edit(&mut edited);
            assert_eq!(podless_bundles::verify(&edited, &key).is_ok(), holds, "{name}, with {what} changed");
        }
        assert!(matches!(podless_bundles::verify(&original, public_key()), Err(SignatureError::Invalid(_))));
        let mut unsigned = original.clone();
        unsigned.annotations_mut().remove("eksa.aws.com/signature");
        assert_eq!(
            podless_bundles::verify(&unsigned, &key).map_err(|error| error.to_string()),
            Err("Missing signature".into())
        );

        let edited = scratch("bundle")?.join("edited.yaml");
        std::fs::write(&edited, std::fs::read_to_string(&file)?.replacen("sha256:", "sha256:0", 1))?;
        for (file, code) in [(&file, 0), (&edited, 1)] {
            let ended = podless()?
                .args(["bundle", "verify"])
                .arg(file)
                .arg("--key")
                .arg(samples.join(key_file))
                .finish("")
                .await?;
            assert!(
                ended.code == Some(code) && (code == 0 || ended.stderr.contains("The signature is invalid")),
                "{ended:?}"
            );
        }
    }
    assert_eq!(
        podless_bundles::canonical_form(&podless_bundles::parse(read("bundle-v1-21-1001.yaml")?.as_bytes())?)?,
        read("bundle-v1-21-1001.canonical.txt")?
    );
    Ok(())
}

const ADMITTED: &str = "getting helm release *: boom";

/// A real bundle, active on a cluster of its Kubernetes version. Its charts are in a public registry, so a Package that
/// is admitted is stopped before the pull, with the error `ADMITTED`.
async fn with_real_bundle<'a>(
    plane: &'a ControlPlane,
    cluster: &str,
    samples: &std::path::Path,
    name: &str,
    key: &str,
) -> Result<Bench<'a>> {
    let key = std::fs::read_to_string(samples.join(key))?;
    let bench = Bench::named(plane, cluster, &[], &[("EKSA_PUBLIC_KEY", &key)]).await?;
    plane.kubectl()?.args(["apply", "-f"]).arg(samples.join(format!("bundle-{name}.yaml"))).read().await?;
    bench.site.set_controller(json!({"activeBundle": name})).await?;
    bench.stepper.proxy.spoil(|call| call.path.ends_with("/secrets").then_some(Fault::Refuse(500)));
    let accepted = Patch::Merge(json!({"status": {"spec": {"activeBundle": name}}}));
    let controllers = kube::Api::<PackageBundleController>::namespaced(plane.client().await?, SYSTEM);
    controllers.patch_status(cluster, &PatchParams::default(), &accepted).await?;
    Ok(bench)
}

pub async fn a_package_must_fit_the_schema_of_a_bundle_from_upstream(plane: &ControlPlane) -> Result<()> {
    const NAME: &str = "my-hello-eks-anywhere";
    let samples = samples()?;
    let bench = with_real_bundle(plane, "cluster01", &samples, "v1-21-1001", "public-key-test.txt").await?;
    let denied = async |reason: &str| {
        assert!(bench.step(NAME).await?.next.is_err());
        assert_eq!(
            bench.site.status(NAME).await?.detail,
            format!("package {NAME} failed validation with error: {reason}")
        );
        anyhow::Ok(())
    };
    plane.apply(&std::fs::read_to_string(samples.join("package-unknown-property.yaml"))?).await?;
    denied("error validating configurations - (root): Additional property fakeConfig is not allowed\n").await?;
    bench.site.apply(NAME, json!({"packageName": "hello-eks-anywhere", "config": "title: 5"})).await?;
    denied("error validating configurations - title: Invalid type. Expected: string, given: integer\n").await?;
    plane.apply(&std::fs::read_to_string(samples.join("package-valid.yaml"))?).await?;
    bench.step(NAME).await?;
    bench.expect(NAME, &State::Installing, ADMITTED).await?;

    let installed = Patch::Merge(json!({"status": {"state": "installed", "currentVersion": "0.1.1"}}));
    bench.site.packages().patch_status(NAME, &PatchParams::default(), &installed).await?;
    bench.site.apply(NAME, json!({"packageName": "hello-eks-anywhere", "targetNamespace": "elsewhere"})).await?;
    denied(&format!("package {NAME} targetNamespace is immutable")).await
}

pub async fn every_schema_can_be_used_in_a_release_bundle_from_upstream(plane: &ControlPlane) -> Result<()> {
    let samples = samples()?;
    let bench = with_real_bundle(plane, "release", &samples, "v1-24-116", "public-key-release.txt").await?;
    for entry in podless_bundles::parse(&std::fs::read(samples.join("bundle-v1-24-116.yaml"))?)?.spec.packages {
        bench.site.apply(&entry.name, json!({})).await?;
        let next = bench.step(&entry.name).await?.next;
        let judged = |error: &String| error.contains("error validating configurations") || entry.workloadonly;
        assert!(next.as_ref().is_err_and(|error| judged(error) || fits(error, ADMITTED)), "{}: {next:?}", entry.name);
    }
    Ok(())
}

pub async fn a_refused_bundle_or_controller_says_why(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    assert_eq!(
        state_of(&bench, &bench.site.make_bundle("not-a-bundle", &[]).await?).await?,
        Some(BundleState::Invalid)
    );
    let events = plane.cluster().await?.list::<Event>(SYSTEM).await?;
    let event = events.into_iter().find(|event| event.involved_object.name.as_deref() == Some("not-a-bundle"));
    let reason = "Invalid bundle name (should be in the format vx-xx-xxxx where x is a digit): not-a-bundle";
    assert_eq!(
        event.and_then(|event| event.message),
        Some(format!("package not-a-bundle failed validation with error: {reason}"))
    );

    plane.cluster().await?.create(&bench.site.make_bundle("v1-33-22", &[Chart::new("web", "2.0.0")]).await?).await?;
    for (active, detail) in [
        ("v1-34-22", "activeBundle \"v1-34-22\" not present on cluster"),
        ("v1-33-22", "kuberneetes version v1-34 does not match v1-33-22"),
    ] {
        bench.site.set_controller(json!({"activeBundle": active})).await?;
        assert_eq!(bench.sync().await?.next, Err(detail.into()));
        assert_eq!(bench.site.controller().await?.status.map(|status| status.detail).as_deref(), Some(detail));
    }
    assert!(bench.step("web").await?.next.is_err());
    bench.expect("web", &State::Installed, "kuberneetes version v1-34 does not match v1-33-22").await
}

pub async fn nothing_is_installed_from_a_bundle_that_was_tampered_with(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web()]).await?;
    let (cluster, other) =
        (plane.cluster().await?, bench.site.registry.push("charts", &Chart::new("web", "6.6.6")).await?);
    bench.site.apply("web", json!({})).await?;
    let mut bundle: PackageBundle = cluster.get(SYSTEM, &bench.site.bundle).await?.context("no bundle")?;
    bundle.spec.packages[0].source.versions[0].digest = other;
    for signer in [None, Some(PrivateKey::generate())] {
        let mut forged = bundle.clone();
        signer.map(|key| key.sign(&mut forged)).transpose()?;
        bench
            .site
            .edit_bundle_unsigned(|stored| {
                (stored.spec, stored.metadata.annotations) = (forged.spec, forged.metadata.annotations);
            })
            .await?;
        let error = bench.step("web").await?.next.err().context("it was installed")?;
        assert!(
            fits(&error, "package v1-34-* failed validation with error: The signature is invalid for *"),
            "{error}"
        );
    }
    assert!(bench.site.releases().await?.is_empty());

    sign(&mut bundle)?;
    bench.site.edit_bundle_unsigned(|stored| stored.metadata.annotations = bundle.metadata.annotations).await?;
    bench.install("web", json!({})).await
}
