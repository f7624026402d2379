//! One add-on, with its overrides.

use std::collections::BTreeMap;

use podless_core::{cluster::is_dns_label, settings::duration};
use podless_helm::{
    release_name::{MAX_RELEASE_NAME, is_release_name},
    values::{Values, ValuesReference},
};
use podless_sets::{Addon, Layer, Origin, Profile, Selector, variables};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::{
    defaults::Completed,
    fields, near_miss,
    shape::Checked,
    uses::Use,
    values::{Read, Reader, ValuesNotes, path_of},
};
use crate::{
    charts::Redacted,
    problem::{Place, Report},
};

const ORIGIN: [&str; 7] = ["chart", "repository", "version", "manifests", "kustomize", "kustomization", "substitute"];
/// These are not passed on to the Package as they are.
const OWN: [&str; 4] = ["clusters", "overrides", "values", "valuesFiles"];

/// An add-on that has no sources yet, with what it takes to point into the file.
pub struct Draft {
    pub addon: Addon,
    pub place: Place,
    /// One for each layer.
    pub notes: Vec<Notes>,
    /// Its selector was refused, so it is checked against no cluster.
    pub is_unplaced: bool,
}

pub struct Notes {
    places: BTreeMap<String, Place>,
    /// With its credentials. `None` if a part of it was refused.
    pub origin: Option<Origin>,
    pub values: ValuesNotes,
    /// The paths and names that have variables.
    pub templates: Vec<(String, Place)>,
    pub needs: Option<Vec<(String, Place)>>,
    pub values_from: Option<Vec<(ValuesReference, Place)>>,
}

impl Draft {
    pub fn read(name: &str, completed: &Completed, values: &mut Reader<'_>, report: &mut Report) -> Self {
        let written = &completed.fields;
        if let Err(cause) = label(name) {
            report.error(written.place, format!("an add-on cannot be called {name:?}: {cause}"));
        } else if name.len() > MAX_RELEASE_NAME && written.get("releaseName").is_none() {
            let advice = "shorten it, or give a `releaseName`";
            report.error(written.place, format!("{name}: Helm takes names of {MAX_RELEASE_NAME} characters; {advice}"));
        }
        let mut all = vec![(completed.first_values.as_ref(), written, Selector::default())];
        all.extend(written.list("overrides").iter().map(|over| (None, over, over.selector().unwrap_or_else(nobody))));
        let read = |(first, written, clusters)| layer(name, first, written, clusters, values, report);
        let (layers, notes) = all.into_iter().map(read).unzip();
        let clusters = written.selector();
        let is_unplaced = clusters.is_none();
        let addon = Addon { name: name.into(), clusters: clusters.unwrap_or_else(nobody), layers, ..Addon::default() };
        let mut draft = Self { addon, place: written.place, notes, is_unplaced };
        if written.get("overrides").is_some_and(Checked::is_refused) && draft.addon.layers[0].origin.chart.is_none() {
            // The chart may have been in there.
            draft.notes[0].origin = None;
        }
        let texts = draft.templates().map(|(text, _)| text).chain(draft.uses().map(|used| &used.text));
        draft.addon.has_extended_variables =
            texts.flat_map(|text| variables(text)).collect::<Vec<_>>().iter().any(|it| !it.is_basic());
        draft.check_sources(report);
        draft
    }

    /// The paths and names of all its layers that have variables.
    pub fn templates(&self) -> impl Iterator<Item = &(String, Place)> {
        self.notes.iter().flat_map(|notes| &notes.templates)
    }

    /// Where any of its values files, or its values, use variables.
    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        let all = self.notes.iter().flat_map(|it| it.values.uses.iter().chain(it.values.candidates.values().flatten()));
        all.flat_map(|uses| uses.values())
    }

    /// The indices of the layers that a cluster gets. `None` if it does not get the add-on.
    pub fn layers_for(&self, cluster: &Profile) -> Option<Vec<usize>> {
        let layers = &self.addon.layers;
        let matching = (0..layers.len()).filter(|index| layers[*index].clusters.matches(cluster));
        self.addon.clusters.matches(cluster).then(|| matching.collect())
    }

    /// Where the last of these layers sets one of these fields, or else where the add-on starts.
    pub fn place_of(&self, layers: &[usize], fields: &[&str]) -> Place {
        let place = |index: &usize| fields.iter().find_map(|field| self.notes[*index].places.get(*field));
        layers.iter().rev().find_map(place).copied().unwrap_or(self.place)
    }

    /// With its credentials. `None` if a part of it was refused.
    pub fn origin(&self, layers: &[usize]) -> Option<Origin> {
        layers.iter().try_fold(Origin::default(), |under, index| Some(under.under(self.notes[*index].origin.as_ref()?)))
    }

    /// Finds the fields that do not go with what the add-on installs.
    fn check_sources(&self, report: &mut Report) {
        let (name, layers) = (&self.addon.name, &self.addon.layers);
        let plain = |origin: &Origin| {
            origin.manifests.as_ref().map(|_| "manifests").or(origin.kustomize.as_ref().map(|_| "kustomize"))
        };
        let mut always_plain = plain(&layers[0].origin);
        for (layer, notes) in layers.iter().zip(&self.notes) {
            always_plain = always_plain.filter(|_| layer.origin.is_plain() || layer.origin.chart.is_none());
            let Some(source) = plain(&layer.origin).or(always_plain) else { continue };
            let others = ["chart", "repository", "version", "values", "valuesFiles", "valuesFrom", "integers"];
            for field in others.into_iter().chain(layer.origin.manifests.as_ref().map(|_| "kustomize")) {
                if let Some(place) = notes.places.get(field) {
                    report.error(*place, format!("{name}: `{field}` cannot go with `{source}`"));
                }
            }
        }
        if self.notes.iter().all(|notes| !notes.places.contains_key("kustomize")) {
            let places = self.notes.iter().flat_map(|notes| &notes.places);
            for (field, place) in places.filter(|(field, _)| matches!(field.as_str(), "kustomization" | "substitute")) {
                report.error(*place, format!("{name}: `{field}` needs `kustomize`"));
            }
        }
    }
}

