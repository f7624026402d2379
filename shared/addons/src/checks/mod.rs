//! Holds a set against the fleet.

use std::collections::BTreeMap;

use podless_rollouts::{Claim, Fleet};
use podless_sets::{Profile, Selector};
use serde_json::Value;

use crate::{
    file::{Draft, Set, nobody},
    problem::Report,
    sources::WantedCharts,
};

mod dependencies;
mod findings;
mod specs;

use findings::Findings;

/// The add-ons' sources need not have their addresses yet.
pub fn check(set: &Set, plan: &WantedCharts, fleet: &Fleet, report: &mut Report) {
    let mut findings = Findings::default();
    dependencies::check(&set.drafts, &fleet.clusters, &mut findings, report);
    for draft in &set.drafts {
        selectors(draft, fleet, report);
        specs::check(draft, plan, &fleet.clusters, &mut findings, report);
    }
    for cluster in &fleet.clusters {
        neighbours(set, cluster, &mut findings);
    }
    waves(set, fleet, &mut findings, report);
    claims(set, fleet, &mut findings);
    findings.report(report);
}

fn selectors(draft: &Draft, fleet: &Fleet, report: &mut Report) {
    let (name, is_written) = (&draft.addon.name, |it: &Selector| *it != Selector::default() && *it != nobody());
    let selected: Vec<_> = fleet.clusters.iter().filter(|cluster| draft.addon.clusters.matches(cluster)).collect();
    if selected.is_empty() {
        if is_written(&draft.addon.clusters) {
            let hint = meant_name(&draft.addon.clusters, fleet);
            report.warn(draft.place_of(&[0], &["clusters"]), format!("{name} matches no cluster{hint}"));
        }
        return;
    }
    for (index, layer) in draft.addon.layers.iter().enumerate() {
        if is_written(&layer.clusters) && !selected.iter().any(|cluster| layer.clusters.matches(cluster)) {
            report.warn(draft.place_of(&[index], &["clusters"]), format!("an override of {name} matches no cluster"));
        }
    }
}

/// `clusters: prod` asks for a label called `prod`, which is rarely what its author meant.
fn meant_name(selector: &Selector, fleet: &Fleet) -> String {
    let Selector::Requirements(terms) = selector else { return String::new() };
    let word = terms.iter().find(|term| term.values.is_none() && !term.is_negated).map(|term| &term.key);
    let mut labels = fleet
        .clusters
        .iter()
        .flat_map(|it| it.labels.iter().map(|(key, value)| (key.as_str(), value)).chain([("name", &it.name)]));
    let meant = labels.find(|(_, value)| Some(*value) == word);
    meant.map(|(key, value)| format!("; did you mean `{key}={value}`?")).unwrap_or_default()
}

/// A field of the add-on's spec on this cluster.
fn field<'a>(draft: &'a Draft, cluster: &'a Profile, name: &str) -> Option<&'a Value> {
    draft.addon.layers_for(cluster).filter_map(|layer| layer.spec.get(name)).last()
}

/// Finds the add-ons that would share a release on the cluster, or that disagree about a namespace.
fn neighbours(set: &Set, cluster: &Profile, findings: &mut Findings) {
    let (mut releases, mut marks) = (BTreeMap::new(), BTreeMap::new());
    for draft in set.drafts.iter().filter(|draft| draft.addon.clusters.matches(cluster)) {
        let (name, Ok(fields)) = (draft.addon.name.as_str(), draft.addon.fields_for(cluster)) else { continue };
        let place = |field| draft.place_of(&draft.layers_for(cluster).unwrap_or_default(), &[field]);
        let [namespace, release] = ["targetNamespace", "releaseName"].map(|it| fields[it].as_str().unwrap_or(name));
        if let Some(other) = releases.insert(format!("{namespace}/{release}"), name) {
            let message = format!("{other} and {name} would both be the release {namespace}/{release}");
            findings.add(place("releaseName"), message, cluster);
        }
        for (field, noun) in [("namespaceLabels", "label"), ("namespaceAnnotations", "annotation")] {
            for (key, value) in fields[field].as_object().into_iter().flatten() {
                let mark = format!("the {noun} {key} of the namespace {namespace}");
                if let Some((other, _)) = marks.insert(mark.clone(), (name, value.clone())).filter(|it| it.1 != *value)
                {
                    findings.add(place(field), format!("{other} and {name} disagree about {mark}"), cluster);
                }
            }
        }
    }
}

fn waves(set: &Set, fleet: &Fleet, findings: &mut Findings, report: &mut Report) {
    let Some((place, places)) = &set.wave_places else { return };
    let mut is_used = vec![false; places.len()];
    for cluster in &fleet.clusters {
        match set.policy.wave_of(cluster) {
            Some(wave) => is_used[wave] = true,
            None if set.drafts.iter().any(|draft| draft.addon.clusters.matches(cluster)) => {
                findings.add(*place, "no wave matches, so nothing would be installed".into(), cluster);
            }
            None => {}
        }
    }
    for ((wave, place), _) in set.policy.waves.iter().zip(places).zip(is_used).filter(|(_, is_used)| !is_used) {
        report.warn(*place, format!("wave {} matches no cluster{}", wave.name, meant_name(&wave.clusters, fleet)));
    }
}

fn claims(set: &Set, fleet: &Fleet, findings: &mut Findings) {
    let Some(ours) = &set.name else { return };
    let clusters: BTreeMap<_, _> = fleet.clusters.iter().map(|cluster| (&cluster.name, cluster)).collect();
    let drafts: BTreeMap<_, _> = set.drafts.iter().map(|draft| (&draft.addon.name, draft)).collect();
    let claims = fleet.claims.iter().flat_map(|(cluster, claims)| claims.iter().map(move |claim| (cluster, claim)));
    for (cluster, Claim { addon, set, is_left_over }) in claims.filter(|(_, claim)| claim.set != *ours) {
        let Some((cluster, draft)) = clusters.get(cluster).zip(drafts.get(addon)) else { continue };
        let message = match is_left_over {
            _ if !draft.addon.clusters.matches(cluster) => continue,
            true if field(draft, cluster, "adopt") == Some(&Value::Bool(true)) => continue,
            true => format!("{addon} needs `adopt: true`, since it is left over from the set {set}"),
            false => format!("{addon} belongs to the set {set}"),
        };
        findings.add(draft.place, message, cluster);
    }
}
