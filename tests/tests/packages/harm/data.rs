//! Only deleting a Package deletes data.

use podless_core::Next;
use podless_testbed::{Chart, ControlPlane, Crds, Fault, Result, Run, eventually};
use serde_json::json;

use super::{crd, with_claim};
use crate::{Bench, web};

pub async fn what_holds_data_outlives_an_upgrade(plane: &ControlPlane) -> Result<()> {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: lasting}}";
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}";
    let more = [namespace, map, &crd("lasting.example", &[("v1", "a")])].join("\n---\n");
    let chart = with_claim("db")
        .file("templates/more.yaml", &format!("{{{{ if .Values.persistence }}}}\n{more}\n{{{{ end }}}}"));
    let bench = Bench::new(plane, &[chart]).await?;
    let spec = json!({"valuesFrom": [{"kind": "ConfigMap", "name": "values", "optional": true}]});
    bench.put_values("persistence: true").await?;
    bench.succeed("db", spec.clone()).await?;
    let uid = bench.object("pvc/data").await?["metadata"]["uid"].clone();

    plane.kubectl()?.args(["delete", "configmap/values", "-n", &bench.site.namespace]).read().await?;
    bench.succeed("db", spec.clone()).await?;
    assert!(!bench.has("configmap/extra").await?);
    let warnings = bench.warnings().await?;
    for (object, name) in [("pvc", "data"), ("namespace", "lasting"), ("crd", "things.lasting.example")] {
        assert!(bench.has(&format!("{object}/{name}")).await?, "{object} is gone");
        assert!(warnings.contains(&format!("/{name}")), "{warnings}");
    }

    bench.put_values("persistence: true").await?;
    bench.succeed("db", spec).await?;
    assert_eq!(bench.object("pvc/data").await?["metadata"]["uid"], uid, "the release has its volume back");
    Ok(())
}

pub async fn what_was_kept_is_named_despite_a_kill(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[with_claim("store")]).await?;
    bench.succeed("store", json!({"config": "persistence: true"})).await?;
    bench.site.apply("store", json!({})).await?;
    let (stepper, key) = (&bench.stepper, bench.key("store"));
    // The upgrade has ended by the time that the first revision is superseded.
    stepper.proxy.spoil(|call| (call.is_write() && call.path.ends_with(".store.v1")).then_some(Fault::StallAfter));
    assert!(stepper.step_until(&key, stepper.proxy.stalled()).await?.is_none());
    stepper.proxy.mend();
    stepper.outlast_lease();
    bench.succeed("store", json!({})).await?;
    for told in [bench.warnings().await?, bench.report("store").await?.detail] {
        assert!(told.contains("/data (it is no longer in the release"), "{told}");
    }
    Ok(())
}

pub async fn an_emptied_source_stalls(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[with_claim("db")]).await?;
    let spec = json!({"valuesFrom": [{"kind": "ConfigMap", "name": "values"}]});
    bench.put_values("persistence: true").await?;
    bench.succeed("db", spec.clone()).await?;
    for empty in ["", "\n", "# all gone\n", "null", "---\n"] {
        bench.put_values(empty).await?;
        bench.stall("db", spec.clone(), "spec.valuesFrom: ConfigMap values: key \"values.yaml\" is empty*").await?;
    }
    assert_eq!(bench.site.revisions("db").await?, ["deployed"]);
    bench.put_values("{}").await?;
    bench.succeed("db", spec).await?;
    assert!(bench.values("db").await?["persistence"].is_null() && bench.has("pvc/data").await?);
    Ok(())
}

pub async fn a_release_is_not_upgraded_to_another_chart(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[with_claim("db"), web()]).await?;
    let spec = |entry| json!({"packageName": entry, "config": "persistence: true"});
    bench.succeed("db", spec("db")).await?;
    bench.stall("db", spec("web"), "*its chart is db, and upgrading it to web*").await?;
    bench.succeed("db", spec("db")).await?;
    assert!(bench.site.revisions("db").await? == ["deployed"] && bench.has("pvc/data").await?);
    Ok(())
}

