//! Creating, replacing and deleting the object.

use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use podless_core::Next;
use podless_testbed::{ControlPlane, Fault, Result, upgrades::NEXT_RUN};
use podless_upgrades::{OBJECT_NAME, Outcome::*, api::UpgradeConfig};
use serde_json::{Value, json};

use super::{Bench, methods, wakes_in};

pub const LOCAL: &str = "configManager: {source: LOCAL, localConfigName: managed-upgrade-config, watchInterval: 90}";

pub async fn a_spec_creates_the_object(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.site.ocm.book("4.4.4");
    let stepped = bench.sync(Changed).await?;
    let spec = json!({
        "desired": {"version": "4.4.4", "channel": "stable-4.4"},
        "upgradeAt": NEXT_RUN,
        "PDBForceDrainTimeout": 60,
        "type": "OSD",
        "capacityReservation": true,
    });
    assert_eq!((json!(bench.object().await?.spec), methods(&stepped)), (spec, vec!["POST"]));
    let sent: Value = serde_json::from_str(&stepped.writes[0].body)?;
    assert_eq!(sent["metadata"], json!({"name": OBJECT_NAME, "namespace": bench.site.namespace}));
    Ok(())
}

pub async fn no_object_and_no_spec_writes_nothing(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    assert!(bench.sync(Unchanged).await?.writes.is_empty());
    Ok(())
}

pub async fn no_spec_deletes_the_object(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let old = bench.site.set_history(&["Upgrading"]).await?;
    bench.site.ocm.script().policies.clear();
    let sent: Value = serde_json::from_str(&bench.sync(Changed).await?.writes[0].body)?;
    assert_eq!((bench.site.object().await?, &sent["preconditions"]["uid"]), (None, &json!(old.metadata.uid)));
    Ok(())
}

pub async fn another_spec_replaces_the_object(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let old = bench.site.set_history(&["Pending"]).await?;
    bench.site.ocm.book("4.4.5");
    let stepped = bench.sync(Changed).await?;
    assert_eq!(methods(&stepped), ["DELETE", "POST"]);
    let sent: Value = serde_json::from_str(&stepped.writes[0].body)?;
    assert_eq!((&sent["gracePeriodSeconds"], &sent["preconditions"]["uid"]), (&json!(0), &json!(old.metadata.uid)));
    let new = bench.object().await?;
    assert_ne!(new.metadata.uid, old.metadata.uid);
    assert_eq!((&*new.spec.desired.version, new.status, bench.memo().await?.pending), ("4.4.5", None, None));
    Ok(())
}

pub async fn an_unreadable_object_asks_no_provider(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.stepper.proxy.spoil(|call| call.path.contains("/upgradeconfigs").then_some(Fault::Refuse(500)));
    bench.sync(Failed).await?;
    assert_eq!(
        (bench.site.ocm.requests().await.len(), &*bench.detail().await?),
        (0, "reading the UpgradeConfig: boom")
    );
    Ok(())
}

pub async fn the_local_source_deletes_only_a_finished_upgrade(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    bench.site.configure(LOCAL).await?;
    bench.site.set_history(&["Pending", "Upgraded"]).await?;
    assert!(bench.sync(Unchanged).await?.writes.is_empty());
    bench.site.set_history(&["Upgraded"]).await?;
    bench.sync(Changed).await?;
    assert_eq!(bench.site.object().await?, None);
    Ok(())
}

pub async fn an_equal_spec_writes_nothing(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let before = bench.site.set_history(&["Upgrading"]).await?;
    for _ in 0..2 {
        assert!(bench.sync(Unchanged).await?.writes.is_empty());
    }
    assert_eq!(bench.object().await?, before);
    Ok(())
}

pub async fn an_object_lost_in_mid_upgrade_comes_back(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let status = json!({"status": {
        "conditions": [{"type": "Progressing", "status": "True", "lastTransitionTime": NEXT_RUN}],
        "desired": {"version": "4.4.4", "image": "release"},
        "availableUpdates": [],
        "observedGeneration": 1,
        "versionHash": "h",
    }});
    bench.site.cluster_versions().patch_status("version", &PatchParams::default(), &Patch::Merge(status)).await?;
    bench.site.ocm.script().policies[0]["state"] = "started".into();
    bench.site.objects().delete(OBJECT_NAME, &DeleteParams::default()).await?;
    bench.sync(Changed).await?;
    assert_eq!(bench.site.version().await?.as_deref(), Some("4.4.4"));
    Ok(())
}

