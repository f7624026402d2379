//! How a rollout goes through the fleet: the part of a set's file that is not its add-ons.

use std::time::Duration;

use podless_sets::{Profile, Selector};
use serde::{Deserialize, Serialize};

use crate::window::Window;

/// The set's record names each cluster in flight, and has little room.
pub const MAX_AT_ONCE: usize = 200;
/// The highest `maxFailed`, for the same reason.
pub const MAX_FAILED: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub waves: Vec<Wave>,
    /// For one cluster, from its start.
    pub deadline: Duration,
    /// `onFailure: rollback`
    pub rolls_back: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    pub name: String,
    pub clusters: Selector,
    pub at_once: AtOnce,
    pub soak: Duration,
    pub approve: bool,
    pub window: Option<Window>,
    pub alarms: Vec<String>,
    pub max_unreachable: usize,
    pub max_failed: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AtOnce {
    Clusters(usize),
    Percent(usize),
}

impl Default for Policy {
    fn default() -> Self {
        Self { waves: vec![Wave::named("all")], deadline: Duration::from_mins(30), rolls_back: false }
    }
}

impl Policy {
    /// The index of the first wave that matches.
    pub fn wave_of(&self, cluster: &Profile) -> Option<usize> {
        self.waves.iter().position(|wave| wave.clusters.matches(cluster))
    }
}

impl Wave {
    /// With every default.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            clusters: Selector::default(),
            at_once: AtOnce::Clusters(10),
            soak: Duration::ZERO,
            approve: false,
            window: None,
            alarms: Vec::new(),
            max_unreachable: 0,
            max_failed: 0,
        }
    }
}

impl AtOnce {
    /// How many may be in flight in a wave of this size.
    pub fn of(self, size: usize) -> usize {
        let count = match self {
            Self::Clusters(count) => count,
            Self::Percent(percent) => size * percent / 100,
        };
        count.clamp(1, MAX_AT_ONCE)
    }
}