/// Stands in for a selector that was refused.
pub fn nobody() -> Selector {
    Selector::Labels([(String::new(), Vec::new())].into())
}

fn typed<T: DeserializeOwned>(field: Option<&Checked>) -> Option<T> {
    serde_json::from_value(field?.value()?).ok()
}

/// The values of `first` come before the layer's own.
fn layer(
    name: &str,
    first: Option<&Checked>,
    written: &Checked,
    clusters: Selector,
    values: &mut Reader<'_>,
    report: &mut Report,
) -> (Layer, Notes) {
    let origin = Origin {
        chart: typed(written.get("chart")),
        repository: typed(written.get("repository")),
        version: typed(written.get("version")),
        manifests: typed(written.get("manifests")),
        kustomize: typed(written.get("kustomize")),
        kustomization: typed(written.get("kustomization")).unwrap_or_default(),
        substitute: typed(written.get("substitute")).unwrap_or_default(),
    };
    let is_refused =
        written.is_refused() || ORIGIN.iter().any(|name| written.get(name).is_some_and(|it| it.value().is_none()));
    let needs = written.get("dependsOn").map(|list| {
        list.items().iter().filter_map(|item| Some((item.text()?.to_owned(), item.place))).collect::<Vec<_>>()
    });
    let values_from = written
        .get("valuesFrom")
        .map(|list| list.items().iter().filter_map(|item| Some((typed(Some(item))?, item.place))).collect::<Vec<_>>());

    written.parse(
        "namespace",
        |text| if variables(text).next().is_some() { Ok(text.into()) } else { label(text) },
        report,
    );
    written.parse("storageNamespace", label, report);
    written.parse("releaseName", release_name, report);
    written.parse("timeout", duration, report);
    fields::check(name, written, report);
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

    let parts: Vec<_> = first.into_iter().chain([written]).collect();
    let Read { values, choices, notes } = values.layer(&parts, name, report);
    let (places, templates) =
        (written.fields().map(|(name, it)| (name.to_owned(), it.place)).collect(), templates(&parts, report));
    let layer = Layer { clusters, origin: without_credentials(&origin), spec, values, choices };
    (layer, Notes { places, origin: (!is_refused).then_some(origin), values: notes, templates, needs, values_from })
}

/// The texts outside the values in which a cluster's variables stand. It warns of near misses in such fields.
fn templates(parts: &[&Checked], report: &mut Report) -> Vec<(String, Place)> {
    let mut found = Vec::new();
    for part in parts {
        let plain =
            ["chart", "manifests", "kustomize", "namespace"].into_iter().flat_map(|field| part.one_or_more(field));
        let marks = ["namespaceLabels", "namespaceAnnotations"].into_iter().filter_map(|field| part.get(field));
        let names = part.list("valuesFrom").iter().filter_map(|entry| entry.get("name"));
        for field in
            plain.chain(marks.flat_map(Checked::fields).map(|(_, it)| it)).chain(names).chain(part.list("valuesFiles"))
        {
            let Some(text) = path_of(field) else { continue };
            near_miss::warnings(text).for_each(|warning| report.warn(field.place, warning));
            found.extend(variables(text).next().map(|_| (text.to_owned(), field.place)));
        }
    }
    found
}

/// An address that is no URL stays as it is. It is refused later, without being quoted.
fn without_credentials(origin: &Origin) -> Origin {
    let bare = |text: &String| match Url::parse(text) {
        Ok(url) if url.has_host() && text.contains(['@', '?', '#']) => Redacted(&url).to_string(),
        _ => text.clone(),
    };
    let Ok(bare_paths) = origin.with_paths(|path| Ok::<_, std::convert::Infallible>(bare(path)));
    Origin { repository: origin.repository.as_ref().map(bare), ..bare_paths }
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
