//! One wave: its gate, its updates, its soak and its alarms.

use podless_core::{ports::alarms::AlarmState, util::delay};

use super::Decider;
use crate::{
    policy::Wave,
    stored::{ClusterState, Coverage, Entry, Flight, Halt, Phase, Stage, State},
};

impl Decider<'_> {
    pub(super) fn watch_alarms(&mut self) {
        let facts = self.facts;
        let Some(alarms) = facts.alarms.as_ref().filter(|_| self.out.progress.halt.is_none() && !self.restarted) else {
            return;
        };
        if let Some((alarm, _)) = alarms.iter().find(|(_, state)| **state == AlarmState::Fired) {
            return self.halt(format!("alarm {alarm} fired"), None, true);
        }
        let Some(problem) = self.unknown_alarm() else { return self.out.progress.blind_since = None };
        let since = *self.out.progress.blind_since.get_or_insert(facts.now);
        if delay::until(since, facts.now) >= facts.rollout.policy.deadline {
            self.halt(problem, None, false);
        }
    }

    pub(super) fn unknown_alarm(&self) -> Option<String> {
        self.facts.alarms.iter().flatten().find_map(|(alarm, state)| match state {
            AlarmState::Unknown(problem) => Some(format!("alarm {alarm} {problem}")),
            AlarmState::Quiet | AlarmState::Fired => None,
        })
    }

    /// An alarm that was not read for this decision is not quiet.
    pub(super) fn are_alarms_quiet(&self) -> bool {
        let is_quiet = |alarm| self.facts.alarms.as_ref().and_then(|read| read.get(alarm)) == Some(&AlarmState::Quiet);
        self.facts.watched_alarms(&self.out.progress).iter().all(is_quiet)
    }

    /// Takes the wave one stage further at most, since the next one needs other facts.
    pub(super) fn advance(&mut self) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        let Some((wave, roster)) = facts.wave(progress).filter(|_| progress.halt.is_none() && !self.restarted) else {
            return;
        };
        let is_through = progress.cursor >= roster.size && progress.own_flights().next().is_none();
        match progress.stage {
            Stage::Gate if roster.size == 0 => self.pass(wave),
            Stage::Gate => {
                let is_approved = !wave.approve || !facts.is_gated(progress) || facts.head.is_approved(&wave.name);
                if is_approved && !progress.is_paused && facts.closed_until(progress).is_none() {
                    self.open_gate();
                }
            }
            Stage::Soak { until, check_at } if facts.now >= check_at => {
                (progress.stage, progress.cursor) = (Stage::Check { until, is_last: facts.now >= until }, 0);
            }
            Stage::Soak { .. } => {}
            Stage::Update | Stage::Check { .. } | Stage::Review if !is_through => self.take_upcoming(wave),
            Stage::Update | Stage::Check { .. } | Stage::Review => self.end_stage(wave),
        }
    }

    fn take_upcoming(&mut self, wave: &Wave) {
        let (facts, skipped) = (self.facts, self.facts.head.skipped());
        let is_update = self.out.progress.stage == Stage::Update;
        for entry in &facts.upcoming {
            let (progress, name) = (&self.out.progress, entry.cluster.name.as_str());
            let has_queue = progress.own_flights().any(|flight| flight.phase == Phase::Queued);
            if has_queue || facts.room(progress) == 0 || is_update && !self.are_alarms_quiet() {
                return;
            }
            self.out.progress.cursor += 1;
            let starts = if is_update {
                self.offer(wave, entry, skipped.contains(name))
            } else {
                let is_done = self.peek(name).is_some_and(|it| it.is(ClusterState::Done, facts.rollout.number));
                if is_done && skipped.contains(name) {
                    self.out.progress.dropped += 1;
                    self.mark_skipped(name);
                }
                is_done && !skipped.contains(name)
            };
            if starts {
                self.start(Flight::queued(name, &wave.name, false), facts.rollout.policy.deadline);
            }
        }
    }

    /// Notes that the rollout has come to a cluster, and returns whether that must do anything.
    fn offer(&mut self, wave: &Wave, entry: &Entry, is_skipped: bool) -> bool {
        let (rollout, name) = (&self.facts.rollout, entry.cluster.name.as_str());
        self.land(name);
        let (order, member) = (rollout.order(entry), self.member(name));
        let (has_it, was_done) = (member.has(&order, &entry.specs), member.state == ClusterState::Done);
        let since = rollout.undo.as_ref().and_then(|undo| undo.since);
        let is_left_alone = since.is_some_and(|since| member.past().is_untouched_since(since));
        member.assign(rollout, &wave.name, order);
        if is_skipped {
            self.out.progress.dropped += 1;
            self.mark_skipped(name);
        } else if is_left_alone && !was_done {
            self.mark(name, ClusterState::Skipped, "it is left alone, since what is undone never reached it");
        } else if is_left_alone {
            self.mark(name, ClusterState::Done, "");
        } else if rollout.undo.is_some() && has_it {
            self.mark(name, ClusterState::Done, "");
            self.member(name).note_done();
        } else {
            return true;
        }
        false
    }

    fn end_stage(&mut self, wave: &Wave) {
        let (facts, progress) = (self.facts, &self.out.progress);
        let has_failures = !progress.failed.is_empty();
        // A wave that has passed may since have lost its clusters, and that is no sign of a bad change.
        let needs_success = !facts.hurries(progress) && progress.stage != Stage::Review;
        match progress.stage {
            _ if self.may_succeed() == 0 && (needs_success || has_failures) => {
                let last = progress.failed.last().cloned();
                self.halt(format!("no cluster of wave {} succeeded", wave.name), last.as_deref(), has_failures);
            }
            Stage::Update if facts.is_gated(progress) && !wave.soak.is_zero() => {
                self.soak(wave, delay::after(facts.now, wave.soak));
            }
            Stage::Check { until, is_last: false } => self.soak(wave, until),
            Stage::Check { until, .. } if let Some(problem) = self.why_unproven() => self.prolong(until, problem),
            _ if self.are_alarms_quiet() => self.pass(wave),
            _ => {}
        }
    }

    fn pass(&mut self, wave: &Wave) {
        let (facts, progress) = (self.facts, &mut self.out.progress);
        (progress.position, progress.stage, progress.cursor) = (progress.position + 1, Stage::Gate, 0);
        (progress.failed, progress.passed_over, progress.dropped, progress.blind_since) = (Vec::new(), 0, 0, None);
        progress.coverage = Coverage::default();
        if let Some(last) = progress.reviewing_for {
            self.review_from(self.out.progress.position, last);
            return self.survey_by(facts.now);
        }
        progress.passed.insert(wave.name.clone(), facts.head.rollout.clone());
        // They were queued for an older rollout.
        progress.flights.retain(|flight| flight.phase != Phase::Queued);
        if facts.wave(progress).is_none() {
            let is_whole =
                facts.rollout.hot_fix.is_none() && (facts.rollout.undo.is_none() || progress.last_whole.is_none());
            progress.last_whole = (!is_whole).then(|| progress.last_proof());
            (progress.base, progress.settled, progress.passed) = (Some(facts.head.rollout.clone()), None, [].into());
            progress.outcomes.insert(progress.number, State::Complete);
            if let Some(undo) = &facts.rollout.undo {
                progress.outcomes.entry(undo.of).or_insert(State::RolledBack);
            }
        }
        self.out.news.push(("wave passed", format!("rollout {}: wave {}", progress.number, wave.name)));
        self.survey_by(facts.now);
    }

    /// How many of the wave's clusters are done, or still can be.
    pub(super) fn may_succeed(&self) -> usize {
        let progress = &self.out.progress;
        let size = self.facts.wave(progress).map_or(0, |(_, roster)| roster.size);
        size.saturating_sub(progress.failed.len() + progress.passed_over + progress.dropped)
    }

    pub(super) fn halt_if_too_many_failed(&mut self) {
        let progress = &self.out.progress;
        let allowed = self.facts.wave(progress).map_or(0, |(wave, _)| wave.max_failed);
        if let Some(cluster) = progress.failed.get(allowed).cloned() {
            let detail = self.peek(&cluster).map(|member| format!(": {}", member.detail)).unwrap_or_default();
            self.halt(format!("cluster {cluster} failed{detail}"), Some(&cluster), true);
        }
    }

    /// The first cause stands. Not knowing is no failure, so it starts no undo.
    pub(super) fn halt(&mut self, cause: String, cluster: Option<&str>, is_failure: bool) {
        let (rollout, progress) = (&self.facts.rollout, &mut self.out.progress);
        let can_go_back = rollout.undo.is_none() && (progress.base.is_some() || rollout.adopts);
        let rolls_back = is_failure && rollout.policy.rolls_back && can_go_back;
        let others =
            self.facts.wave(progress).map_or(0, |(_, roster)| roster.size.saturating_sub(progress.dropped + 1));
        let is_last = others == 0 && !self.facts.hurries(progress);
        progress.halt.get_or_insert(Halt {
            cause,
            cluster: cluster.map(Into::into),
            rolls_back,
            is_last,
            adopts: rollout.adopts,
        });
    }
}
