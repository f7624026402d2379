//! Two real API servers on one emulated stack, with scans switched off.

use std::time::Instant;

use anyhow::{Context, ensure};
use podless_core::{Key, Message, ObjectRef};
use podless_testbed::{Chart, ControlPlane, Crds, Listener, Result, Run, Stack, eventually, packages::Site};
use serde_json::json;

const AUDITED: &str = "audited";
const FORWARDED: &str = "forwarded";

#[tokio::test]
#[ignore = "runs with --full"]
async fn each_source_leads_to_installs_and_an_outage_stays_in_its_cluster() -> Result<()> {
    let crds = [Crds::Ours("packages")];
    let (stack, audited, forwarded) =
        tokio::try_join!(Stack::deploy(Stack::QUICK), ControlPlane::start_audited(&crds), ControlPlane::start(&crds))?;
    stack.register(AUDITED, &audited, &["--set=SCAN_INTERVAL=off"]).await?;
    stack.register(FORWARDED, &forwarded, &["--set=SCAN_INTERVAL=off"]).await?;
    let bus = Listener::attach(&stack).await?;
    let forward = stack.forward(FORWARDED, &forwarded).await?;

    let scenario = Box::pin(async {
        let charts = ["first", "second", "third"].map(|name| Chart::new(name, "1.0.0"));
        let (audited, forwarded) =
            tokio::try_join!(Site::new(&audited, AUDITED, &charts), Site::new(&forwarded, FORWARDED, &charts))?;
        tokio::try_join!(audited.wait_quiet(), forwarded.wait_quiet())?;
        assert_eq!(stack.sweep().await?["scans"], 0);
        install(&forwarded, "first").await?;
        install(&audited, "first").await?;
        // By now every echo of the first install has had its time.
        let heard = bus.heard().await?;
        let forwarded_changes = heard.iter().map(|event| &event["detail"]).filter(|change| {
            change["cluster"] == FORWARDED && change["by"].is_null() && change["name"].to_string().contains("first")
        });
        assert_eq!(forwarded_changes.count(), 1, "{heard:?}");
        let steps = stack.steps("packages", &format!("/{}/first", forwarded.namespace)).await?;
        assert!((1..=3).contains(&steps.len()), "{steps:?}");

        // The log shows no labels, so it does not say whose release record this was.
        audited.helm(&["uninstall", "first"]).await?;
        eventually("the release to come back", || async { audited.live("first").await?.context("it is gone") }).await?;

        stop_with_work_waiting(&stack, &forwarded, "second").await?;
        outage_holds_no_invocation(&stack, &forwarded).await?;
        install(&audited, "second").await?;

        forwarded.plane.restart().await?;
        forwarded.wait_installed("second").await?;
        // This one has no timer, so only the same `podless forward` can tell of it.
        install(&forwarded, "third").await?;
        forwarded.delete("third").await?;
        let told = || async {
            let mut events = bus.heard().await?;
            events.retain(|event| event["detail"]["type"] == "notice" && event["detail"]["key"]["name"] == "third");
            let kinds: Vec<_> = events.iter().map(|event| &event["detail-type"]).collect();
            ensure!(kinds == ["Ready", "Removed"], "{events:?}");
            Ok(())
        };
        eventually("the bus to tell of it", told).await
    });
    tokio::select! {
        ended = scenario => ended.with_context(|| format!("the log of forward ends with:\n{}", forward.tail()))?,
        Err(error) = stack.ship_audit_log(AUDITED, &audited) => return Err(error),
    }
    // A restarted API server has no history, so the watches could not simply resume.
    assert!(forward.process().is_alive() && forward.log().contains("too old resource version"), "{}", forward.tail());
    let ingested = stack.log("ingest").await?;
    assert!(!ingested.is_empty() && ingested.iter().all(|line| line["lines.unreadable"] == 0), "{ingested:?}");
    Ok(())
}

/// However many wakes the stopped cluster has, none runs a step, so none can hold up another cluster's.
async fn outage_holds_no_invocation(stack: &Stack, site: &Site<'_>) -> Result<()> {
    let shown = || async {
        let listed = stack.podless(&["cluster", "list"])?.read().await?;
        ensure!(listed.matches("unreachable by packages").count() == 1, "{listed}");
        Ok(())
    };
    eventually("the outage to show", shown).await?;
    let key = |number| Key::new("packages", &site.cluster, ObjectRef::new("Package", "crowd", &format!("p{number}")));
    let pokes: Vec<_> = (0..30).map(|number| Message::Poke { key: key(number) }).collect();
    let ports = stack.ports().await;
    ports.waker.publish(&pokes).await?;
    stack.drained("packages").await?;
    let records = ports.table.records("packages", &site.cluster).await?;
    assert!(records.iter().all(|record| record.key.object.namespace != "crowd"));
    stack.sweep().await?;
    assert!(stack.metrics("sweep").await?.iter().any(|metric| metric["UnreachableClusters"] == 1));
    Ok(())
}

async fn install(site: &Site<'_>, name: &str) -> Result<()> {
    let began = Instant::now();
    site.apply(name, json!({})).await?;
    site.wait_installed(name).await?;
    println!("{name} on {}: installed after {:.1?}", site.cluster, began.elapsed());
    site.live(name).await?.map(drop).context("it has no release")
}

/// Stops the API server between a new Package's event and its first step, and waits until that step has failed.
async fn stop_with_work_waiting(stack: &Stack, site: &Site<'_>, name: &str) -> Result<()> {
    let key = Key::new("packages", &site.cluster, ObjectRef::new("Package", &site.namespace, name));
    stack.set_inbox("packages", false).await?;
    site.apply(name, json!({})).await?;
    let queued = || async {
        let peek = json!({"MaxNumberOfMessages": 10, "VisibilityTimeout": 1});
        let inbox = stack.queue("packages", "ReceiveMessage", peek).await?;
        ensure!(inbox["Messages"].to_string().contains(name), "the inbox holds {inbox}");
        Ok(())
    };
    eventually("its event", queued).await?;
    site.plane.stop().await;
    stack.set_inbox("packages", true).await?;

    let ports = stack.ports().await;
    let failed = || async { ports.table.record(&key).await?.filter(|record| record.failures > 0).context("not yet") };
    eventually("its step to fail", failed).await.map(drop)
}
