//! What a decision goes by, and which of it must be read first.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;
use podless_core::ports::alarms::AlarmState;
use podless_sets::{Profile, Receipt};

use crate::{
    changes::ChangeList,
    library::Library,
    policy::{MAX_AT_ONCE, Wave},
    rivals::Rivals,
    stored::{Action, Entry, Flight, Head, Member, Phase, Placed, Progress, Rollout, Roster, Stage},
};

/// A check changes nothing, so it need not keep to a low `atOnce`. But each one in flight makes every step dearer.
const CHECKS_AT_ONCE: usize = 25;

#[derive(Clone, Debug)]
pub struct Facts {
    pub set: String,
    pub now: Timestamp,
    /// `ROLLOUT_CHECK_INTERVAL`
    pub interval: Duration,
    pub head: Head,
    /// It rises with each action, and whenever a cluster is added, resumed or removed.
    pub requests: u64,
    pub rollout: Rollout,
    /// By number: the rollouts that latecomers may get. They are read only if there may be latecomers.
    pub proven: BTreeMap<u64, Rollout>,
    /// This and the next two are by cluster.
    pub receipts: BTreeMap<String, Receipt>,
    pub reach: BTreeMap<String, Reach>,
    /// `None` for a cluster that was asked about and has no row.
    pub members: BTreeMap<String, Option<Member>>,
    /// The wave's next clusters, from the cursor on.
    pub upcoming: Vec<Entry>,
    /// Those of the running wave, since it began.
    pub alarms: Option<BTreeMap<String, AlarmState>>,
    /// Those that latecomers wait for, as they are now.
    pub late_alarms: BTreeMap<String, AlarmState>,
    pub survey: Option<Survey>,
    /// They are read only if a cluster that is about to start has something to uninstall.
    pub rivals: Option<Rivals>,
}

/// Whether `packages` can work on a cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Fine,
    Paused,
    /// It did not answer at this time.
    Down {
        problem: String,
        at: Timestamp,
        since: Timestamp,
    },
    /// It is another cluster than the name stands for, or has another name or engine.
    Refused {
        problem: String,
        at: Timestamp,
    },
    /// It is no longer registered for `packages`.
    Gone,
}

/// The whole fleet, for finding latecomers.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// In order of their names.
    pub clusters: Vec<Surveyed>,
    /// A registration cannot be read.
    pub is_incomplete: bool,
    /// The clusters that each proven rollout was frozen with, by its number.
    pub frozen: BTreeMap<u64, BTreeMap<String, Placed>>,
    /// It has the proven rollouts' contents, and what the change lists of latecomers need.
    pub library: Library,
    /// The change lists that were approved in the newest rollout, by their digests.
    pub approved: BTreeMap<String, ChangeList>,
}

#[derive(Clone, Debug)]
pub struct Surveyed {
    pub cluster: Profile,
    /// Its name in EKS, if it is registered as a cluster of EKS.
    pub eks_name: Option<String>,
    pub reach: Reach,
    pub member: Option<Member>,
    /// The name is no longer bound to the cluster that last answered under it.
    pub is_rebuilt: bool,
}

impl Survey {
    pub fn find(&mut self, name: &str) -> Option<&mut Surveyed> {
        let index = self.clusters.binary_search_by_key(&name, |found| &found.cluster.name).ok()?;
        self.clusters.get_mut(index)
    }
}

impl Facts {
    /// The wave whose turn it is; `None` once the rollout is complete.
    pub fn wave(&self, progress: &Progress) -> Option<(&Wave, &Roster)> {
        self.rollout.wave_at(progress.position)
    }

    /// Whether the running wave's approval, window and soak apply.
    pub fn is_gated(&self, progress: &Progress) -> bool {
        let is_same = |(wave, roster): (&Wave, &Roster)| {
            roster.same_as.is_some() && roster.same_as == progress.passed_by(&wave.name).map(|passed| passed.number)
        };
        !self.hurries(progress) && !self.wave(progress).is_some_and(is_same)
    }

    /// Whether the rollout is an undo that waits for nothing in the running wave.
    pub fn hurries(&self, progress: &Progress) -> bool {
        self.rollout.hurries(self.wave(progress).map_or("", |(wave, _)| &wave.name))
    }

    /// When the running wave's window opens, if it is closed.
    pub fn closed_until(&self, progress: &Progress) -> Option<Timestamp> {
        let window = self.wave(progress)?.0.window.as_ref().filter(|_| self.is_gated(progress))?;
        Some(window.next_open(self.now)).filter(|opens| *opens > self.now)
    }

