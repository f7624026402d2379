//! A rollout as it was frozen. It is a blob, and never changes.

use std::collections::BTreeMap;

use podless_core::{Error, store::Blobs};
use podless_sets::Profile;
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
    /// In words.
    pub changes: String,
    /// The digest of its [`Log`](super::Log).
    pub log: String,
    /// The Git commit that its content came from.
    pub commit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub of: u64,
    pub to: Reference,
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    /// The wave's name; `None` if the cluster gets nothing.
    pub wave: Option<String>,
    pub entry: Entry,
}

impl Rollout {
    /// The wave whose turn comes at `position`. An undo takes the last one first.
    pub fn wave_at(&self, position: usize) -> Option<(&Wave, &Roster)> {
        let mut waves = self.policy.waves.iter().zip(&self.rosters);
        if self.undo.is_some() { waves.nth_back(position) } else { waves.nth(position) }
    }

    pub fn wave_named(&self, name: &str) -> Option<(&Wave, &Roster)> {
        self.policy.waves.iter().zip(&self.rosters).find(|(wave, _)| wave.name == name)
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
