//! What a Package's steps remember. Losing it costs a search for the release, and restarts the clocks.

use jiff::Timestamp;
use podless_core::{Error, Obstacle, Step, store::Record};
use podless_sets::package::Package;
use serde::{Deserialize, Serialize};

use super::watched::Watched;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memo {
    uid: String,
    /// Where the release is. It finds the release with no bundle, no chart and no search.
    pub release_namespace: Option<String>,
    /// Absent if it is the Package's own name.
    pub release_name: Option<String>,
    /// The revision whose workloads are awaited, and since when.
    pub waiting: Option<(u64, Timestamp)>,
    /// The most pods that have been updated and ready during that wait, and when that number last rose.
    #[serde(default)]
    pub most_ready: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progressed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched: Option<Watched>,
    /// Why the last upgrade failed, for as long as its rollback lasts.
    pub failure: Option<String>,
    /// Why the last upgrade was rolled back, and to what.
    pub rolled_back: Option<String>,
    /// When the live objects were last known to match the release.
    pub compared_at: Option<Timestamp>,
    /// The release was found with no memo of it. Its Package may have been paused in a state that was lost.
    #[serde(default)]
    pub was_lost: bool,
    /// The release's namespace may have labels or annotations from the spec.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_marked_namespace: bool,
    pub inventory: Option<Inventory>,
    /// What the last attempt kept in place of changing or deleting it, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<Obstacle>,
    /// A copy of `status.currentVersion`, for `podless status`, which has no way into the cluster.
    pub version: Option<String>,
}

/// The objects of a release that may be outside its namespace, for when that is deleted, and the records with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inventory {
    /// The UID of the record that it was taken from.
    pub record: String,
    /// Only their kinds and names. `None` if there are too many, or a name holds a secret.
    pub objects: Option<Vec<serde_json::Value>>,
}

impl Memo {
    /// The release has nothing left that an inventory could lead to.
    pub fn forget_objects(&mut self) {
        self.inventory = Some(Inventory { record: String::new(), objects: Some(Vec::new()) });
    }

    /// An earlier Package of the same name leaves nothing to this one.
    pub fn read(step: &Step, package: &Package) -> Result<Self, Error> {
        Ok(Self::of(step.memo()?, package))
    }

    pub fn of(stored: Option<Self>, package: &Package) -> Self {
        let uid = package.metadata.uid.clone().unwrap_or_default();
        stored.filter(|memo| memo.uid == uid).unwrap_or(Self { uid, ..Self::default() })
    }
}

/// The revision that a Package's steps last found to be as its spec asks.
pub fn revision_in(record: &Record) -> Option<u64> {
    Some(Memo::deserialize(&record.memo).ok()?.watched?.revision)
}
