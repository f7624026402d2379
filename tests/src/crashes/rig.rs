//! The real engine, fed one message at a time. There are no watches: only scans tell it what others did.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use podless_core::{
    Message, Ports, Reconciler, Settings,
    engine::Engine,
    store::{Record, Table},
    util::delay,
};
use serde_json::{Value, json};

use super::{
    Story, Wish,
    trap::{Trap, Trapped},
};
use crate::{ControlPlane, Proxy, Stepper};

const STEP_TIMEOUT: Duration = Duration::from_mins(1);
/// Only decides how long a failing run takes.
const PATIENCE: Duration = Duration::from_secs(90);
/// A timer further off than this is a schedule, and no unfinished work.
const HORIZON: Duration = Duration::from_mins(30);

pub struct Rig {
    pub(super) trap: Arc<Trap>,
    /// For its clock, its proxy, and its ports, which go past the trap.
    pub stepper: Stepper,
    /// In front of a server other than Kubernetes.
    outside: Option<Proxy>,
    /// Each takes only the messages that are for its reconciler.
    engines: Vec<Engine>,
    trapped: Ports,
    /// A second reconciler, whose keys belong to no cluster.
    peer: Option<&'static str>,
    scope: (&'static str, String),
    settings: Settings,
    waiting: RefCell<Vec<(Message, Option<Timestamp>)>>,
}

impl Rig {
    pub async fn new<R: Reconciler>(
        reconciler: impl Fn() -> R,
        plane: &ControlPlane,
        cluster: &str,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        // Only the rig's own scans run, and no resync, so neither can hide a wake that was lost.
        let settings = [settings, &[("SCAN_INTERVAL", "off"), ("RESYNC_PERIOD", "1000y")]].concat();
        let (trap, stepper) = (Arc::<Trap>::default(), Stepper::new(reconciler(), plane, cluster, &settings).await?);
        stepper.proxy.spoil(trap.rule());
        let trapped = Arc::new(Trapped(trap.clone(), stepper.ports.clone()));
        let ports = Ports { table: Table::new(trapped.clone()), waker: trapped, ..stepper.ports.clone() };
        let settings: Settings = settings.into_iter().collect();
        let (scope, waiting) = ((reconciler().name(), cluster.into()), RefCell::default());
        let engine = Engine::new(Arc::new(reconciler()), ports.clone(), settings.clone());
        Ok(Self {
            trap,
            stepper,
            outside: None,
            engines: vec![engine],
            trapped: ports,
            peer: None,
            scope,
            settings,
            waiting,
        })
    }

    pub fn with_peer(mut self, peer: impl Reconciler) -> Self {
        self.peer = Some(peer.name());
        self.engines.push(Engine::new(Arc::new(peer), self.trapped.clone(), self.settings.clone()));
        self
    }

    pub fn with_outside(self, proxy: Proxy) -> Self {
        proxy.spoil(self.trap.rule());
        Self { outside: Some(proxy), ..self }
    }

