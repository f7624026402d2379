//! What the engine does for every reconciler that works on clusters: outages, scan intervals and pauses.

use std::time::Duration;

use anyhow::Context;
use podless_core::{
    Change, Condition, Key, Message, Settings,
    store::{Registration, health::Health},
};
use podless_operations::api::OperationSpec as Op;
use podless_testbed::{ControlPlane, Crds, Fault, Result, operations::graph};

use super::Bench;

async fn bench() -> Result<Bench> {
    Bench::new(ControlPlane::shared(&[Crds::Ours("operations")]).await?).await
}

impl Bench {
    async fn add(&self, name: &str) -> Result<Key> {
        self.site.create::<Op>(name, graph("web")).await?;
        Ok(self.key::<Op>(name))
    }

    async fn health(&self) -> Result<Option<Health>> {
        Ok(self.stepper.ports.table.health().await?.pop())
    }

    async fn registration(&self) -> Result<Registration> {
        self.stepper.ports.table.cluster("c").await?.context("not registered")
    }

    /// Other tests share the cluster, so what concerns their namespaces is left out.
    fn sent(&self) -> Vec<Message> {
        let sent = self.stepper.sent.take().into_iter().map(|(message, _)| message);
        let is_ours = |message: &Message| match message {
            Message::Poke { key } | Message::Timer { key, .. } => key.object.namespace == self.site.namespace,
            _ => true,
        };
        sent.filter(is_ours).collect()
    }

    async fn sweep_after(&self, seconds: u64) -> Result<Vec<Message>> {
        self.stepper.advance(Duration::from_secs(seconds));
        self.sent();
        podless_core::engine::sweep(&self.stepper.ports, &Settings::default(), &["operations"]).await?;
        Ok(self.sent())
    }

    /// Returns what they send in turn.
    async fn deliver(&self, messages: &[Message]) -> Result<Vec<Message>> {
        self.sent();
        for message in messages {
            self.stepper.handle(message).await?;
        }
        Ok(self.sent())
    }

    fn change(&self, name: &str) -> Message {
        let (group, kind) = ("controller.azure.github.com".into(), "Operation".into());
        let (namespace, name) = (self.site.namespace.clone(), Some(name.into()));
        Message::Change(Change {
            cluster: "c".into(),
            group,
            kind,
            namespace,
            name,
            owner: None,
            by: None,
            pending: None,
        })
    }
}

fn woken(messages: &[Message]) -> Vec<&str> {
    let mut names: Vec<_> = messages
        .iter()
        .map(|message| match message {
            Message::Poke { key } | Message::Timer { key, .. } => key.object.name.as_str(),
            Message::Scan { .. } => "scan",
            _ => "other",
        })
        .collect();
    names.sort_unstable();
    names
}

#[tokio::test]
async fn an_unreachable_cluster_backs_off_as_a_whole_and_catches_up_at_once() -> Result<()> {
    let bench = bench().await?;
    let (stepper, [timed, failed]) = (&bench.stepper, [bench.add("timed").await?, bench.add("failed").await?]);
    stepper.step(&timed).await?;
    stepper.proxy.spoil(|_| Some(Fault::Disconnect));
    assert!(stepper.step(&failed).await?.next.is_err());
    assert_eq!(bench.health().await?.and_then(|health| health.outage).map(|outage| outage.tries), Some(1));

    let (new, record) = (bench.add("new").await?, stepper.ports.table.record(&timed).await?.context("no record")?);
    assert_eq!(bench.deliver(&[record.timer(), Message::Poke { key: new }]).await?, []);
    assert_eq!(stepper.proxy.take_calls().len(), 0, "a wake does not even try the cluster");

    let mut tries = Vec::new();
    for minute in 1..=12 {
        let sent = bench.sweep_after(60).await?;
        tries.extend(sent.iter().map(|_| minute));
        assert_eq!(bench.deliver(&sent).await?, []);
    }
    assert_eq!(tries, [1, 3, 7, 11], "the sweep sends no timer, and ever fewer scans");

    stepper.proxy.mend();
    let asked = bench.deliver(&[bench.change("new"), bench.change("new")]).await?;
    assert_eq!(woken(&asked), ["scan"], "events tell that it is back");
    let wakes = bench.deliver(&asked).await?;
    assert_eq!(woken(&wakes), ["failed", "new", "timed"]);
    bench.deliver(&wakes).await?;
    for record in stepper.ports.table.records("operations", "c").await? {
        assert!(
            record.failures == 0
                && record.last.is_some_and(|last| last.at + Duration::from_mins(5) > stepper.ports.now())
        );
    }
    assert_eq!(bench.health().await?.map(|health| (health.outage, health.problem)), Some((None, None)));
    Ok(())
}

#[tokio::test]
async fn one_lost_call_is_no_outage_and_a_person_may_try_during_one() -> Result<()> {
    let bench = bench().await?;
    let (stepper, key) = (&bench.stepper, bench.add("web").await?);
    stepper.proxy.spoil(|call| call.is_write().then_some(Fault::Disconnect));
    assert!(stepper.step(&key).await?.next.is_err());
    assert_eq!(bench.health().await?, None);

    stepper.proxy.spoil(|_| Some(Fault::Disconnect));
    stepper.step(&key).await?;
    stepper.proxy.mend();
    stepper.ports.wake(&key).await?;
    let tried = stepper.step(&key).await?;
    assert!(tried.next.is_ok() && woken(&tried.published).contains(&"scan"), "{tried:?}");
    Ok(())
}

