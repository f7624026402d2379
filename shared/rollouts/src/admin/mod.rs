//! What a person can do with a set. The commands only call this, and print.

use jiff::Timestamp;
use podless_core::{
    Ports,
    store::{Blobs, Record},
};
use podless_sets::{ROLLOUTS, RenderError, folder, set_key};
use serde_json::json;

use crate::stored::{Action, Head, Progress, State, Verb};

mod changes;
mod compare;
mod fleet;
mod freeze;
mod inventory;
mod plan;
mod questions;
mod removal;
mod start;
mod status;
mod together;
mod undo;

pub use compare::{Comparison, Likeness};
pub use fleet::fleet;
pub use inventory::{Catalogue, Holding, Inventory, MANIFESTS, Versions};
pub use plan::{Group, Plan, PlanOptions, PlannedCluster, PlannedWave, plan};
pub(crate) use removal::drop_unneeded;
pub use start::{Applied, apply};
pub use status::{ClusterStatus, Listed, Status, WaveStatus, next_command};
pub use undo::UndoPreview;

/// They are kept in the set's record.
const MAX_ACTIONS: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no set yet; `podless apply -f FILE` makes one")]
    NoSet,
    #[error("there is no set {0:?}; the sets are: {1}")]
    UnknownSet(String, String),
    #[error("name one of the sets: {0}")]
    SeveralSets(String),
    #[error("someone else has just started rollout {0}, so nothing was changed; `podless rollout status` shows it")]
    Raced(u64),
    #[error("add-on {addon} on cluster {cluster}")]
    Render { addon: String, cluster: String, source: RenderError },
    #[error("cluster {0} is in no wave")]
    NoWave(String),
    #[error("no rollout before {0} is complete, so there is nothing to go back to")]
    NothingToUndo(u64),
    #[error(
        "rollout {0} is not among the complete ones of `podless rollout list`, and an undo has no soak to prove it"
    )]
    NotComplete(u64),
    #[error("rollout {number} has no wave {name:?} that needs approval{others}")]
    UnknownWave { number: u64, name: String, others: String },
    #[error("cluster {0:?} is not registered for packages")]
    NotRegistered(String),
    #[error("rollout {0} has no cluster {1:?}")]
    UnknownCluster(u64, String),
    #[error("rollout {0} has had {MAX_ACTIONS} approvals, pauses and skips; apply the file again")]
    TooManyActions(u64),
    #[error(transparent)]
    Core(#[from] podless_core::Error),
}

/// A set, as its record was when it was read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    pub name: String,
    pub head: Head,
    /// It is still about the rollout before, until a step has seen the head.
    pub progress: Progress,
    /// No step has seen the last request yet, or one is running or due.
    pub is_busy: bool,
    /// `podless pause` has stopped its steps.
    pub is_stopped: bool,
    /// Why its last step failed.
    pub error: Option<String>,
    /// When that step ended. Only steps write its clusters' rows.
    pub last_step: Option<Timestamp>,
}

impl Set {
    pub async fn read(ports: &Ports, name: &str) -> Result<Option<Self>, Error> {
        Ok(ports.table.record(&set_key(name)).await?.map(|record| Self::of(&record, ports)).transpose()?.flatten())
    }

    /// A record that cannot be read is an error, and never one set fewer.
    pub async fn all(ports: &Ports) -> Result<Vec<Self>, Error> {
        let mut sets = Vec::new();
        for record in ports.table.all_records(ROLLOUTS, "").await? {
            sets.extend(Self::of(&record.map_err(podless_core::Error::from)?, ports)?);
        }
        Ok(sets)
    }

    /// The set of that name, or else the only one.
    pub async fn choose(ports: &Ports, name: Option<&str>) -> Result<Self, Error> {
        let mut sets = Self::all(ports).await?;
        let names = sets.iter().map(|set| set.name.as_str()).collect::<Vec<_>>().join(", ");
        match (name, sets.len()) {
            (_, 0) => Err(Error::NoSet),
            (None, 1) => Ok(sets.remove(0)),
            (None, _) => Err(Error::SeveralSets(names)),
            (Some(name), _) => {
                sets.into_iter().find(|set| set.name == name).ok_or(Error::UnknownSet(name.into(), names))
            }
        }
    }

    fn of(record: &Record, ports: &Ports) -> Result<Option<Self>, podless_core::Error> {
        let Some(head) = Head::of(&record.request)? else { return Ok(None) };
        let is_due = record.due.is_some_and(|due| due <= ports.now());
        Ok(Some(Self {
            name: record.key.object.name.clone(),
            head,
            progress: Progress::of(record)?,
            is_busy: record.has_open_request() || record.lease_until.is_some() || is_due,
            is_stopped: record.paused,
            error: record.last.as_ref().and_then(|last| last.error.clone()),
            last_step: record.last.as_ref().map(|last| last.at),
        }))
    }

    pub fn number(&self) -> u64 {
        self.head.rollout.number
    }

    /// Where the rollout of that number stands, or how it ended.
    pub fn state_of(&self, number: u64) -> State {
        match self.progress.outcomes.get(&number) {
            Some(outcome) => *outcome,
            None if number < self.number() => State::Superseded,
            None if self.is_stopped => State::Paused,
            None if number == self.progress.number => self.progress.state,
            None => State::Progressing,
        }
    }

    /// Records an approval, a pause, a resume or a skip. It counts for the rollout that was read, and no later one.
    pub async fn act(&self, ports: &Ports, verb: Verb, by: &str) -> Result<(), Error> {
        let (status, number) = (self.status(ports).await?, self.number());
        match &verb {
            Verb::Approve { wave } if !status.waves.iter().any(|it| it.approve && it.name == *wave) => {
                let names: Vec<_> = status.waves.iter().filter(|it| it.approve).map(|it| it.name.as_str()).collect();
                let others = if names.is_empty() { String::new() } else { format!("; these do: {}", names.join(", ")) };
                return Err(Error::UnknownWave { number, name: wave.clone(), others });
            }
            Verb::Skip { cluster } if !status.clusters().any(|it| it.name == *cluster) => {
                return Err(Error::UnknownCluster(number, cluster.clone()));
            }
            _ => {}
        }
        let action = Action { verb, by: by.into(), at: ports.now() };
        let add = |record: &Record| {
            let mut head = Head::of(&record.request)?.ok_or(Error::NoSet)?;
            if head.rollout != self.head.rollout {
                return Err(Error::Raced(head.rollout.number));
            } else if head.actions.len() >= MAX_ACTIONS {
                return Err(Error::TooManyActions(number));
            }
            // A write that seemed to fail may have been applied.
            head.actions.extend((!head.actions.contains(&action)).then(|| action.clone()));
            Ok(json!(head))
        };
        ports.request(&set_key(&self.name), add).await?.map(drop)
    }

    fn blobs(&self, ports: &Ports) -> Blobs {
        ports.table.blobs(&folder(&self.name))
    }
}
