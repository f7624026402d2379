//! The change list: what each cluster has, held against what it would get. It never holds a value.
//!
//! `compare::between` makes it, for one cluster at a time. The commands and the console only print it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use podless_core::util::{digest_of, text::shorten};
use serde::{Deserialize, Serialize};

mod compare;
pub(crate) mod policy;

pub(crate) use compare::{Holdings, between};

const SUMMARY_LIMIT: usize = 400;
/// A line names at most this many places that differ. The JSON has them all.
const PLACES_SHOWN: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeList {
    /// The larger group comes first.
    pub groups: Vec<Group>,
    /// What changes in the waves, and what is left over, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Where an add-on may have been meant to be renamed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hints: Vec<String>,
}

/// The clusters on which the same changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub clusters: Vec<String>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    pub addon: String,
    pub action: Kind,
    /// The chart's version now, and afterwards. Plain manifests have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The paths of the values, the other fields, and the manifests' objects that differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differs: Vec<String>,
    /// The add-on whose release this one takes.
    #[serde(default, rename = "renamedFrom", skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Install,
    /// It takes over what is there, and installs what is not.
    Adopt,
    Upgrade,
    Downgrade,
    Change,
    Rename,
    Uninstall,
    /// An undo ends an install that has not succeeded.
    Cancel,
    /// An undo takes an adopted release back to the revision that it had, and lets it go.
    Return,
}

/// Collects the changes of one cluster after another.
#[derive(Default)]
pub(crate) struct Grouping(BTreeMap<Vec<Change>, Vec<String>>);

impl Grouping {
    pub fn add(&mut self, cluster: &str, changes: Vec<Change>) {
        if !changes.is_empty() {
            self.0.entry(changes).or_default().push(cluster.into());
        }
    }

    pub fn finish(self) -> ChangeList {
        let mut groups: Vec<_> = self.0.into_iter().map(|(changes, clusters)| Group { clusters, changes }).collect();
        groups.sort_by_cached_key(|group| (std::cmp::Reverse(group.clusters.len()), group.clusters.first().cloned()));
        ChangeList { groups, ..ChangeList::default() }
    }
}

impl ChangeList {
    /// Each change once, whichever clusters it is for.
    pub fn changes(&self) -> BTreeSet<&Change> {
        self.groups.iter().flat_map(|group| &group.changes).collect()
    }

    pub fn clusters(&self) -> BTreeSet<&str> {
        self.groups.iter().flat_map(|group| &group.clusters).map(String::as_str).collect()
    }

    pub fn clusters_with(&self, action: Kind) -> BTreeSet<&str> {
        let groups = self.groups.iter().filter(|group| group.changes.iter().any(|change| change.action == action));
        groups.flat_map(|group| &group.clusters).map(String::as_str).collect()
    }

    pub fn has(&self, action: Kind) -> bool {
        self.changes().iter().any(|change| change.action == action)
    }

    /// A confirmation quotes it, to say which list the person has read.
    pub fn digest(&self) -> String {
        digest_of(serde_json::json!(self).to_string().as_bytes())
    }

    /// In one line, which may be cut short.
    pub fn summary(&self) -> String {
        let mut parts: Vec<_> = self.changes().iter().map(ToString::to_string).collect();
        parts.extend(parts.is_empty().then(|| "no change on any cluster".into()));
        parts.extend(self.notes.iter().cloned());
        shorten(&parts.join("; "), SUMMARY_LIMIT)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Kind::Install => "install",
            Kind::Adopt => "adopt",
            Kind::Upgrade => "upgrade",
            Kind::Downgrade => "downgrade",
            Kind::Change => "change",
            Kind::Rename => "rename",
            Kind::Uninstall => "uninstall",
            Kind::Cancel => "cancel the install of",
            Kind::Return => "put back and let go of",
        };
        match &self.renamed_from {
            Some(old) => write!(f, "{verb} {old} to {}", self.addon)?,
            None => write!(f, "{verb} {}", self.addon)?,
        }
        match (&self.from, &self.to) {
            (Some(from), Some(to)) if from != to => write!(f, " {from} -> {to}")?,
            (None, Some(version)) | (Some(version), None) => write!(f, " {version}")?,
            _ => {}
        }
        match self.differs.split_at(self.differs.len().min(PLACES_SHOWN)) {
            ([], _) => Ok(()),
            (all, []) => write!(f, " ({})", all.join(", ")),
            (first, more) => write!(f, " ({}, and {} more)", first.join(", "), more.len()),
        }
    }
}
