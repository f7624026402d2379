//! From add-ons and clusters to a rollout that never changes.

use std::collections::{BTreeMap, btree_map};

use podless_core::{store::Blobs, util::digest_of};
use podless_sets::{Addon, Content, Listed, Profile, Specs};

use super::Error;
use crate::{
    policy::Policy,
    stored::{ClusterState, Entry, Member, PAGE_SIZE, Page, Placed, Progress, Rollout, Roster},
};

/// A rollout of which nothing is stored yet.
pub(super) struct Draft<'a> {
    pub addons: &'a [Addon],
    pub content: Content,
    /// The content's digest.
    pub digest: String,
    pub policy: &'a Policy,
    pub prune: bool,
    pub commit: Option<String>,
    pub clusters: BTreeMap<String, Placed>,
    pub members: BTreeMap<String, Member>,
    /// The clusters from which `--prune` removes something.
    pruned: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(
        addons: &'a [Addon],
        policy: &'a Policy,
        prune: bool,
        members: BTreeMap<String, Member>,
    ) -> Result<Self, Error> {
        let mut content = Content::default();
        for addon in addons {
            let listed = Listed { digest: digest_of(&Blobs::encode(addon)?), clusters: addon.clusters.clone() };
            content.addons.insert(addon.name.clone(), listed);
        }
        Ok(Self {
            addons,
            digest: digest_of(&Blobs::encode(&content)?),
            content,
            policy,
            prune,
            commit: None,
            clusters: BTreeMap::new(),
            members,
            pruned: Vec::new(),
        })
    }

    /// Puts a cluster into its wave. One whose add-ons cannot be rendered is added too, and will fail at its turn.
    pub fn add(&mut self, cluster: Profile) -> Result<(), Error> {
        let (name, mut specs, mut result) = (cluster.name.clone(), Specs::default(), Ok(()));
        for addon in self.addons.iter().filter(|addon| addon.clusters.matches(&cluster)) {
            let rendered = addon.render(&cluster);
            specs.add(&addon.name, rendered.as_ref().ok());
            if let Err(source) = rendered {
                result = Err(Error::Render { addon: addon.name.clone(), cluster: name.clone(), source });
            }
        }
        let member = self.members.get(&name);
        // One that is no longer selected takes part for the sake of what it has left over.
        let may_hold = member.is_some_and(|member| !member.held.addons.is_empty() || member.held.specs.is_empty());
        if self.prune && member.is_some_and(|member| member.held.addons.keys().any(|addon| !specs.has(addon))) {
            self.pruned.push(name.clone());
        }
        let matching = self.policy.wave_of(&cluster).and_then(|index| self.policy.waves.get(index));
        if matching.is_none() && !specs.is_empty() {
            result = Err(Error::NoWave(name.clone()));
        }
        let wave = matching.or(self.policy.waves.last()).filter(|_| may_hold || !specs.is_empty());
        let entry = Entry { cluster, specs: specs.digest() };
        self.clusters.insert(name, Placed { wave: wave.map(|wave| wave.name.clone()), entry });
        result
    }

    /// The add-ons that a cluster has of the set, and would no longer be given.
    pub fn left_over(&self, cluster: &str) -> Vec<String> {
        let Some((placed, member)) = self.clusters.get(cluster).zip(self.members.get(cluster)) else {
            return Vec::new();
        };
        let is_given =
            |name: &String| self.content.addons.get(name).is_some_and(|it| it.clusters.matches(&placed.entry.cluster));
        member.held.addons.keys().filter(|name| !is_given(name)).cloned().collect()
    }

    pub fn prunes(&self) -> bool {
        !self.pruned.is_empty()
    }

    /// Whether a cluster gets what an earlier rollout gave it, or is giving it as a latecomer.
    pub fn repeats(&self, placed: &Placed, earlier: &Rollout, frozen: &BTreeMap<String, Placed>) -> bool {
        let member = self.members.get(&placed.entry.cluster.name);
        let was_left_out = member.is_some_and(|member| member.is(ClusterState::Skipped, earlier.number));
        self.is_as_planned(placed, earlier, frozen) == Some(true) && !was_left_out
    }

    /// Whether a cluster gets what an earlier rollout meant for it. `None` if that one never knew the cluster.
    pub fn is_as_planned(&self, placed: &Placed, earlier: &Rollout, frozen: &BTreeMap<String, Placed>) -> Option<bool> {
        let Placed { wave, entry: Entry { cluster, specs } } = placed;
        let member = self.members.get(&cluster.name);
        Some(match (frozen.get(&cluster.name), member.and_then(|member| member.joined_since(earlier.number))) {
            // No specs were frozen for a latecomer. What it holds counts only if that very rollout put it there.
            (_, Some(joined)) => {
                joined == cluster && self.digest == earlier.content
                    || member.is_some_and(|it| it.is(ClusterState::Done, earlier.number) && it.held.specs == *specs)
            }
            (Some(frozen), None) => frozen.entry.specs == *specs && (frozen.wave == *wave || wave.is_none()),
            (None, None) => return None,
        })
    }

    /// Stores the add-ons and the rosters, and returns the content's digest and the rosters.
    pub async fn store(&self, blobs: &Blobs, progress: &Progress, number: u64) -> Result<(String, Vec<Roster>), Error> {
        for addon in self.addons {
            blobs.put(&Blobs::encode(addon)?, number).await?;
        }
        let (mut rosters, mut proven) = (Vec::new(), BTreeMap::new());
        for wave in self.policy.waves.iter().map(|wave| Some(wave.name.clone())).chain([None]) {
            let placed: Vec<_> = self.clusters.values().filter(|placed| placed.wave == wave).collect();
            let mut roster = Roster { size: placed.len(), ..Roster::default() };
            for page in placed.chunks(PAGE_SIZE) {
                let page = Page { entries: page.iter().map(|placed| placed.entry.clone()).collect() };
                roster.pages.push(blobs.put(&Blobs::encode(&page)?, number).await?);
            }
            if let Some(passed) = wave.and_then(|wave| progress.passed_by(&wave)) {
                if let btree_map::Entry::Vacant(unread) = proven.entry(passed.number) {
                    let earlier: Rollout = blobs.read(&passed.digest).await?;
                    unread.insert((earlier.clusters(blobs).await?, earlier));
                }
                let (frozen, earlier) = &proven[&passed.number];
                let is_proven = |placed: &&Placed| {
                    let name = &placed.entry.cluster.name;
                    let has_failed = self.members.get(name).is_some_and(|it| {
                        it.state == ClusterState::Failed
                            && (it.rollout == passed.number || it.held.specs == placed.entry.specs)
                    });
                    self.repeats(placed, earlier, frozen) && !has_failed && self.pruned.binary_search(name).is_err()
                };
                roster.same_as = placed.iter().all(is_proven).then_some(passed.number);
            }
            rosters.push(roster);
        }
        Ok((blobs.put(&Blobs::encode(&self.content)?, number).await?, rosters))
    }
}
