//! When refreshes run.

use std::sync::{Arc, Mutex, PoisonError};

use podless_core::{
    Message, Next, Ports,
    engine::Engine,
    ports::metrics::{Gauge, Metrics},
};
use podless_testbed::{ControlPlane, Fault, Result};
use podless_upgrades::{OBJECT_NAME, Outcome::*, STALE_METRIC, SYNC_METRIC, Upgrades};

use super::{Bench, wakes_in};

#[derive(Default)]
struct Gauges(Mutex<Vec<Gauge>>);

impl Gauges {
    fn named(&self, name: &str) -> Vec<Gauge> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .filter(|gauge| gauge.name == name)
            .cloned()
            .collect()
    }
}

impl Metrics for Gauges {
    fn publish(&self, gauge: &Gauge) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(gauge.clone());
    }
}

pub async fn failures_back_off_and_only_success_moves_the_metric(plane: &ControlPlane) -> Result<()> {
    let (bench, gauges) = (Bench::new(plane).await?, Arc::new(Gauges::default()));
    let ports = Ports { metrics: gauges.clone(), ..bench.stepper.ports.clone() };
    for (number, minutes) in [1, 2, 4, 8, 16, 32, 60, 60, 60, 90].into_iter().enumerate() {
        bench.site.ocm.set_down(number < 9);
        bench.await_timer().await?;
        // A new engine each time, as after a cold start.
        let settings = [("OPERATOR_NAMESPACE", &bench.site.namespace)].into_iter().collect();
        let (engine, began) = (Engine::new(Arc::new(Upgrades::default()), ports.clone(), settings), ports.now());
        let timer = Message::Timer { key: bench.key.clone(), step: bench.record().await?.step };
        Box::pin(engine.handle(&timer, began + std::time::Duration::from_mins(5))).await?;

        let (due, ended) = (bench.record().await?.due, ports.now());
        let [least, most] = [54, 66].map(|seconds| std::time::Duration::from_secs(seconds * minutes));
        assert!(
            Some(began + least) <= due && due <= Some(ended + most),
            "refresh {number} ended {ended}, next {due:?}"
        );
        assert_eq!(gauges.named(SYNC_METRIC).len(), usize::from(number == 9));
    }
    let stale: Vec<_> = gauges.named(STALE_METRIC).iter().map(|gauge| gauge.value).collect();
    assert_eq!(stale, [0, 0, 0, 0, 0, 0, 0, 0, 1, 0]);
    let (memo, gauge) = (bench.memo().await?, gauges.named(SYNC_METRIC).remove(0));
    assert_eq!(
        (gauge.name, Some(gauge.value), memo.failures),
        (SYNC_METRIC, memo.last_sync.map(jiff::Timestamp::as_second), 0)
    );
    assert_eq!(gauge.labels, [("cluster", "c1".into()), ("upgradeconfig_name", OBJECT_NAME.into())].into());
    Ok(())
}

pub async fn pokes_wakes_and_requests_leave_the_schedule_alone(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let Bench { site, stepper, key } = &bench;
    let before = bench.memo().await?;
    site.ocm.book("4.4.5");
    assert_eq!(bench.refresh().await?.0.outcome, Changed);
    site.ocm.set_down(true);
    assert_eq!(bench.refresh().await?.0.outcome, Failed);

    let asked = site.ocm.requests().await.len();
    stepper.handle(&Message::Poke { key: key.clone() }).await?;
    stepper.ports.wake(key).await?;
    assert_eq!(bench.step().await?.next.ok(), before.next_sync.map(Next::At));
    let after = bench.memo().await?;
    assert_eq!((after.next_sync, after.last_sync, after.failures), (before.next_sync, before.last_sync, 0));
    assert_eq!((site.ocm.requests().await.len(), stepper.scan().await?), (asked, vec![]));
    Ok(())
}

pub async fn the_sync_is_off_until_the_config_map_is_usable(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::unconfigured(plane, &[]).await?;
    let Bench { site, stepper, key } = &bench;
    let only_ours = std::slice::from_ref(key);
    assert_eq!(stepper.scan().await?, only_ours, "the scan starts the key, though no object exists");
    assert_eq!((bench.step().await?.next, stepper.scan().await?), (Ok(Next::Settled), vec![]));
    assert_eq!(bench.refresh().await?.0.outcome, Failed);

    for (text, on_demand) in [("a: [", Failed), ("upgradeType: OSD", NotConfigured)] {
        site.configure(text).await?;
        assert_eq!((&*stepper.scan().await?, bench.step().await?.next), (only_ours, Ok(Next::Settled)));
        assert_eq!(bench.refresh().await?.0.outcome, on_demand);
    }
    site.use_ocm(&site.ocm.url(), 0).await?;
    let (answer, stepped) = bench.refresh().await?;
    assert_eq!((answer.outcome, stepped.next), (Unchanged, Ok(Next::Settled)));

    let asked = site.ocm.requests().await.len();
    site.use_ocm(&site.ocm.url(), 30).await?;
    assert!(wakes_in(&bench.step().await?, 1) && site.ocm.requests().await.len() == asked);
    site.use_ocm(&site.ocm.url(), 10).await?;
    assert!(wakes_in(&bench.sync(Unchanged).await?, 10));
    site.configure("configManager: {watchInterval: 10}").await?;
    assert!(wakes_in(&bench.sync(NotConfigured).await?, 1));

    bench.await_timer().await?;
    stepper.proxy.spoil(|call| call.path.contains("/configmaps").then_some(Fault::Refuse(500)));
    assert!(wakes_in(&bench.step().await?, 1) && bench.memo().await?.failures == 1);
    Ok(())
}

pub async fn a_key_outside_the_operator_namespace_goes(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    let stepped = bench.stepper.step(&bench.stepper.key("UpgradeConfig", "former", OBJECT_NAME)).await?;
    assert_eq!((stepped.next, bench.stepper.ports.table.records("upgrades", "c1").await?.len()), (Ok(Next::Gone), 1));
    Ok(())
}
