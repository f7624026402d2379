//! A set's rollouts as people and programs are shown them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use podless_core::Ports;
use podless_sets::{Content, Profile};
use serde::Serialize;

use super::{Error, Set, fleet};
use crate::stored::{Action, ClusterState, Entry, Log, Member, Placed, Progress, Rollout, Stage, State, Summary};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub number: u64,
    pub state: State,
    pub detail: String,
    pub changes: String,
    pub commit: Option<String>,
    /// The rollout that this one undoes.
    pub undoes: Option<u64>,
    /// The wave whose turn it is.
    pub wave: Option<String>,
    pub soak_until: Option<Timestamp>,
    /// In the order in which they are taken.
    pub waves: Vec<WaveStatus>,
    /// Clusters that the file would select, and that no wave matches.
    pub in_no_wave: Vec<String>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WaveStatus {
    pub name: String,
    pub approve: bool,
    pub passed: bool,
    pub clusters: Vec<ClusterStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub name: String,
    pub state: ClusterState,
    pub detail: String,
    /// Add-ons that the set no longer gives it, and that keep running.
    pub left_over: Vec<String>,
    /// For each add-on, the objects that the rollout kept in place of changing or deleting them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<String, String>,
    /// Its labels or variables are no longer the ones that the rollout goes by.
    pub differs: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub number: u64,
    pub state: State,
    pub changes: String,
    pub commit: Option<String>,
    pub by: String,
    pub at: Timestamp,
    pub actions: Vec<Action>,
}

/// All that is stored of the newest rollout and its clusters. The maps are by cluster.
pub(super) struct Reading {
    pub rollout: Rollout,
    pub content: Content,
    /// Those that it was frozen with, and the latecomers.
    pub placed: BTreeMap<String, Placed>,
    pub members: BTreeMap<String, Member>,
    registered: BTreeMap<String, Profile>,
    in_no_wave: Vec<String>,
}

impl Status {
    pub fn clusters(&self) -> impl Iterator<Item = &ClusterStatus> {
        self.waves.iter().flat_map(|wave| &wave.clusters)
    }
}

impl Set {
    /// The newest rollout.
    pub async fn status(&self, ports: &Ports) -> Result<Status, Error> {
        Ok(self.status_of(&self.reading(ports).await?))
    }

    /// Whether skipping this cluster would end a halt. Too many others that have failed bring it back at once.
    pub async fn skip_ends_halt(&self, ports: &Ports, cluster: &str) -> Result<bool, Error> {
        let (rollout, progress): (Rollout, _) =
            (self.blobs(ports).read(&self.head.rollout.digest).await?, &self.progress);
        let allowed = rollout.wave_at(progress.position).map_or(0, |(wave, _)| wave.max_failed);
        let is_cause = progress.halt.as_ref().is_some_and(|halt| halt.cluster.as_deref() == Some(cluster));
        Ok(is_cause && progress.failed.iter().filter(|other| *other != cluster).count() <= allowed)
    }

    pub(super) async fn reading(&self, ports: &Ports) -> Result<Reading, Error> {
        let (blobs, number) = (self.blobs(ports), self.number());
        let rollout: Rollout = blobs.read(&self.head.rollout.digest).await?;
        let (content, mut frozen) = (blobs.read::<Content>(&rollout.content).await?, rollout.clusters(&blobs).await?);
        let members = Member::all(&ports.table, &self.name).await?;
        let registered = fleet::clusters(ports).await?.into_iter().map(|cluster| (cluster.name.clone(), cluster));
        let registered: BTreeMap<_, _> = registered.collect();

        let mut in_no_wave = Vec::new();
        for cluster in registered.values() {
            let joined = members.get(&cluster.name).and_then(|member| member.joined_since(number));
            let cluster = joined.unwrap_or(cluster).clone();
            let is_selected = content.addons.values().any(|addon| addon.clusters.matches(&cluster));
            if is_selected && (joined.is_some() || !frozen.contains_key(&cluster.name)) {
                let wave = rollout.policy.wave_of(&cluster).map(|index| rollout.policy.waves[index].name.clone());
                in_no_wave.extend(wave.is_none().then(|| cluster.name.clone()));
                let entry = Entry { cluster, specs: String::new() };
                frozen.insert(entry.cluster.name.clone(), Placed { wave, entry });
            }
        }
        Ok(Reading { rollout, content, placed: frozen, members, registered, in_no_wave })
    }

