//! The embedded engine: what Lambda, the bus and the schedule do for the deployed one.

use std::{collections::BTreeMap, convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use futures::StreamExt;
use podless_core::{
    Error, Ports, Reconciler, Setting, Settings,
    cluster::Connection,
    engine::{Engine, protocol},
    ports::{Address, PortError},
    settings::{Declared, duration},
    store::{Access, Edit, Record, Registration, Stored, Table},
    util::{delay, text::describe},
};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::JoinSet, time::MissedTickBehavior};

use crate::{Lane, Queue, Sqlite, StateDir, StateError, lock::Lock, watch::watch_others};

/// How soon the engine notices what a command has published or registered.
const MAIL_INTERVAL: Duration = Duration::from_millis(200);
/// How long watches keep one connection, whose credentials may expire and whose CA may be rotated.
const WATCH_RENEWAL: Duration = Duration::from_mins(10);
const WATCH_RETRY: Duration = Duration::from_mins(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const SCAN_WORKERS: usize = 4;

const STEP_TIMEOUT: Setting<Duration> = Setting::new("STEP_TIMEOUT", "5m", duration, "How long one step may take");
const SWEEP_INTERVAL: Setting<Duration> =
    Setting::new("SWEEP_INTERVAL", "1m", duration, "The time between sweeps, and so between scans");

/// The settings that take the place of a stack's function timeout and schedule.
pub const HOST_SETTINGS: &[&dyn Declared] = &[&STEP_TIMEOUT, &SWEEP_INTERVAL];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Options {
    /// The defaults, which each cluster's own settings override.
    pub settings: Settings,
    pub secrets: Option<PathBuf>,
    /// Steps at once, for each reconciler.
    pub concurrency: usize,
    /// The cluster that it was started for.
    #[serde(default)]
    pub cluster: String,
}

impl Options {
    fn locate() -> Address {
        Address { partition: "engine".into(), name: "options".into() }
    }

    /// Those of the engine that runs on this table, or ran last, so that a command can judge a request as it would.
    pub async fn last_used(table: &Table) -> Result<Self, Error> {
        Ok(table.get(&Self::locate()).await?.map(|row| row.value).unwrap_or_default())
    }
}

impl Stored for Options {
    fn address(&self) -> Address {
        Self::locate()
    }
}

pub struct Host {
    reconcilers: Vec<Arc<dyn Reconciler>>,
    options: Options,
    ports: Ports,
    queue: Arc<Queue>,
    database: Sqlite,
    lock: Lock,
    description: String,
}

impl Host {
    /// Locks the state folder, and stores the options for commands to find.
    pub async fn new(
        state: &StateDir,
        reconcilers: Vec<Arc<dyn Reconciler>>,
        options: Options,
    ) -> Result<Self, StateError> {
        let host = Self::for_command(state, reconcilers, options)?;
        host.ports.table.put(&host.options).await?;
        Ok(host)
    }

    /// For a command that runs the engine only until its own work is done. It leaves the stored options alone.
    pub fn for_command(
        state: &StateDir,
        reconcilers: Vec<Arc<dyn Reconciler>>,
        options: Options,
    ) -> Result<Self, StateError> {
        let lock = state.lock()?;
        let queue = Arc::new(Queue::new(reconcilers.iter().map(|reconciler| reconciler.name())));
        let ports = Ports { waker: queue.clone(), ..state.ports(options.secrets.clone()) };
        Ok(Self {
            reconcilers,
            options,
            ports,
            queue,
            database: state.database.clone(),
            lock,
            description: state.describe_engine(),
        })
    }

    /// Lets the caller add the ports that lead to AWS.
    pub fn with_ports(self, add: impl FnOnce(Ports) -> Ports) -> Self {
        Self { ports: add(self.ports), ..self }
    }

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Serves every registered cluster until `work` ends, and then lets the running steps finish.
    ///
    /// Dropping the future stops them at once.
    pub async fn run_during<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.resume().await?;
        let (stop, stopped) = watch::channel(());
        let workers = self.start_workers(self.options.settings.get(&STEP_TIMEOUT)?, &stopped);
        let done = tokio::select! {
            done = work => done,
            failed = self.upkeep() => match failed? {},
        };
        drop(stop);
        workers.join_all().await;
        Ok(done)
    }

    async fn upkeep(&self) -> Result<Infallible, Error> {
        let mut watched = BTreeMap::new();
        let running: Vec<_> = self.reconcilers.iter().map(|reconciler| reconciler.name()).collect();
        let (mut mail, mut sweeps) = (interval(MAIL_INTERVAL), interval(self.options.settings.get(&SWEEP_INTERVAL)?));
        let mut reports = interval(REPORT_INTERVAL);
        loop {
            let result = tokio::select! {
                _ = reports.tick() => self.report(),
                _ = mail.tick() => self.collect_mail(&mut watched).await,
                _ = sweeps.tick() => podless_core::engine::sweep(&self.ports, &self.options.settings, &running).await.map(drop),
            };
            if let Err(error) = result {
                tracing::error!(error = describe(&error), "the engine's upkeep failed; it will try again");
            }
        }
    }

    fn report(&self) -> Result<(), Error> {
        Ok(self
            .lock
            .report(&self.database.trouble())
            .map_err(|error| PortError::new("writing the lock file", error))?)
    }

    /// The lock proves that no earlier engine is alive, so its leases are void, and its timers died with it.
    async fn resume(&self) -> Result<(), Error> {
        let table = &self.ports.table;
        let clusters = table.clusters().await?;
        for reconciler in &self.reconcilers {
            for cluster in clusters.iter().map(|cluster| cluster.name.as_str()).chain([""]) {
                for record in table.records(reconciler.name(), cluster).await? {
                    let now = self.ports.now();
                    let due = if record.lease_until.is_some() {
                        let void = |current: Option<&Record>| {
                            (
                                current
                                    .map_or(Edit::Keep, |record| Edit::Put(protocol::void_lease(record.clone(), now))),
                                (),
                            )
                        };
                        table.update(&record.address(), void).await?;
                        Some(now)
                    } else {
                        record.due.filter(|due| !record.settled || *due <= now)
                    };
                    if let Some(due) = due {
                        self.ports.waker.arm(&record.key, &record.step, due).await?;
                    }
                }
            }
        }
        Ok(())
    }

    fn start_workers(&self, timeout: Duration, stopped: &watch::Receiver<()>) -> JoinSet<()> {
        let mut workers = JoinSet::new();
        for reconciler in &self.reconcilers {
            let engine = Engine::new(reconciler.clone(), self.ports.clone(), self.options.settings.clone());
            let engine = Arc::new(engine.claiming_as(&self.description));
            let inboxes = std::iter::repeat_n(self.queue.inbox(reconciler.name()), self.options.concurrency);
            let scans = std::iter::repeat_n(self.queue.scans(reconciler.name()), SCAN_WORKERS);
            for lane in inboxes.chain(scans).flatten() {
                workers.spawn(work(engine.clone(), lane, timeout, stopped.clone()));
            }
        }
        workers
    }

    /// Passes on what commands have published, and keeps one set of watches on each registered cluster.
    async fn collect_mail(&self, watched: &mut BTreeMap<String, (Registration, JoinSet<()>)>) -> Result<(), Error> {
        self.ports.waker.publish(&self.database.take_mail().await?).await?;
        let clusters = self.ports.table.clusters().await?;
        let mut before = std::mem::take(watched);
        for cluster in clusters {
            let kept = before.remove(&cluster.name).filter(|(registration, _)| *registration == cluster);
            let tasks = kept.map_or_else(|| self.start_watches(&cluster), |(_, tasks)| tasks);
            watched.insert(cluster.name.clone(), (cluster, tasks));
        }
        for cluster in before.keys() {
            tracing::warn!(cluster, "the cluster is no longer registered, so nothing is done there");
        }
        Ok(())
    }

    fn start_watches(&self, cluster: &Registration) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for reconciler in self.reconcilers.iter().filter(|reconciler| cluster.reconcilers.contains(reconciler.name())) {
            let watches = reconciler.watches(&self.options.settings.with(&cluster.settings));
            if watches.is_empty() {
                continue;
            }
            let (name, cluster, ports, queue) =
                (reconciler.name(), cluster.clone(), self.ports.clone(), self.queue.clone());
            tasks.spawn(async move {
                // A person's own kubeconfig renews its credentials by itself.
                let lifetime = if matches!(cluster.access, Access::Files { .. } | Access::Plugin { .. }) {
                    Duration::MAX
                } else {
                    WATCH_RENEWAL
                };
                loop {
                    match Connection::open(&cluster.access.used_by(name), &ports).await {
                        Ok(connection) => {
                            let messages = watch_others(&queue, &connection, &cluster.name, name, watches.clone());
                            let mut messages = std::pin::pin!(messages.take_until(tokio::time::sleep(lifetime)));
                            while let Some(message) = messages.next().await {
                                queue.send_to(name, &message);
                            }
                        }
                        Err(error) => {
                            tracing::warn!(
                                cluster = cluster.name,
                                error = describe(&error),
                                "not watched; scans carry on"
                            );
                            tokio::time::sleep(WATCH_RETRY).await;
                        }
                    }
                }
            });
        }
        tasks
    }
}

async fn work(engine: Arc<Engine>, lane: Arc<Lane>, timeout: Duration, mut stopped: watch::Receiver<()>) {
    loop {
        let message = tokio::select! {
            biased;
            _ = stopped.changed() => return,
            message = lane.next() => message,
        };
        if let Err(error) = engine.handle(&message, delay::after(jiff::Timestamp::now(), timeout)).await {
            tracing::error!(?message, error = describe(&error), "message not handled; a scan or sweep makes up for it");
        }
    }
}

fn interval(period: Duration) -> tokio::time::Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
