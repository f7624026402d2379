//! Generated hooks.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{pick, some};

pub const EVENTS: [&str; 9] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
    "test",
];
pub const POLICIES: [&str; 3] = ["before-hook-creation", "hook-succeeded", "hook-failed"];
/// Few, so that hooks often have the same weight. As text, 10 would come before 2.
const WEIGHTS: [Option<i32>; 6] = [None, Some(-5), Some(-1), Some(0), Some(2), Some(10)];
/// A pod takes seconds, so most hooks are plain objects.
const KINDS: [&str; 8] = ["Job", "Pod", "ConfigMap", "ConfigMap", "ConfigMap", "Secret", "Secret", "ServiceAccount"];

#[derive(Clone)]
pub struct Hook {
    name: String,
    kind: &'static str,
    events: Vec<&'static str>,
    weight: Option<i32>,
    policies: Vec<&'static str>,
    has_ttl: bool,
    fails: bool,
}

impl Hook {
    pub fn new(random: &mut Rng, number: u32) -> Self {
        let mut events = some(random, &EVENTS, 4);
        if events.is_empty() {
            events.push(pick(random, &EVENTS));
        }
        Self {
            // The letter keeps the order of names apart from the order of files.
            name: format!("{}-hook-{number}", random.lowercase()),
            kind: pick(random, &KINDS),
            events,
            weight: pick(random, &WEIGHTS),
            policies: some(random, &POLICIES, 3),
            has_ttl: random.bool(),
            fails: false,
        }
    }

    pub fn failing(random: &mut Rng, number: u32, event: &'static str) -> Self {
        Self { kind: pick(random, &["Job", "Pod"]), events: vec![event], fails: true, ..Self::new(random, number) }
    }

    /// Leaves a pod's spec alone. Without `before-hook-creation` the hook is applied over the old one.
    pub fn change(&mut self, random: &mut Rng) {
        (self.weight, self.policies) = (pick(random, &WEIGHTS), some(random, &POLICIES, 3));
    }

    pub fn template(&self) -> Value {
        let mut annotations = json!({"helm.sh/hook": self.events.join(",")});
        if let Some(weight) = self.weight {
            annotations["helm.sh/hook-weight"] = json!(weight.to_string());
        }
        if !self.policies.is_empty() {
            annotations["helm.sh/hook-delete-policy"] = json!(self.policies.join(","));
        }
        let image = if self.fails { "podless-play-crash" } else { "hook" };
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "hook", "image": image}]});
        let mut hook = match self.kind {
            "Job" => json!({"apiVersion": "batch/v1", "spec": {"backoffLimit": 0, "template": {"spec": pod}}}),
            "Pod" => json!({"apiVersion": "v1", "spec": pod}),
            "ConfigMap" => json!({"apiVersion": "v1", "data": {"revision": "{{ .Release.Revision }}"}}),
            "Secret" => json!({"apiVersion": "v1", "stringData": {"version": "{{ .Chart.Version }}"}}),
            _ => json!({"apiVersion": "v1"}),
        };
        if self.kind == "Job" && self.has_ttl {
            hook["spec"]["ttlSecondsAfterFinished"] = json!(3600);
        }
        hook["kind"] = json!(self.kind);
        hook["metadata"] = json!({"name": self.name, "annotations": annotations});
        hook
    }
}

/// A hook that runs after any that a chart is likely to have, and fails.
pub fn last_hook_fails(event: &'static str) -> Value {
    let (name, events, policies) = ("failing-hook".into(), vec![event], vec!["hook-failed"]);
    Hook { name, kind: "Pod", events, weight: Some(1_000_000), policies, has_ttl: false, fails: true }.template()
}
