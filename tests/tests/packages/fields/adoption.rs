use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use podless_core::{Change, Condition, Message, Next};
use podless_sets::package::{SET_LABEL, State};
use podless_testbed::{Chart, ControlPlane, Fault, Result, Run};
use serde_json::json;

use super::DEPLOYMENT;
use crate::{Bench, takeover::move_records, web};

/// Installs `web` 0.1.0 as Helm 3's library would, in a program of that name.
async fn install_as(bench: &Bench<'_>, manager: &str, release: &str, storage: &str) -> Result<()> {
    let chart = format!("oci://{}/charts/web", bench.site.registry.host);
    bench
        .site
        .helm(&[
            "install",
            release,
            &chart,
            "--version=0.1.0",
            "--plain-http",
            "--server-side=false",
            "--set=title=one",
        ])
        .await?;
    let rename = json!([{"op": "replace", "path": "/metadata/managedFields/0/manager", "value": manager}]).to_string();
    bench.kubectl(&["patch", "configmap", release, "--type=json", "--patch", &rename]).await?;
    move_records(bench, release, storage).await
}

pub async fn releases_of_helm_flux_and_terraform_are_adopted_only_on_request(plane: &ControlPlane) -> Result<()> {
    let old = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}'}, data: {version: old, values: '{}', dropped: x}}";
    let charts = [web().file("templates/config.yaml", old), Chart::new("web", "2.0.0")];
    // The old manager also holds the fields that the API server filled in.
    let service =
        "{apiVersion: v1, kind: Service, metadata: {name: '{{ .Release.Name }}'}, spec: {ports: [{port: 80}]}}";
    let charts = charts.map(|chart| chart.file("templates/more.yaml", &format!("{DEPLOYMENT}---\n{service}")));
    let bench = Bench::new(plane, &charts).await?;
    let (site, cluster) = (&bench.site, plane.cluster().await?);
    for (name, manager, storage, refusal) in [
        ("by-helm", "helm", &site.target, "belongs to no Package"),
        ("by-flux", "helm-controller", &site.namespace, "with its records in eksa-packages-"),
        ("by-terraform", "terraform-provider-helm_v2.13.0_x5", &site.target, "belongs to no Package"),
    ] {
        let release = format!("old-{name}");
        install_as(&bench, manager, &release, storage).await?;
        let live = async || cluster.get::<ConfigMap>(&site.target, &release).await?.context("it is gone");
        let before = live().await?;
        let mut spec = json!({"packageName": "web", "releaseName": release, "config": "title: one"});
        site.apply(name, spec.clone()).await?;
        bench.settle(name).await?;
        bench.expect(name, &State::Installing, &format!("getting helm release {release}: *{refusal}*")).await?;
        bench.expect_report(name, Condition::Stalled, &[]).await?;

        (spec["adopt"], spec["storageNamespace"]) = (json!(true), json!(storage));
        bench.install(name, spec.clone()).await?;
        bench.wake(name).await?;
        bench.expect(name, &State::Installed, "").await?;
        assert_eq!((site.revisions(&release).await?, live().await?), (vec!["deployed".into()], before), "{name}");
        assert_eq!(bench.events(name).await?, ["Normal/Adopted", "Warning/ReleaseRefused"]);

        spec["packageVersion"] = json!("2.0.0");
        let untouched = ["get", "services,deployments", "-o=jsonpath={.items[*].spec}"];
        let specs = bench.kubectl(&untouched).await?;
        bench.install(name, spec).await?;
        assert_eq!(bench.kubectl(&untouched).await?, specs, "nothing is restarted or readdressed");
        let after = live().await?;
        let managers: Vec<_> =
            after.metadata.managed_fields.into_iter().flatten().filter_map(|entry| entry.manager).collect();
        assert_eq!(managers, ["helm"]);
        let data = after.data.unwrap_or_default();
        assert_eq!((&*data["version"], data.get("dropped")), ("2.0.0", None), "{name}");
    }

    // The record's name leads to the Package, though they differ.
    site.helm(&["uninstall", "old-by-flux"]).await?;
    let (namespace, name) = (site.target.clone(), Some("sh.helm.release.v1.old-by-flux.v2".into()));
    let change = Change {
        cluster: site.cluster.clone(),
        group: String::new(),
        kind: "Secret".into(),
        namespace,
        name,
        owner: None,
        by: None,
        pending: None,
    };
    bench.stepper.handle(&Message::Change(change)).await?;
    assert_eq!(site.revisions("old-by-flux").await?, ["deployed"]);
    Ok(())
}

