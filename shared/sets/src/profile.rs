//! A cluster as a set sees it, and how a set selects clusters.

use std::collections::BTreeMap;

use podless_core::store::Registration;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A value that is kept once in memory, however many of a fleet's rows hold it. It is stored as the value itself.
pub type Interned<T> = internment::ArcIntern<T>;

/// A cluster's name, labels and variables at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Interned<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: Interned<BTreeMap<String, Value>>,
}

impl Profile {
    pub fn of(cluster: &Registration) -> Self {
        Self { name: cluster.name.clone(), labels: cluster.labels.clone().into(), vars: cluster.vars.clone().into() }
    }

    /// Every cluster also has the label `name`.
    pub fn label(&self, key: &str) -> Option<&str> {
        if key == "name" { Some(&self.name) } else { self.labels.get(key).map(String::as_str) }
    }
}

/// Labels that must all match, each with the values that it may have. An empty one selects every cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selector(pub BTreeMap<String, Vec<String>>);

impl Selector {
    pub fn matches(&self, cluster: &Profile) -> bool {
        self.0.iter().all(|(key, values)| values.iter().any(|value| cluster.label(key) == Some(value)))
    }
}
