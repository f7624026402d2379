//! Clusters that are new, rebuilt or back get the newest rollout that their wave has passed.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use podless_core::{ports::alarms::AlarmState, util::delay};
use podless_sets::Held;

use super::{Decider, Reach, Survey, Surveyed};
use crate::{
    changes::{Holdings, between},
    policy::Wave,
    stored::{ClusterState, Flight, Member, Placed, Rollout, State},
};

/// The others are found again once these have started.
const MAX_QUEUED: usize = 100;
/// The longer a cluster has been down, the less often the fleet is read for its sake, up to this.
const MAX_SURVEY_DELAY: Duration = Duration::from_mins(10);

impl<'a> Decider<'a> {
    pub(super) fn survey_by(&mut self, at: Timestamp) {
        let progress = &mut self.out.progress;
        if progress.proven().next().is_some() {
            progress.survey_at = Some(progress.survey_at.map_or(at, |planned| planned.min(at)));
        }
    }

    pub(super) fn find_latecomers(&mut self) {
        let facts = self.facts;
        // A wave that has just passed has made the survey out of date.
        let is_current = |survey: &&Survey| self.out.progress.proven().all(|it| survey.frozen.contains_key(&it.number));
        let Some(survey) = facts.survey.as_ref().filter(is_current) else { return };
        let (skipped, mut queued, soon) = (facts.head.skipped(), 0, delay::after(facts.now, facts.interval));
        let mut unapproved = BTreeSet::new();
        self.out.progress.survey_at = survey.is_incomplete.then_some(soon);
        for found in survey.clusters.iter().filter(|found| !skipped.contains(found.cluster.name.as_str())) {
            let name = &found.cluster.name;
            let is_busy =
                self.out.members.contains_key(name) || self.out.progress.flights.iter().any(|it| it.cluster == *name);
            let Some((member, wave)) = self.owed(survey, found).filter(|_| !is_busy) else { continue };
            if wave.approve && !self.is_approved(survey, found, &member) {
                // Nobody can approve an earlier rollout, so the cluster waits until its wave has passed the newest.
                unapproved.extend((member.rollout == facts.rollout.number).then(|| wave.name.clone()));
                continue;
            }
            match (&found.reach, self.held_until(&member, wave)) {
                // Resuming it wakes the set.
                (Reach::Paused, _) => {}
                (Reach::Down { since, .. }, _) if found.member.is_some() && !found.is_rebuilt => {
                    let pause = (delay::until(*since, facts.now) / 10).min(MAX_SURVEY_DELAY);
                    self.survey_by(delay::after(facts.now, pause).max(soon));
                }
                // Its add-ons may use what EKS says of it, which its first scan stores.
                (Reach::Fine, _) if found.eks_name.is_some() && found.cluster.eks.is_none() => self.survey_by(soon),
                (_, Some(time)) => self.survey_by(time),
                (_, None) if queued == MAX_QUEUED => self.survey_by(facts.now),
                (_, None) => {
                    queued += 1;
                    self.out.progress.flights.push(Flight::queued(name, &wave.name, true));
                    self.out.members.insert(name.clone(), member);
                }
            }
        }
        for wave in unapproved.difference(&self.out.progress.unapproved) {
            let detail = format!(
                "rollout {}: wave {wave} needs approval for a cluster that has joined it",
                facts.rollout.number
            );
            self.out.news.push((State::AwaitingApproval.as_str(), detail));
        }
        self.out.progress.unapproved = unapproved;
    }

    /// If a cluster lacks a rollout that its wave has passed: its row for that rollout, and the wave.
    fn owed(&self, survey: &Survey, found: &Surveyed) -> Option<(Member, &'a Wave)> {
        let (rollout, wave, placed, is_frozen) = self.place(survey, found)?;
        let (number, order) = (rollout.number, rollout.order(&placed.entry));
        let is_owed = match found.member.as_ref().filter(|_| !found.is_rebuilt) {
            None => !survey.library.lineup(&order).addons.is_empty(),
            Some(member) if member.past().skipped >= number || member.held.ahead > rollout.stamp() => false,
            Some(member) => match member.state {
                ClusterState::Failed if member.rollout == number => {
                    member.attempt < self.out.progress.attempt || member.cluster != order.cluster
                }
                ClusterState::Failed if member.rollout >= number => false,
                // It keeps a newer rollout that was superseded, until its turn comes.
                _ if member.past().touched > number => false,
                ClusterState::Done => member.reached < number,
                _ => member.reached < number || member.rollout == number,
            },
        };
        let mut member = found.member.clone().filter(|_| is_owed && !found.is_rebuilt).unwrap_or_default();
        member.joined = if is_frozen { member.joined } else { Some((number, order.cluster.clone())) };
        member.assign(rollout, &wave.name, order);
        (member.set, member.state, member.detail) = (self.facts.set.clone(), ClusterState::Pending, String::new());
        is_owed.then_some((member, wave))
    }

