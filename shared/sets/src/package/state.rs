//! The fixed words of a Package's status.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `reason` of conditions and Events. People match on these, so they are part of the API.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Succeeded,
    Drifted,
    Progressing,
    Uninstalling,
    DependencyNotReady,
    DependencyCycle,
    StillNeeded,
    WorkloadsNotReady,
    HealthCheckFailed,
    Degraded,
    BundleNotUsable,
    NotInBundle,
    NotPinned,
    ChartNotAvailable,
    InvalidSpec,
    ValuesNotAvailable,
    ReleaseRefused,
    ReleaseFailed,
    HookFailed,
    TestFailed,
    RolledBack,
    ChangedByHand,
    ObjectsRemain,
    ClusterError,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn is_in(self, condition: &Condition) -> bool {
        condition.reason == self.name()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum State {
    Initializing,
    InstallingDependencies,
    Installing,
    Installed,
    Updating,
    Uninstalling,
    Unknown,
    /// Only a CRD from another version can let this in.
    Other(String),
}

impl State {
    const KNOWN: [Self; 7] = [
        Self::Initializing,
        Self::InstallingDependencies,
        Self::Installing,
        Self::Installed,
        Self::Updating,
        Self::Uninstalling,
        Self::Unknown,
    ];

    pub fn as_str(&self) -> &str {
        match self {
            Self::Initializing => "initializing",
            Self::InstallingDependencies => "installing dependencies",
            Self::Installing => "installing",
            Self::Installed => "installed",
            Self::Updating => "updating",
            Self::Uninstalling => "uninstalling",
            Self::Unknown => "unknown",
            Self::Other(other) => other,
        }
    }
}

impl From<String> for State {
    fn from(text: String) -> Self {
        let known = Self::KNOWN.into_iter().find(|state| state.as_str() == text);
        known.unwrap_or(if text.is_empty() { Self::Initializing } else { Self::Other(text) })
    }
}

impl From<State> for String {
    fn from(state: State) -> Self {
        state.as_str().into()
    }
}

impl JsonSchema for State {
    fn schema_name() -> Cow<'static, str> {
        "State".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "enum": Self::KNOWN})
    }
}

/// The Packages that a deleted Package waits for.
///
/// The original controller's CRD would prune a field of our own, so the names are kept in `status.detail`. That text is
/// therefore a stored format, and only this type writes and reads it.
#[derive(Debug, PartialEq)]
pub struct AwaitedDependants<'a>(pub Vec<&'a str>);

impl<'a> AwaitedDependants<'a> {
    const START: &'static str = "Waiting for dependants: ";

    /// Any other detail names none.
    pub fn read(detail: &'a str) -> Self {
        Self(detail.strip_prefix(Self::START).into_iter().flat_map(|names| names.split(", ")).collect())
    }
}

impl fmt::Display for AwaitedDependants<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Self::START, self.0.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awaited_dependants_keep_the_form_that_stored_packages_have() {
        let (stored, names) = ("Waiting for dependants: api, web", AwaitedDependants(vec!["api", "web"]));
        assert_eq!(names.to_string(), stored);
        assert_eq!(AwaitedDependants::read(stored), names);
        assert_eq!(AwaitedDependants::read("Waiting for dependencies: db").0, [""; 0]);
    }
}