pub async fn a_rescheduled_upgrade_has_no_history(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    bench.site.set_history(&["Failed"]).await?;
    bench.site.ocm.script().policies[0]["next_run"] = "2031-04-01T08:00:00.25+02:00".into();
    bench.sync(Changed).await?;
    let new = bench.object().await?;
    assert_eq!((&*new.spec.upgrade_at, new.status), ("2031-04-01T08:00:00+02:00", None));
    Ok(())
}

pub async fn a_crash_after_the_delete_needs_no_provider(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let Bench { site, stepper, key } = &bench;
    site.ocm.book("4.4.5");
    bench.await_timer().await?;
    stepper.proxy.spoil(|call| (call.method == "DELETE").then_some(Fault::StallAfter));
    assert!(stepper.step_until(key, stepper.proxy.stalled()).await?.is_none());
    assert_eq!(site.object().await?, None);

    stepper.proxy.mend();
    site.ocm.set_down(true);
    stepper.outlast_lease();
    assert!(wakes_in(&bench.sync(Changed).await?, 90));
    assert_eq!(site.version().await?.as_deref(), Some("4.4.5"));
    Ok(())
}

pub async fn a_held_object_is_awaited_for_a_minute(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    bench.site.set_finalizers(&["example.com/hold"]).await?;
    bench.site.ocm.book("4.4.5");
    let (before, five_seconds) = (bench.memo().await?, Ok(Next::After(Duration::from_secs(5))));
    for writes in [&["DELETE"][..], &[], &[]] {
        let stepped = bench.sync(Waiting).await?;
        assert_eq!((&stepped.next, &*methods(&stepped)), (&five_seconds, writes));
    }
    let waiting = bench.memo().await?;
    assert_eq!((waiting.failures, waiting.last_sync), (0, before.last_sync));

    bench.stepper.advance(Duration::from_secs(51));
    assert!(wakes_in(&bench.sync(Failed).await?, 1));
    assert_eq!(bench.memo().await?.pending, None);

    // The next attempt waits again, and ends when the holder lets go.
    bench.sync(Waiting).await?;
    bench.site.set_finalizers(&[]).await?;
    assert!(wakes_in(&bench.sync(Changed).await?, 90));
    assert_eq!(bench.site.version().await?.as_deref(), Some("4.4.5"));
    Ok(())
}

pub async fn the_local_source_keeps_an_object_with_no_status(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    bench.site.configure(LOCAL).await?;
    assert!(bench.sync(Unchanged).await?.writes.is_empty());
    assert_eq!(bench.object().await?.status, None);
    Ok(())
}

pub async fn a_refused_create_is_retried_from_the_saved_spec(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let before = bench.memo().await?;
    bench.site.ocm.book("4.4.5");
    bench.stepper.proxy.spoil(|call| (call.is_write() && call.method == "POST").then_some(Fault::Refuse(500)));
    let (answer, stepped) = bench.refresh().await?;
    assert!(answer.outcome == Failed && wakes_in(&stepped, 1), "{answer:?} {stepped:?}");

    bench.stepper.proxy.mend();
    bench.site.configure("[not, a, map").await?;
    assert_eq!(bench.sync(Changed).await?.next, Ok(Next::Settled));
    let after = bench.memo().await?;
    assert_eq!((bench.site.version().await?.as_deref(), after.last_sync), (Some("4.4.5"), before.last_sync));
    Ok(())
}

pub async fn an_object_put_in_the_old_ones_place_voids_the_replacement(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let spec = bench.object().await?.spec;
    bench.site.set_finalizers(&["example.com/hold"]).await?;
    bench.site.ocm.book("4.4.5");
    bench.sync(Waiting).await?;

    bench.site.set_finalizers(&[]).await?;
    bench.site.objects().create(&PostParams::default(), &UpgradeConfig::new(OBJECT_NAME, spec)).await?;
    bench.site.ocm.book("4.4.4");
    assert!(bench.sync(Unchanged).await?.writes.is_empty());
    assert_eq!(bench.memo().await?.pending, None);
    Ok(())
}
