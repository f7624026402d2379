//! What is stored for each key. The record is the truth; messages are only hints.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Condition, Edit, Error, Id, Inputs, Key, Message, Next, Ports, Report, Stored, Table, ports::Address, protocol,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools, reason = "each is set and cleared without regard to the others")]
pub struct Record {
    pub key: Key,
    /// The running step, or else the last one. Only a timer that carries this id is live.
    pub step: Id,
    /// Set while a step runs, and still set if that step was killed.
    pub lease_until: Option<Timestamp>,
    /// Something asked for a step after the running one began.
    pub dirty: bool,
    /// When the next step should run.
    pub due: Option<Timestamp>,
    /// No timer is armed, and `due` is only the resync.
    #[serde(default)]
    pub settled: bool,
    /// When the sweep takes the timer for lost.
    pub sweep_at: Option<Timestamp>,
    /// How often the sweep has re-sent the timer.
    pub resends: u32,
    /// Failed steps in a row.
    pub failures: u32,
    /// Steps in a row that were followed by another at once, or that wrote again right after the last.
    pub streak: u32,
    /// What the last step read; `None` if it could read nothing.
    pub inputs: Option<Inputs>,
    /// The reconciler's private state.
    pub memo: Value,
    pub request: Request,
    /// The number of the last request that a finished step has seen.
    pub answered: u64,
    pub last: Option<Outcome>,
    #[serde(default)]
    pub condition: Condition,
    /// The bus may last have been told something other than `condition`.
    #[serde(default)]
    pub unannounced: bool,
    /// No step runs.
    #[serde(default)]
    pub paused: bool,
    /// When podless first met the object.
    #[serde(default)]
    pub first_step: Option<Timestamp>,
}

/// What a person or another service asked for. Steps read it and never write it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Rises with every request; 0 before the first.
    pub number: u64,
    /// Null for a plain wake. A record that has a document is never dropped.
    pub document: Value,
}

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub at: Timestamp,
    #[serde(flatten)]
    pub report: Report,
    /// `None` after a failure.
    pub next: Option<Next>,
    pub error: Option<String>,
}

/// Why a step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Trigger {
    /// The object is new, or something that it read may have changed.
    Change,
    /// A person or another service asked, as with `podless wake`.
    Request,
    /// The last step asked for this one.
    Timer,
    /// The last step failed.
    Retry,
    /// The last step was killed.
    Takeover,
    /// The object had been settled for the resync period.
    Resync,
}

impl Record {
    pub fn new(key: Key) -> Self {
        Self {
            key,
            step: Id::random(),
            lease_until: None,
            dirty: false,
            due: None,
            settled: false,
            sweep_at: None,
            resends: 0,
            failures: 0,
            streak: 0,
            inputs: None,
            memo: Value::Null,
            request: Request::default(),
            answered: 0,
            last: None,
            condition: Condition::Working,
            unannounced: false,
            paused: false,
            first_step: None,
        }
    }

    pub fn is_leased(&self, now: Timestamp) -> bool {
        self.lease_until.is_some_and(|until| now < until)
    }

    pub fn has_open_request(&self) -> bool {
        self.request.number > self.answered
    }

    pub fn is_backing_off(&self, now: Timestamp) -> bool {
        self.failures > 0
            && self.lease_until.is_none()
            && !self.has_open_request()
            && self.due.is_some_and(|due| now < due)
    }

    /// Whether it waits for a timer that an outage or a pause may have swallowed, or for a retry.
    pub(crate) fn is_held_up(&self, now: Timestamp) -> bool {
        !self.paused && !self.is_leased(now) && self.due.is_some_and(|due| due <= now || self.failures > 0)
    }
}

pub(crate) fn partition(reconciler: &str, cluster: &str) -> String {
    format!("record/{reconciler}/{cluster}")
}

impl Key {
    /// Where this key's record lives.
    pub fn address(&self) -> Address {
        Address { partition: partition(&self.reconciler, &self.cluster), name: self.object.to_string() }
    }
}

impl Stored for Record {
    fn address(&self) -> Address {
        self.key.address()
    }

    fn sweep_at(&self) -> Option<Timestamp> {
        self.sweep_at.filter(|_| !self.paused)
    }
}

impl Table {
    pub async fn record(&self, key: &Key) -> Result<Option<Record>, Error> {
        Ok(self.get(&key.address()).await?.map(|row| row.value))
    }

    pub async fn records(&self, reconciler: &str, cluster: &str) -> Result<Vec<Record>, Error> {
        self.list(&partition(reconciler, cluster)).await
    }
}

impl Ports {
    /// Asks for a step now, even during backoff. Returns the request's number.
    pub async fn wake(&self, key: &Key) -> Result<u64, Error> {
        let same_document = |record: &Record| Ok::<_, std::convert::Infallible>(record.request.document.clone());
        let Ok(number) = self.request(key, same_document).await?;
        Ok(number)
    }

    /// Pauses a key that has a record, or resumes it with a wake. Returns whether that changed anything.
    ///
    /// A step that is running goes on to its end.
    pub async fn pause(&self, key: &Key, paused: bool) -> Result<bool, Error> {
        let decide = |current: Option<&Record>| match current.filter(|record| record.paused != paused) {
            Some(record) => (Edit::Put(protocol::pause(record.clone(), paused, self.now())), true),
            None => (Edit::Keep, false),
        };
        let changed = self.table.update(&key.address(), decide).await?;
        if changed && !paused {
            self.poke(key).await;
        }
        Ok(changed)
    }

    /// Stores the document that `make` derives from the key's record, and pokes the key.
    ///
    /// Returns the request's number, or the refusal of `make`, in which case nothing is stored. `make` may be called
    /// more than once. Once this returns a number a step will see the request, even if the poke is lost.
    pub async fn request<E: Send>(
        &self,
        key: &Key,
        mut make: impl FnMut(&Record) -> Result<Value, E> + Send,
    ) -> Result<Result<u64, E>, Error> {
        let decide = |current: Option<&Record>| {
            let record = current.cloned().unwrap_or_else(|| Record::new(key.clone()));
            match make(&record) {
                Ok(document) => {
                    let record = protocol::request(record, document, self.now());
                    let number = record.request.number;
                    (Edit::Put(record), Ok(number))
                }
                Err(refusal) => (Edit::Keep, Err(refusal)),
            }
        };
        let number = self.table.update(&key.address(), decide).await?;
        if number.is_ok() {
            self.poke(key).await;
        }
        Ok(number)
    }

    async fn poke(&self, key: &Key) {
        if let Err(error) = self.waker.publish(&[Message::Poke { key: key.clone() }]).await {
            tracing::warn!(%key, error = crate::text::describe(&error), "request stored; it waits for the next sweep");
        }
    }
}
