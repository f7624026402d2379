use podless_core::{Id, Key, Message};
use podless_sets::package::State;
use podless_testbed::{Chart, ControlPlane, Result};
use serde_json::json;

use crate::{Bench, fragile, web};

/// The scan sees the other tests' Packages too.
async fn poked(bench: &Bench<'_>) -> Result<Vec<String>> {
    let keys = bench.stepper.scan().await?.into_iter().filter(|key| key.object.namespace == bench.site.namespace);
    Ok(keys.map(|key| key.object.name).collect())
}

async fn last_step(bench: &Bench<'_>, key: &Key) -> Result<Option<Id>> {
    Ok(bench.stepper.ports.table.record(key).await?.map(|record| record.step))
}

pub async fn the_scan_pokes_only_what_changed(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    bench.site.apply("other", json!({"packageName": "web"})).await?;
    assert_eq!(poked(&bench).await?, ["other"], "it has no record");
    bench.settle("other").await?;
    bench.stepper.proxy.take_calls();
    assert_eq!(poked(&bench).await?, [""; 0]);
    assert_eq!(bench.stepper.proxy.take_calls().iter().map(|call| &*call.method).collect::<Vec<_>>(), ["GET"; 4]);

    bench.site.helm(&["uninstall", "other"]).await?;
    assert_eq!(poked(&bench).await?, ["other"]);
    bench.settle("other").await?;
    bench.site.set_controller(json!({"logLevel": 4})).await?;
    assert_eq!(poked(&bench).await?, ["other", "web"]);
    Ok(())
}

pub async fn a_poke_during_backoff_needs_a_changed_input(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[fragile(web())]).await?;
    let (key, poke) = (bench.key("web"), Message::Poke { key: bench.key("web") });
    bench.site.apply("web", json!({"config": "fail: boom"})).await?;
    bench.settle("web").await?;
    let failed = last_step(&bench, &key).await?;
    bench.stepper.handle(&poke).await?;
    assert_eq!(last_step(&bench, &key).await?, failed);

    bench.stepper.ports.wake(&key).await?;
    bench.stepper.handle(&poke).await?;
    assert_ne!(last_step(&bench, &key).await?, failed, "a person asked");

    bench.site.apply("web", json!({})).await?;
    bench.stepper.handle(&poke).await?;
    bench.expect("web", &State::Installed, "").await
}

pub async fn a_step_wakes_its_dependants_and_not_itself(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web().needs("db"), Chart::new("db", "1.0.0")]).await?;
    bench.site.apply("web", json!({})).await?;
    bench.settle("web").await?;
    bench.site.apply("db", json!({})).await?;
    let published = bench.step("db").await?.published;
    let installed = last_step(&bench, &bench.key("db")).await?;
    assert_eq!(published.len(), 1);
    bench.stepper.handle(&published[0]).await?;
    bench.expect("web", &State::Installed, "").await?;
    assert_eq!(last_step(&bench, &bench.key("db")).await?, installed);
    Ok(())
}
