//! Approving, pausing, resuming and skipping. An action counts for the rollout that was read, and for no later one.

use podless_core::{
    Ports,
    store::{Blobs, Record},
};
use podless_sets::set_key;
use serde_json::json;

use super::{Error, MAX_ACTIONS, Set, Status};
use crate::{
    changes::ChangeList,
    stored::{Action, ClusterState, Head, Stage, State, Verb},
};

/// What the person who acts has seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen<'a> {
    pub rollout: Option<u64>,
    /// The digest of a change list.
    pub list: Option<&'a str>,
}

impl Set {
    /// Records an action, unless it can have no effect. For an approval, it returns the list that is approved.
    pub async fn act(&self, ports: &Ports, verb: Verb, seen: Seen<'_>, by: &str) -> Result<Option<ChangeList>, Error> {
        let (number, mut reading) = (self.number(), self.reading(ports).await?);
        if let Some(meant) = seen.rollout.filter(|meant| *meant != number) {
            return Err(Error::OtherRollout { meant, newest: number });
        }
        self.check(&self.status_of(&reading), &verb)?;
        let (mut action, mut approved) = (Action { verb, by: by.into(), at: ports.now(), covers: None }, None);
        if let Verb::Approve { wave } = &action.verb {
            let displaced = reading.rollout.displaced.get(wave).filter(|_| !self.head.is_approved(wave));
            if let Some(earlier) = displaced.filter(|_| seen.rollout.is_none()) {
                return Err(Error::Displaced {
                    set: self.name.clone(),
                    wave: wave.clone(),
                    earlier: *earlier,
                    newest: number,
                });
            }
            let list = self.remaining(ports, &mut reading, Some(wave)).await?;
            if seen.list.is_some_and(|shown| shown != list.digest()) {
                return Err(Error::NotAsShown);
            }
            action.covers = Some(self.blobs(ports).put(&Blobs::encode(&list)?, number).await?);
            let is_repeated = self.head.approvals(wave).any(|earlier| earlier.covers == action.covers);
            if is_repeated || self.head.is_approved(wave) && list.groups.is_empty() {
                return Ok(Some(list));
            }
            approved = Some(list);
        }
        if action.verb != Verb::Pause || !self.head.is_paused() {
            self.record(ports, action).await?;
        }
        Ok(approved)
    }

    /// For an `apply` that has started nothing: has the failed clusters tried again. Returns whether there are any.
    pub async fn retry_failed(&self, ports: &Ports, by: &str) -> Result<bool, Error> {
        let (status, skipped) = (self.status(ports).await?, self.head.skipped());
        let has_failed = status.clusters().any(|it| it.state == ClusterState::Failed && !skipped.contains(&*it.name));
        let is_asked = self.unseen().any(|verb| *verb == Verb::Apply);
        if has_failed && !is_asked {
            self.record(ports, Action { verb: Verb::Apply, by: by.into(), at: ports.now(), covers: None }).await?;
        }
        Ok(has_failed)
    }

    /// Says why an action can have no effect, if it cannot.
    pub fn check(&self, status: &Status, verb: &Verb) -> Result<(), Error> {
        match verb {
            Verb::Approve { wave } if !status.waves.iter().any(|it| it.approve && it.name == *wave) => {
                let names: Vec<_> = status.waves.iter().filter(|it| it.approve).map(|it| it.name.as_str()).collect();
                let others = if names.is_empty() { String::new() } else { format!("; these do: {}", names.join(", ")) };
                Err(Error::UnknownWave { number: status.number, name: wave.clone(), others })
            }
            Verb::Skip { cluster } => self.check_skip(status, cluster),
            Verb::SkipSoak { wave } => {
                let is_soaking = matches!(self.progress.stage, Stage::Soak { .. } | Stage::Check { .. });
                let is_on = is_soaking && status.soak_until.is_some() && status.wave.as_ref() == Some(wave);
                if is_on { Ok(()) } else { Err(Error::NotSoaking(status.number, status.state.as_str())) }
            }
            Verb::Resume => self.check_resume(status),
            _ => Ok(()),
        }
    }

