//! How a proposal relates to what a set has had, for whoever applies with no person looking on.

use podless_core::{Ports, store::Blobs};
use podless_sets::Profile;

use super::{Error, Set, draft::Draft};
use crate::{
    Proposal, Scope,
    stored::{Log, Rollout, State},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Different,
    /// The add-ons are the same, but the waves, or some cluster's labels or variables, are not.
    SameAddons,
    /// Skipped clusters and latecomers make no difference.
    Same,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub newest: Likeness,
    pub newest_prunes: bool,
    /// The last rollout that was applied, if it has been undone or rolled back since.
    pub undone: Option<(u64, Likeness)>,
    /// The digest of the proposal's add-ons.
    pub content: String,
    /// A commit that waited for the rollout before the newest is to stay held.
    pub holds_source: bool,
    /// The newest rollout is an unfinished hot fix, and the proposal has the same of its add-ons.
    pub would_interrupt: bool,
}

impl Set {
    /// It stores nothing.
    pub async fn compare(&self, ports: &Ports, proposal: &Proposal, clusters: &[Profile]) -> Result<Comparison, Error> {
        let mut draft = Draft::of_file(ports, self, proposal, clusters, &Scope::default()).await?;
        let (blobs, newest) = (self.blobs(ports), draft.newest.clone().ok_or(Error::NoSet)?);
        let mut would_interrupt = false;
        if let Some(hot_fix) = newest.hot_fix.as_ref().filter(|_| self.state_of(newest.number) != State::Complete) {
            let fixed = draft.library.read_content(&blobs, &newest.content).await?.clone();
            let file = draft.library.read_content(&blobs, &draft.rollout.content).await?;
            would_interrupt = hot_fix.only.iter().all(|name| fixed.addons.get(name) == file.addons.get(name));
        }
        let undone = match undone_by(&newest, &blobs).await? {
            Some(undone) => Some((undone.number, likeness(&draft, &undone, &blobs).await?)),
            None => None,
        };
        // A hot fix has the rest of the file still to do, unless no cluster needs that.
        let is_outdated =
            draft.is_behind() || newest.hot_fix.is_some() && !draft.effect().await?.list.groups.is_empty();
        Ok(Comparison {
            newest: if is_outdated { Likeness::Different } else { likeness(&draft, &newest, &blobs).await? },
            newest_prunes: newest.prune,
            undone,
            content: draft.rollout.content,
            holds_source: newest.holds_source,
            would_interrupt,
        })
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
    if draft.rollout.content != rollout.content {
        return Ok(Likeness::Different);
    }
    let frozen = rollout.clusters(blobs).await?;
    let differs = |placed| draft.is_as_planned(placed, rollout, &frozen) == Some(false);
    let is_same = draft.rollout.policy == rollout.policy && !draft.clusters.values().any(differs);
    Ok(if is_same { Likeness::Same } else { Likeness::SameAddons })
}
