//! The real template and function binary on the emulator. No change is forwarded, so only timers bring steps.

use std::time::Duration;

use anyhow::{Context, ensure};
use podless_core::{Key, ObjectRef, Ports, store::Record};
use podless_testbed::{
    ControlPlane, Crds, Fault, Proxy, Result, Run, Stack,
    charts::{Group, Museum},
    eventually,
    upgrades::{Site, TOKEN},
};
use podless_upgrades::{Memo, OBJECT_NAME, STALE_METRIC, SYNC_METRIC};
use serde_json::{Value, json};

use super::{CLUSTER, NAMESPACE, REFRESH};

struct World {
    stack: Stack,
    ports: Ports,
    site: Site,
    proxy: Proxy,
}

/// One story, since each part takes up where the last one left the object.
#[tokio::test]
#[ignore = "runs with --full"]
async fn the_sync_runs_on_timers_and_survives_cold_starts_and_kills() -> Result<()> {
    let crds = [Crds::Ours("upgrades"), Crds::Ours("charts")];
    let (stack, plane) = tokio::try_join!(Stack::deploy(Stack::QUICK), ControlPlane::start(&crds))?;
    charts_are_counted_and_purged(&stack, &plane).await?;
    let site = Site::new(&plane, NAMESPACE).await?;
    let proxy = Proxy::start_as(&plane.confined("upgrades", &[]).await?).await?;
    // Two such minutes are above the stack's threshold for EventBridge Scheduler.
    site.use_ocm(&site.ocm.url(), 2).await?;
    let mut add =
        stack.podless(&["cluster", "add", CLUSTER, "--reconcilers=upgrades", "--set=UPGRADES_MINUTE=2500ms"])?;
    add.arg("--kubeconfig").arg(&proxy.kubeconfig).read().await?;

    let world = World { ports: stack.ports().await, stack, site, proxy };
    world.timers_create_replace_and_remove().await?;
    world.the_backoff_survives_a_cold_start().await?;
    world.a_kill_between_delete_and_create_needs_no_provider().await?;

    let (output, (record, _)) = (world.stack.output("upgrades", "").await?, world.wait_for(|_| true).await?);
    assert!(output.contains("operation-7") && !output.contains(TOKEN) && !json!(record).to_string().contains(TOKEN));
    Ok(())
}

/// It shares the story's stack, since deploying one takes longer than this does.
async fn charts_are_counted_and_purged(stack: &Stack, plane: &ControlPlane) -> Result<()> {
    let (museum, group) = (Museum::start().await, Group::new(plane, "shop", json!({})).await?);
    museum.stock("shop", "web", &["1.0.0"]);
    group.add("web", json!({}), &["1.0.0"]).await?;
    let url = format!("--set=CHARTS_URL={}", museum.url());
    stack.register("registry", plane, &["--reconcilers", "charts", &url, "--set=CHARTS_DELETE_DELAY=1s"]).await?;
    group.wait_for(1).await?;
    group.delete("web").await?;
    stack.sweep().await?;
    group.wait_for(0).await?;
    assert_eq!((group.count().await?, museum.take_calls().len()), (0, 1));
    stack.podless(&["cluster", "remove", "registry"])?.read().await.map(drop)
}

impl World {
    /// Waits until no step is running, and the memo passes `check`.
    async fn wait_for(&self, check: impl Fn(&Memo) -> bool) -> Result<(Record, Memo)> {
        let key = Key::new("upgrades", CLUSTER, ObjectRef::new("UpgradeConfig", NAMESPACE, OBJECT_NAME));
        let passes = || async {
            let record = self.ports.table.record(&key).await?.context("no record")?;
            let memo = Memo::of(&record).context("no memo")?;
            ensure!(record.lease_until.is_none() && check(&memo), "the record is {record:?}");
            Ok((record, memo))
        };
        eventually("the sync's record", passes).await
    }

