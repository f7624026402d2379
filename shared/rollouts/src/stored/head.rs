//! What people have asked of a set.

use std::collections::BTreeSet;

use jiff::Timestamp;
use podless_core::{Error, store::Request};
use serde::{Deserialize, Serialize};

use super::{Reference, Rollout};

/// The document in the set's record. Replacing it is what starts a rollout, so only one of two applies can win.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub rollout: Reference,
    /// Those about this rollout, oldest first.
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    #[serde(flatten)]
    pub verb: Verb,
    pub by: String,
    pub at: Timestamp,
    /// For an approval: the digest of the change list that it is for. One without it is for all of its wave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covers: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Verb {
    /// Any but the first has the failed clusters tried again.
    Apply,
    Undo {
        to: u64,
    },
    Approve {
        wave: String,
    },
    Pause,
    Resume,
    Skip {
        cluster: String,
    },
    SkipSoak {
        wave: String,
    },
}

/// The rollouts before one, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Log {
    pub earlier: Vec<Summary>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub rollout: Reference,
    pub changes: String,
    #[serde(default, rename = "changeList", skip_serializing_if = "Option::is_none")]
    pub change_list: Option<String>,
    pub commit: Option<String>,
    pub actions: Vec<Action>,
}

impl Head {
    /// `None` if nothing was ever applied.
    pub fn of(request: &Request) -> Result<Option<Self>, Error> {
        Option::deserialize(&request.document).map_err(|error| Error::Memo(format!("the set's request: {error}")))
    }

    pub fn is_approved(&self, name: &str) -> bool {
        self.approvals(name).next().is_some()
    }

    pub fn approvals(&self, name: &str) -> impl Iterator<Item = &Action> {
        self.actions.iter().filter(move |action| matches!(&action.verb, Verb::Approve { wave } if wave == name))
    }

    /// Whether a person has asked for a pause, even if no step has taken that in yet.
    pub fn is_paused(&self) -> bool {
        let last = self.actions.iter().rfind(|action| matches!(action.verb, Verb::Pause | Verb::Resume));
        last.is_some_and(|action| action.verb == Verb::Pause)
    }

    pub fn skipped(&self) -> BTreeSet<&str> {
        self.actions.iter().filter_map(Action::skipped).collect()
    }
}

impl Summary {
    pub fn of(rollout: &Rollout, head: &Head) -> Self {
        Self {
            rollout: head.rollout.clone(),
            changes: rollout.changes.clone(),
            change_list: rollout.change_list.clone(),
            commit: rollout.commit.clone(),
            actions: head.actions.clone(),
        }
    }
}

impl Action {
    pub fn skipped(&self) -> Option<&str> {
        if let Verb::Skip { cluster } = &self.verb { Some(cluster) } else { None }
    }
}
