//! Turns one message into at most one step.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use tracing::Instrument;

use crate::{
    Cluster, Error, Failure, Id, Key, Message, Next, Ports, Reconciler, Record, Settings, Step, Trigger, Versioned,
    Watch,
    cluster::Connections,
    delay,
    fleet::Registration,
    protocol::{self, Claim, Finished, Lease, Wake},
    settings::Timing,
    text::describe,
};

mod route;
mod scan;

/// How far the clocks of two hosts may differ without their steps overlapping.
const CLOCK_SKEW: Duration = Duration::from_secs(2);
/// Kept back from a step, for storing its result and arming its timer.
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// Runs one reconciler. It holds nothing between messages but connections, so any number may run side by side.
pub struct Engine {
    reconciler: Arc<dyn Reconciler>,
    ports: Ports,
    defaults: Settings,
    connections: Arc<Connections>,
}

/// One reconciler's view of one cluster, for the length of one message.
pub(crate) struct Scope {
    pub ports: Ports,
    pub settings: Settings,
    pub connections: Arc<Connections>,
    registration: Option<Registration>,
    watches: Arc<[Watch]>,
}

impl Scope {
    pub async fn open(&self) -> Result<Cluster, Error> {
        let cluster = self.registration.as_ref().ok_or(Error::NoCluster)?;
        let connection = self.connections.open(&cluster.name, &cluster.access, &self.ports).await?;
        Ok(Cluster::new(&cluster.name, connection, self.watches.clone()))
    }

    fn is_reconciled(&self, kind: &str) -> bool {
        self.watches.iter().any(|watch| watch.reconciled && watch.resource.kind == kind)
    }
}

impl Engine {
    pub fn new(reconciler: Arc<dyn Reconciler>, ports: Ports, defaults: Settings) -> Self {
        Self { reconciler, ports, defaults, connections: Arc::default() }
    }

    /// Handles one message and returns before `deadline`. By then the host must stop whatever is still running.
    ///
    /// A failed step is not an error here, since its retry is arranged. An error means that the message should be
    /// delivered again.
    pub async fn handle(&self, message: &Message, deadline: Timestamp) -> Result<(), Error> {
        let (reconciler, cluster) = match message {
            Message::Poke { key } | Message::Timer { key, .. } => (key.reconciler.as_str(), &key.cluster),
            Message::Scan { reconciler, cluster, .. } => (reconciler.as_str(), cluster),
            Message::Change(change) => (self.reconciler.name(), &change.cluster),
            Message::Request { reconciler, id, body } if reconciler == self.reconciler.name() => {
                let body = self.reconciler.answer(body, &self.ports, &self.defaults).await?;
                let reply = Message::Reply { reconciler: reconciler.clone(), id: id.clone(), body };
                return Ok(self.ports.waker.publish(&[reply]).await?);
            }
            Message::Request { .. } | Message::Reply { .. } => return Ok(()),
        };
        let Some(scope) = self.scope(reconciler, cluster).await? else {
            tracing::debug!(reconciler, cluster, "message dropped: the reconciler is not enabled for the cluster");
            return Ok(());
        };
        match message {
            Message::Poke { key } => self.wake(scope, key, Wake::Poke, deadline).await,
            Message::Timer { key, step } => self.wake(scope, key, Wake::Timer(step.clone()), deadline).await,
            Message::Scan { asked_at, .. } => self.scan(&scope, cluster, *asked_at, deadline).await,
            Message::Change(change) => match self.route(&scope, change).await? {
                Some(key) => self.wake(scope, &key, Wake::Poke, deadline).await,
                None => Ok(()),
            },
            Message::Request { .. } | Message::Reply { .. } => Ok(()),
        }
    }

    async fn scope(&self, reconciler: &str, cluster: &str) -> Result<Option<Scope>, Error> {
        if reconciler != self.reconciler.name() {
            return Ok(None);
        }
        let (registration, settings) = if cluster.is_empty() {
            (None, self.defaults.clone())
        } else {
            let registered = self.ports.table.cluster(cluster).await?;
            let Some(cluster) = registered.filter(|cluster| cluster.reconcilers.contains(reconciler)) else {
                return Ok(None);
            };
            let settings = self.defaults.with(&cluster.settings);
            (Some(cluster), settings)
        };
        let watches: Arc<[Watch]> = self.reconciler.watches(&settings).into();
        // Only a reconciler that watches nothing has keys outside the registered clusters.
        if registration.is_none() && !watches.is_empty() {
            return Ok(None);
        }
        Ok(Some(Scope {
            ports: self.ports.clone(),
            settings,
            connections: self.connections.clone(),
            registration,
            watches,
        }))
    }

