//! A CRD loses a field or a version only to a higher version of the chart that last wrote it.

use podless_testbed::{Chart, ControlPlane, Fault, Kubelet, Result};
use serde_json::json;

use super::{crd, rolling_back};
use crate::{Bench, web};

fn with_crd(name: &str, version: &str, folder: &str, crd: &str) -> Chart {
    Chart::new(name, version).file(&format!("{folder}/thing.yaml"), crd)
}

pub async fn a_step_back_keeps_fields_and_versions(plane: &ControlPlane) -> Result<()> {
    for (group, folder, second) in [
        ("back-crds.example", "crds", &[("v1", "ab")][..]),
        ("back-templates.example", "templates", &[("v1", "ab")]),
        ("back-versions-crds.example", "crds", &[("v1", "ab"), ("v2", "ab")]),
        ("back-versions-templates.example", "templates", &[("v1", "a"), ("v2", "ab")]),
    ] {
        let chart = |version, versions| with_crd("web", version, folder, &crd(group, versions));
        let third = [second, &[("v3", "a")]].concat().iter().map(|(name, _)| (*name, "a")).collect::<Vec<_>>();
        let charts = [chart("1.0.0", &[("v1", "a")]), chart("2.0.0", second), chart("3.0.0", &third)];
        let bench = Bench::new(plane, &charts).await?;
        bench.succeed("web", json!({"packageVersion": "2.0.0"})).await?;
        bench.put_thing(&format!("{group}/v{}", second.len()), "ab").await?;

        // The second edit finds a release of the lower version, which did not write the CRD.
        for config in ["title: one", "title: two"] {
            bench.succeed("web", json!({"packageVersion": "1.0.0", "config": config})).await?;
            assert_eq!(bench.fields(group).await?, ["ab", "ab"], "{group}");
        }
        assert_eq!(bench.site.live("web").await?.map(|(version, _)| version).as_deref(), Some("1.0.0"));
        assert!(bench.warnings().await?.contains(&format!("things.{group}")));

        bench.succeed("web", json!({"packageVersion": "3.0.0"})).await?;
        assert_eq!(bench.fields(group).await?[0], "a", "a higher version may take a field away");
    }
    Ok(())
}

pub async fn a_shared_crd_is_left_alone(plane: &ControlPlane) -> Result<()> {
    for (group, folder) in [("shared-crds.example", "crds"), ("shared-templates.example", "templates")] {
        let newer = with_crd("newer", "1.0.0", folder, &crd(group, &[("v1", "ab")]));
        let older = with_crd("older", "9.0.0", "crds", &crd(group, &[("v1", "a")]));
        let bench = Bench::new(plane, &[newer, older]).await?;
        bench.succeed("newer", json!({})).await?;
        bench.put_thing(&format!("{group}/v1"), "ab").await?;
        let before = bench.object(&format!("crd/things.{group}")).await?;
        for config in ["title: one", "title: two"] {
            bench.succeed("older", json!({"config": config})).await?;
        }
        assert_eq!(bench.object(&format!("crd/things.{group}")).await?, before);
        bench.succeed("newer", json!({"config": "title: two"})).await?;
    }
    Ok(())
}

