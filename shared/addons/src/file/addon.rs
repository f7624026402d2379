//! One add-on, with its overrides.

use std::collections::BTreeMap;

use podless_core::{cluster::is_dns_label, settings::duration};
use podless_helm::{
    health_check::HealthCheck,
    matcher::Matcher,
    patches,
    release_name::{MAX_RELEASE_NAME, is_release_name},
    values::Values,
};
use podless_sets::{Addon, Layer, Origin, Profile, Selector};
use serde_json::{Value, json};
use url::Url;

use super::{
    shape::Checked,
    values::{Reader, Uses},
};
use crate::{charts::Redacted, problem::Report};

const ORIGIN: [&str; 4] = ["chart", "repository", "version", "manifests"];
/// These are not passed on to the Package as they are.
const OWN: [&str; 4] = ["clusters", "overrides", "values", "valuesFiles"];

/// An add-on that has no sources yet, with what it takes to point into the file.
pub struct Draft {
    pub addon: Addon,
    pub line: u64,
    /// One for each layer.
    pub notes: Vec<Notes>,
    /// Its selector was refused, so it is checked against no cluster.
    pub is_unplaced: bool,
}

pub struct Notes {
    lines: BTreeMap<String, u64>,
    /// With its credentials. `None` if a part of it was refused.
    pub origin: Option<Origin>,
    pub uses: Uses,
    /// Each with its line.
    pub needs: Option<Vec<(String, u64)>>,
}

impl Draft {
    pub fn read(name: &str, written: &Checked, values: &mut Reader<'_>, report: &mut Report) -> Self {
        if let Err(cause) = label(name) {
            report.error(written.line, format!("an add-on cannot be called {name:?}: {cause}"));
        } else if name.len() > MAX_RELEASE_NAME && written.get("releaseName").is_none() {
            let advice = "shorten it, or give a `releaseName`";
            report.error(written.line, format!("{name}: Helm takes names of {MAX_RELEASE_NAME} characters; {advice}"));
        }
        let mut all = vec![(written, Selector::default())];
        all.extend(written.list("overrides").iter().map(|over| (over, over.selector().unwrap_or_else(nobody))));
        let (layers, notes) = all.into_iter().map(|(it, clusters)| layer(name, it, clusters, values, report)).unzip();
        let clusters = written.selector();
        let is_unplaced = clusters.is_none();
        let addon = Addon { name: name.into(), clusters: clusters.unwrap_or_else(nobody), layers, sources: Vec::new() };
        let mut draft = Self { addon, line: written.line, notes, is_unplaced };
        if written.get("overrides").is_some_and(Checked::is_refused) && draft.addon.layers[0].origin.chart.is_none() {
            // The chart may have been in there.
            draft.notes[0].origin = None;
        }
        draft.check_manifests(report);
        draft
    }

    /// The indices of the layers that a cluster gets. `None` if it does not get the add-on.
    pub fn layers_for(&self, cluster: &Profile) -> Option<Vec<usize>> {
        let layers = &self.addon.layers;
        let matching = (0..layers.len()).filter(|index| layers[*index].clusters.matches(cluster));
        self.addon.clusters.matches(cluster).then(|| matching.collect())
    }

    /// Where the last of these layers sets one of these fields, or else where the add-on starts.
    pub fn line_of(&self, layers: &[usize], fields: &[&str]) -> u64 {
        let line = |index: &usize| fields.iter().find_map(|field| self.notes[*index].lines.get(*field));
        layers.iter().rev().find_map(line).copied().unwrap_or(self.line)
    }

    /// With its credentials. `None` if a part of it was refused.
    pub fn origin(&self, layers: &[usize]) -> Option<Origin> {
        layers.iter().try_fold(Origin::default(), |under, index| Some(under.under(self.notes[*index].origin.as_ref()?)))
    }

    fn check_manifests(&self, report: &mut Report) {
        let mut may_be_chart = self.addon.layers[0].origin.manifests.is_none();
        for (layer, notes) in self.addon.layers.iter().zip(&self.notes) {
            let is_manifests = layer.origin.manifests.is_some();
            may_be_chart |= !is_manifests && layer.origin.chart.is_some();
            for field in ["chart", "repository", "version", "values", "valuesFiles", "valuesFrom"] {
                if let Some(line) = notes.lines.get(field).filter(|_| is_manifests || !may_be_chart) {
                    report.error(*line, format!("{}: `{field}` cannot go with `manifests`", self.addon.name));
                }
            }
        }
    }
}