pub async fn an_interrupted_adoption_is_finished_by_the_next_step(plane: &ControlPlane) -> Result<()> {
    let (bench, cluster) = (Bench::new(plane, &[web()]).await?, plane.cluster().await?);
    // The record is copied, deleted and labelled.
    for killed_after in 1..=3 {
        let name = format!("cut-{killed_after}");
        install_as(&bench, "helm-controller", &name, &bench.site.namespace).await?;
        let spec = json!({"packageName": "web", "config": "title: one", "adopt": true, "storageNamespace": bench.site.namespace});
        bench.site.apply(&name, spec).await?;
        let mut writes = 0;
        bench.stepper.proxy.spoil(move |call| {
            writes += usize::from(call.is_write() && call.path.contains("/secrets"));
            (call.is_write() && writes == killed_after).then_some(Fault::StallAfter)
        });
        assert!(bench.stepper.step_until(&bench.key(&name), bench.stepper.proxy.stalled()).await?.is_none());
        bench.stepper.proxy.mend();
        bench.stepper.outlast_lease();
        assert_eq!(bench.settle(&name).await?.next, Ok(Next::Settled));
        assert_eq!(bench.site.revisions(&name).await?, ["deployed"]);
        assert!(cluster.search::<Secret>(Some(&bench.site.namespace), "name", &name).await?.is_empty());
    }
    Ok(())
}

pub async fn the_wrong_release_is_not_adopted(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web(), Chart::new("other", "1.0.0")]).await?;
    let (site, prefixed) = (&bench.site, format!("{}-web", bench.site.target));
    install_as(&bench, "helm-controller", &prefixed, &site.namespace).await?;
    for (change, cause) in [
        (
            json!({"releaseName": ""}),
            format!("there is none of that name, but there is {prefixed}; set spec.releaseName"),
        ),
        (json!({"storageNamespace": ""}), format!("set adopt: true and storageNamespace: {}", site.namespace)),
        (json!({"packageName": "other"}), "its chart is web, not other".into()),
        (
            json!({"targetNamespace": "default"}),
            format!("installed in namespace {}, which is not spec.targetNamespace", site.target),
        ),
        (json!({"targetNamespace": ""}), "the namespace that the release is installed in".into()),
        (json!({"releaseName": "--help"}), "is not a valid release name".into()),
    ] {
        let spec = json!({"adopt": true, "releaseName": prefixed, "storageNamespace": site.namespace});
        site.apply("web", podless_testbed::packages::overlaid(spec, change)).await?;
        bench.settle("web").await?;
        bench.expect("web", &State::Installing, &format!("*{cause}")).await?;
    }
    site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert!(site.releases().await?.is_empty() && site.live(&prefixed).await?.is_some());
    Ok(())
}

pub async fn a_chart_that_was_edited_under_the_same_version_is_upgraded_on_adoption(
    plane: &ControlPlane,
) -> Result<()> {
    let (bench, folder) = (Bench::new(plane, &[web()]).await?, tempfile::tempdir()?);
    std::fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 0.1.0}")?;
    std::fs::create_dir(folder.path().join("templates"))?;
    std::fs::write(
        folder.path().join("templates/old.yaml"),
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: old}}",
    )?;
    bench.site.helm(&["install", "web", &folder.path().to_string_lossy()]).await?;
    bench.site.apply("web", json!({"adopt": true, "packageVersion": "0.1.0"})).await?;
    bench.settle("web").await?;
    assert!(bench.site.live("web").await?.is_some() && bench.site.live("old").await?.is_none());
    Ok(())
}

pub async fn an_orphaned_release_stays_and_can_be_adopted_again(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({"deletionPolicy": "Orphan"})).await?;
    let heir = json!({"packageName": "web", "releaseName": "web", "adopt": true});
    bench.site.apply("heir", heir.clone()).await?;
    bench.settle("heir").await?;
    bench.expect("heir", &State::Installing, "*it cannot be adopted: Package */web still owns it").await?;

    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    bench.install("heir", heir).await?;
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);

    bench.site.apply("heir", json!({"packageName": "web"})).await?;
    bench.settle("heir").await?;
    bench.expect("heir", &State::Installed, "package heir releaseName is immutable: its release is called web").await?;
    bench.site.delete("heir").await?;
    assert_eq!(
        Bench::stepper(plane, &bench.site.cluster, &[]).await?.settle(&bench.key("heir")).await?.next,
        Ok(Next::Gone)
    );
    assert!(bench.site.releases().await?.is_empty(), "it is found even with the state lost");
    Ok(())
}

pub async fn a_package_that_goes_before_a_set_has_marked_its_release_leaves_the_release(
    plane: &ControlPlane,
) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    let taken = json!({"metadata": {"labels": {SET_LABEL: "platform"}}, "spec": {"adopt": true}}).to_string();
    let patch = ["patch", "package/web", "--namespace", &bench.site.namespace, "--type=merge", "--patch", &taken];
    plane.kubectl()?.args(patch).read().await?;
    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);
    assert!(bench.site.live("web").await?.is_some());
    Ok(())
}
