//! Makes a story from a seed: a chart, a few edits of which some fail, and an ending.

mod chart;
mod hooks;
mod objects;

use std::collections::BTreeMap;

use chart::{Design, Source};
use fastrand::Rng;
use hooks::Hook;
pub use hooks::last_hook_fails;
use podless_testbed::{Chart, Result};
use serde_json::json;

use super::{
    rendering::Generated,
    story::{Action, Apply, Command, Fault, Story},
};

/// How many stories `--full` plays.
pub const FULL_STREAM: u64 = 40;

const RELEASE: &str = "web";

pub async fn story(seed: u64) -> Result<Story> {
    let Author { namespace, charts, actions, .. } = Author::write(seed);
    let mut archives = Vec::new();
    for (index, files) in charts.iter().enumerate() {
        let empty = Chart::new(RELEASE, &format!("1.{index}.0"));
        archives.push(files.iter().fold(empty, |chart, (path, text)| chart.file(path, text)).package().await?);
    }
    Ok(Story { release: RELEASE.into(), namespace, archives, actions, generated: Generated::default() })
}

struct Author {
    source: Source,
    namespace: String,
    design: Design,
    /// The design that was last installed in full.
    deployed: Option<Design>,
    /// The files of each version.
    charts: Vec<BTreeMap<String, String>>,
    actions: Vec<Action>,
}

impl Author {
    fn write(seed: u64) -> Self {
        let mut source = Source::new(seed);
        let (design, namespace) = (Design::new(&mut source), format!("story-{seed}"));
        let mut author = Self { source, namespace, design, deployed: None, charts: Vec::new(), actions: Vec::new() };
        for _ in 0..author.source.random.u8(3..8) {
            let fault = author.fault();
            author.attempt(fault);
            author.edit_by_hand();
        }
        author.end();
        author
    }

    fn fault(&mut self) -> Option<Fault> {
        let [before, after] =
            if self.deployed.is_some() { ["pre-upgrade", "post-upgrade"] } else { ["pre-install", "post-install"] };
        match self.source.random.u8(..16) {
            0 => Some(Fault::Hook(before)),
            1 | 2 => Some(Fault::Hook(after)),
            3 => Some(Fault::Hook("test")),
            4 | 5 => Some(Fault::Refusal),
            6 if self.deployed.is_some() => Some(Fault::Immutable),
            _ => None,
        }
    }

    fn attempt(&mut self, fault: Option<Fault>) {
        let mut apply = self.next_version(fault);
        let random = &mut self.source.random;
        apply.tests = fault == Some(Fault::Hook("test")) || fault.is_none() && random.u8(..4) == 0;
        apply.rolls_back = !apply.tests && fault != Some(Fault::Immutable) && random.bool();
        match (fault, &self.deployed) {
            (None | Some(Fault::Hook("test" | "pre-delete")), _) => self.deployed = Some(self.design.clone()),
            // As a user might, it gives up the edits that came with the fault.
            (_, Some(deployed)) if random.bool() => self.design = deployed.clone(),
            _ => {}
        }
        // A pre-delete hook fails only the uninstall.
        apply.fault = fault.filter(|fault| *fault != Fault::Hook("pre-delete"));
        self.actions.push(Action::Apply(apply));
    }

