//! Makes an add-on of each Application of Argo CD. The same Application for several clusters becomes one add-on.

use std::collections::{BTreeMap, BTreeSet};

use podless_sets::package::{DriftDetection, DriftMode, IgnoreRule, IgnoreTarget};

use super::{
    entry::{Entry, Found},
    names,
};

mod api;
mod helm;
mod source;

pub use api::Hub;
use api::{Application, Destination, IgnoreDifferences, Spec};

const OWN_NAME: &str = "in-cluster";
const OWN_SERVER: &str = "https://kubernetes.default.svc";

/// By the name to register each cluster under.
pub fn translate(hub: &Hub) -> BTreeMap<String, Found> {
    let mut by_cluster = BTreeMap::<_, (Option<&Destination>, Vec<_>)>::new();
    for application in &hub.applications {
        let (name, cluster) = destination(hub, &application.spec.destination);
        by_cluster.entry(name).or_insert((cluster, Vec::new())).1.push(application);
    }
    let is_own = |name: &str, cluster: Option<&Destination>| {
        name == OWN_NAME || cluster.is_some_and(|it| it.server == OWN_SERVER)
    };
    let wanted = by_cluster.keys().map(|name| if name == OWN_NAME { hub.context.as_str() } else { name });
    let one = |(name, (cluster, applications)): (&String, &(Option<&Destination>, Vec<&Application>))| {
        let context = if is_own(name, *cluster) { &hub.context } else { "CONTEXT" };
        let labels = cluster.iter().flat_map(|it| &it.labels).map(|(key, value)| format!("--label {key}={value}"));
        let flags = [format!("--context {context}")].into_iter().chain(labels).collect::<Vec<_>>().join(" ");
        on_cluster(name, applications, Found { flags, ..Found::default() })
    };
    names::of_clusters(wanted).into_iter().zip(by_cluster.iter().map(one)).collect()
}

/// Argo CD's name for the cluster, and its registration if it has one.
fn destination<'a>(hub: &'a Hub, wanted: &Destination) -> (String, Option<&'a Destination>) {
    let server = wanted.server.trim_end_matches('/');
    let is_it = |it: &&Destination| {
        if wanted.name.is_empty() { it.server.trim_end_matches('/') == server } else { it.name == wanted.name }
    };
    let found = hub.clusters.iter().find(is_it);
    let names = [found.map_or("", |it| &it.name), &wanted.name, if server == OWN_SERVER { OWN_NAME } else { server }];
    (names.into_iter().find(|name| !name.is_empty()).unwrap_or_default().trim_start_matches("https://").into(), found)
}

fn on_cluster(cluster: &str, applications: &[&Application], mut found: Found) -> Found {
    let mut taken = BTreeSet::new();
    for application in applications {
        let (name, Spec { source, sources, .. }) = (&application.metadata.name, &application.spec);
        let resources = &application.status.resources;
        if !resources.is_empty() && resources.iter().all(|it| it.group == "argoproj.io" && it.kind.starts_with("App")) {
            found.notes.push(format!("left out: Application {name} has only Argo CD's own resources"));
            continue;
        }
        let all: Vec<_> = if sources.is_empty() { source.iter().collect() } else { sources.iter().collect() };
        // A source with only a `ref` just lends its files to the others.
        let own =
            all.iter().enumerate().filter(|(_, it)| it.r#ref.is_empty() || !it.path.is_empty() || !it.chart.is_empty());
        let before = found.addons.len() + found.notes.len();
        for (index, source) in own {
            let addon = names::of_addon(&without_cluster(name, cluster), &mut taken);
            match source::translate(application, (index, source), &all, &addon) {
                Ok(mut entry) => {
                    add_policy(application, &mut entry);
                    found.addons.insert(addon, entry);
                }
                Err(why) => found.notes.push(format!("left out: Application {name} {why}")),
            }
        }
        if found.addons.len() + found.notes.len() == before {
            found.notes.push(format!("left out: Application {name} has no source that podless can read"));
        }
    }
    found
}

/// An `ApplicationSet` puts the cluster's name into the name of each Application that it makes.
fn without_cluster(application: &str, cluster: &str) -> String {
    let shorter = format!("-{application}-").replacen(&format!("-{cluster}-"), "-", 1);
    Some(shorter.trim_matches('-')).filter(|it| !it.is_empty()).unwrap_or(application).into()
}

fn add_policy(Application { metadata, spec, status }: &Application, entry: &mut Entry) {
    let marks = &spec.sync_policy.managed_namespace_metadata;
    entry.set("namespaceLabels", &marks.labels);
    entry.set("namespaceAnnotations", &marks.annotations);
    let repairs = spec.sync_policy.automated.as_ref().is_some_and(|it| it.self_heal);
    let ignore = spec.ignore_differences.iter().filter_map(|rule| ignored(rule, entry)).collect();
    entry.set("driftDetection", DriftDetection { mode: repairs.then_some(DriftMode::Enabled), ignore });
    if status.sync.status == "OutOfSync" {
        entry.note("it is out of sync, so applying the file changes the cluster");
    }
    if status.operation_state.sync_result.resources.iter().any(|it| !it.hook_type.is_empty()) {
        entry
            .note("it has hooks; Helm's run as hooks, also at the takeover, but Argo CD's own become ordinary objects");
    }
    if metadata.annotations.contains_key("argocd.argoproj.io/sync-wave") {
        entry.note("not carried over: its sync wave; name what it needs in `dependsOn`");
    }
}

/// A JSON Pointer cannot say "every item", so the rule for a jq path ends before its first list.
fn ignored(rule: &IgnoreDifferences, entry: &mut Entry) -> Option<IgnoreRule> {
    let mut paths = rule.json_pointers.clone();
    for expression in &rule.jq_path_expressions {
        let plain =
            expression.split(|it: char| !it.is_ascii_alphanumeric() && !"._".contains(it)).next().unwrap_or_default();
        let pointer = plain.trim_end_matches('.').replace('.', "/");
        if pointer.is_empty() {
            entry.note(format!("not carried over: ignoreDifferences for {expression}"));
            continue;
        } else if plain != expression {
            entry.note(format!("drift is ignored in all of {pointer}, where Argo CD ignores only {expression}"));
        }
        paths.push(pointer);
    }
    if !rule.managed_fields_managers.is_empty() {
        entry.note("not carried over: ignoreDifferences.managedFieldsManagers");
    }
    let exactly = |text: &String| if text == "*" { String::new() } else { text.replace('.', r"\.") };
    let target =
        IgnoreTarget { kind: exactly(&rule.kind), namespace: exactly(&rule.namespace), name: exactly(&rule.name) };
    (!paths.is_empty()).then_some(IgnoreRule { paths, target: Some(target) })
}
