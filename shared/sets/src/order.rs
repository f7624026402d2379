//! What one cluster is told to have of a set, and what it has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use super::{Content, Interned, Profile};

/// An update of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// The digest of a [`Content`].
    pub content: String,
    pub cluster: Profile,
    /// Whether all that is left over is uninstalled. Only a rollout that froze no [`Terms`] asks for that.
    pub prune: bool,
    #[serde(default, skip_serializing_if = "Terms::is_empty")]
    pub terms: Terms,
}

/// How an update differs from giving the cluster all of a content, and removing nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    /// The add-ons of a hot fix. Every other add-on stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<BTreeSet<String>>,
    /// For a hot fix, the digest of the whole file's content. An object that has moved to another add-on of it is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The add-ons that are rendered with other labels or variables than the order's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub profiles: BTreeMap<String, Profile>,
    /// What happens to add-ons that are left over, once the updates have succeeded.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub removals: BTreeMap<String, Removal>,
    /// The add-ons, and each release as `NAMESPACE/NAME`, that another set is to adopt. They are not uninstalled.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub spared: BTreeSet<String>,
    /// In an undo, an add-on takes its release back from the add-on that it was renamed to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_undo: bool,
}

/// How an add-on leaves a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Removal {
    /// Its release is uninstalled, but for what holds data.
    Uninstall,
    /// It is uninstalled only if its install has never succeeded.
    Cancel,
    /// The release that it adopted goes back to the revision that it had, and is let go.
    Return,
    /// Its release goes to the add-on that it was renamed to.
    Rename,
}

/// Add-ons as one cluster has them, or is to get them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineup {
    /// The digest of each add-on's blob.
    pub addons: Interned<BTreeMap<String, String>>,
    pub cluster: Profile,
    /// The add-ons that are rendered with other labels or variables than those.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub profiles: BTreeMap<String, Profile>,
}

/// One add-on of a [`Lineup`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Given<'a> {
    pub name: &'a str,
    pub digest: &'a str,
    pub cluster: &'a Profile,
}

/// Puts rollouts in order, even across a restore of the table, after which their numbers repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// When a file was last applied, in microseconds. An undo has the time of the rollout that it undoes.
    pub applied: i64,
    pub rollout: u64,
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The two names by which an add-on with this namespace and release can be spared.
    pub fn names(addon: &str, (namespace, release): (&str, &str)) -> [String; 2] {
        [addon.into(), format!("{namespace}/{release}")]
    }

    /// Whether the update may change this add-on.
    pub fn covers(&self, addon: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(addon))
    }
}

impl Order {
    /// All that the content gives the cluster, also what the terms do not cover.
    pub fn lineup(&self, content: &Content) -> Lineup {
        let given = content.addons.iter().filter_map(|(name, listed)| {
            let cluster = self.terms.profiles.get(name).unwrap_or(&self.cluster);
            listed.clusters.matches(cluster).then_some(Given { name, digest: &listed.digest, cluster })
        });
        Lineup::new(&self.cluster, given)
    }

    /// What is to happen to an add-on that is left over, and has this release.
    pub fn removal(&self, addon: &str, release: (&str, &str)) -> Option<Removal> {
        let removal = self.terms.removals.get(addon).copied().or(self.prune.then_some(Removal::Uninstall));
        let is_spared = Terms::names(addon, release).iter().any(|name| self.terms.spared.contains(name));
        removal.filter(|removal| *removal != Removal::Uninstall || !is_spared)
    }
}

impl Lineup {
    /// Of two add-ons with one name, the later counts.
    pub fn new<'a>(cluster: &Profile, given: impl IntoIterator<Item = Given<'a>>) -> Self {
        let given: BTreeMap<_, _> = given.into_iter().map(|it| (it.name, it)).collect();
        let others = given.values().filter(|it| it.cluster != cluster);
        Self {
            addons: Interned::new(given.values().map(|it| (it.name.into(), it.digest.into())).collect()),
            cluster: cluster.clone(),
            profiles: others.map(|it| (it.name.into(), it.cluster.clone())).collect(),
        }
    }

    pub fn get(&self, name: &str) -> Option<Given<'_>> {
        let (name, digest) = self.addons.get_key_value(name)?;
        Some(Given { name, digest, cluster: self.profiles.get(name).unwrap_or(&self.cluster) })
    }

    pub fn has(&self, name: &str) -> bool {
        self.addons.contains_key(name)
    }

    pub fn all(&self) -> impl Iterator<Item = Given<'_>> {
        self.addons.keys().filter_map(|name| self.get(name))
    }

    /// This lineup, but with the add-ons that `is_taken` accepts as `other` has them, or lacks them.
    pub fn with(&self, other: &Self, is_taken: impl Fn(&str) -> bool) -> Self {
        let kept = self.all().filter(|it| !is_taken(it.name));
        Self::new(&other.cluster, kept.chain(other.all().filter(|it| is_taken(it.name))))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.rollout, self.applied)
    }
}

impl FromStr for Stamp {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (rollout, applied) = text.split_once('@').unwrap_or_default();
        Ok(Self { applied: applied.parse()?, rollout: rollout.parse()? })
    }
}