    /// Works until the wish has come true and nothing is left to do, and returns the traces of that.
    ///
    /// They must be the `expected` ones, and another step of each key must write nothing.
    pub async fn settle(&self, story: &impl Story, wish: Wish, expected: Option<&Value>) -> Result<Value> {
        let (began, mut stable) = (Instant::now(), None);
        loop {
            self.work_a_little(story, usize::MAX).await?;
            let outcome = async {
                story.has(wish).await?;
                ensure!(self.next_wake().await?.is_none(), "work is left");
                let mut keys: Vec<_> = self
                    .records()
                    .await?
                    .into_iter()
                    .map(|record| (record.key.object.kind, record.condition.as_str()))
                    .collect();
                keys.sort();
                let traces = json!({"records": keys, "objects": story.traces().await?});
                // With nothing to compare with, it has to stay the same for a round.
                let reference = expected.cloned().or(stable.replace(traces.clone()));
                ensure!(Some(&traces) == reference.as_ref(), "it left\n{traces}\nand not\n{}", json!(reference));
                Ok(traces)
            };
            match outcome.await {
                Ok(traces) => return self.check_quiet(story).await.map(|()| traces),
                Err(error) if began.elapsed() > PATIENCE => {
                    let last: Vec<_> =
                        self.records().await?.into_iter().map(|record| (record.key.to_string(), record.last)).collect();
                    bail!("{error:#}\nThe last steps: {last:?}")
                }
                Err(_) => {}
            }
            // An object that was still being deleted may have swallowed the wish.
            story.ask(wish).await?;
            if !self.pass_time(story.has(wish).await.is_ok()).await? {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    /// Lets the others play, scans, and delivers at most so many of the messages that are due.
    pub async fn work_a_little(&self, story: &impl Story, most: usize) -> Result<()> {
        story.play_others().await?;
        if !self.scope.1.is_empty() {
            let keys = self.scan().await?.into_iter().filter(|key| story.owns(key));
            self.waiting.borrow_mut().extend(keys.map(|key| (Message::Poke { key }, None)));
        }
        for _ in 0..most.min(1_000) {
            let Some(message) = self.next_message() else { break };
            if !matches!(&message, Message::Poke { key } if !story.owns(key)) {
                self.deliver(&message).await?;
            }
        }
        Ok(())
    }

    async fn scan(&self) -> Result<Vec<podless_core::Key>> {
        self.waiting.borrow_mut().extend(self.stepper.sent.take());
        self.stepper.scan().await
    }

    fn next_message(&self) -> Option<Message> {
        let (mut waiting, now) = (self.waiting.borrow_mut(), self.stepper.ports.now());
        waiting.extend(self.stepper.sent.take());
        let due = waiting.iter().position(|(_, at)| at.is_none_or(|at| at <= now))?;
        Some(waiting.remove(due).0)
    }

    /// A message whose step is killed is not delivered again, which is the harder case.
    async fn deliver(&self, message: &Message) -> Result<()> {
        let outside = async {
            match &self.outside {
                Some(proxy) => proxy.stalled().await,
                None => std::future::pending().await,
            }
        };
        let handle = async {
            for engine in &self.engines {
                Box::pin(engine.handle(message, self.stepper.ports.now() + STEP_TIMEOUT)).await?;
            }
            Ok(())
        };
        tokio::select! {
            handled = handle => handled,
            () = self.trap.halted.notified() => Ok(()),
            () = self.stepper.proxy.stalled() => Ok(()),
            () = outside => Ok(()),
        }
    }

    async fn records(&self) -> Result<Vec<Record>> {
        let table = &self.stepper.ports.table;
        let mut records = table.records(self.scope.0, &self.scope.1).await?;
        if let Some(peer) = self.peer {
            records.extend(table.records(peer, "").await?);
        }
        Ok(records)
    }

    async fn next_wake(&self) -> Result<Option<Timestamp>> {
        Ok(self.next_time().await?.filter(|at| *at < self.stepper.ports.now() + HORIZON))
    }

    /// When a timer fires, or the sweep makes up for one that was never armed.
    async fn next_time(&self) -> Result<Option<Timestamp>> {
        let time = |record: Record| {
            let timer = record.timer();
            let is_armed = self.waiting.borrow().iter().any(|(message, _)| *message == timer);
            (if is_armed { record.due } else { record.sweep_at }).filter(|_| !record.settled)
        };
        Ok(self.records().await?.into_iter().filter_map(time).min())
    }

    /// Puts the clock forward to the next wake, if there is one. Once `done`, a schedule does not count.
    async fn pass_time(&self, done: bool) -> Result<bool> {
        let Some(at) = (if done { self.next_wake().await? } else { self.next_time().await? }) else { return Ok(false) };
        self.stepper.advance(delay::until(self.stepper.ports.now(), at));
        let running: Vec<_> = [self.scope.0].into_iter().chain(self.peer).collect();
        podless_core::engine::sweep(&self.stepper.ports, &self.settings, &running).await?;
        Ok(true)
    }

    async fn check_quiet(&self, story: &impl Story) -> Result<()> {
        self.trap.disarm();
        let before = self.trap.writes();
        self.stepper.proxy.take_calls();
        for record in self.records().await? {
            // Past the trap, so that these do not count among the flow's writes.
            self.stepper.handle(&Message::Poke { key: record.key }).await?;
        }
        let calls = self.stepper.proxy.take_calls();
        let written: Vec<_> = calls.iter().filter(|call| call.is_write()).collect();
        ensure!(self.trap.writes().outside == before.outside, "once settled it still wrote {written:?}");
        if !self.scope.1.is_empty() {
            let mut poked = self.scan().await?;
            poked.retain(|key| story.owns(key));
            ensure!(poked.is_empty(), "once settled a scan still pokes {poked:?}");
        }
        Ok(())
    }
}
