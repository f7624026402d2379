//! What a scan needs in order to watch an installed release without reading its record. It is part of the memo.
//!
//! It holds fingerprints and no names, since a name may be made from a secret value.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use podless_core::{
    ObjectRef,
    cluster::{Collection, Fingerprint, Reader},
};
use podless_helm::{health_check::HealthCheck, object::Object};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watched {
    pub revision: u64,
    /// The last step left the Package ready or degraded. Any other Package has a step to come, or needs a person.
    pub is_active: bool,
    /// The generation of the Package for which the revision has been ready.
    pub proven: Option<i64>,
    /// `None` until the objects have been applied or compared.
    pub compared: Option<Compared>,
    /// The [names](name_of) of the objects that have health. It is empty without `wait`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub judged: BTreeMap<Collection, BTreeSet<Fingerprint>>,
    /// The judged objects that make the Package degraded.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub failing: BTreeSet<Fingerprint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<HealthCheck>,
    pub timeout: Duration,
    pub drift: DriftFound,
    /// The release is on a workload cluster, which no scan of the Package's cluster sees.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_elsewhere: bool,
}

/// The worst that the last comparison found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DriftFound {
    #[default]
    None,
    Edit,
    Deletion,
}

/// The objects as they were when they were last applied or compared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compared {
    pub at: Timestamp,
    pub collections: BTreeSet<Collection>,
    pub states: BTreeSet<Fingerprint>,
}

impl Compared {
    /// It goes by what the step has read and written, and leaves out Jobs that are to expire.
    pub fn of(objects: &[Object], cluster: &Reader, at: Timestamp) -> Self {
        let seen =
            objects.iter().filter(|it| !it.expires()).filter_map(|it| it.collection().zip(it.last_state(cluster)));
        let (collections, states) = seen.unzip();
        Self { at, collections, states }
    }
}

/// Stands for an object, whatever state it is in.
pub fn name_of(collection: &Collection, object: &ObjectRef) -> Fingerprint {
    Fingerprint::of(&json!([collection, object.namespace, object.name]))
}

/// Whether its objects keep pods running. Each scan judges those, and one that is absent is failing.
pub fn keeps_pods(collection: &Collection) -> bool {
    collection.resource().group == "apps"
}