    async fn wake(&self, scope: Scope, key: &Key, wake: Wake, deadline: Timestamp) -> Result<(), Error> {
        let table = &self.ports.table;
        let timing = Timing::from_settings(&scope.settings)?;
        let current = table.get::<Record>(&key.address()).await?;
        if let (Wake::Poke, Some(Versioned { value: record, .. })) = (&wake, &current)
            && record.is_backing_off(self.ports.now())
            && !has_news(&scope, record).await
        {
            tracing::debug!(%key, "poke dropped: the key is backing off and its inputs are unchanged");
            return Ok(());
        }

        let lease = Lease { step: Id::random(), until: delay::after(deadline, CLOCK_SKEW) };
        let mut why = Trigger::Change;
        let claim = |current: Option<&Record>| {
            if current.is_none_or(|record| record.step != lease.step) {
                why = protocol::trigger(current, &wake);
            }
            protocol::claim(current, key, &wake, &lease, self.ports.now())
        };
        match table.update_from(&key.address(), current, claim).await? {
            (Some(claimed), Claim::Won) => {
                let trigger = if wake == Wake::Poke { "poke" } else { "timer" };
                let span = tracing::info_span!("step", %key, id = %lease.step, trigger);
                self.run(claimed, why, scope, &timing, deadline).instrument(span).await
            }
            (_, claim) => {
                tracing::debug!(%key, ?claim, "no step");
                Ok(())
            }
        }
    }

    async fn run(
        &self,
        claimed: Versioned<Record>,
        trigger: Trigger,
        scope: Scope,
        timing: &Timing,
        deadline: Timestamp,
    ) -> Result<(), Error> {
        let started = self.ports.now();
        let allowed = working_time(started, deadline);
        let step = Step::new(claimed, trigger, scope, delay::after(started, allowed));
        let result = self.attempt(&step, allowed).await;
        let key = step.key.clone();
        let (stored, done, changes) = step.finish(result);
        log(&done, started, self.ports.now());

        let release = |current: Option<&Record>| protocol::release(current, &done, timing, self.ports.now());
        let (_, follow_up) = self.ports.table.update_from(&key.address(), Some(stored), release).await?;

        let mut messages: Vec<_> = changes.into_iter().map(Message::Change).collect();
        messages.extend(follow_up.poke.then(|| Message::Poke { key: key.clone() }));
        let arm = async {
            match follow_up.timer {
                Some(at) => self.ports.waker.arm(&key, &done.step, at).await,
                None => Ok(()),
            }
        };
        let (published, armed) = futures::join!(self.ports.waker.publish(&messages), arm);
        Ok(published.and(armed)?)
    }

    /// Runs the reconciler so that neither a hang nor a panic can keep the lease from being released.
    async fn attempt(&self, step: &Step, allowed: Duration) -> Result<Next, Failure> {
        match tokio::time::timeout(allowed, AssertUnwindSafe(self.reconciler.step(step)).catch_unwind()).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(Failure::new("the step panicked; the log has the message")),
            Err(_) => Err(Failure::new(format!("the step was stopped after {} s", allowed.as_secs()))),
        }
    }
}

fn working_time(now: Timestamp, deadline: Timestamp) -> Duration {
    let left = delay::until(now, deadline);
    left.saturating_sub(RELEASE_TIME.min(left / 5))
}

/// Whether a step now would read anything that the failed one did not.
async fn has_news(scope: &Scope, record: &Record) -> bool {
    let Some(inputs) = &record.inputs else {
        // The step could read nothing, so it wrote nothing, and this poke is no echo of it.
        return true;
    };
    let differs = async { Ok::<_, Error>(scope.open().await?.differs_from(inputs).await?) };
    differs.await.unwrap_or_else(|error| {
        tracing::warn!(key = %record.key, error = describe(&error), "inputs not checked; the retry stands");
        false
    })
}

fn log(done: &Finished, started: Timestamp, now: Timestamp) {
    let millis = u64::try_from(delay::until(started, now).as_millis()).unwrap_or(u64::MAX);
    let (state, detail) = (done.report.state.as_str(), done.report.detail.as_str());
    match &done.result {
        Ok(next) => tracing::info!(state, detail, ?next, %started, millis, "step finished"),
        Err(error) => tracing::warn!(state, %error, %started, millis, "step failed"),
    }
}
