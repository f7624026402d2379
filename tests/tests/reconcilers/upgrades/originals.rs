//! The original project's own files.

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use podless_core::util::yaml;
use podless_testbed::{ControlPlane, Crds, Result};
use podless_upgrades::Outcome::*;
use serde_json::json;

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
