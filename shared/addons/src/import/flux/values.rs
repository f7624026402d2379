//! `values` and `valuesFrom`. What the sources hold is only compared with the release, and never enters the file.

use std::collections::BTreeSet;

use podless_helm::{
    records::Installed,
    values::{Layer, SourceError, Values, ValuesReference, same_fields},
};
use serde_json::Value;

use crate::import::{entry::Entry, flux_api::HelmRelease, survey::Survey};

pub fn add(release: &HelmRelease, installed: Option<&Installed>, survey: &Survey, entry: &mut Entry) {
    let contents = survey.contents.get(&release.id()).into_iter().flatten();
    let read = release.references().into_iter().zip(contents).filter_map(|(it, content)| read(it, content, entry));
    let mut sources: Vec<_> = read.collect();
    if let Some(installed) = installed {
        let differing = |sources: &[(ValuesReference, Option<Layer>)], without: Option<usize>| {
            let others = sources.iter().enumerate().filter(|(index, _)| Some(*index) != without);
            let layers = others.filter_map(|(_, (_, layer))| layer.as_ref());
            differences(&Layer::combine(layers, release.spec.values.clone()), &installed.values)
        };
        // Whether Flux lets a `targetPath` win depends on its depth and its neighbours, so the release must tell.
        for index in (0..sources.len()).rev() {
            if sources[index].0.helm_flag.is_some()
                && differing(&sources, Some(index)).len() < differing(&sources, None).len()
            {
                let path = sources.remove(index).0.target_path;
                entry.note(format!(
                    "valuesFrom has lost the entry for {path}, since the release has another value there"
                ));
            }
        }
        let paths = differing(&sources, None);
        if !paths.is_empty() {
            let paths = paths.join(", ");
            entry.note(format!("the release has other values at {paths}; adopting it upgrades it, or is refused"));
        }
    }
    entry.set("values", &release.spec.values);
    entry.set("valuesFrom", sources.iter().map(|(reference, _)| reference).collect::<Vec<_>>());
}

/// Flux lets a key be empty, and an optional one be absent. `None` if the entry must go.
fn read(
    mut reference: ValuesReference,
    content: &Result<Vec<u8>, SourceError>,
    entry: &mut Entry,
) -> Option<(ValuesReference, Option<Layer>)> {
    let name = format!("valuesFrom: {} {}/{}", reference.kind.as_str(), reference.namespace, reference.name);
    let layer = |reference: &ValuesReference| Layer::new(reference, content.as_ref().map_err(Clone::clone)?);
    match layer(&reference) {
        Ok(_) => {}
        Err(SourceError::Missing) if reference.optional => {}
        Err(error @ SourceError::NoKey(_)) if reference.optional => {
            entry.note(format!("{name} is left out, since {error}"));
            return None;
        }
        Err(SourceError::Empty(_)) => {
            entry.note(format!("{name} is marked optional, since its key is empty"));
            reference.optional = true;
        }
        Err(error) => entry.note(format!("{name}: {error}")),
    }
    let layer = layer(&reference).ok();
    Some((reference, layer))
}

/// The paths at which they differ.
fn differences(ours: &Values, theirs: &Values) -> Vec<String> {
    let at = |name: &String| match (ours.get(name), theirs.get(name)) {
        (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
            differences(ours, theirs).iter().map(|path| format!("{name}.{path}")).collect()
        }
        (ours, theirs) => {
            let alone = |value: Option<&Value>| value.map(|value| (name.clone(), value.clone())).into_iter().collect();
            Vec::from_iter((!same_fields(&alone(ours), &alone(theirs))).then(|| name.clone()))
        }
    };
    ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>().into_iter().flat_map(at).collect()
}