#[tokio::test]
async fn a_cluster_is_scanned_at_its_own_interval() -> Result<()> {
    let bench = bench().await?;
    let settings = Settings::from_iter([("SCAN_INTERVAL", "5m")]);
    bench.stepper.ports.table.register(&Registration { settings, ..bench.registration().await? }).await?;
    let mut scans = Vec::new();
    for minute in 1..=12 {
        let sent = bench.sweep_after(60).await?;
        scans.extend(sent.iter().map(|_| minute));
        bench.deliver(&sent).await?;
    }
    assert_eq!(scans, [1, 6, 11]);
    Ok(())
}

#[tokio::test]
async fn a_stall_is_announced_once_and_counted() -> Result<()> {
    let bench = bench().await?;
    let (stepper, key) = (&bench.stepper, bench.add("web").await?);
    stepper.proxy.spoil(|call| call.is_write().then_some(Fault::Refuse(500)));
    let mut notices = Vec::new();
    for _ in 0..5 {
        notices.push(stepper.step(&key).await?.notice.map(|notice| (notice.report.condition, notice.error)));
    }
    assert_eq!(notices, [None, None, Some((Condition::Stalled, Some("boom".into()))), None, None]);
    stepper.scan().await?;
    assert_eq!(podless_core::engine::sweep(&stepper.ports, &Settings::default(), &["operations"]).await?.stalled, 1);
    Ok(())
}

#[tokio::test]
async fn a_paused_cluster_gets_no_call_and_misses_nothing() -> Result<()> {
    let bench = bench().await?;
    let (stepper, cluster, timed) = (&bench.stepper, bench.registration().await?, bench.add("timed").await?);
    stepper.step(&timed).await?;
    assert!(stepper.ports.pause_cluster(&cluster, true).await?);
    stepper.ports.table.register(&cluster).await?;

    bench.add("new").await?;
    let record = stepper.ports.table.record(&timed).await?.context("no record")?;
    assert_eq!(bench.deliver(&[record.timer(), bench.change("new")]).await?, []);
    assert_eq!((bench.sweep_after(3_600).await?, stepper.proxy.take_calls().len()), (Vec::new(), 0));

    stepper.ports.pause_cluster(&cluster, false).await?;
    let sent = bench.sent();
    assert_eq!(woken(&sent), ["scan", "timed"]);
    assert_eq!(woken(&bench.deliver(&sent[..1]).await?), ["new"]);
    Ok(())
}

#[tokio::test]
async fn a_retry_waits_as_long_as_the_api_server_asks() -> Result<()> {
    let bench = bench().await?;
    let key = bench.add("throttled").await?;
    bench.stepper.proxy.spoil(|call| call.is_write().then_some(Fault::Throttle(900)));
    let stepped = bench.stepper.step(&key).await?;
    assert_eq!((stepped.next, stepped.timer), (Err("Too many requests".into()), Some(Duration::from_mins(15))));
    Ok(())
}

#[tokio::test]
async fn lost_credentials_or_rights_are_shown_with_their_fix_and_raise_the_alarm() -> Result<()> {
    for (code, fix) in [(401, "podless cluster add c"), (403, "podless cluster bootstrap c --reconcilers operations")] {
        let bench = bench().await?;
        let (key, ports) = (bench.add("locked-out").await?, &bench.stepper.ports);
        let unreachable = async || {
            anyhow::Ok(podless_core::engine::sweep(ports, &Settings::default(), &["operations"]).await?.unreachable)
        };
        // Being refused one thing is the object's own trouble.
        bench.stepper.proxy.spoil(move |call| call.is_write().then_some(Fault::Refuse(code)));
        assert!(!bench.stepper.step(&key).await?.published.iter().any(|sent| matches!(sent, Message::Scan { .. })));

        bench.stepper.proxy.spoil(move |call| (call.path != "/version" || code == 401).then_some(Fault::Refuse(code)));
        bench.deliver(&bench.stepper.step(&key).await?.published).await?;
        let problem = bench.health().await?.and_then(|health| health.problem).unwrap_or_default();
        assert!(problem.contains(fix), "{code}: {problem}");
        assert_eq!(unreachable().await?, 1);

        bench.stepper.proxy.mend();
        bench.stepper.scan().await?;
        assert_eq!((bench.health().await?.and_then(|health| health.problem), unreachable().await?), (None, 0));
    }
    Ok(())
}

#[tokio::test]
async fn the_version_is_asked_for_once_an_hour_even_if_it_is_refused() -> Result<()> {
    let bench = bench().await?;
    // With an interval, every scan writes its row.
    let settings = Settings::from_iter([("SCAN_INTERVAL", "20m")]);
    bench.stepper.ports.table.register(&Registration { settings, ..bench.registration().await? }).await?;
    let mut asked = Vec::new();
    for minute in (0..=100).step_by(20) {
        bench.stepper.scan().await?;
        asked.extend(bench.stepper.proxy.take_calls().iter().filter(|call| call.path == "/version").map(|_| minute));
        let health = bench.health().await?.context("not scanned")?;
        let version = health.kubernetes.and_then(|known| known.version);
        assert!(health.problem.is_none() && version.is_some_and(|it| it.starts_with("v1.")), "at minute {minute}");
        bench.stepper.proxy.spoil(|call| (call.path == "/version").then_some(Fault::Refuse(500)));
        bench.stepper.advance(Duration::from_mins(20));
    }
    assert_eq!(asked, [0, 60]);
    Ok(())
}