    /// Edits the chart, or now and then only the values.
    fn next_version(&mut self, fault: Option<Fault>) -> Apply {
        let source = &mut self.source;
        let is_sound = self.actions.iter().rev().find_map(Action::apply).is_some_and(|last| last.fault.is_none());
        if !(is_sound && fault.is_none() && source.random.u8(..5) == 0) {
            if !self.charts.is_empty() && fault != Some(Fault::Immutable) {
                self.design.edit(source, &self.deployed.clone().unwrap_or_default(), fault.is_some());
            }
            let selector = if fault == Some(Fault::Immutable) { "changed" } else { "app" };
            let (mut files, number) = (self.design.files(&self.namespace, selector), source.number());
            let faulty = match fault {
                Some(Fault::Hook(event)) => Some(Hook::failing(&mut source.random, number, event).template()),
                Some(Fault::Refusal) => Some(objects::refused(&mut source.random)),
                Some(Fault::Immutable) | None => None,
            };
            files.extend(faulty.map(|object| ("templates/fault.yaml".into(), format!("{object:#}"))));
            self.charts.push(files);
        }
        // The count makes each attempt differ from every other. podless would add `sourceRegistry` if it were not set.
        let colour = pick(&mut source.random, &["red", "green"]);
        let values = json!({"colour": colour, "count": self.actions.len(), "sourceRegistry": "registry.example.com"});
        Apply { archive: self.charts.len() - 1, values, fault, ..Apply::default() }
    }

    /// Changes what the chart looks up, or takes a field from the release and adds one.
    fn edit_by_hand(&mut self) {
        let (namespace, text) = (&self.namespace, self.actions.len().to_string());
        let (group, plural, name, mut object) = match self.source.random.u8(..8) {
            0 => ("api/v1", "configmaps", "given", json!({"data": {"text": text}})),
            1 if self.deployed.is_some() => {
                ("api/v1", "configmaps", "facts", json!({"data": {"kubernetes": "edited", "added": text}}))
            }
            2 if self.deployed.is_some() => {
                ("apis/apps/v1", "deployments", "app", json!({"spec": {"replicas": 0, "minReadySeconds": 1}}))
            }
            _ => return,
        };
        let kind = if plural == "deployments" { "Deployment" } else { "ConfigMap" };
        (object["apiVersion"], object["kind"]) = (json!(group.split_once('/').map(|parts| parts.1)), json!(kind));
        object["metadata"] = json!({"name": name});
        self.actions.push(Action::Edit { path: format!("/{group}/namespaces/{namespace}/{plural}/{name}"), object });
    }

    fn end(&mut self) {
        match self.source.random.u8(..8) {
            0 => {
                self.attempt(Some(Fault::Hook("pre-delete")));
                self.actions.push(Action::Uninstall { fails: true });
            }
            1..=3 => {
                self.attempt(None);
                // Helm's own upgrade does not apply `crds/`, so it gets the same chart with other values.
                let (archive, values) = (self.charts.len() - 1, json!({"colour": "blue"}));
                let upgrade = Command::Upgrade(Apply { archive, values, ..Apply::default() });
                let commands = [Command::Read, Command::Test, upgrade, Command::Rollback, Command::Uninstall];
                self.actions.extend(commands.map(Action::Helm));
            }
            _ => self.actions.push(Action::Uninstall { fails: false }),
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Takes each choice with a chance of one in `odds`, in a random order.
fn some<T: Copy>(random: &mut Rng, choices: &[T], odds: u8) -> Vec<T> {
    let mut chosen: Vec<_> = choices.iter().copied().filter(|_| random.u8(..odds) == 0).collect();
    random.shuffle(&mut chosen);
    chosen
}

#[test]
fn the_full_stream_has_every_event_policy_fault_and_ending() {
    let stories = (1..=FULL_STREAM).map(Author::write).map(|story| format!("{:?}{:?}", story.charts, story.actions));
    let stream = stories.collect::<Vec<_>>().concat();
    let faults =
        ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "test"].map(|it| format!("Hook({it:?})"));
    let others = [
        "Some(Refusal), rolls_back: true",
        "Some(Refusal), rolls_back: false",
        "Some(Immutable)",
        "Uninstall { fails: true }",
        "Uninstall { fails: false }",
        "Helm(Rollback)",
        "Edit {",
        "crds/item",
        "helm.sh/resource-policy",
        r#"\"kind\": \"List\""#,
        r#".example.com/v1\",\n"#,
    ];
    for wanted in
        hooks::EVENTS.into_iter().chain(hooks::POLICIES).chain(others).chain(faults.iter().map(String::as_str))
    {
        assert!(stream.contains(wanted), "no story has {wanted}");
    }
}