    async fn timers_create_replace_and_remove(&self) -> Result<()> {
        let Self { stack, site, .. } = self;
        for version in ["4.17.3", "4.17.5"] {
            site.ocm.book(version);
            site.wait_for(Some(version)).await?;
        }
        let scheduled = || async {
            let (record, _) = self.wait_for(|_| true).await?;
            stack.schedules().await?.contains(&record.step.to_string()).then_some(()).context("none for the last step")
        };
        eventually("a schedule", scheduled).await?;
        site.ocm.script().policies.clear();
        site.wait_for(None).await?;

        let logged = || async {
            let mut steps = stack.steps("upgrades", "").await?;
            steps.retain(|step| step.state == "changed");
            ensure!(steps.len() == 3, "{steps:?}");
            Ok(steps)
        };
        let changes = eventually("three changes in the log", logged).await?;
        assert!(changes.iter().all(|step| step.span.trigger == "timer"), "{changes:?}");
        Ok(())
    }

    async fn the_backoff_survives_a_cold_start(&self) -> Result<()> {
        let Self { stack, site, .. } = self;
        site.ocm.set_down(true);
        self.wait_for(|memo| memo.failures >= 1).await?;
        // With the inbox stopped, the count stands still and no process is in the middle of a step.
        stack.set_inbox("upgrades", false).await?;
        let idle = || async {
            let queue = stack.queue("upgrades", "GetQueueAttributes", json!({"AttributeNames": ["All"]})).await?;
            let counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
                .map(|name| &queue["Attributes"][name]);
            (counts == ["1", "0"]).then_some(()).context("the timer is not waiting yet")
        };
        eventually("the timer to wait in the inbox", idle).await?;
        let (_, before) = self.wait_for(|_| true).await?;
        assert!(stack.kill_functions().await? > 0);

        let synced = before.last_sync.context("it never synced")?;
        let status: Value = serde_json::from_str(&stack.podless(&["status", "-o", "json"])?.read().await?)?;
        let object = &status["objects"][0];
        assert_eq!((&object["lastSync"], &object["syncFailures"]), (&json!(synced), &json!(before.failures)));
        let metrics = stack.metrics("upgrades").await?;
        assert!(metrics.iter().any(|metric| metric[STALE_METRIC] == 0 && metric["stack"] == Stack::NAME));
        let metric = metrics.iter().rfind(|metric| metric.get(SYNC_METRIC).is_some()).context("no metric")?;
        assert_eq!((&metric[SYNC_METRIC], &metric["cluster"]), (&json!(synced.as_second()), &json!(CLUSTER)));

        let asked = site.ocm.requests().await.len();
        stack.set_inbox("upgrades", true).await?;
        let (_, after) = self.wait_for(|memo| memo.next_sync != before.next_sync).await?;
        let attempts = u32::try_from(site.ocm.requests().await.len() - asked)?;
        assert!(
            (before.failures + 1..=before.failures + attempts).contains(&after.failures),
            "{before:?}, then {after:?}"
        );

        site.ocm.book("4.17.3");
        site.ocm.set_down(false);
        assert!(stack.podless(REFRESH)?.read().await?.contains("changed: upgrade to 4.17.3"));
        Ok(())
    }

    async fn a_kill_between_delete_and_create_needs_no_provider(&self) -> Result<()> {
        let Self { stack, site, proxy, .. } = self;
        proxy.spoil(|call| (call.is_write() && call.method == "POST").then_some(Fault::StallBefore));
        site.ocm.book("4.18.0");
        tokio::time::timeout(Duration::from_mins(2), proxy.stalled()).await?;
        stack.kill_functions().await?;
        site.ocm.set_down(true);
        assert_eq!(site.object().await?, None);
        proxy.mend();

        // The test plays only the part of the sweep's schedule.
        let recovered = || async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            stack.sweep().await?;
            site.version().await?.context("not yet")
        };
        assert_eq!(eventually("the new object", recovered).await?, "4.18.0");
        Ok(())
    }
}
