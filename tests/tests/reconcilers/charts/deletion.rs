//! Charts that are going.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use kube::{ResourceExt, api::DeleteParams};
use podless_charts::{Charts, FINALIZER};
use podless_core::{Message, Next, Ports, engine::Engine};
use podless_testbed::{Fault, Result, eventually};
use serde_json::json;
use wiremock::ResponseTemplate;

use super::{Bench, VERSIONS};

#[tokio::test]
async fn only_our_finalizer_is_removed() -> Result<()> {
    let bench = Bench::three().await?;
    bench.group.patch("web", json!({"metadata": {"finalizers": [FINALIZER, "example.com/other"]}})).await?;
    bench.delete("web").await?;
    assert_eq!(bench.settle("web").await?.next, Ok(Next::Settled));
    assert_eq!(bench.chart("web").await?.finalizers(), ["example.com/other"]);
    assert_eq!(bench.museum.take_calls(), bench.deletes(VERSIONS));
    for _ in 0..2 {
        assert!(bench.step("web").await?.writes.is_empty());
    }
    assert_eq!((bench.museum.take_calls().len(), bench.group.count().await?), (0, 2));
    Ok(())
}

#[tokio::test]
async fn progress_belongs_to_one_uid() -> Result<()> {
    let bench = Bench::new().await?;
    bench.publish("web", VERSIONS).await?;
    bench.museum.refuse("1.1.0", 500);
    bench.delete("web").await?;
    assert!(bench.settle("web").await?.next.is_err());

    // No step sees the name between the two objects.
    bench.group.patch("web", json!({"metadata": {"finalizers": null}})).await?;
    bench.group.add("web", json!({}), VERSIONS).await?;
    bench.group.patch("web", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    bench.museum.stock(&bench.group.name, "web", VERSIONS);
    bench.museum.shelf().faults.clear();
    bench.museum.take_calls();
    bench.delete("web").await?;
    bench.finish("web").await?;
    assert_eq!(bench.museum.take_calls(), bench.deletes(VERSIONS));
    Ok(())
}

#[tokio::test]
async fn a_deleted_chart_waits_is_purged_and_is_uncounted() -> Result<()> {
    let bench = Bench::three().await?;
    bench.group.delete("web").await?;
    let deleted = bench.chart("web").await?.metadata.deletion_timestamp.context("it is not deleting")?.0;
    let purge_at = deleted + Duration::from_secs(5);

    // An engine whose clock stands just short of that moment, however slow the machine is.
    let (key, almost) = (bench.key("web"), purge_at - Duration::from_millis(1));
    let ports = Ports { clock: Arc::new(move || almost), ..bench.stepper.ports.clone() };
    let settings = [("CHARTS_URL", bench.museum.url())].into_iter().collect();
    let engine = Engine::new(Arc::new(Charts::default()), ports.clone(), settings);
    for _ in 0..3 {
        Box::pin(engine.handle(&Message::Poke { key: key.clone() }, almost + Duration::from_mins(5))).await?;
    }
    let due = ports.table.record(&key).await?.and_then(|record| record.due);
    assert_eq!((due, bench.museum.take_calls().len()), (Some(purge_at), 0));
    assert_eq!(bench.status("web").await?["phase"], "Terminating");

    bench.stepper.advance(Duration::from_secs(5));
    bench.finish("web").await?;
    assert_eq!((bench.museum.take_calls(), bench.group.count().await?), (bench.deletes(VERSIONS), 2));
    Ok(())
}

async fn assert_web_is_gone(bench: &Bench, case: &str) -> Result<()> {
    bench.finish("web").await?;
    assert_eq!((bench.packages(), bench.group.count().await?), (vec!["api 2.0.0".into()], 2), "{case}");
    Ok(())
}

#[tokio::test]
async fn repeated_and_killed_steps_end_the_same() -> Result<()> {
    let bench = Bench::three().await?;
    let (stepper, key) = (&bench.stepper, bench.key("web"));
    bench.delete("web").await?;
    let poke = Message::Poke { key: key.clone() };
    for _ in 0..5 {
        tokio::try_join!(stepper.handle(&poke), stepper.handle(&poke))?;
    }
    assert_web_is_gone(&bench, "delivered twice").await?;

    for fatal in 1.. {
        bench.publish("web", VERSIONS).await?;
        bench.delete("web").await?;
        let mut calls = 0;
        stepper.proxy.spoil(move |_| {
            calls += 1;
            (calls == fatal).then_some(Fault::StallAfter)
        });
        let killed = tokio::select! {
            settled = bench.settle("web") => settled.map(|_| false)?,
            () = stepper.proxy.stalled() => true,
        };
        stepper.proxy.mend();
        stepper.outlast_lease();
        assert_web_is_gone(&bench, &format!("killed after API call {fatal}")).await?;
        if !killed {
            assert!(fatal > 10, "a deletion made only {fatal} calls");
            break;
        }
    }

    for version in VERSIONS {
        bench.publish("web", VERSIONS).await?;
        bench.delete("web").await?;
        bench.museum.take_calls();
        bench
            .museum
            .shelf()
            .faults
            .insert((*version).into(), ResponseTemplate::new(200).set_delay(Duration::from_mins(5)));
        let arrived = || async {
            bench.museum.take_calls().contains(&bench.deletes(&[version])[0]).then_some(()).context("not yet")
        };
        tokio::select! {
            settled = bench.settle("web") => anyhow::bail!("the step was not killed: {settled:?}"),
            arrived = eventually("the DELETE", arrived) => arrived?,
        }
        // The backend did its part, and the answer was lost.
        bench.museum.shelf().packages.retain(|[_, _, held]| held != version);
        bench.museum.shelf().faults.clear();
        stepper.outlast_lease();
        assert_web_is_gone(&bench, &format!("killed after deleting {version}")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn only_the_version_that_failed_is_retried() -> Result<()> {
    for code in [500, 404] {
        let bench = Bench::three().await?;
        bench.museum.refuse("1.0.0", code);
        bench.delete("web").await?;
        assert!(bench.settle("web").await?.retries_in(10));
        let status = bench.status("web").await?;
        assert_eq!((&status["phase"], &status["reason"]), (&json!("Terminating"), &json!("PurgeFailed")));
        assert!(
            status["message"].as_str().is_some_and(|text| text.contains("1.0.0") && text.contains(&code.to_string()))
        );
        assert_eq!(bench.packages(), ["api 2.0.0", "web 1.0.0"]);

        bench.museum.take_calls();
        bench.museum.shelf().faults.clear();
        bench.museum.shelf().packages.retain(|[_, name, _]| name != "web");
        assert_web_is_gone(&bench, "both requests answer 404").await?;
        let download = format!("GET /t/{}/charts/web-1.0.0.tgz", bench.group.name);
        let index = format!("GET /t/{}/index.yaml", bench.group.name);
        assert_eq!(bench.museum.take_calls(), [bench.deletes(&["1.0.0"]), vec![download, index]].concat());
    }
    Ok(())
}

#[tokio::test]
async fn an_absent_or_deleting_group_is_not_written() -> Result<()> {
    for finalizers in [&[][..], &["example.com/hold"]] {
        let bench = Bench::new().await?;
        bench.museum.stock(&bench.group.name, "web", VERSIONS);
        bench.group.add("web", json!({"visibility": "Private"}), VERSIONS).await?;
        bench.settle("web").await?;
        bench.group.patch_group(json!({"metadata": {"finalizers": finalizers}})).await?;
        bench.group.groups().delete(&bench.group.namespace, &DeleteParams::default()).await?;

        bench
            .stepper
            .proxy
            .spoil(|call| (call.is_write() && call.path.contains("/chartgroups")).then_some(Fault::Refuse(500)));
        bench.delete("web").await?;
        bench.finish("web").await?;
        assert!(bench.packages().is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn packages_of_another_chart_are_left_alone() -> Result<()> {
    let (bench, other) = (Bench::new().await?, Bench::new().await?);
    bench.publish("web", VERSIONS).await?;
    for (name, spec) in [("twin", json!({"name": "web"})), ("intruder", json!({"chartGroupName": other.group.name}))] {
        bench.group.add(name, spec, VERSIONS).await?;
        bench.settle(name).await?;
        bench.delete(name).await?;
        bench.finish(name).await?;
        assert_eq!((bench.museum.take_calls().len(), bench.group.count().await?), (0, 1), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_long_purge_goes_in_batches_with_untried_versions_first() -> Result<()> {
    let bench = Bench::new().await?;
    let versions: Vec<_> = (10..70).map(|minor| format!("1.{minor}.0")).collect();
    let versions: Vec<_> = versions.iter().map(String::as_str).collect();
    bench.publish("web", &versions).await?;
    bench.museum.refuse(versions[0], 500);
    bench.delete("web").await?;
    bench.step("web").await?;
    for batch in [&versions[..25], &versions[25..50]] {
        assert_eq!((bench.step("web").await?.next, bench.museum.take_calls()), (Ok(Next::Now), bench.deletes(batch)));
    }
    assert!(bench.step("web").await?.next.is_err());
    assert_eq!(bench.museum.take_calls(), bench.deletes(&[&versions[50..], &versions[..1]].concat()));
    assert_eq!(bench.packages(), ["web 1.10.0"]);
    Ok(())
}
