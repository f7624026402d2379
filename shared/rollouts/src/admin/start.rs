//! Starting a rollout: by `apply`, or for an undo.

use podless_core::{
    Ports,
    store::{Blobs, Record},
};
use podless_sets::{Profile, set_key, stored_address};
use serde_json::json;

use super::{Error, Set, changes, freeze::Draft};
use crate::{
    Proposal,
    stored::{Action, Head, KEPT, Log, Member, Reference, Rollout, State, Summary, Undo, Verb},
};

/// Each has the rollout's number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Applied {
    Started(u64),
    /// The rollout that is under way gives the same.
    Running(u64),
    /// The newest rollout is complete, and gave the same. Nothing was written.
    Unchanged(u64),
}

/// `set` is the set of that name as it was before the file was read, so that of two applies at once only one wins.
pub async fn apply(
    ports: &Ports,
    set: Option<Set>,
    proposal: &Proposal,
    clusters: Vec<Profile>,
    prune: bool,
    by: &str,
) -> Result<Applied, Error> {
    let set = set.unwrap_or_else(|| Set { name: proposal.name.clone(), ..Set::default() });
    let mut draft = Draft::new(&proposal.addons, &proposal.policy, prune, Member::all(&ports.table, &set.name).await?)?;
    draft.commit.clone_from(&proposal.commit);
    clusters.into_iter().try_for_each(|cluster| draft.add(cluster))?;
    let (blobs, number) = (set.blobs(ports), set.number());
    let newest = set.newest(&blobs).await?;
    if let Some(newest) = &newest {
        let (state, frozen) = (set.state_of(number), newest.clusters(&blobs).await?);
        // A latecomer gets this content with no new rollout.
        let is_latecomer =
            |name| !frozen.contains_key(name) && draft.members.get(name).is_none_or(|it| it.rollout < number);
        let mut known = draft.clusters.iter().filter(|(name, _)| !is_latecomer(*name)).map(|(_, placed)| placed);
        let is_same = draft.digest == newest.content
            && proposal.policy == newest.policy
            && known.clone().all(|placed| draft.is_as_planned(placed, newest, &frozen) == Some(true));
        // With no engine running, no step has taken in the action that ends the halt.
        let mut unseen = set.head.actions.iter().skip(set.progress.actions_seen);
        let goes_on = unseen.any(|action| matches!(action.verb, Verb::Resume | Verb::Skip { .. }));
        match state {
            State::Complete if is_same && !draft.prunes() && known.all(|it| draft.repeats(it, newest, &frozen)) => {
                return Ok(Applied::Unchanged(number));
            }
            State::Complete => {}
            State::Halted if !goes_on => {}
            _ if is_same && prune == newest.prune => return Ok(Applied::Running(number)),
            _ => {}
        }
    }
    for archive in &proposal.charts {
        blobs.put(archive, number + 1).await?;
    }
    set.start(ports, &draft, newest.as_ref(), None, by).await.map(Applied::Started)
}

impl Set {
    async fn newest(&self, blobs: &Blobs) -> Result<Option<Rollout>, Error> {
        Ok(if self.number() == 0 { None } else { Some(blobs.read(&self.head.rollout.digest).await?) })
    }

    /// Only the last write counts. Until then nothing has started, and what is stored is dropped in time.
    pub(super) async fn start(
        &self,
        ports: &Ports,
        draft: &Draft<'_>,
        newest: Option<&Rollout>,
        undo: Option<Undo>,
        by: &str,
    ) -> Result<u64, Error> {
        let (blobs, number, stored) = (self.blobs(ports), self.number() + 1, stored_address(&self.name));
        for source in draft.addons.iter().flat_map(|addon| &addon.sources).filter(|it| it.address == stored) {
            blobs.renew(&source.digest, number).await?;
        }
        let mut log = Log::default();
        if let Some(newest) = newest {
            let Head { rollout, actions } = self.head.clone();
            log = blobs.read(&newest.log).await?;
            log.earlier.push(Summary {
                rollout,
                changes: newest.changes.clone(),
                commit: newest.commit.clone(),
                actions,
            });
            log.earlier.retain(|summary| summary.rollout.number + KEPT > number);
        }
        let (content, rosters) = draft.store(&blobs, &self.progress, number).await?;
        let verb = undo.as_ref().map_or(Verb::Apply, |undo| Verb::Undo { to: undo.to.number });
        let changes = changes::describe(draft, newest, &blobs).await?;
        let is_sync = draft.commit.is_some() && undo.is_none();
        let rollout = Rollout {
            number,
            content,
            policy: draft.policy.clone(),
            prune: draft.prune,
            changes: undo.as_ref().map(|undo| format!("back to {}: {changes}", undo.to.number)).unwrap_or(changes),
            undo,
            rosters,
            commit: draft.commit.clone(),
            log: blobs.put(&Blobs::encode(&log)?, number).await?,
        };
        let rollout = Reference { number, digest: blobs.put(&Blobs::encode(&rollout)?, number).await? };
        let head = Head { rollout, actions: vec![Action { verb, by: by.into(), at: ports.now() }] };
        let replace = |record: &Record| match Head::of(&record.request)?.unwrap_or_default() {
            // A write that seemed to fail may have been applied.
            found if found.rollout == head.rollout && found.actions.starts_with(&head.actions) => Ok(json!(found)),
            // Only a person may supersede a rollout that is paused.
            found if found.rollout == self.head.rollout && !(is_sync && found.is_paused()) => Ok(json!(head)),
            found => Err(Error::Raced(found.rollout.number)),
        };
        ports.request(&set_key(&self.name), replace).await?.map(|_| number)
    }
}
