//! What a cluster has had of a set. An undo goes by it, and not by what the rollouts meant the cluster to have.

use podless_sets::{Lineup, Order};
use serde::{Deserialize, Serialize};

/// This much of a digest tells the specs of one cluster apart.
const DIGEST_LENGTH: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Past {
    /// The last rollout that has sent it an update.
    pub touched: u64,
    /// The last rollout in which it was skipped.
    pub skipped: u64,
    /// What it had when it was last done.
    pub good: Option<Good>,
    /// What it had in good order before the rollouts that an undo would take back.
    pub before: Option<Good>,
    /// A hot fix has come after an unfinished rollout, so it has more than `good`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// The add-ons whose last update has failed. A cluster stops saying so once they are left over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<String>,
    /// The start of the digest of each set of specs that it has been done with, oldest first.
    pub ran: Vec<String>,
    /// The updates that were sent since its last answer.
    pub unanswered: Vec<Order>,
    /// The row was written before it had a past, so nothing is known of the rollouts up to this one.
    pub unknown_until: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Good {
    pub rollout: u64,
    pub lineup: Lineup,
    /// Those of the lineup that were left over.
    pub left_over: Vec<String>,
    /// Read it through [`Good::proven`]. It is absent unless it differs from the lineup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven: Option<Lineup>,
}

impl Good {
    /// The lineup, but an add-on that was left over after it had failed is as it last ran, or absent if it never did.
    pub fn proven(&self) -> &Lineup {
        self.proven.as_ref().unwrap_or(&self.lineup)
    }
}

pub(super) fn short(specs: &str) -> String {
    specs.chars().take(DIGEST_LENGTH).collect()
}

impl Past {
    pub fn has_run(&self, specs: &str) -> bool {
        self.ran.contains(&short(specs))
    }

    /// Whether an undo of all that came after this rollout has nothing to take back.
    pub fn is_untouched_since(&self, since: u64) -> bool {
        self.touched <= since && !self.is_interrupted
    }

    /// What an undo of all that came after this rollout gives it, if that is known.
    pub fn as_of(&self, since: Option<u64>) -> Option<&Good> {
        self.good.as_ref().filter(|good| Some(good.rollout) <= since).or(self.before.as_ref())
    }
}