    pub(super) fn status_of(&self, reading: &Reading) -> Status {
        let (Reading { rollout, content, placed, members, registered, in_no_wave }, number) = (reading, self.number());
        let progress = Some(self.progress.clone()).filter(|progress| progress.number == number).unwrap_or_default();
        let mut by_wave = BTreeMap::<_, Vec<_>>::new();
        for (name, Placed { wave, entry }) in placed {
            let status = self.cluster_status(&entry.cluster, members.get(name), registered.get(name), content);
            by_wave.entry(wave.as_deref()).or_default().push(status);
        }
        let waves =
            (0..).map_while(|position| rollout.wave_at(position)).enumerate().map(|(position, (wave, _))| WaveStatus {
                name: wave.name.clone(),
                approve: wave.approve && rollout.undo.is_none(),
                passed: position < progress.position,
                clusters: by_wave.remove(&Some(&wave.name)).unwrap_or_default(),
            });
        let detail = match &self.error {
            _ if self.is_stopped => format!("its steps are paused; `podless resume rollout/{}` ends that", self.name),
            Some(error) => format!("its last step failed: {error}"),
            None => progress.detail.clone(),
        };
        Status {
            name: self.name.clone(),
            number,
            state: self.state_of(number),
            detail,
            undoes: rollout.undo.as_ref().map(|undo| undo.of),
            wave: rollout.wave_at(progress.position).map(|(wave, _)| wave.name.clone()),
            soak_until: match progress.stage {
                Stage::Soak { until, .. } | Stage::Check { until, .. } if progress.halt.is_none() => Some(until),
                _ => None,
            },
            waves: waves.collect(),
            changes: rollout.changes.clone(),
            commit: rollout.commit.clone(),
            in_no_wave: in_no_wave.clone(),
            actions: self.head.actions.clone(),
        }
    }

    fn cluster_status(
        &self,
        frozen: &Profile,
        member: Option<&Member>,
        now: Option<&Profile>,
        content: &Content,
    ) -> ClusterStatus {
        let is_late = self.progress.flights.iter().any(|flight| flight.is_late && flight.cluster == frozen.name);
        let (state, detail) = match member {
            Some(member) if member.is(ClusterState::Done, self.number()) => (member.state, member.detail.clone()),
            _ if now.is_none() => (ClusterState::Skipped, "it is no longer registered".into()),
            Some(member) if member.rollout == self.number() => (member.state, member.detail.clone()),
            _ if self.head.skipped().contains(frozen.name.as_str()) => (ClusterState::Skipped, String::new()),
            Some(member)
                if is_late || member.joined_since(member.rollout).is_some() && member.state != ClusterState::Done =>
            {
                (
                    member.state,
                    format!("on rollout {}: {}", member.rollout, member.detail).trim_end_matches([':', ' ']).into(),
                )
            }
            Some(member) if member.state == ClusterState::Done => {
                (ClusterState::Pending, format!("it has rollout {}", member.rollout))
            }
            _ => (ClusterState::Pending, String::new()),
        };
        let is_dropped = |name: &&String| content.addons.get(*name).is_none_or(|addon| !addon.clusters.matches(frozen));
        ClusterStatus {
            name: frozen.name.clone(),
            state,
            detail,
            left_over: member.iter().flat_map(|member| member.held.addons.keys()).filter(is_dropped).cloned().collect(),
            kept: member
                .filter(|it| it.rollout == self.number() && it.state != ClusterState::Updating)
                .map(|it| it.held.kept.clone())
                .unwrap_or_default(),
            differs: now.is_some_and(|now| now != frozen),
        }
    }

    /// The rollouts that it remembers, newest first.
    pub async fn list(&self, ports: &Ports) -> Result<Vec<Listed>, Error> {
        let blobs = self.blobs(ports);
        let newest: Rollout = blobs.read(&self.head.rollout.digest).await?;
        let mut all = blobs.read::<Log>(&newest.log).await?.earlier;
        all.push(Summary {
            rollout: self.head.rollout.clone(),
            changes: newest.changes,
            commit: newest.commit,
            actions: self.head.actions.clone(),
        });
        let listed = |Summary { rollout, changes, commit, actions }| {
            let Action { by, at, .. } = actions.first()?.clone();
            Some(Listed {
                number: rollout.number,
                state: self.state_of(rollout.number),
                changes,
                commit,
                by,
                at,
                actions,
            })
        };
        Ok(all.into_iter().rev().filter_map(listed).collect())
    }
}

/// What a person can do next, as a sentence. `flags` follow each command.
pub fn next_command(set: &str, progress: &Progress, wave: &str, flags: &str) -> Option<String> {
    let command = |verb: &str, more: &str| format!("`podless rollout {verb} {set}{more}{flags}`");
    match (progress.state, &progress.halt) {
        (State::AwaitingApproval, _) => Some(format!("Run {}.", command("approve", &format!(" --wave {wave}")))),
        (State::Paused, _) => Some(format!("Run {}.", command("resume", ""))),
        (_, Some(halt)) if !halt.rolls_back => {
            let undo = progress.base.as_ref().map(|_| format!(", go back with {}", command("undo", "")));
            let skip = halt
                .cluster
                .as_ref()
                .map(|it| format!(", go on without it with {}", command("skip", &format!(" --cluster {it}"))));
            let (undo, skip) = (undo.unwrap_or_default(), skip.unwrap_or_default());
            Some(format!("Apply a fix{undo}{skip}, or try again with {}.", command("resume", "")))
        }
        _ => None,
    }
}
