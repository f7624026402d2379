//! What people ask for: a new rollout, a pause, a resume and the skips.

use super::Decider;
use crate::stored::{ClusterState, Flight, KEPT, Phase, Progress, Stage, Verb};

impl Decider<'_> {
    /// The running rollout is superseded. Its clusters keep what they have, and latecomers in flight finish.
    pub(super) fn begin(&mut self) {
        let (facts, old) = (self.facts, self.out.progress.clone());
        let (late, own): (Vec<_>, Vec<_>) = old.in_flight().cloned().partition(|flight| flight.is_late);
        for flight in own {
            self.withdraw(&flight.cluster);
        }
        let number = facts.rollout.number;
        let settled = old.settled_before(number);
        let mut progress = Progress {
            number,
            flights: late,
            settled: old.settled,
            last_whole: old.last_whole,
            base: old.base,
            passed: old.passed,
            outcomes: old.outcomes.into_iter().filter(|(earlier, _)| earlier + KEPT > number).collect(),
            attempt: old.attempt,
            ticket: self.out.progress.ticket.max(facts.now.as_microsecond()),
            ..Progress::default()
        };
        // What is being undone must reach no latecomer.
        if let Some(undo) = &facts.rollout.undo {
            (progress.base, progress.passed) = (Some(undo.to.clone()).filter(|to| to.number > 0), [].into());
            progress.settled = undo.since.or(Some(settled));
            progress.last_whole = progress.last_whole.map(|whole| whole.min(undo.to.number));
        }
        (self.out.progress, self.restarted) = (progress, true);
        self.out.news.push(("started", format!("rollout {number}: {}", facts.rollout.changes)));
    }

    pub(super) fn take_actions(&mut self) {
        let facts = self.facts;
        for (index, action) in (self.out.progress.actions_seen..).zip(facts.new_actions(&self.out.progress)) {
            match &action.verb {
                Verb::Apply if index > 0 => self.out.progress.attempt += 1,
                Verb::SkipSoak { wave } => self.end_soak(wave),
                Verb::Pause => self.out.progress.is_paused = true,
                Verb::Resume => self.resume(),
                Verb::Skip { cluster } => self.skip(cluster),
                Verb::Apply | Verb::Undo { .. } | Verb::Approve { .. } => {}
            }
        }
        let progress = &mut self.out.progress;
        progress.actions_seen = facts.head.actions.len();
        if std::mem::replace(&mut progress.requests_seen, facts.requests) != facts.requests {
            self.survey_by(facts.now);
        }
    }

    /// The soak's last check begins now, or as soon as the one that is running has ended.
    fn end_soak(&mut self, name: &str) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        progress.stage = match progress.stage {
            stage if facts.wave(progress).is_none_or(|(wave, _)| wave.name != name) => stage,
            Stage::Soak { .. } => Stage::Soak { until: facts.now, check_at: facts.now },
            Stage::Check { is_last, .. } => Stage::Check { until: facts.now, is_last },
            stage => stage,
        };
    }

    /// Ending a mere pause tries nothing again.
    fn resume(&mut self) {
        let progress = &mut self.out.progress;
        if std::mem::take(&mut progress.is_paused) && progress.halt.is_none() {
            return;
        }
        progress.attempt += 1;
        let Some((wave, _)) = self.facts.wave(progress) else { return };
        if progress.halt.is_some() || !progress.failed.is_empty() {
            self.lift_halt();
            let failed = std::mem::take(&mut self.out.progress.failed);
            self.out.progress.flights.extend(failed.iter().map(|cluster| Flight::queued(cluster, &wave.name, false)));
        }
    }

    /// The wave goes back to its updates, so its soak starts afresh, and so do its alarms and deadlines.
    fn lift_halt(&mut self) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        let was_soaking = matches!(progress.stage, Stage::Soak { .. } | Stage::Check { .. } | Stage::Review);
        for flight in progress.flights.iter_mut().filter(|it| !it.is_late && (was_soaking || it.phase == Phase::Away)) {
            flight.phase = Phase::Queued;
        }
        if was_soaking {
            (progress.stage, progress.cursor) =
                (Stage::Update, facts.wave(progress).map_or(0, |(_, roster)| roster.size));
        }
        (progress.began, progress.blind_since, progress.coverage.held_since) = (facts.now, None, None);
        self.restarted |= progress.halt.take().is_some();
    }

    /// A cluster whose turn is still to come is skipped when it does.
    fn skip(&mut self, cluster: &str) {
        let (flight, progress) = (self.land(cluster), &mut self.out.progress);
        let had_failed = progress.failed.extract_if(.., |failed| failed == cluster).count() > 0;
        progress.dropped += usize::from(had_failed || flight.as_ref().is_some_and(|flight| !flight.is_late));
        if progress.halt.as_ref().is_some_and(|halt| halt.cluster.as_deref() == Some(cluster)) {
            self.lift_halt();
            self.halt_if_too_many_failed();
        }
        if flight.is_some() {
            self.withdraw(cluster);
        }
        if flight.is_some() || self.peek(cluster).is_some_and(|member| member.state != ClusterState::Done) {
            self.mark_skipped(cluster);
        }
    }

    pub(super) fn mark_skipped(&mut self, cluster: &str) {
        let action = self.facts.head.actions.iter().rfind(|action| action.skipped() == Some(cluster));
        let detail = action.map(|action| format!("by {}", action.by)).unwrap_or_default();
        self.member(cluster).rollout = self.facts.rollout.number;
        self.mark(cluster, ClusterState::Skipped, &detail);
    }
}
