//! What one rollout is to give each cluster, and which of its gates are open.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Content, Env, File, file::Lineup, fleet::Fleet, shown::ChangeList};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Whole,
    HotFix(String),
    Undo,
    UndoTo(u64),
}

#[derive(Clone, Debug, Default)]
pub struct Rollout {
    pub kind: Kind,
    /// An undo has no add-ons here, but only gates.
    pub file: File,
    /// The label of each cluster that was registered when it began.
    pub frozen: BTreeMap<&'static str, Env>,
    /// What each cluster must have once it is done, where the model knows that.
    pub wants: BTreeMap<&'static str, Lineup>,
    /// All that it may bring to a cluster once the gates are open.
    pub brings: BTreeSet<(String, Content)>,
    pub list: Option<ChangeList>,
    /// What each cluster had when the list was made, if that was not in doubt.
    pub listed_for: BTreeMap<&'static str, BTreeMap<String, Content>>,
    pub gates: Gates,
    pub skipped: BTreeSet<&'static str>,
    /// The clusters that have been down or unregistered during it.
    pub excused: BTreeSet<&'static str>,
    pub is_undone: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Gates {
    pub is_soaked: bool,
    pub has_passed_canary: bool,
    pub is_approved: bool,
}

pub fn contents(lineup: &Lineup) -> impl Iterator<Item = (String, Content)> {
    lineup.values().map(|addon| (addon.release.clone(), addon.content))
}

impl Rollout {
    /// The add-ons of its file that it gives to a cluster with this label.
    pub fn lineup(&self, env: Env) -> Lineup {
        let mut lineup = self.file.lineup(env);
        if let Kind::HotFix(only) = &self.kind {
            lineup.retain(|name, _| name == only);
        }
        lineup
    }

    /// The objects that it is to leave on each cluster.
    pub fn objects(&self) -> BTreeSet<(&'static str, String)> {
        let mut objects = BTreeSet::new();
        for (name, wants) in self.wants.iter().filter(|(name, _)| !self.excused.contains(*name)) {
            // An object of a hot fix's add-on may have moved to another add-on of the file.
            let moved = self.file.lineup(self.frozen[name]).into_values().filter_map(|addon| addon.shared);
            let own = wants.values().flat_map(|addon| [addon.release.clone()].into_iter().chain(addon.shared.clone()));
            objects.extend(own.chain(moved).map(|object| (*name, format!("ConfigMap/{object}"))));
        }
        objects
    }

    fn wave(&self, env: Env) -> impl Iterator<Item = (&'static str, &Lineup)> {
        let clusters = self.wants.iter().filter(move |(name, _)| self.frozen.get(*name) == Some(&env));
        clusters.map(|(name, wants)| (*name, wants))
    }

    /// `soaked` is the content that has been through a soak, or has passed the canaries when there was none.
    pub fn watch_canaries(&mut self, fleet: &Fleet, soaked: &mut BTreeSet<(String, Content)>) {
        let runs = |(name, wants): (&str, &Lineup)| {
            wants.values().all(|addon| !addon.fails_on(name) && fleet[name].has_run(&addon.release, addon.content))
        };
        let is_let_off = |name| self.skipped.contains(name) || self.excused.contains(name);
        let all_run = self.wave(Env::Dev).all(|canary| runs(canary) || is_let_off(canary.0));
        let one_runs = self.wave(Env::Dev).next().is_none() || self.wave(Env::Dev).any(runs);
        let tried: BTreeSet<_> = self.wave(Env::Dev).flat_map(|(_, wants)| contents(wants)).collect();
        if all_run && one_runs && (!self.file.soak || self.gates.is_soaked || tried.is_subset(soaked)) {
            self.gates.has_passed_canary = true;
            soaked.extend(tried);
        }
    }

    /// Whether the gates before this cluster are open. A cluster that has nothing of the set `is_empty`.
    pub fn is_open_for(&self, cluster: &str, env: Env, is_empty: bool) -> bool {
        let frozen = self.frozen.get(cluster).filter(|_| !self.excused.contains(cluster));
        // Nobody is asked to approve a wave that has no cluster.
        let is_unasked = frozen.is_none() && is_empty && self.wave(Env::Prod).all(|(_, wants)| wants.is_empty());
        let is_approved = !self.file.approve || self.gates.is_approved || is_unasked;
        let is_canary = self.frozen.get(cluster) == Some(&Env::Dev) || frozen.is_none() && env == Env::Dev;
        !self.is_undone && (is_canary || self.gates.has_passed_canary && is_approved)
    }
}
