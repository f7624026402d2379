//! What a sync does with the file that it has read: it leaves the set alone, or applies the file.

use jiff::Timestamp;
use podless_core::Ports;
use podless_rollouts::{
    Proposal, Scope,
    admin::{self, Applied, Error, Set},
    stored::State,
};
use podless_sets::Profile;

use crate::{
    decide::{Asked, Newest, hold},
    source::{Memo, Outcome, Retry},
};

pub struct Offer<'a> {
    pub proposal: &'a Proposal,
    /// When its commit was made, by the committer's clock.
    pub committed_at: Timestamp,
    pub clusters: &'a [Profile],
    pub prune: bool,
    pub retry: Option<&'a Retry>,
    /// Whether a person asked for the sync.
    pub is_asked: bool,
}

impl Offer<'_> {
    fn retry_for(&self, set: Option<&Set>) -> Option<&Retry> {
        self.retry.filter(|retry| retry.only.is_some() || set.is_some_and(|set| set.number() == retry.rollout))
    }

    /// Why the set is to be left alone, if it is. The memo notes a commit that waits.
    pub async fn held(&self, ports: &Ports, set: Option<&Set>, memo: &mut Memo) -> Result<Option<Outcome>, Error> {
        let (retry, Some(set)) = (self.retry_for(set), set) else { return Ok(None) };
        let (number, found) = (set.number(), set.compare(ports, self.proposal, self.clusters).await?);
        // No sync may have seen the commit between its push and the undo, and then only its time tells.
        let is_older =
            set.head.actions.first().is_some_and(|first| self.committed_at <= first.at) && memo.seen < number;
        let newest = Newest {
            number,
            is_halted: set.progress.number == number && set.progress.state == State::Halted,
            is_paused: set.is_stopped || set.head.is_paused(),
            has_waited: is_older || memo.waiting.as_ref() == Some(&found.content),
        };
        let asked = match retry {
            Some(Retry { only: Some(_), .. }) => Asked::HotFix,
            Some(_) => Asked::Retry,
            None if self.is_asked => Asked::Sync,
            None => Asked::Nothing,
        };
        let outcome = hold(newest, &found, self.prune, asked);
        let waits = asked == Asked::HotFix || matches!(outcome, Some(Outcome::Paused(_) | Outcome::Held(_)));
        (memo.seen, memo.waiting) = (number, waits.then_some(found.content));
        Ok(outcome)
    }

    pub async fn apply(&self, ports: &Ports, set: Option<Set>) -> Result<Outcome, Error> {
        let retry = self.retry_for(set.as_ref());
        let by = retry.map_or_else(|| format!("source/{}", self.proposal.name), |retry| retry.by.clone());
        let scope = Scope { prune: self.prune, only: retry.and_then(|retry| retry.only.clone()) };
        Ok(match admin::apply(ports, set, self.proposal, self.clusters, &scope, &by).await? {
            Applied::Started(number) => Outcome::Started(number),
            Applied::Running(number) | Applied::Unchanged(number) => Outcome::Unchanged(number),
            Applied::Needless(number) => Outcome::Needless(number),
        })
    }
}