pub async fn adoption_drops_no_values(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[with_claim("valued")]).await?;
    bench
        .by_hand("valued", &with_claim("valued"), &["--set=persistence=true,login.user=me,login.password=hunter2"])
        .await?;
    let spec = |config| json!({"adopt": true, "config": config});
    bench.stall("valued", spec(""), "*would drop the values login, persistence").await?;
    bench
        .stall("valued", spec("{persistence: true, login: {user: me}}"), "*would drop the values login.password")
        .await?;
    bench.succeed("valued", spec("{persistence: true, login: {user: me, password: hunter2}}")).await?;
    assert_eq!(bench.site.revisions("valued").await?, ["deployed"]);
    bench.succeed("valued", spec("persistence: true")).await?;
    assert!(bench.values("valued").await?["login"].is_null());
    Ok(())
}

pub async fn backing_out_of_an_adoption_leaves_the_release(plane: &ControlPlane) -> Result<()> {
    let chart = with_claim("adopted").file("templates/service.yaml", super::SERVICE);
    let bench = Bench::new(plane, std::slice::from_ref(&chart)).await?;
    bench.by_hand("adopted", &chart, &["--set=persistence=true"]).await?;
    // The first is refused at once, and the second only by the API server, in the upgrade that follows the adoption.
    for config in ["port: 99999", "{persistence: true, port: 99999}"] {
        bench.fail("adopted", json!({"adopt": true, "config": config}), "*").await?;
        bench.site.delete("adopted").await?;
        assert_eq!(bench.settle("adopted").await?.next, Ok(Next::Gone));
        assert!(bench.has("pvc/data").await? && bench.site.releases().await? == ["adopted"], "{config}");
    }

    bench.succeed("adopted", json!({"adopt": true, "config": "persistence: true"})).await?;
    bench.site.delete("adopted").await?;
    bench.settle("adopted").await?;
    assert!(!bench.has("configmap/adopted").await?, "once it is adopted, it goes with its Package");
    Ok(())
}

/// Deletes what holds the Package, and lets the Package go.
async fn sweep_away(bench: &Bench<'_>, holder: &str) -> Result<()> {
    bench.kubectl(&["delete", holder, "--wait=false"]).await?;
    let deleted = || async {
        anyhow::ensure!(bench.site.packages().get("web").await?.metadata.deletion_timestamp.is_some());
        Ok(())
    };
    eventually("the Package's deletion", deleted).await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);
    Ok(())
}

pub async fn releases_outlive_the_packages_namespace(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    sweep_away(&bench, &format!("namespace/{}", bench.site.namespace)).await?;

    let mut heir = Bench::new(plane, &[web()]).await?;
    heir.site.target.clone_from(&bench.site.target);
    heir.succeed("web", json!({"adopt": true})).await
}

pub async fn releases_outlive_the_package_crd(_: &ControlPlane) -> Result<()> {
    let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
    sweep_away(&Bench::installed(&plane, json!({})).await?, "crd/packages.packages.eks.amazonaws.com").await
}

pub async fn a_chart_that_is_installed_elsewhere_gets_no_second_copy(plane: &ControlPlane) -> Result<()> {
    let (first, chart) = (Bench::new(plane, &[]).await?, Chart::new("single", "1.0.0"));
    first.by_hand("database", &chart, &[]).await?;
    let bench = Bench::new(plane, &[web().needs("single"), chart]).await?;
    let cause = format!("*chart single is installed already, as release database in namespace {}", first.site.target);

    bench.fail("web", json!({}), "Waiting for dependencies: single").await?;
    // The search reads the releases of all tests on this API server, so a step is tried again as the engine would.
    let refused = || async {
        bench.settle("single").await?;
        let detail = bench.site.status("single").await?.detail;
        anyhow::ensure!(crate::fits(&detail, &cause), "{detail}");
        Ok(())
    };
    podless_testbed::eventually("the dependency is refused", refused).await?;
    bench.stall("single", json!({"adopt": true, "releaseName": "database"}), &cause).await?;
    assert!(bench.site.releases().await?.is_empty());

    bench
        .succeed("single", json!({"adopt": true, "releaseName": "database", "targetNamespace": first.site.target}))
        .await?;
    bench.succeed("web", json!({})).await
}
