//! The letters of `podless plan`: what would one add-on change on one cluster?

use std::collections::BTreeMap;

use podless_core::{Key, ObjectRef};
use serde::{Deserialize, Serialize};

use super::{PACKAGES, Profile, ROLLOUTS};

/// One run of `podless plan`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanId(pub String);

impl PlanId {
    /// Stands for the command in its letters. No step runs for it.
    pub fn asker(&self) -> Key {
        Key::new(ROLLOUTS, "", ObjectRef::new("Plan", "", &self.0))
    }

    pub fn answerer(&self, cluster: &str, addon: &str) -> Key {
        Key::new(PACKAGES, cluster, ObjectRef::new("Plan", &self.0, addon))
    }

    /// Holds the blobs that this reconciler's side writes. No set's name has a dot.
    pub fn folder(&self, reconciler: &str) -> String {
        format!("data/{reconciler}/plan.{}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub set: String,
    pub cluster: Profile,
    /// The blob of the [`Addon`](super::Addon); `None` asks about pruning it.
    pub addon: Option<String>,
    /// The blobs of the charts that are not at their address yet, by the digest that a spec would name.
    pub archives: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The blob of the [`Forecast`].
    pub forecast: String,
}

/// It holds nothing that differs between clusters by chance, so that equal ones can be shown once. And no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub action: Intent,
    /// The chart's version now, and afterwards.
    pub from: Option<String>,
    pub to: Option<String>,
    pub objects: Vec<ObjectChange>,
    pub hooks: Vec<String>,
    /// What stays although the chart says otherwise, and why.
    pub kept: Vec<String>,
    /// Why `apply` would fail.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Intent {
    Install,
    Upgrade,
    Uninstall,
    /// Only the Package changes, as for a new timeout.
    Configure,
    /// The release is taken over as it is.
    Adopt,
    #[default]
    Unchanged,
    /// The step would stop before it gets to Helm.
    Stall,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectChange {
    pub operation: Operation,
    pub group: String,
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Lines of YAML, each after `+`, `-` or a space. A line with `@` says where the next ones are.
    pub diff: String,
    /// Why it would be refused.
    pub error: Option<String>,
    /// What kind of error that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<ErrorKind>,
    /// Why it could not be tried.
    pub not_validated: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ErrorKind {
    /// The API server does not take the object as it is. With a newer CRD, it might.
    Rejected,
    /// The object exists, and does not belong to the release.
    NotOwned,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Create,
    Change,
    Delete,
}

impl ObjectChange {
    pub fn refuse(&mut self, kind: ErrorKind, why: String) {
        (self.error_kind, self.error) = (Some(kind), Some(why));
    }
}

impl Forecast {
    pub fn unknown(why: String) -> Self {
        Self { action: Intent::Unknown, errors: vec![why], ..Self::default() }
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty() || self.objects.iter().any(|change| change.error.is_some())
    }

    pub fn has_changes(&self) -> bool {
        self.action < Intent::Adopt
    }
}
