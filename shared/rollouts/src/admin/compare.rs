//! How a proposal relates to what a set has had, for whoever applies with no person looking on.

use podless_core::{Ports, store::Blobs};
use podless_sets::Profile;

use super::{Error, Set, freeze::Draft};
use crate::{
    Proposal,
    stored::{Log, Member, Rollout},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Different,
    /// The add-ons are the same, but the waves, or some cluster's labels or variables, are not.
    SameAddons,
    /// Skipped clusters and latecomers make no difference.
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub newest: Likeness,
    pub newest_prunes: bool,
    /// The last rollout that was applied, if it has been undone or rolled back since.
    pub undone: Option<(u64, Likeness)>,
}

impl Set {
    /// It stores nothing.
    pub async fn compare(&self, ports: &Ports, proposal: &Proposal, clusters: &[Profile]) -> Result<Comparison, Error> {
        let (blobs, members) = (self.blobs(ports), Member::all(&ports.table, &self.name).await?);
        let mut draft = Draft::new(&proposal.addons, &proposal.policy, false, members)?;
        clusters.iter().try_for_each(|cluster| draft.add(cluster.clone()))?;
        let newest: Rollout = blobs.read(&self.head.rollout.digest).await?;
        let undone = match undone_by(&newest, &blobs).await? {
            Some(undone) => Some((undone.number, likeness(&draft, &undone, &blobs).await?)),
            None => None,
        };
        Ok(Comparison { newest: likeness(&draft, &newest, &blobs).await?, newest_prunes: newest.prune, undone })
    }
}

/// Undos may follow each other, and the last of them may lead back to where the first began.
async fn undone_by(newest: &Rollout, blobs: &Blobs) -> Result<Option<Rollout>, Error> {
    let Some(undo) = &newest.undo else { return Ok(None) };
    for summary in blobs.read::<Log>(&newest.log).await?.earlier.iter().rev() {
        let earlier: Rollout = blobs.read(&summary.rollout.digest).await?;
        if earlier.undo.is_none() {
            return Ok(Some(earlier).filter(|applied| applied.number != undo.to.number));
        }
    }
    Ok(None)
}

async fn likeness(draft: &Draft<'_>, rollout: &Rollout, blobs: &Blobs) -> Result<Likeness, Error> {
    if draft.digest != rollout.content {
        return Ok(Likeness::Different);
    }
    let frozen = rollout.clusters(blobs).await?;
    let differs = |placed| draft.is_as_planned(placed, rollout, &frozen) == Some(false);
    let is_same = *draft.policy == rollout.policy && !draft.clusters.values().any(differs);
    Ok(if is_same { Likeness::Same } else { Likeness::SameAddons })
}
