//! Renders an add-on for each cluster, to see that it can be.

use std::collections::{BTreeMap, BTreeSet};

use podless_sets::{Piece, Profile, RenderError, Variable, pieces};
use serde_json::Value;

use super::findings::Findings;
use crate::{
    file::{Draft, Use},
    problem::{Place, Report},
    sources::WantedCharts,
};

pub fn check(draft: &Draft, plan: &WantedCharts, clusters: &[Profile], findings: &mut Findings, report: &mut Report) {
    let in_manifests = draft.addon.sources.iter().flat_map(|source| plan.uses(draft, &source.origin));
    let uses = draft.notes.iter().flat_map(|notes| notes.uses.values()).chain(in_manifests.map(|(_, used)| used));
    let texts: BTreeSet<_> = uses.map(|used| used.text.as_str()).collect();
    let mut variables = Vec::new();
    for piece in texts.into_iter().flat_map(pieces) {
        match piece {
            Piece::Variable(variable) if !variables.contains(&variable) => variables.push(variable),
            _ => {}
        }
    }
    // Rendering is slow, and clusters with the same layers and the like variables have the same mistakes.
    let mut rendered = BTreeMap::new();
    for cluster in clusters {
        let Some(layers) = draft.layers_for(cluster).filter(|_| !report.is_past_limit()) else { continue };
        let likeness: Vec<_> = variables.iter().map(|variable| likeness(*variable, cluster)).collect();
        let found = rendered.entry((layers.clone(), likeness));
        for (place, message) in found.or_insert_with(|| mistakes(draft, plan, &layers, cluster, report)) {
            findings.add(place.clone(), message.clone(), cluster);
        }
    }
}

/// Whether it can be part of a string, and its size.
fn likeness(variable: Variable<'_>, cluster: &Profile) -> Option<(bool, usize)> {
    match variable {
        Variable::ClusterName => Some((true, cluster.name.len())),
        Variable::Label(key) => Some((true, cluster.label(key)?.len())),
        Variable::Var(key) => {
            let value = cluster.vars.get(key)?;
            Some((matches!(value, Value::String(_) | Value::Number(_) | Value::Bool(_)), value.to_string().len()))
        }
    }
}

fn mistakes(
    draft: &Draft,
    plan: &WantedCharts,
    layers: &[usize],
    cluster: &Profile,
    report: &mut Report,
) -> Vec<(Place, String)> {
    let (name, start) = (&draft.addon.name, report.place(draft.line));
    match draft.addon.render(cluster) {
        Ok(_) => Vec::new(),
        Err(RenderError::Spec(cause)) => vec![(start, format!("{name} is not a valid Package: {cause}"))],
        Err(RenderError::Variables(problems)) => {
            let origin = draft.addon.origin_for(cluster);
            let point = |(path, problem): (String, String)| {
                let in_values = layers.iter().rev().find_map(|index| draft.notes[*index].uses.get(&path));
                let in_manifests = plan.uses(draft, &origin).filter(|(key, _)| *key == path).map(|(_, used)| used);
                let unknown = Use { place: start.clone(), path: path.clone(), text: String::new() };
                let uses: Vec<_> = in_values.into_iter().chain(in_manifests).collect();
                let uses = if uses.is_empty() { vec![&unknown] } else { uses };
                uses.iter()
                    .map(|used| (used.place.clone(), format!("{name}: {problem}, at {}", used.path)))
                    .collect::<Vec<_>>()
            };
            problems.into_iter().flat_map(point).collect()
        }
        Err(error @ RenderError::TooLarge(_)) => {
            let line = draft.line_of(layers, &["values", "valuesFiles"]);
            report.limit(line, format!("{name}: {error}, on cluster {}", cluster.name));
            Vec::new()
        }
        Err(error @ RenderError::NoSource) => vec![(start, format!("{name}: {error}"))],
    }
}
