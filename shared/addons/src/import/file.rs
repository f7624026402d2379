//! Prints the file, with each note as a comment in its place.

use std::collections::{BTreeMap, BTreeSet};

use podless_helm::values::Values;

use super::{
    common,
    entry::{Entry, Found},
    text::{self, comment, field, indented},
};

/// These come first, and the others follow by name.
const FIRST: [&str; 7] = ["repository", "chart", "version", "namespace", "releaseName", "storageNamespace", "adopt"];

pub struct Imported {
    pub file: String,
    /// All that the comments warn of.
    pub notes: Vec<String>,
    /// How many the file has.
    pub addons: usize,
}

pub fn print(set: &str, clusters: &BTreeMap<String, Found>, mut notes: Vec<String>) -> Imported {
    let mut lines = vec![comment("Register each context under the name that this file selects it by:")];
    for (name, Found { flags, .. }) in clusters {
        lines.push(comment(&format!("  podless cluster add {name} {flags}")));
    }
    notes.extend(attributed(&clusters.iter().map(|(name, found)| (name.as_str(), &found.notes)).collect::<Vec<_>>()));
    lines.extend(notes.iter().map(|note| comment(note)));
    lines.extend([format!("name: {}", text::scalar(set)), String::new(), "addons:".into()]);

    let addons: BTreeSet<_> = clusters.values().flat_map(|found| found.addons.keys()).collect();
    for name in &addons {
        let entries = clusters.iter().filter_map(|(cluster, found)| Some((cluster.as_str(), found.addons.get(*name)?)));
        let entries: Vec<_> = entries.collect();
        let own = attributed(&entries.iter().map(|(cluster, entry)| (*cluster, &entry.notes)).collect::<Vec<_>>());
        let body = own.iter().map(|note| comment(note)).chain(addon(&entries));
        lines.extend(indented([format!("{}:", text::scalar(name))].into_iter().chain(indented(body))));
        notes.extend(own.iter().map(|note| format!("{name}: {note}")));
    }
    Imported { file: lines.join("\n") + "\n", notes, addons: addons.len() }
}

/// It always names its clusters, or one that was not imported would get it too.
fn addon(entries: &[(&str, &Entry)]) -> Vec<String> {
    let (base, overrides) = common::split(&entries.iter().map(|(_, entry)| &entry.fields).collect::<Vec<_>>());
    let clusters = || entries.iter().map(|(cluster, _)| *cluster);
    let mut lines = layer(&clusters().collect::<Vec<_>>(), base);
    let overrides = grouped(clusters().zip(overrides).filter(|(_, fields)| !fields.is_empty()));
    if !overrides.is_empty() {
        lines.push("overrides:".into());
        lines.extend(indented(overrides.into_iter().flat_map(|(fields, names)| text::item(layer(&names, fields)))));
    }
    lines
}

fn layer(clusters: &[&str], fields: Values) -> Vec<String> {
    let names: Vec<_> = clusters.iter().map(|name| text::scalar(name)).collect();
    let mut fields: Vec<_> = fields.into_iter().collect();
    fields.sort_by_key(|(name, _)| (FIRST.iter().position(|first| first == name).unwrap_or(FIRST.len()), name.clone()));
    fields.iter_mut().filter(|(name, _)| name == "values").for_each(|(_, values)| text::escape(values));
    let selector = format!("clusters: {{name: [{}]}}", names.join(", "));
    [selector].into_iter().chain(fields.iter().flat_map(|(name, value)| field(name, value))).collect()
}

/// Each note once. One that only some clusters have names them.
fn attributed(clusters: &[(&str, &Vec<String>)]) -> Vec<String> {
    let notes = grouped(clusters.iter().flat_map(|(cluster, notes)| notes.iter().map(|note| (*cluster, note))));
    let line = |(note, names): (&String, Vec<_>)| {
        if names.len() == clusters.len() { note.clone() } else { format!("on {}: {note}", names.join(", ")) }
    };
    notes.into_iter().map(line).collect()
}

/// Each distinct item with the clusters that have it, in the order of first sight.
fn grouped<'a, T: PartialEq>(items: impl Iterator<Item = (&'a str, T)>) -> Vec<(T, Vec<&'a str>)> {
    let mut groups: Vec<(T, Vec<&str>)> = Vec::new();
    for (cluster, item) in items {
        match groups.iter_mut().find(|(known, _)| *known == item) {
            Some((_, clusters)) => clusters.extend((!clusters.contains(&cluster)).then_some(cluster)),
            None => groups.push((item, vec![cluster])),
        }
    }
    groups
}
