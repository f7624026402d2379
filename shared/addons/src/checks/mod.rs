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
        releases(set, cluster, &mut findings, report);
    }
    waves(set, fleet, &mut findings, report);
    claims(set, fleet, &mut findings, report);
    findings.report(report);
}

fn selectors(draft: &Draft, fleet: &Fleet, report: &mut Report) {
    let (name, is_written) = (&draft.addon.name, |it: &Selector| !it.0.is_empty() && *it != nobody());
    let selected: Vec<_> = fleet.clusters.iter().filter(|cluster| draft.addon.clusters.matches(cluster)).collect();
    if selected.is_empty() {
        if is_written(&draft.addon.clusters) {
            report.warn(draft.line_of(&[0], &["clusters"]), format!("{name} matches no cluster"));
        }
        return;
    }
    for (index, layer) in draft.addon.layers.iter().enumerate() {
        if is_written(&layer.clusters) && !selected.iter().any(|cluster| layer.clusters.matches(cluster)) {
            report.warn(draft.line_of(&[index], &["clusters"]), format!("an override of {name} matches no cluster"));
        }
    }
}

/// A field of the add-on's spec on this cluster.
fn field<'a>(draft: &'a Draft, cluster: &'a Profile, name: &str) -> Option<&'a Value> {
    draft.addon.layers_for(cluster).filter_map(|layer| layer.spec.get(name)).last()
}

fn releases(set: &Set, cluster: &Profile, findings: &mut Findings, report: &Report) {
    let mut taken = BTreeMap::new();
    for draft in set.drafts.iter().filter(|draft| draft.addon.clusters.matches(cluster)) {
        let name = draft.addon.name.as_str();
        let [namespace, release] = ["targetNamespace", "releaseName"]
            .map(|it| field(draft, cluster, it).and_then(Value::as_str).unwrap_or(name));
        if let Some(other) = taken.insert((namespace, release), name) {
            let line = draft.line_of(&draft.layers_for(cluster).unwrap_or_default(), &["releaseName"]);
            let message = format!("{other} and {name} would both be the release {namespace}/{release}");
            findings.add(report.place(line), message, cluster);
        }
    }
}

fn waves(set: &Set, fleet: &Fleet, findings: &mut Findings, report: &mut Report) {
    let Some((line, lines)) = &set.wave_lines else { return };
    let mut is_used = vec![false; lines.len()];
    for cluster in &fleet.clusters {
        match set.policy.wave_of(cluster) {
            Some(wave) => is_used[wave] = true,
            None if set.drafts.iter().any(|draft| draft.addon.clusters.matches(cluster)) => {
                findings.add(report.place(*line), "no wave matches, so nothing would be installed".into(), cluster);
            }
            None => {}
        }
    }
    for ((wave, line), _) in set.policy.waves.iter().zip(lines).zip(is_used).filter(|(_, is_used)| !is_used) {
        report.warn(*line, format!("wave {} matches no cluster", wave.name));
    }
}

fn claims(set: &Set, fleet: &Fleet, findings: &mut Findings, report: &Report) {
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
        findings.add(report.place(draft.line), message, cluster);
    }
}