/// Stands in for a selector that was refused.
pub fn nobody() -> Selector {
    Selector([(String::new(), Vec::new())].into())
}

fn layer(
    name: &str,
    written: &Checked,
    clusters: Selector,
    values: &mut Reader<'_>,
    report: &mut Report,
) -> (Layer, Notes) {
    let [chart, repository, version, manifests] = ORIGIN.map(|name| written.get(name)?.text().map(String::from));
    let origin = Origin { chart, repository, version, manifests };
    let is_refused =
        written.is_refused() || ORIGIN.iter().any(|name| written.get(name).is_some_and(Checked::is_refused));
    let needs = written.get("dependsOn").map(|list| {
        list.items().iter().filter_map(|item| Some((item.text()?.to_owned(), item.line))).collect::<Vec<_>>()
    });

    written.parse("namespace", label, report);
    written.parse("storageNamespace", label, report);
    written.parse("releaseName", release_name, report);
    written.parse("timeout", duration, report);
    check_patches(name, written, report);
    check_recreate(name, written, report);
    check_health_checks(name, written, report);
    let passed = written.fields().filter(|(name, _)| !ORIGIN.contains(name) && !OWN.contains(name));
    let spec = passed.filter_map(|(name, field)| {
        Some(match name {
            "namespace" => ("targetNamespace".into(), field.value()?),
            "dependsOn" => {
                (name.into(), needs.iter().flatten().map(|(name, _)| json!({"name": name})).collect::<Value>())
            }
            _ => (name.into(), field.value()?),
        })
    });
    let spec: Values = spec.collect();

    let (values, uses) = values.layer(written, name, report);
    let lines = written.fields().map(|(name, field)| (name.to_owned(), field.line)).collect();
    let layer = Layer { clusters, origin: without_credentials(&origin), spec, values };
    (layer, Notes { lines, origin: (!is_refused).then_some(origin), uses, needs })
}

fn check_patches(name: &str, written: &Checked, report: &mut Report) {
    for (index, entry) in written.list("patches").iter().enumerate() {
        let patch = entry.value().and_then(|patch| serde_json::from_value(patch).ok());
        if let Some(Err(error)) = patch.as_ref().map(patches::Parsed::new) {
            report.error(entry.line, format!("{name}: patches[{index}]: {error}"));
        }
    }
}

fn check_recreate(name: &str, written: &Checked, report: &mut Report) {
    for (index, entry) in written.list("recreate").iter().enumerate() {
        let target = entry.value().and_then(|target| serde_json::from_value(target).ok());
        if let Some(Err(error)) = target.as_ref().map(Matcher::new) {
            report.error(entry.line, format!("{name}: recreate[{index}]: {error}"));
        }
    }
}

fn check_health_checks(name: &str, written: &Checked, report: &mut Report) {
    for (index, entry) in written.list("healthChecks").iter().enumerate() {
        let check = entry.value().and_then(|check| serde_json::from_value(check).ok());
        if let Some(Err(error)) = check.as_ref().map(HealthCheck::validate) {
            report.error(entry.line, format!("{name}: healthChecks[{index}]: {error}"));
        }
    }
}

/// An address that is no URL stays as it is. It is refused later, without being quoted.
fn without_credentials(origin: &Origin) -> Origin {
    let bare = |text: &String| match Url::parse(text) {
        Ok(url) if url.has_host() && text.contains(['@', '?', '#']) => Redacted(&url).to_string(),
        _ => text.clone(),
    };
    Origin {
        chart: origin.chart.as_ref().map(bare),
        repository: origin.repository.as_ref().map(bare),
        ..origin.clone()
    }
}

pub fn label(text: &str) -> Result<String, &'static str> {
    let rule = "a name has at most 63 lower-case letters, digits and hyphens, and no hyphen at either end";
    is_dns_label(text).then(|| text.into()).ok_or(rule)
}

fn release_name(text: &str) -> Result<(), String> {
    is_release_name(text)
        .then_some(())
        .ok_or_else(|| format!("Helm takes {MAX_RELEASE_NAME} lower-case letters, digits, hyphens and dots"))
}