    /// The alarms that the running wave watches. An undo that hurries has none, since one of them may be why it runs.
    pub fn watched_alarms(&self, progress: &Progress) -> &[String] {
        let is_running = progress.stage != Stage::Gate && progress.halt.is_none() && !self.hurries(progress);
        self.wave(progress).filter(|_| is_running).map_or(&[], |(wave, _)| &wave.alarms)
    }

    /// How many more of the running wave's clusters may start now.
    pub fn room(&self, progress: &Progress) -> usize {
        let Some((wave, roster)) = self.wave(progress).filter(|_| progress.halt.is_none()) else { return 0 };
        let is_open = !progress.is_paused && progress.blind_since.is_none() && self.closed_until(progress).is_none();
        match progress.stage {
            Stage::Update if is_open => room(progress, &wave.name, wave.at_once.of(roster.size)),
            Stage::Check { .. } | Stage::Review => {
                room(progress, &wave.name, wave.at_once.of(roster.size).max(CHECKS_AT_ONCE))
            }
            _ => 0,
        }
    }

    /// The proven rollout that a queued latecomer is to get, and its wave there.
    pub fn late_wave(&self, progress: &Progress, wave: &str) -> Option<(&Rollout, &Wave, &Roster)> {
        let rollout = self.proven.get(&progress.passed_by(wave)?.number)?;
        rollout.wave_named(wave).map(|(wave, roster)| (rollout, wave, roster))
    }

    /// The queued clusters for which there is room.
    pub fn next_in_line<'a>(&self, progress: &'a Progress) -> Vec<&'a Flight> {
        let (mut rooms, mut next) = (BTreeMap::new(), Vec::new());
        for flight in progress.flights.iter().filter(|flight| flight.phase == Phase::Queued) {
            let left = rooms.entry((flight.is_late, &flight.wave)).or_insert_with(|| self.room_for(progress, flight));
            next.extend(left.checked_sub(1).map(|_| flight));
            *left = left.saturating_sub(1);
        }
        next
    }

    pub fn room_for(&self, progress: &Progress, flight: &Flight) -> usize {
        if !flight.is_late {
            return self.room(progress);
        }
        let wave = self.late_wave(progress, &flight.wave).filter(|_| !progress.is_paused);
        wave.map_or(0, |(_, wave, roster)| room(progress, &wave.name, wave.at_once.of(roster.size)))
    }

    /// The part of the running wave's roster that is needed next.
    pub fn wanted_entries(&self, progress: &Progress) -> Range<usize> {
        let size = self.wave(progress).map_or(0, |(_, roster)| roster.size);
        let queued = progress.own_flights().filter(|flight| flight.phase == Phase::Queued).count();
        progress.cursor..size.min(progress.cursor + self.room(progress).saturating_sub(queued))
    }

    /// The flights whose clusters' reach is needed.
    pub fn due_for_a_look<'a>(&self, progress: &'a Progress) -> Vec<&'a Flight> {
        progress.flights.iter().filter(|flight| progress.tends(flight) && flight.look_at <= self.now).collect()
    }

    /// Whether a cluster that may start in the next decision has something to uninstall.
    pub fn may_uninstall(&self, progress: &Progress) -> bool {
        let queued = self.next_in_line(progress).into_iter().filter_map(|it| self.members.get(&it.cluster)?.as_ref());
        let upcoming = self.upcoming.iter().filter(|_| progress.stage == Stage::Update);
        let mut orders = queued.map(Member::order).chain(upcoming.map(|entry| self.rollout.order(entry)));
        orders.any(|order| order.prune || !order.terms.removals.is_empty())
    }

    pub fn new_actions(&self, progress: &Progress) -> &[Action] {
        self.head.actions.get(progress.actions_seen..).unwrap_or_default()
    }

    pub fn wants_survey(&self, progress: &Progress) -> bool {
        let is_queued = |flight: &Flight| flight.is_late && flight.phase == Phase::Queued;
        progress.survey_at.is_some_and(|at| at <= self.now) && !progress.flights.iter().any(is_queued)
    }
}

/// A cluster that is away keeps its place until it is passed over.
fn room(progress: &Progress, wave: &str, at_once: usize) -> usize {
    let started = progress.flights.iter().filter(|flight| flight.phase != Phase::Queued);
    let room = at_once.saturating_sub(started.clone().filter(|flight| flight.wave == wave).count());
    room.min(MAX_AT_ONCE.saturating_sub(started.count()))
}
