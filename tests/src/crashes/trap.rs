//! Counts the engine's writes, whatever they go to, and spoils one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use podless_core::{
    Id, Key, Message, Ports, async_trait,
    ports::{Address, PortError, Row, Store, Waker},
};
use tokio::sync::Notify;

use crate::{Call, Fault};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    KilledBefore,
    KilledAfter,
    /// These two are for Kubernetes, Helm and HTTP. The simulation has the store's and the bus's errors.
    Refused,
    AppliedButRefused,
}

impl Mishap {
    pub const ALL: [Self; 4] = [Self::KilledBefore, Self::KilledAfter, Self::Refused, Self::AppliedButRefused];

    fn kills(self) -> bool {
        matches!(self, Self::KilledBefore | Self::KilledAfter)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// Counted among the writes that can have this mishap.
    pub write: usize,
    pub mishap: Mishap,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Writes {
    /// To the store and the bus.
    pub own: usize,
    pub outside: usize,
}

impl Writes {
    pub fn open_to(self, mishap: Mishap) -> usize {
        self.outside + if mishap.kills() { self.own } else { 0 }
    }
}

#[derive(Default)]
struct State {
    point: Option<Point>,
    writes: Writes,
    sprung: Option<String>,
}

#[derive(Default)]
pub struct Trap {
    state: Mutex<State>,
    /// The step has come to a halt at a write of its own, and waits to be killed.
    pub halted: Notify,
}

impl Trap {
    /// Starts counting afresh.
    pub fn set(&self, point: Option<Point>) {
        *self.state() = State { point, ..State::default() };
    }

    pub fn disarm(&self) {
        self.state().point = None;
    }

    pub fn writes(&self) -> Writes {
        self.state().writes
    }

    /// The write that was spoilt.
    pub fn sprung(&self) -> Option<String> {
        self.state().sprung.clone()
    }

    /// A rule for a proxy.
    pub fn rule(self: &Arc<Self>) -> impl FnMut(&Call) -> Option<Fault> + Send + 'static {
        let trap = self.clone();
        move |call| {
            let is_write = call.is_write() && !call.query.contains("dryRun");
            Some(match is_write.then(|| trap.meet(false, format!("{} {}", call.method, call.path)))?? {
                Mishap::KilledBefore => Fault::StallBefore,
                Mishap::KilledAfter => Fault::StallAfter,
                Mishap::Refused => Fault::Refuse(500),
                Mishap::AppliedButRefused => Fault::RefuseAfter(500),
            })
        }
    }

    fn meet(&self, own: bool, what: String) -> Option<Mishap> {
        let mut state = self.state();
        let before = state.writes;
        *(if own { &mut state.writes.own } else { &mut state.writes.outside }) += 1;
        let point = state
            .point
            .take_if(|point| (!own || point.mishap.kills()) && before.open_to(point.mishap) == point.write)?;
        state.sprung = Some(what);
        Some(point.mishap)
    }

    async fn guard<T>(&self, what: String, write: impl Future<Output = T>) -> T {
        match self.meet(true, what) {
            None => return write.await,
            Some(Mishap::KilledAfter) => drop(write.await),
            Some(_) => {}
        }
        self.halted.notify_one();
        std::future::pending().await
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A store and a waker whose writes go through the trap.
pub struct Trapped(pub Arc<Trap>, pub Ports);

#[async_trait]
impl Store for Trapped {
    async fn get(&self, address: &Address) -> Result<Option<Row>, PortError> {
        self.1.table.store().get(address).await
    }

    async fn put(&self, row: &Row, expected: Option<&str>) -> Result<bool, PortError> {
        self.0.guard(format!("put {}", row.address), self.1.table.store().put(row, expected)).await
    }

    async fn delete(&self, address: &Address, expected: &str) -> Result<bool, PortError> {
        self.0.guard(format!("delete {address}"), self.1.table.store().delete(address, expected)).await
    }

    async fn list(&self, partition: &str) -> Result<Vec<Row>, PortError> {
        self.1.table.store().list(partition).await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<Address>, PortError> {
        self.1.table.store().due(now).await
    }
}

#[async_trait]
impl Waker for Trapped {
    async fn publish(&self, messages: &[Message]) -> Result<(), PortError> {
        let Some(first) = messages.first() else { return Ok(()) };
        self.0.guard(format!("publish {first:?}"), self.1.waker.publish(messages)).await
    }

    async fn arm(&self, key: &Key, step: &Id, at: Timestamp) -> Result<(), PortError> {
        self.0.guard(format!("arm {key}"), self.1.waker.arm(key, step, at)).await
    }
}
