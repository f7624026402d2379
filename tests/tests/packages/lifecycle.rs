//! What every Package gets beyond the original's behaviour, on either set of CRDs.

use std::time::Duration;

use podless_core::{Condition, Next};
use podless_sets::package::State;
use podless_testbed::{Chart, ControlPlane, Result, Run, packages::SYSTEM};
use serde_json::json;

use crate::{Bench, fragile, web};

fn crd(group: &str, kind: &str, version: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "description": version}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    let metadata = json!({"name": format!("{plural}.{group}")});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}).to_string()
}

pub async fn crds_are_upgraded_with_the_chart_and_never_deleted(plane: &ControlPlane) -> Result<()> {
    let group = "upgraded.example";
    let chart = |version: &str| {
        let subcharts = "[{name: used, version: 1.0.0}, {name: unused, version: 1.0.0, condition: unused.enabled}]";
        Chart::new("web", version)
            .file("Chart.yaml", &format!("apiVersion: v2\nname: web\nversion: {version}\ndependencies: {subcharts}"))
            .file("values.yaml", "unused: {enabled: false}")
            .file("crds/own.yaml", &crd(group, "Own", version))
            .file("charts/used/Chart.yaml", "apiVersion: v2\nname: used\nversion: 1.0.0")
            .file("charts/used/crds/sub.yaml", &crd(group, "Sub", version))
            .file("charts/unused/Chart.yaml", "apiVersion: v2\nname: unused\nversion: 1.0.0")
            .file("charts/unused/crds/off.yaml", &crd(group, "Off", version))
    };
    let first = chart("1.0.0").file("crds/dropped.yaml", &crd(group, "Dropped", "1.0.0"));
    let second = chart("2.0.0")
        .file("crds/more.yaml", &format!("{}\n---\n{}", crd(group, "Moved", "2.0.0"), crd(group, "New", "2.0.0")));
    let charts = [
        first.file("templates/moved.yaml", &crd(group, "Moved", "1.0.0")),
        second.file("templates/new.yaml", &format!("{{apiVersion: {group}/v1, kind: New, metadata: {{name: one}}}}")),
        chart("3.0.0"),
    ];
    let bench = Bench::new(plane, &charts).await?;
    let served = async || {
        let each = r#"{.spec.group} {.spec.names.kind}={.spec.versions[0].schema.openAPIV3Schema.description}{"\n"}"#;
        let all = bench.kubectl(&["get", "crds", &format!("-o=jsonpath={{range .items[*]}}{each}{{end}}")]).await?;
        anyhow::Ok(all.lines().filter_map(|line| line.strip_prefix(group)).collect::<String>())
    };
    bench.install("web", json!({})).await?;
    bench.site.apply("web", json!({"packageVersion": "2.0.0"})).await?;
    assert!(matches!(bench.settle("web").await?.next, Ok(Next::After(_))));
    bench.expect("web", &State::Installing, "Waiting for CRDs: CustomResourceDefinition/news.*").await?;
    let list = ["get", &format!("news.{group}")];
    podless_testbed::eventually("the new CRD", || bench.kubectl(&list)).await?;
    bench.install("web", json!({"packageVersion": "2.0.0"})).await?;
    bench.kubectl(&["get", &format!("news.{group}/one")]).await?;

    bench.site.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Gone));
    assert_eq!(served().await?, " Dropped=1.0.0 Moved=2.0.0 New=2.0.0 Own=2.0.0 Sub=2.0.0");
    bench.install("web", json!({"packageVersion": "3.0.0"})).await?;
    assert_eq!(served().await?, " Dropped=1.0.0 Moved=2.0.0 New=2.0.0 Own=3.0.0 Sub=3.0.0", "also those left behind");
    Ok(())
}

pub async fn dependants_are_uninstalled_first_even_with_the_bundle_gone(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web().needs("db"), Chart::new("db", "1.0.0")]).await?;
    for name in ["db", "web"] {
        bench.install(name, json!({})).await?;
    }
    plane.kubectl()?.args(["delete", "packagebundle", "-n", SYSTEM, &bench.site.bundle]).read().await?;
    bench.site.delete("db").await?;
    for condition in [Condition::Working, Condition::Working, Condition::Stalled] {
        assert!(bench.settle("db").await?.next.is_err());
        bench.expect("db", &State::Uninstalling, "Waiting for dependants: web").await?;
        bench.expect_report("db", condition, &["Package/web: it needs this Package"]).await?;
    }
    bench.site.delete("web").await?;
    assert_eq!(bench.step("db").await?.next, Ok(Next::After(std::time::Duration::from_mins(5))));
    assert_eq!(bench.site.releases().await?, ["db", "web"]);

    let gone = bench.settle("web").await?;
    assert_eq!((gone.next, bench.site.releases().await?), (Ok(Next::Gone), vec!["db".into()]));
    for message in &gone.published {
        bench.stepper.handle(message).await?;
    }
    assert!(bench.site.releases().await?.is_empty(), "its dependant's last write woke it");
    Ok(())
}

