//! `dependsOn`: names that are not there, and cycles.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::util::graph::find_cycle;
use podless_sets::Profile;

use super::findings::Findings;
use crate::{
    file::Draft,
    problem::{Place, Report, nearest},
};

/// For each add-on, those that it needs, each with its place.
type Graph<'a> = BTreeMap<&'a str, &'a [(String, Place)]>;

pub fn check(drafts: &[Draft], clusters: &[Profile], findings: &mut Findings, report: &mut Report) {
    let by_name: BTreeMap<_, _> = drafts.iter().map(|draft| (draft.addon.name.as_str(), draft)).collect();
    for (name, draft) in &by_name {
        let needs = draft.notes.iter().filter_map(|notes| notes.needs.as_ref()).flatten();
        for (need, place) in needs.filter(|(need, _)| !by_name.contains_key(need.as_str())) {
            let hint = nearest(need, by_name.keys().copied()).map(|near| format!("; did you mean {near}?"));
            report.error(
                *place,
                format!("{name} depends on {need}, which is not in the file{}", hint.unwrap_or_default()),
            );
        }
    }

    let own = by_name.iter().map(|(name, draft)| (*name, draft.notes[0].needs.as_deref().unwrap_or_default()));
    let mut graphs = BTreeSet::from([own.collect::<Graph<'_>>()]);
    for cluster in clusters {
        let graph = graph(drafts, cluster);
        for (name, (need, place)) in graph.iter().flat_map(|(name, needs)| needs.iter().map(move |need| (name, need))) {
            if !graph.contains_key(need.as_str()) && by_name.get(need.as_str()).is_some_and(|it| !it.is_unplaced) {
                findings.add(*place, format!("{name} depends on {need}, which is not selected"), cluster);
            }
        }
        graphs.insert(graph);
    }
    graphs.extend(drafts.iter().flat_map(latecomers).map(|cluster| graph(drafts, &cluster)));
    for graph in &graphs {
        cycles(graph, report);
    }
}

fn graph<'a>(drafts: &'a [Draft], cluster: &Profile) -> Graph<'a> {
    let needs = |draft: &'a Draft| {
        let needs = draft.layers_for(cluster)?.iter().rev().find_map(|index| draft.notes[*index].needs.as_deref());
        Some((draft.addon.name.as_str(), needs.unwrap_or_default()))
    };
    drafts.iter().filter_map(needs).collect()
}

/// For each override that sets `dependsOn`, a cluster that would get it. One may be registered later.
fn latecomers(draft: &Draft) -> impl Iterator<Item = Profile> {
    let overrides = draft.addon.layers.iter().zip(&draft.notes).skip(1).filter(|(_, notes)| notes.needs.is_some());
    overrides.map(|(layer, _)| {
        let labels: BTreeMap<_, _> =
            draft.addon.clusters.example().into_iter().chain(layer.clusters.example()).collect();
        Profile { name: labels.get("name").cloned().unwrap_or_default(), labels: labels.into(), ..Profile::default() }
    })
}

fn cycles(graph: &Graph<'_>, report: &mut Report) {
    let mut reported = BTreeSet::new();
    let edges = |name: &str| graph.get(name).copied().unwrap_or_default().iter();
    while let Some(mut cycle) = find_cycle(graph.keys().copied(), |name| {
        edges(name).map(|(need, _)| need.as_str()).filter(|need| !reported.contains(need)).collect()
    }) {
        // It starts at its first name, so that every graph words it alike.
        cycle.pop();
        let first = (0..cycle.len()).min_by_key(|index| cycle[*index]).unwrap_or(0);
        cycle.rotate_left(first);
        cycle.push(cycle[0]);
        let place = edges(cycle[0]).find(|(need, _)| need == cycle[1]).map_or(Place::START, |(_, place)| *place);
        report.error(place, format!("the dependencies form a cycle: {}", cycle.join(" -> ")));
        reported.extend(cycle);
    }
}
