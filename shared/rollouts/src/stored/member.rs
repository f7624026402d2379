//! Where one cluster stands with one set. It is a row of its own, so a report costs the same in any fleet.

use std::collections::BTreeMap;

use podless_core::{
    Error,
    ports::Address,
    store::{Stored, Table},
};
use podless_sets::{Held, Order, Profile, Stamp, Terms, folder};
use serde::{Deserialize, Serialize};

use super::{Past, Placed, Rollout};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub set: String,
    /// This and the next six are of the rollout that last came to it.
    pub cluster: Profile,
    pub wave: String,
    pub rollout: u64,
    pub content: String,
    pub prune: bool,
    #[serde(default, skip_serializing_if = "Terms::is_empty")]
    pub terms: Terms,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
    pub state: ClusterState,
    pub detail: String,
    /// The last rollout that it finished.
    pub reached: u64,
    /// How often the set had been resumed when the cluster failed.
    pub attempt: u32,
    pub held: Held,
    /// The rollout that it got as a latecomer, and its labels and variables then.
    pub joined: Option<(u64, Profile)>,
    /// Read it through [`Member::past`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past: Option<Past>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClusterState {
    #[default]
    Pending,
    Updating,
    Done,
    Failed,
    Unreachable,
    Skipped,
}

fn locate(set: &str, cluster: &str) -> Address {
    Address { partition: format!("{}/member", folder(set)), name: cluster.into() }
}

impl Stored for Member {
    fn address(&self) -> Address {
        locate(&self.set, &self.cluster.name)
    }
}

impl ClusterState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Updating => "updating",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Unreachable => "unreachable",
            Self::Skipped => "skipped",
        }
    }
}

impl Rollout {
    /// The place that a cluster has had in it, or would have as a latecomer. `frozen` are its [clusters](Self::clusters).
    pub fn place(&self, frozen: &BTreeMap<String, Placed>, cluster: &Profile, member: Option<&Member>) -> Placed {
        match (member.and_then(|member| member.joined_since(self.number)), frozen.get(&cluster.name)) {
            (None, Some(placed)) => placed.clone(),
            (joined, _) => self.place_latecomer(joined.unwrap_or(cluster)),
        }
    }
}

impl Member {
    pub async fn read(table: &Table, set: &str, cluster: &str) -> Result<Option<Self>, Error> {
        Ok(table.get(&locate(set, cluster)).await?.map(|row| row.value))
    }

    /// By name.
    pub async fn all(table: &Table, set: &str) -> Result<BTreeMap<String, Self>, Error> {
        let mut members = BTreeMap::new();
        Self::visit(table, set, |member| drop(members.insert(member.cluster.name.clone(), member))).await?;
        Ok(members)
    }

    /// One that cannot be read is an error, since the cluster would be taken for a new one.
    pub async fn visit(table: &Table, set: &str, mut each: impl FnMut(Self) + Send) -> Result<(), Error> {
        let mut damaged = None;
        let read = |row| match row {
            Ok(member) => each(member),
            Err(row) => _ = damaged.get_or_insert(row),
        };
        table.survey(&locate(set, "").partition, read).await?;
        damaged.map_or(Ok(()), |row| Err(row.into()))
    }

    /// The labels and variables with which it joined, unless the rollout of this number was frozen after that.
    pub fn joined_since(&self, number: u64) -> Option<&Profile> {
        self.joined.as_ref().filter(|(joined, _)| *joined >= number).map(|(_, profile)| profile)
    }

    /// The update of the rollout that last came to it.
    pub fn order(&self) -> Order {
        Order {
            content: self.content.clone(),
            cluster: self.cluster.clone(),
            prune: self.prune,
            terms: self.terms.clone(),
        }
    }

    /// Notes that a rollout has come to it with this update.
    pub fn assign(&mut self, rollout: &Rollout, wave: &str, order: Order) {
        self.past_mut();
        (self.rollout, self.stamp, self.wave) = (rollout.number, rollout.stamp(), wave.into());
        (self.content, self.cluster, self.prune, self.terms) = (order.content, order.cluster, order.prune, order.terms);
    }

    /// Whether an undo that gives it this order, which has these specs, has nothing to do there.
    pub fn has(&self, order: &Order, specs: &str) -> bool {
        let is_settled = !matches!(self.state, ClusterState::Updating | ClusterState::Failed);
        let removes = !order.terms.removals.is_empty() || order.prune && !self.held.left_over.is_empty();
        is_settled && self.held.specs == specs && self.held.not_applied.is_empty() && !removes
    }

    pub fn is(&self, state: ClusterState, rollout: u64) -> bool {
        (self.state, self.rollout) == (state, rollout)
    }
}