pub async fn a_rollback_keeps_a_new_crd_and_its_objects(plane: &ControlPlane) -> Result<()> {
    let second =
        with_crd("web", "2.0.0", "templates", &crd("rolled-back.example", &[("v1", "a")])).with_hook("post-upgrade");
    let bench = Bench::new(plane, &[web(), second]).await?;
    bench.succeed("web", json!({})).await?;
    let used_and_failed = async {
        bench.put_thing("rolled-back.example/v1", "a").await?;
        Kubelet::new(plane, &bench.site.target).await?.exit_job("web-hook-2", 1).await?;
        bench.kubectl(&["patch", "job/web-hook-2", r#"--patch={"spec": {"backoffLimit": 0}}"#]).await
    };
    let upgrade =
        bench.stall("web", rolling_back(json!({"packageVersion": "2.0.0", "timeout": "20s"})), "*rolled back*");
    tokio::try_join!(upgrade, used_and_failed)?;
    assert_eq!(bench.fields("rolled-back.example").await?, ["a", "a"]);
    assert!(bench.warnings().await?.contains("things.rolled-back.example"));
    Ok(())
}

pub async fn a_crd_may_move_into_the_templates(plane: &ControlPlane) -> Result<()> {
    let chart = |version, folder, fields| with_crd("web", version, folder, &crd("moved.example", &[("v1", fields)]));
    let charts = [chart("1.0.0", "crds", "a"), chart("2.0.0", "templates", "ab"), chart("3.0.0", "crds", "abc")];
    let bench = Bench::new(plane, &charts).await?;
    bench.succeed("web", json!({})).await?;
    bench.put_thing("moved.example/v1", "a").await?;
    for (version, fields) in [("2.0.0", "ab"), ("3.0.0", "abc")] {
        bench.succeed("web", json!({"packageVersion": version})).await?;
        assert_eq!(bench.fields("moved.example").await?, [fields, "a"]);
    }
    Ok(())
}

pub async fn crds_are_established_before_their_objects(plane: &ControlPlane) -> Result<()> {
    let chart = with_crd("web", "1.0.0", "crds", &crd("awaited.example", &[("v1", "a")])).file(
        "templates/one.yaml",
        "{apiVersion: awaited.example/v1, kind: Thing, metadata: {name: one}, spec: {a: x}}",
    );
    let bench = Bench::new(plane, &[chart]).await?;
    // A busy API server serves a new kind only some time after it has accepted the CRD.
    bench.stepper.proxy.spoil(|call| call.path.starts_with("/apis/awaited.example").then_some(Fault::Refuse(404)));
    bench.site.apply("web", json!({})).await?;
    assert!(matches!(bench.settle("web").await?.next, Ok(podless_core::Next::After(_))));
    assert!(bench.site.releases().await?.is_empty());
    bench.stepper.proxy.mend();
    bench.succeed("web", json!({})).await?;
    assert_eq!(bench.fields("awaited.example").await?, ["a", "a"]);
    assert_eq!((bench.warnings().await?, bench.site.revisions("web").await?), (String::new(), vec!["deployed".into()]));
    Ok(())
}

pub async fn crds_can_be_skipped(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[with_crd("web", "1.0.0", "crds", &crd("skip.example", &[("v1", "a")]))]).await?;
    for config in ["title: one", "title: two"] {
        bench.succeed("web", json!({"crds": "Skip", "config": config})).await?;
    }
    assert!(!bench.has("crd/things.skip.example").await?);
    Ok(())
}

pub async fn crds_can_be_created_and_never_upgraded(plane: &ControlPlane) -> Result<()> {
    let versions = [("1.0.0", "a"), ("2.0.0", "b")];
    let chart = |(version, field)| with_crd("web", version, "crds", &crd("once.example", &[("v1", field)]));
    let bench = Bench::new(plane, &versions.map(chart)).await?;
    for (version, _) in versions {
        bench.succeed("web", json!({"crds": "Create", "packageVersion": version})).await?;
        assert_eq!(bench.fields("once.example").await?[0], "a");
    }
    Ok(())
}

pub async fn a_crd_that_others_have_marked_is_upgraded_with_its_resource(plane: &ControlPlane) -> Result<()> {
    let thing = "{apiVersion: marked.example/v1, kind: Thing, metadata: {name: one}, spec: {a: set}}";
    let chart = |version, fields| {
        with_crd("web", version, "templates", &crd("marked.example", &[("v1", fields)]))
            .file("templates/one.yaml", thing)
    };
    let bench = Bench::new(plane, &[chart("1.0.0", "a"), chart("2.0.0", "ab")]).await?;
    bench.succeed("web", json!({})).await?;
    bench.kubectl(&["label", "crd/things.marked.example", "theirs=true"]).await?;
    bench.succeed("web", json!({"packageVersion": "2.0.0"})).await?;
    assert_eq!(bench.fields("marked.example").await?, ["ab", "a"]);
    Ok(())
}

pub async fn a_crd_that_has_moved_out_of_the_templates_outlives_the_release(plane: &ControlPlane) -> Result<()> {
    let chart = |version, folder| with_crd("web", version, folder, &crd("moved-out.example", &[("v1", "a")]));
    let bench = Bench::new(plane, &[chart("1.0.0", "templates"), chart("2.0.0", "crds")]).await?;
    bench.succeed("web", json!({})).await?;
    bench.put_thing("moved-out.example/v1", "a").await?;
    bench.succeed("web", json!({"packageVersion": "2.0.0", "crds": "Create"})).await?;
    bench.site.delete("web").await?;
    bench.settle("web").await?;
    assert_eq!(bench.fields("moved-out.example").await?, ["a", "a"]);
    Ok(())
}
