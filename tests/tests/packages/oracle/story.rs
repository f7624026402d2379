//! What happens to one release, in terms that both Helm and podless can carry out.

use std::path::PathBuf;

use serde_json::Value;

use super::rendering::Generated;

pub struct Story {
    /// The name of the release, of its Package and of its entry in the bundle.
    pub release: String,
    pub namespace: String,
    pub archives: Vec<PathBuf>,
    pub actions: Vec<Action>,
    pub generated: Generated,
}

#[derive(Debug)]
pub enum Action {
    /// An install or an upgrade.
    Apply(Apply),
    /// With `fails`, the chart has a pre-delete hook that fails.
    Uninstall { fails: bool },
    /// Someone else applies these fields to an object in both clusters, by force.
    Edit { path: String, object: Value },
    /// Real Helm runs in both clusters. podless takes no step after the first of these.
    Helm(Command),
}

#[derive(Debug, Default)]
pub struct Apply {
    /// An index into the story's archives.
    pub archive: usize,
    pub values: Value,
    pub fault: Option<Fault>,
    pub rolls_back: bool,
    pub tests: bool,
}

/// Why an attempt is meant to fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A hook of this event fails.
    Hook(&'static str),
    /// The API server refuses an object.
    Refusal,
    /// An immutable field changes.
    Immutable,
}

#[derive(Debug)]
pub enum Command {
    /// `helm get all`, `helm status`, `helm history` and `helm list`.
    Read,
    Test,
    Upgrade(Apply),
    /// To the newest revision that was deployed before the current one.
    Rollback,
    Uninstall,
}

impl Action {
    pub fn apply(&self) -> Option<&Apply> {
        match self {
            Self::Apply(apply) | Self::Helm(Command::Upgrade(apply)) => Some(apply),
            _ => None,
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Uninstall { fails: true } => Some(Fault::Hook("pre-delete")),
            _ => self.apply()?.fault,
        }
    }
}

/// How an action ended in one cluster.
#[derive(Default)]
pub struct Outcome {
    pub failure: Option<String>,
    /// What Helm's read-only commands printed.
    pub printed: Value,
    pub writes: Vec<podless_testbed::Call>,
}
