//! The original project's own files.

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use podless_core::{Reconciler, util::yaml};
use podless_testbed::{ControlPlane, Crds, Result};
use podless_upgrades::{Outcome::*, Upgrades};
use serde_json::{Value, json};

use super::{Bench, wakes_in};

fn original(file: &str) -> Result<String> {
    Ok(std::fs::read_to_string(Crds::upstream("upgrades")?.join(file))?)
}

pub async fn samples_work_as_they_come_from_upstream(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::unconfigured(plane, &[]).await?;
    let site = &bench.site;
    let config = |file| {
        let map: ConfigMap = yaml::parse(&original(file)?.replace("${OCM_BASE_URL}", &site.ocm.url()))?;
        map.data.and_then(|mut data| data.remove("config.yaml")).context("it has no config.yaml")
    };
    site.configure(&config("samples/configmap-local.yaml")?).await?;
    bench.step().await?;
    for file in ["samples/upgradeconfig-4.4.6.yaml", "samples/upgradeconfig-4.7.18.yaml"] {
        site.objects().create(&PostParams::default(), &yaml::parse(&original(file)?)?).await?;
        assert!(bench.sync(Unchanged).await?.writes.is_empty(), "{file}");
        site.set_history(&["Upgraded"]).await?;
        bench.sync(Changed).await?;
    }

    site.configure(&config("samples/configmap-ocm.yaml")?).await?;
    site.ocm.book("4.17.3");
    assert!(wakes_in(&bench.sync(Changed).await?, 60));
    let spec = json!(bench.object().await?.spec);
    assert_eq!((&spec["type"], &spec["desired"]["version"]), (&json!("OSD"), &json!("4.17.3")));
    Ok(())
}

/// What a schema accepts, without its prose. Ours also lets an optional field be null.
fn rules(schema: &Value) -> Value {
    let mut required: Vec<_> = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    required.sort_unstable();
    let fields =
        schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.clone(), rules(field)));
    let scalar = [&schema["type"], &schema["format"], &schema["enum"]];
    json!([
        scalar,
        schema["minimum"].as_f64(),
        required,
        Value::Object(fields.collect()),
        schema.get("items").map(rules)
    ])
}

#[test]
fn our_one_crd_has_the_rules_of_the_one_upstream() -> Result<()> {
    let [ours] = &*Upgrades::default().crds() else { anyhow::bail!("ClusterVersion's CRD is not ours to install") };
    let theirs: Value = yaml::parse(&original("crds/upgrade.managed.openshift.io_upgradeconfigs.yaml")?)?;
    for part in ["spec", "status"] {
        let of = |crd: &Value| rules(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part]);
        assert_eq!(of(&json!(ours)), of(&theirs), "{part}");
    }
    Ok(())
}
