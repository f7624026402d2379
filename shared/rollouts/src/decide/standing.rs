//! Where a rollout stands, in words, and when its next step is due.

use jiff::Timestamp;
use podless_core::util::delay;

use super::Decider;
use crate::stored::{Phase, Stage, State};

impl Decider<'_> {
    pub(super) fn sum_up(&mut self) {
        let (state, detail) = self.standing();
        let progress = &mut self.out.progress;
        if state == State::AwaitingApproval && (progress.state, &progress.detail) != (state, &detail) {
            self.out.news.push((state.as_str(), format!("rollout {}: {detail}", progress.number)));
        }
        (progress.state, progress.detail) = (state, detail);
    }

    fn standing(&self) -> (State, String) {
        let (facts, progress) = (self.facts, &self.out.progress);
        let Some((wave, _)) = facts.wave(progress) else {
            let undone = facts.rollout.undo.as_ref().map(|undo| {
                let cause = undo.cause.as_ref().map(|cause| format!(", since {cause}")).unwrap_or_default();
                format!("rollout {} was undone{cause}", undo.of)
            });
            return (State::Complete, undone.unwrap_or_default());
        };
        let name = &wave.name;
        let is_quiet = progress.own_flights().all(|flight| flight.phase == Phase::Queued);
        let away = progress.own_flights().find(|flight| flight.phase == Phase::Away);
        let held_by = self.unknown_alarm().or(away.map(|flight| format!("cluster {} is unreachable", flight.cluster)));
        let unsure = progress.own_flights().find(|flight| flight.phase == Phase::Unsure);
        let unproven = self.why_unproven().filter(|_| progress.stage != Stage::Update);
        let held_by = held_by.or(unsure.map(|flight| self.why_unsure(flight))).or(unproven);
        let held = held_by.map(|problem| format!("wave {name} is held: {problem}"));
        match (&progress.halt, progress.stage, facts.closed_until(progress).zip(wave.window.as_ref())) {
            (Some(halt), ..) => (State::Halted, halt.cause.clone()),
            _ if progress.is_paused => (State::Paused, format!("no further cluster of wave {name} starts")),
            (_, Stage::Gate, _) if self.needs_approval() => {
                (State::AwaitingApproval, format!("wave {name} needs approval"))
            }
            (_, Stage::Gate | Stage::Update, Some((opens, window))) if is_quiet && self.has_more_to_start() => {
                (State::AwaitingWindow, format!("the window of wave {name}, {window}, opens at {opens:.0}"))
            }
            (_, Stage::Gate | Stage::Update, _) => (State::Progressing, held.unwrap_or(format!("wave {name}"))),
            (_, Stage::Review, _) => (State::Progressing, held.unwrap_or(format!("wave {name} is judged again"))),
            (_, Stage::Soak { until, .. } | Stage::Check { until, .. }, _) => {
                (State::Soaking, held.unwrap_or(format!("wave {name} soaks until {until:.0}")))
            }
        }
    }

    fn needs_approval(&self) -> bool {
        let (facts, progress) = (self.facts, &self.out.progress);
        let asks =
            facts.wave(progress).filter(|(wave, roster)| wave.approve && roster.size > 0 && facts.is_gated(progress));
        asks.is_some_and(|(wave, _)| !facts.head.is_approved(&wave.name))
    }

    fn has_more_to_start(&self) -> bool {
        let progress = &self.out.progress;
        progress.own_flights().next().is_some()
            || self.facts.wave(progress).is_some_and(|(_, it)| progress.cursor < it.size)
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        let (facts, progress) = (self.facts, &self.out.progress);
        let looks = progress.flights.iter().filter(|flight| progress.tends(flight)).map(|flight| flight.look_at);
        // A survey that is overdue waits for the queue, which a report or a person moves.
        let survey = progress.survey_at.filter(|at| *at > facts.now);
        let alarms = (!facts.watched_alarms(progress).is_empty()).then(|| delay::after(facts.now, facts.interval));
        let blind = progress.blind_since.map(|since| delay::after(since, facts.rollout.policy.deadline));
        let stage = match progress.stage {
            Stage::Soak { check_at, .. } => Some(check_at),
            _ => facts.closed_until(progress).filter(|_| progress.state == State::AwaitingWindow),
        };
        let of_wave = [alarms, blind, stage].into_iter().flatten().filter(|_| progress.halt.is_none());
        looks.chain(survey).chain(of_wave).min()
    }
}
