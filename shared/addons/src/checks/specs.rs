//! Renders an add-on for each cluster, to see that it can be.

use std::collections::{BTreeMap, BTreeSet};

use podless_sets::{Profile, RenderError, Scope, Variable, variables};
use serde_json::Value;

use super::findings::Findings;
use crate::{
    file::{Draft, Use},
    problem::{Place, Report},
    sources::WantedCharts,
};

pub fn check(draft: &Draft, plan: &WantedCharts, clusters: &[Profile], findings: &mut Findings, report: &mut Report) {
    let in_manifests = draft.addon.sources.iter().flat_map(|source| plan.uses(draft, &source.origin));
    let texts: BTreeSet<_> = draft.uses().chain(in_manifests.map(|(_, used)| used)).map(|used| &used.text).collect();
    let used: BTreeMap<_, _> = texts.into_iter().flat_map(|text| variables(text)).map(|it| (it.written, it)).collect();
    // Rendering is slow, and clusters with the same layers, the same paths and the like variables have the same mistakes.
    let mut rendered = BTreeMap::new();
    for cluster in clusters {
        let Some(layers) = draft.layers_for(cluster).filter(|_| !report.is_past_limit()) else { continue };
        let scope = draft.addon.scope(cluster);
        let likeness: Vec<_> = used.values().map(|variable| likeness(*variable, scope)).collect();
        let texts: Vec<_> = draft.templates().map(|(text, _)| scope.text(text)).collect();
        let found = rendered.entry((layers.clone(), likeness, texts));
        for (place, message) in found.or_insert_with(|| mistakes(draft, plan, &layers, cluster, report)) {
            findings.add(*place, message.clone(), cluster);
        }
    }
}

/// Whether it can be part of a string, and its size.
fn likeness(variable: Variable<'_>, scope: Scope<'_>) -> Option<(bool, usize)> {
    let value = scope.value(variable).ok()?;
    Some((matches!(value, Value::String(_) | Value::Number(_) | Value::Bool(_)), value.to_string().len()))
}

fn mistakes(
    draft: &Draft,
    plan: &WantedCharts,
    layers: &[usize],
    cluster: &Profile,
    report: &mut Report,
) -> Vec<(Place, String)> {
    let (name, scope, mut in_values) = (&draft.addon.name, draft.addon.scope(cluster), Vec::new());
    for index in layers {
        let notes = &draft.notes[*index].values;
        let chosen = draft.addon.layers[*index].choices.iter().filter_map(|choice| scope.path(&choice.path).ok());
        for file in chosen.filter_map(|path| notes.candidates.get(&path)) {
            match file {
                Ok(uses) => in_values.push(uses),
                Err(problems) => {
                    report.raise(problems);
                    return Vec::new();
                }
            }
        }
        in_values.extend(&notes.uses);
    }
    match draft.addon.render(cluster) {
        // The versions of secrets are looked up later, and that reports what is wrong with them.
        Ok(_) | Err(RenderError::NoVersion(_)) => Vec::new(),
        Err(RenderError::Spec(cause)) => vec![(draft.place, format!("{name} is not a valid Package: {cause}"))],
        Err(RenderError::Variables(problems)) => {
            let origin = draft.addon.origin_for(cluster);
            let point = |(path, problem): (String, String)| {
                let in_values = in_values.iter().rev().find_map(|uses| uses.get(&path));
                let in_manifests = plan.uses(draft, &origin).filter(|(key, _)| *key == path).map(|(_, used)| used);
                let unknown = Use { place: draft.place, path: path.clone(), text: String::new() };
                let uses: Vec<_> = in_values.into_iter().chain(in_manifests).collect();
                let uses = if uses.is_empty() { vec![&unknown] } else { uses };
                uses.iter().map(|used| (used.place, format!("{name}: {problem}, at {}", used.path))).collect::<Vec<_>>()
            };
            problems.into_iter().flat_map(point).collect()
        }
        Err(ref error @ RenderError::Field { ref text, .. }) => {
            let place = draft.templates().find(|(known, _)| known == text).map_or(draft.place, |(_, place)| *place);
            vec![(place, format!("{name}: {error}"))]
        }
        Err(error @ RenderError::TooLarge(_)) => {
            let place = draft.place_of(layers, &["values", "valuesFiles"]);
            report.limit(place, format!("{name}: {error}, on cluster {}", cluster.name));
            Vec::new()
        }
        Err(error @ RenderError::NoSource) => vec![(draft.place, format!("{name}: {error}"))],
    }
}