    fn check_skip(&self, status: &Status, name: &str) -> Result<(), Error> {
        let mut places = status.waves.iter().flat_map(|wave| wave.clusters.iter().map(move |cluster| (wave, cluster)));
        let Some((wave, cluster)) = places.find(|(_, cluster)| cluster.name == name) else {
            return Err(Error::UnknownCluster(status.number, name.into()));
        };
        let skipped = self.head.skipped();
        let is_cause = self.progress.halt.as_ref().is_some_and(|halt| halt.cluster.as_deref() == Some(name));
        let is_out =
            cluster.state == ClusterState::Skipped && !is_cause && !self.progress.failed.iter().any(|it| it == name);
        if cluster.state == ClusterState::Done || is_out || skipped.contains(name) {
            let state = if cluster.state == ClusterState::Done { "done" } else { "skipped" };
            return Err(Error::NothingToSkip { number: status.number, cluster: name.into(), state });
        }
        let may_succeed = |it: &super::ClusterStatus| {
            !it.is_late && it.name != name && it.state != ClusterState::Skipped && !skipped.contains(it.name.as_str())
        };
        if wave.passed || wave.hurries || cluster.is_late || wave.clusters.iter().any(may_succeed) {
            return Ok(());
        }
        Err(Error::LastOfWave { cluster: name.into(), wave: wave.name.clone(), ways: self.ways_on(true) })
    }

    fn check_resume(&self, status: &Status) -> Result<(), Error> {
        if self.head.is_paused() && status.state != State::Halted {
            return Ok(());
        }
        let wave = status.waves.iter().find(|wave| Some(&wave.name) == status.wave.as_ref());
        let is_empty =
            wave.is_some_and(|it| it.clusters.iter().all(|it| it.is_late || it.state == ClusterState::Skipped));
        let has_failed = status.clusters().any(|cluster| cluster.state == ClusterState::Failed);
        match status.state {
            _ if self.is_stopped => Err(Error::Stopped(self.name.clone())),
            _ if status.is_behind => Err(Error::Behind),
            State::Halted if is_empty && self.progress.failed.is_empty() && !self.head.is_paused() => {
                Err(Error::NoClusterLeft { wave: status.wave.clone().unwrap_or_default(), ways: self.ways_on(false) })
            }
            State::Halted => Ok(()),
            _ if has_failed => Ok(()),
            state => Err(Error::NothingToResume(status.number, state.as_str())),
        }
    }

    fn ways_on(&self, may_resume: bool) -> String {
        let command = |verb: &str| format!("`podless rollout {verb} {}`", self.name);
        let resume = may_resume.then(|| format!("mend the cluster and run {}", command("resume")));
        let undo = self.progress.can_undo().then(|| format!("go back with {}", command("undo")));
        let apply = "apply the file again, with a fix or with another cluster in that wave".to_owned();
        [resume, undo, Some(apply)].into_iter().flatten().collect::<Vec<_>>().join("; or ")
    }

    /// The actions that no step has taken in yet.
    fn unseen(&self) -> impl Iterator<Item = &Verb> {
        let seen = if self.progress.number == self.number() { self.progress.actions_seen } else { 0 };
        self.head.actions.iter().skip(seen.max(1)).map(|action| &action.verb)
    }

    async fn record(&self, ports: &Ports, action: Action) -> Result<(), Error> {
        let add = |record: &Record| {
            let mut head = Head::of(&record.request)?.ok_or(Error::NoSet)?;
            if head.rollout != self.head.rollout {
                return Err(Error::Raced(head.rollout.number));
            } else if head.actions.len() >= MAX_ACTIONS {
                return Err(Error::TooManyActions(self.number()));
            }
            // A write that seemed to fail may have been applied.
            let is_written = head.actions.iter().skip(self.head.actions.len()).any(|it| *it == action);
            head.actions.extend((!is_written).then(|| action.clone()));
            Ok(json!(head))
        };
        ports.request(&set_key(&self.name), add).await?.map(drop)
    }
}