pub async fn events_tell_each_turn_once_and_no_state_writes_in_a_loop(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[fragile(web())]).await?;
    for (config, condition) in
        [("title: one", Condition::Ready), ("fail: boom", Condition::Stalled), ("", Condition::Ready)]
    {
        bench.site.apply("web", json!({"config": config})).await?;
        bench.settle("web").await?;
        bench.expect_report("web", condition, &[]).await?;
        assert_eq!(bench.step("web").await?.writes.len(), 0, "{config}");
    }
    assert_eq!(bench.site.revisions("web").await?, ["superseded", "deployed"]);
    bench.site.delete("web").await?;
    bench.settle("web").await?;
    assert_eq!(
        bench.events("web").await?,
        ["Normal/Installed", "Normal/Uninstalled", "Normal/Upgraded", "Warning/ReleaseFailed"]
    );
    Ok(())
}

pub async fn drift_is_reported_on_request_and_once_a_period(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    let edit = async |version: &str| {
        let patch = json!({"data": {"version": version, "theirs": "no drift"}}).to_string();
        bench.kubectl(&["patch", "configmap", "web", "--patch", &patch]).await
    };
    let drifted = format!("Drifted: ConfigMap/{}/web (differs at /data/version)", bench.site.target);
    edit("edited").await?;
    bench.poke("web").await?;
    bench.expect("web", &State::Installed, "").await?;

    bench.wake("web").await?;
    bench.expect("web", &State::Installed, &drifted).await?;
    bench.expect_report("web", Condition::Ready, &["ConfigMap/web: differs at /data/version"]).await?;
    assert_eq!(bench.step("web").await?.writes.len(), 0, "it is neither repaired nor reported again");
    assert_eq!(bench.events("web").await?, ["Normal/Installed", "Warning/Drifted"]);
    edit("0.1.0").await?;
    bench.poke("web").await?;
    bench.expect("web", &State::Installed, "").await?;

    // The managed fields are put back, so that only the comparison of each period can find this edit.
    let shown = ["get", "configmap", "web", "--show-managed-fields", "-o=jsonpath={.metadata.managedFields}"];
    let managed: serde_json::Value = serde_json::from_str(&bench.kubectl(&shown).await?)?;
    // The API server ignores a write that changes only a manager's time, so the edit has a manager of its own.
    let again = json!({"data": {"version": "again"}}).to_string();
    bench.kubectl(&["patch", "configmap", "web", "--field-manager=other", "--patch", &again]).await?;
    let unseen = json!({"metadata": {"managedFields": managed}}).to_string();
    bench.kubectl(&["patch", "configmap", "web", "--type=merge", "--patch", &unseen]).await?;
    // Each of these steps puts the resync off.
    for detail in ["", &drifted] {
        bench.stepper.advance(Duration::from_hours(6));
        bench.poke("web").await?;
        bench.expect("web", &State::Installed, detail).await?;
    }
    Ok(())
}

pub async fn a_bundle_and_its_controller_say_where_they_stand(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web()]).await?;
    let standing = async |key| {
        bench.stepper.settle(&key).await?;
        let report =
            bench.stepper.ports.table.record(&key).await?.and_then(|record| record.last).map(|last| last.report);
        anyhow::Ok(report.map(|report| (report.condition, report.remedy.is_empty())))
    };
    let bundle = bench.stepper.key("PackageBundle", SYSTEM, &bench.site.bundle);
    for key in [bundle.clone(), bench.controller_key()] {
        assert_eq!(standing(key).await?, Some((Condition::Ready, true)));
    }
    bench.site.apply("unlisted", json!({})).await?;
    bench.step("unlisted").await?;
    bench.expect_report("unlisted", Condition::Stalled, &[]).await?;

    bench.site.edit_bundle_unsigned(|bundle| bundle.spec.packages[0].name = "forged".into()).await?;
    assert_eq!(standing(bundle).await?, Some((Condition::Stalled, false)));
    bench.step("unlisted").await?;
    bench.expect_report("unlisted", Condition::Stalled, &[&format!("PackageBundle/{}: ", bench.site.bundle)]).await?;
    bench.site.set_controller(json!({"activeBundle": "v1-21-1"})).await?;
    assert_eq!(standing(bench.controller_key()).await?, Some((Condition::Stalled, false)));
    Ok(())
}
