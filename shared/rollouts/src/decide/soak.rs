//! What a wave must prove: that its clusters have run the change for the whole soak, and that it is still good later.

use jiff::Timestamp;
use podless_core::util::delay;
use podless_sets::{Evidence, Soak};

use super::Decider;
use crate::{
    policy::Wave,
    stored::{Stage, State, Verb},
};

/// However long a soak is, it checks its clusters about this often at most.
const MAX_CHECKS: u32 = 20;

impl Decider<'_> {
    /// `None` if the running wave does not soak, or is only judged again.
    pub(super) fn place_in_soak(&self) -> Option<Soak> {
        let (facts, progress) = (self.facts, &self.out.progress);
        let soaks = facts.wave(progress).is_some_and(|(wave, _)| !wave.soak.is_zero()) && facts.is_gated(progress);
        match progress.stage {
            Stage::Update if soaks => Some(Soak::Follows),
            Stage::Check { is_last: false, .. } => Some(Soak::Runs),
            Stage::Check { is_last: true, .. } => Some(Soak::Ends),
            _ => None,
        }
    }

    pub(super) fn soak(&mut self, wave: &Wave, until: Timestamp) {
        let pause = self.facts.interval.min(wave.soak / 3).max(wave.soak / MAX_CHECKS);
        self.out.progress.stage = Stage::Soak { until, check_at: delay::after(self.facts.now, pause).min(until) };
    }

    /// The soak starts afresh if the change was taken away for a while, or has only now begun to run.
    pub(super) fn take_evidence(&mut self, cluster: &str, evidence: &Evidence) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        let coverage = &mut progress.coverage;
        let has_begun = coverage.idle.extract_if(.., |addon, _| evidence.ran.contains(addon)).count() > 0;
        coverage.ran.extend(evidence.ran.iter().cloned());
        for (addon, why) in evidence.idle.iter().filter(|(addon, _)| !coverage.ran.contains(*addon)) {
            coverage.idle.entry(addon.clone()).or_insert_with(|| format!("on cluster {cluster}, {why}"));
        }
        let wave = facts.wave(progress).filter(|_| matches!(progress.stage, Stage::Check { .. }));
        if let Some((wave, _)) = wave.filter(|_| has_begun || evidence.was_interrupted) {
            progress.stage = Stage::Check { until: delay::after(facts.now, wave.soak), is_last: false };
            progress.coverage.held_since = None;
        }
    }

    /// Why the soak proves nothing about some add-on. A person who has skipped the soak has accepted that.
    pub(super) fn why_unproven(&self) -> Option<String> {
        let (addon, why) = self.out.progress.coverage.idle.first_key_value()?;
        let (wave, _) = self.facts.wave(&self.out.progress)?;
        let is_skipped = self.facts.head.actions.iter().any(|it| it.verb == Verb::SkipSoak { wave: wave.name.clone() });
        (!is_skipped).then(|| format!("no cluster has run the new pods of {addon}: {why}"))
    }

    /// The soak's time is up, but it has not proven every add-on. So it goes on, until the deadline.
    pub(super) fn prolong(&mut self, until: Timestamp, problem: String) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        let since = *progress.coverage.held_since.get_or_insert(facts.now);
        progress.stage = Stage::Soak { until, check_at: delay::after(facts.now, facts.interval) };
        if delay::until(since, facts.now) >= facts.rollout.policy.deadline {
            self.halt(problem, None, false);
        }
    }

    /// Begins the running wave. If it has had to wait, what the earlier waves have proven may be out of date.
    pub(super) fn open_gate(&mut self) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        let has_waited = matches!(progress.state, State::AwaitingApproval | State::AwaitingWindow | State::Paused);
        (progress.stage, progress.began) = (Stage::Update, facts.now);
        if has_waited && !facts.hurries(progress) {
            self.review_from(0, self.out.progress.position);
        }
    }

    /// Goes back to the next wave from `first` on that has clusters. If there is none, the wave `last` begins.
    pub(super) fn review_from(&mut self, first: usize, last: usize) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        let next = (first..last).find(|at| facts.rollout.wave_at(*at).is_some_and(|(_, roster)| roster.size > 0));
        (progress.position, progress.reviewing_for) = (next.unwrap_or(last), next.map(|_| last));
        (progress.stage, progress.began) = (if next.is_some() { Stage::Review } else { Stage::Update }, facts.now);
    }
}
