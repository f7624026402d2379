//! Going back to an earlier rollout, and what that would touch.

use podless_core::Ports;
use podless_sets::{Addon, Content, Profile};

use super::{Error, Set, changes, fleet, freeze::Draft};
use crate::stored::{Log, Member, Placed, Reference, Rollout, State, Undo};

/// What an undo without `--prune` would do now.
#[derive(Debug, PartialEq)]
pub struct UndoPreview {
    pub to: u64,
    pub changes: String,
    /// Those that do not have that rollout's content.
    pub clusters: Vec<String>,
}

/// The rollout that an undo goes back to.
struct Earlier {
    reference: Reference,
    rollout: Rollout,
    addons: Vec<Addon>,
}

impl Set {
    /// Starts a rollout with the content of rollout `to`, or else of the last complete one before the newest.
    pub async fn undo(
        &self,
        ports: &Ports,
        to: Option<u64>,
        prune: bool,
        by: &str,
        cause: Option<&str>,
    ) -> Result<u64, Error> {
        let (newest, earlier) = self.newest_and_earlier(ports, to).await?;
        let draft = self.redraft(ports, &earlier, prune).await?;
        let undo = Undo { of: newest.number, to: earlier.reference.clone(), cause: cause.map(Into::into) };
        self.start(ports, &draft, Some(&newest), Some(undo), by).await
    }

    /// It writes nothing.
    pub async fn preview_undo(&self, ports: &Ports, to: Option<u64>) -> Result<UndoPreview, Error> {
        let (newest, earlier) = self.newest_and_earlier(ports, to).await?;
        let draft = self.redraft(ports, &earlier, false).await?;
        let differs = |(name, placed): &(&String, &Placed)| {
            placed.wave.is_some() && !draft.members.get(*name).is_some_and(|it| it.has(&placed.entry.specs, false))
        };
        Ok(UndoPreview {
            to: earlier.reference.number,
            changes: changes::describe(&draft, Some(&newest), &self.blobs(ports)).await?,
            clusters: draft.clusters.iter().filter(differs).map(|(name, _)| name.clone()).collect(),
        })
    }

    async fn newest_and_earlier(&self, ports: &Ports, to: Option<u64>) -> Result<(Rollout, Earlier), Error> {
        let blobs = self.blobs(ports);
        let newest: Rollout = blobs.read(&self.head.rollout.digest).await?;
        let earlier = blobs.read::<Log>(&newest.log).await?.earlier.into_iter().map(|summary| summary.rollout);
        let complete = earlier.filter(|earlier| self.state_of(earlier.number) == State::Complete);
        // The base may be older than the log, and may be the newest.
        let mut complete: Vec<_> = complete.chain(self.progress.base.clone()).collect();
        complete.sort_by_key(|rollout| rollout.number);
        let reference = match to {
            Some(to) => complete.into_iter().find(|it| it.number == to).ok_or(Error::NotComplete(to))?,
            // An undo that has not ended is tried again. The rollout before it is the one that was undone.
            None if self.state_of(newest.number) != State::Complete
                && let Some(to) = newest.undo.as_ref().map(|undo| &undo.to).or(self.progress.base.as_ref()) =>
            {
                to.clone()
            }
            None => {
                complete.into_iter().rfind(|it| it.number < newest.number).ok_or(Error::NothingToUndo(newest.number))?
            }
        };
        let (rollout, mut addons) = (blobs.read::<Rollout>(&reference.digest).await?, Vec::new());
        for listed in blobs.read::<Content>(&rollout.content).await?.addons.values() {
            addons.push(blobs.read(&listed.digest).await?);
        }
        Ok((newest, Earlier { reference, rollout, addons }))
    }

    /// Each cluster goes by the labels and variables that it had then.
    async fn redraft<'a>(&self, ports: &Ports, earlier: &'a Earlier, prune: bool) -> Result<Draft<'a>, Error> {
        let Earlier { rollout, addons, .. } = earlier;
        let frozen = rollout.clusters(&self.blobs(ports)).await?;
        let mut draft = Draft::new(addons, &rollout.policy, prune, Member::all(&ports.table, &self.name).await?)?;
        draft.commit.clone_from(&rollout.commit);
        for Profile { name, .. } in fleet::clusters(ports).await? {
            let member = draft.members.get(&name);
            let then = member.and_then(|member| member.joined_since(rollout.number));
            let then = then.or(frozen.get(&name).map(|placed| &placed.entry.cluster)).or(member.map(|it| &it.cluster));
            // One cluster that cannot go back must not keep the others from it.
            if let Some(Err(error)) = then.cloned().map(|cluster| draft.add(cluster)) {
                tracing::warn!(error = podless_core::util::text::describe(&error), "it may not be able to go back");
            }
        }
        Ok(draft)
    }
}
