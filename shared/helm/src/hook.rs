//! Hooks, as Helm's annotations declare them and as its records hold them.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{manifest::text, values::to_file};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
    #[serde(alias = "test-success")]
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletePolicy {
    BeforeCreation,
    Succeeded,
    Failed,
}

/// Helm's word for how a hook's last run went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hook {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub kind: String,
    pub manifest: String,
    /// They stay text, since older versions of Helm have stored events that are gone.
    events: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub weight: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    delete_policies: Vec<String>,
    last_run: Value,
    /// What podless does not read, such as the template's path.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[allow(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(weight: &i64) -> bool {
    *weight == 0
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn event(word: &str) -> Option<Event> {
    serde_json::from_value(word.into()).ok()
}

fn words(body: &Value, annotation: &str) -> Vec<String> {
    let list = body["metadata"]["annotations"][annotation].as_str();
    list.into_iter().flat_map(|list| list.split(',')).map(|word| word.trim().to_lowercase()).collect()
}

/// The events that an object's annotation names and Helm 4 knows. An object without any is no hook.
pub fn events(body: &Value) -> Vec<Event> {
    words(body, "helm.sh/hook").iter().filter_map(|word| event(word)).collect()
}

pub fn is_hook(body: &Value) -> bool {
    !events(body).is_empty()
}

impl DeletePolicy {
    fn name(self) -> &'static str {
        match self {
            Self::BeforeCreation => "before-hook-creation",
            Self::Succeeded => "hook-succeeded",
            Self::Failed => "hook-failed",
        }
    }
}

impl Hook {
    /// Reads the annotations as Helm does.
    pub fn of(body: &Value) -> Self {
        Self {
            name: text(&body["metadata"]["name"]).into(),
            kind: text(&body["kind"]).into(),
            manifest: to_file(body),
            events: events(body).iter().map(Event::to_string).collect(),
            weight: text(&body["metadata"]["annotations"]["helm.sh/hook-weight"]).parse().unwrap_or_default(),
            delete_policies: words(body, "helm.sh/hook-delete-policy"),
            last_run: serde_json::json!({"phase": ""}),
            rest: Map::new(),
        }
    }

    pub fn runs_on(&self, wanted: Event) -> bool {
        self.events.iter().any(|word| event(word) == Some(wanted))
    }

    pub fn has_policy(&self, policy: DeletePolicy) -> bool {
        let is_default = self.delete_policies.is_empty() && policy == DeletePolicy::BeforeCreation;
        is_default || self.delete_policies.iter().any(|name| name == policy.name())
    }

    /// `None` if it has never run.
    pub fn last_run(&self) -> Option<(Phase, Timestamp)> {
        let phase = serde_json::from_value(self.last_run["phase"].clone()).ok()?;
        Some((phase, text(&self.last_run["started_at"]).parse().unwrap_or_default()))
    }

    pub fn set_last_run(&mut self, phase: Phase, started: Timestamp, completed: Option<Timestamp>) {
        self.last_run = serde_json::json!({"phase": phase, "started_at": started});
        if let Some(completed) = completed {
            self.last_run["completed_at"] = completed.to_string().into();
        }
        // Helm writes the default out when it runs a hook.
        if self.delete_policies.is_empty() {
            self.delete_policies.push(DeletePolicy::BeforeCreation.name().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn annotations_mean_what_they_mean_to_helm() {
        let hook = |events: &str, weight: &str, policy: Option<&str>| {
            let annotations =
                json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight, "helm.sh/hook-delete-policy": policy});
            Hook::of(&json!({"metadata": {"annotations": annotations}}))
        };
        let plain = hook("Pre-Install, test-success", "-5", None);
        assert_eq!((&plain.events[..], plain.weight), (&["pre-install".to_owned(), "test".into()][..], -5));
        assert!(plain.has_policy(DeletePolicy::BeforeCreation) && !plain.has_policy(DeletePolicy::Succeeded));

        let own = hook("crd-install", "heavy", Some("hook-succeeded, hook-failed"));
        assert_eq!((own.events.len(), own.weight), (0, 0));
        assert!(own.has_policy(DeletePolicy::Failed) && !own.has_policy(DeletePolicy::BeforeCreation));
    }
}
