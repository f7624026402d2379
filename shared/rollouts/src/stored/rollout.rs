//! A rollout as it was frozen. It is a blob, and never changes.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::{Error, store::Blobs};
use podless_sets::{Order, Profile, Stamp, Terms};
use serde::{Deserialize, Serialize};

use crate::policy::{Policy, Wave};

/// How many rollouts a set remembers.
pub const KEPT: u64 = 50;
/// A step reads only the page that it has got to.
pub const PAGE_SIZE: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub number: u64,
    pub digest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub number: u64,
    /// The digest of its [`Content`](podless_sets::Content).
    pub content: String,
    pub policy: Policy,
    pub prune: bool,
    pub undo: Option<Undo>,
    /// One for each of the policy's waves, and a last one for the clusters that get nothing.
    pub rosters: Vec<Roster>,
    /// Its change list in one line.
    pub changes: String,
    /// The digest of its [`ChangeList`](crate::changes::ChangeList).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change_list: Option<String>,
    /// The time of its [`Stamp`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hot_fix: Option<HotFix>,
    /// Whether it adopts anything, and so has something to go back to even if it is the first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopts: bool,
    /// For each wave, a rollout that was superseded while it awaited that wave's approval.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub displaced: BTreeMap<String, u64>,
    /// It is an undo or a hot fix, and has superseded a rollout that held a source. The commit that waited stays held.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_source: bool,
    /// The digest of its [`Log`](super::Log).
    pub log: String,
    /// The Git commit that its content came from.
    pub commit: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HotFix {
    /// The add-ons that it was asked for.
    pub asked: BTreeSet<String>,
    /// Those, and the add-ons that they were renamed from.
    pub only: BTreeSet<String>,
    /// The unfinished rollout that it has superseded.
    pub interrupted: Option<Reference>,
    /// The digest of the change list of what that rollout had still to do.
    pub still_to_do: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub of: u64,
    /// Its number is 0 if no rollout was complete.
    pub to: Reference,
    /// It takes back what came after this rollout, and leaves alone each cluster which nothing has reached since.
    /// Without it, each cluster gets the content of `to`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<u64>,
    /// The waves in which a cluster gets what it has never run, so that their gates apply.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub gated: BTreeSet<String>,
    /// What it undoes has failed, so an add-on whose only change was a rotation gets its earlier secrets back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_failure: bool,
    /// Why it was started, if no person did that.
    pub cause: Option<String>,
}

/// The clusters of one wave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    pub size: usize,
    /// The digests of its [`Page`]s.
    pub pages: Vec<String>,
    /// An earlier rollout that gave each of them the same.
    pub same_as: Option<u64>,
    /// What the wave's latecomers get, if that is not the rollout's content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub cluster: Profile,
    /// The [digest](podless_sets::Specs) of what it gets.
    pub specs: String,
    /// What it gets, if that is not the rollout's content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// Without any, `prune` uninstalls all that is left over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Box<Terms>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    /// The wave's name; `None` if the cluster gets nothing.
    pub wave: Option<String>,
    pub entry: Entry,
}

impl Rollout {
    /// The wave whose turn comes at `position`. An undo that has no gates takes the last one first.
    pub fn wave_at(&self, position: usize) -> Option<(&Wave, &Roster)> {
        let mut waves = self.policy.waves.iter().zip(&self.rosters);
        if self.undo.as_ref().is_some_and(|undo| undo.gated.is_empty()) {
            waves.nth_back(position)
        } else {
            waves.nth(position)
        }
    }

    pub fn wave_named(&self, name: &str) -> Option<(&Wave, &Roster)> {
        self.policy.waves.iter().zip(&self.rosters).find(|(wave, _)| wave.name == name)
    }

    /// Whether it is an undo that waits for nothing in this wave.
    pub fn hurries(&self, wave: &str) -> bool {
        self.undo.as_ref().is_some_and(|undo| !undo.gated.contains(wave))
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.applied.map(|applied| Stamp { applied, rollout: self.number })
    }

    /// The update of a cluster that it was frozen with.
    pub fn order(&self, entry: &Entry) -> Order {
        Order {
            content: entry.content.as_ref().unwrap_or(&self.content).clone(),
            cluster: entry.cluster.clone(),
            prune: self.prune && entry.terms.is_none(),
            terms: entry.terms.as_deref().cloned().unwrap_or_default(),
        }
    }

    /// The digest of the content that a wave's latecomers get.
    pub fn content_of(&self, wave: Option<&str>) -> &String {
        wave.and_then(|wave| self.wave_named(wave)?.1.content.as_ref()).unwrap_or(&self.content)
    }

    /// The digests of all that it gives to these clusters and to latecomers.
    pub fn contents(&self, clusters: &BTreeMap<String, Placed>) -> BTreeSet<String> {
        let others = self.rosters.iter().map(|it| &it.content).chain(clusters.values().map(|it| &it.entry.content));
        others.flatten().chain([&self.content]).cloned().collect()
    }

    /// The place of a cluster that it was not frozen with. No change list has named that cluster, so it loses nothing.
    pub fn place_latecomer(&self, cluster: &Profile) -> Placed {
        let wave = self.policy.wave_of(cluster).and_then(|index| Some(self.policy.waves.get(index)?.name.clone()));
        let (content, terms) = (Some(self.content_of(wave.as_deref()).clone()), Some(Box::default()));
        Placed { wave, entry: Entry { cluster: cluster.clone(), specs: String::new(), content, terms } }
    }

    /// Every cluster that was registered when it was frozen, by name.
    pub async fn clusters(&self, blobs: &Blobs) -> Result<BTreeMap<String, Placed>, Error> {
        let mut clusters = BTreeMap::new();
        for (index, roster) in self.rosters.iter().enumerate() {
            let wave = self.policy.waves.get(index).map(|wave| wave.name.clone());
            for digest in &roster.pages {
                let entries = blobs.read::<Page>(digest).await?.entries.into_iter();
                clusters
                    .extend(entries.map(|entry| (entry.cluster.name.clone(), Placed { wave: wave.clone(), entry })));
            }
        }
        Ok(clusters)
    }
}
