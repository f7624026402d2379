//! How a cluster, or an add-on on it, stands.

use serde::Serialize;

use super::{cluster::ClusterSummary, object::ShownCondition};

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Stalled,
    Unreachable,
    Paused,
    Working,
    /// Its cluster is out of reach, or its record has not been read.
    Unknown,
    /// Nothing is there yet.
    Pending,
    Ready,
}

impl Mark {
    pub const ALL: [Self; 7] =
        [Self::Stalled, Self::Unreachable, Self::Paused, Self::Working, Self::Unknown, Self::Pending, Self::Ready];

    pub fn word(self) -> &'static str {
        match self {
            Self::Stalled => "stalled",
            Self::Unreachable => "unreachable",
            Self::Paused => "paused",
            Self::Working => "working",
            Self::Unknown => "unknown",
            Self::Pending => "pending",
            Self::Ready => "ready",
        }
    }

    pub fn of(condition: ShownCondition) -> Self {
        match condition {
            ShownCondition::Ready => Self::Ready,
            ShownCondition::Working => Self::Working,
            ShownCondition::Stalled => Self::Stalled,
            ShownCondition::Paused => Self::Paused,
            ShownCondition::Unknown => Self::Unknown,
            ShownCondition::Removed => Self::Pending,
        }
    }

    /// What holds up a cluster as a whole, whatever its records say.
    pub fn over(cluster: &ClusterSummary) -> Option<Self> {
        if cluster.paused {
            Some(Self::Paused)
        } else if cluster.scans.iter().any(|scan| scan.outage.is_some()) {
            Some(Self::Unreachable)
        } else {
            cluster.scans.iter().any(|scan| scan.problem.is_some()).then_some(Self::Stalled)
        }
    }

    pub fn is_trouble(self) -> bool {
        self <= Self::Unreachable
    }
}