    /// The newest rollout that has passed the cluster's wave, that wave, and the cluster's place there.
    /// The last part says whether the rollout froze that place.
    fn place(&self, survey: &Survey, found: &Surveyed) -> Option<(&'a Rollout, &'a Wave, Placed, bool)> {
        for (number, rollout) in self.facts.proven.iter().rev() {
            let has_joined = found.member.as_ref().is_some_and(|member| member.joined_since(*number).is_some());
            let frozen =
                survey.frozen.get(number)?.get(&found.cluster.name).filter(|_| !found.is_rebuilt && !has_joined);
            let placed = match frozen {
                Some(Placed { wave: None, .. }) => return None,
                Some(placed) => placed.clone(),
                None => rollout.place_latecomer(&found.cluster),
            };
            let wave = placed.wave.as_ref().and_then(|wave| rollout.wave_named(wave)).map(|(wave, _)| wave);
            let is_passed =
                |wave: &&Wave| self.out.progress.passed_by(&wave.name).is_some_and(|it| it.number == *number);
            if let Some(wave) = wave.filter(is_passed) {
                return Some((rollout, wave, placed, frozen.is_some()));
            }
        }
        None
    }

    /// A cluster that has joined its wave with add-ons of its own gets only changes that were approved for the wave.
    /// `owed` is its row for the rollout that it lacks.
    fn is_approved(&self, survey: &Survey, found: &Surveyed, owed: &Member) -> bool {
        let has_joined = owed.joined_since(owed.rollout).is_some();
        let is_let_in = |row: &Member| row.rollout == owed.rollout && (row.cluster == owed.cluster || row.reached == 0);
        let Some(row) = found.member.as_ref().filter(|row| has_joined && !found.is_rebuilt && !is_let_in(row)) else {
            return true;
        };
        let has = Holdings::of(Some(row), &survey.library);
        let approvals = || self.facts.head.approvals(&owed.wave).filter(|_| owed.rollout == self.facts.rollout.number);
        let is_covered = |change| {
            let lists = |digest| survey.approved.get(digest).is_some_and(|list| list.changes().contains(change));
            approvals().any(|approval| approval.covers.as_ref().is_none_or(lists))
        };
        has.names().next().is_none() || between(&has, &owed.order(), &survey.library).iter().all(is_covered)
    }

    /// A cluster that already runs the set waits for its wave's window and alarms. Returns when to look again.
    fn held_until(&self, member: &Member, wave: &Wave) -> Option<Timestamp> {
        let (facts, Held { addons, .. }) = (self.facts, &member.held);
        let opens = wave.window.as_ref().map(|window| window.next_open(facts.now)).filter(|opens| *opens > facts.now);
        let is_quiet = wave.alarms.iter().all(|alarm| facts.late_alarms.get(alarm) == Some(&AlarmState::Quiet));
        opens.or((!is_quiet).then(|| delay::after(facts.now, facts.interval))).filter(|_| !addons.is_empty())
    }

    pub(super) fn start_latecomer(&mut self, flight: Flight) {
        let found = self.facts.late_wave(&self.out.progress, &flight.wave).zip(self.peek(&flight.cluster));
        match found.map(|((rollout, wave, _), member)| (self.held_until(member, wave), rollout.policy.deadline)) {
            Some((None, deadline)) => self.start(flight, deadline),
            held => {
                self.land(&flight.cluster);
                self.survey_by(held.and_then(|(time, _)| time).unwrap_or(self.facts.now));
            }
        }
    }
}
