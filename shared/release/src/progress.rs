//! How far an attempt has come. It is kept in an annotation of the release's record, and so is a stored format.
//!
//! Helm drops annotations whenever it writes a record. So a pending record that has this one is podless's own.

use jiff::Timestamp;
use podless_core::{Id, ObjectRef};
use podless_helm::{
    hook::{Event, Phase},
    records::{Revision, Status},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The API group of an object, and the rest of its identity.
pub type Key = (String, ObjectRef);

pub(crate) const ANNOTATION: &str = "packages.eks.amazonaws.com/progress";
/// On the record of a revision that has dropped objects without deleting them. It lists their kinds and names.
pub const DROPPED: &str = "packages.eks.amazonaws.com/dropped";
/// On each hook's object, with the attempt's id and the hook's place in it.
pub(crate) const ATTEMPT: &str = "packages.eks.amazonaws.com/attempt";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    Install,
    Upgrade,
    Rollback,
    Test,
    Uninstall,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Progress {
    /// Each hook that the attempt creates carries it.
    pub(crate) id: String,
    pub verb: Verb,
    #[serde(default)]
    pub(crate) runs: Vec<HookRun>,
    /// Every object has been written or deleted, and only the hooks that follow are left.
    #[serde(default)]
    pub(crate) is_applied: bool,
    /// Some object could only be written client-side, which real Helm must know for its own upgrades.
    #[serde(default)]
    pub(crate) is_client_side: bool,
    /// When the attempt first had to wait for something other than a hook, at the point where it is now.
    pub(crate) waiting_since: Option<Timestamp>,
    /// The hook that is running has passed its timeout, so a new spec need not wait for it, whatever timeout that has.
    #[serde(default)]
    pub(crate) is_overdue: bool,
    /// The kinds and names of objects that failed attempts made. Their own records may be pruned before one succeeds.
    #[serde(default)]
    pub(crate) leftovers: Vec<Value>,
    #[serde(default)]
    pub(crate) has_failed: bool,
    /// For an uninstall of a deployed revision: that revision's description, in case the uninstall is called off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deployed_as: Option<String>,
    /// The objects of other releases that the attempt may take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub yielded: Vec<Key>,
    /// The kinds and names of the objects whose deletion is deferred.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) dropped: Vec<Value>,
}

/// Which object of which of the record's hooks runs, for which event. A hook that is a list has several objects.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HookId {
    pub event: Event,
    pub hook: usize,
    pub item: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HookRun {
    #[serde(flatten)]
    pub id: HookId,
    pub phase: Phase,
    pub started: Timestamp,
    pub completed: Option<Timestamp>,
    /// A Helm that was killed began it, so its object carries no attempt's id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inherited: bool,
}

impl Verb {
    /// The events whose hooks run before the objects are written, and after.
    pub fn events(self) -> (Event, Option<Event>) {
        match self {
            Self::Install => (Event::PreInstall, Some(Event::PostInstall)),
            Self::Upgrade => (Event::PreUpgrade, Some(Event::PostUpgrade)),
            Self::Rollback => (Event::PreRollback, Some(Event::PostRollback)),
            Self::Uninstall => (Event::PreDelete, Some(Event::PostDelete)),
            Self::Test => (Event::Test, None),
        }
    }

    /// The status of the record while the attempt lasts.
    pub(crate) fn status(self) -> Status {
        match self {
            Self::Install => Status::PendingInstall,
            Self::Upgrade => Status::PendingUpgrade,
            Self::Rollback => Status::PendingRollback,
            Self::Uninstall => Status::Uninstalling,
            Self::Test => Status::Deployed,
        }
    }

    /// Whether it makes a revision. A test and an uninstall work on the newest one.
    pub fn makes_revision(self) -> bool {
        self.status().is_pending()
    }

    /// How its errors begin.
    pub fn doing(self) -> &'static str {
        match self {
            Self::Install => "installing",
            Self::Upgrade => "upgrading",
            Self::Rollback => "rolling back",
            Self::Test => "testing",
            Self::Uninstall => "uninstalling",
        }
    }
}

impl Progress {
    pub(crate) fn new(verb: Verb) -> Self {
        Self {
            id: Id::random().to_string(),
            verb,
            runs: Vec::new(),
            is_applied: false,
            is_client_side: false,
            waiting_since: None,
            is_overdue: false,
            leftovers: Vec::new(),
            has_failed: false,
            deployed_as: None,
            yielded: Vec::new(),
            dropped: Vec::new(),
        }
    }

    /// The progress of podless's last attempt on this revision, unless that succeeded.
    pub(crate) fn of(revision: &Revision) -> Option<Self> {
        serde_json::from_str(revision.annotation(ANNOTATION)?).ok()
    }

    /// The progress of podless's attempt on this revision, if that has not ended yet.
    pub fn open_on(revision: &Revision) -> Option<Self> {
        Self::of(revision).filter(|progress| !progress.has_failed && progress.verb.status() == revision.status())
    }

    /// Whether podless, and not Helm, has last worked on this revision without finishing.
    pub fn is_on(revision: &Revision) -> bool {
        revision.annotation(ANNOTATION).is_some()
    }

    pub(crate) fn run(&self, id: HookId) -> Option<&HookRun> {
        self.runs.iter().find(|run| run.id == id)
    }

    pub(crate) fn note(&mut self, run: HookRun) {
        self.runs.retain(|earlier| earlier.id != run.id);
        self.runs.push(run);
        self.waiting_since = None;
    }

    /// What the object of this hook carries. It fits a label's value.
    pub(crate) fn token(&self, HookId { event, hook, item }: HookId) -> String {
        format!("{}.{event}.{hook}.{item}", self.id)
    }

    pub(crate) fn to_annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// The objects that a revision has dropped, and that are not deleted yet.
pub(crate) fn dropped_by(revision: &Revision) -> Vec<Value> {
    revision.annotation(DROPPED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
