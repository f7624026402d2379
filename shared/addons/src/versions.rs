//! Freezes the current version of each secret and parameter that the add-ons take values from. It reads no value.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::{
    ports::{
        SecretError,
        values::{Service, ValueStore},
    },
    util::text::describe,
};
use podless_helm::values::ValuesReference;
use podless_sets::{Addon, Profile, variables};

use crate::{
    file::Draft,
    problem::{Place, Report},
};

/// An entry of `valuesFrom`, with the variables in its name replaced.
struct Wanted {
    service: Service,
    name: String,
    key: String,
    place: Place,
    /// A registered cluster cannot do without it.
    is_required: bool,
}

pub async fn freeze(drafts: &mut [Draft], clusters: &[Profile], store: &dyn ValueStore, report: &mut Report) {
    let wanted: Vec<_> = drafts.iter().map(|draft| wanted(draft, clusters)).collect();
    let mut found = BTreeMap::new();
    for service in [Service::SecretsManager, Service::ParameterStore] {
        let names: BTreeSet<_> =
            wanted.iter().flatten().filter(|it| it.service == service).map(|it| it.name.clone()).collect();
        let names = Vec::from_iter(names);
        let versions = store.versions(service, &names).await;
        found.extend(names.into_iter().map(|name| (service, name)).zip(versions));
    }
    for (draft, wanted) in drafts.iter_mut().zip(wanted) {
        for Wanted { service, name, key, place, is_required } in wanted {
            let addon = &mut draft.addon;
            match found.get(&(service, name)) {
                Some(Ok(version)) => drop(addon.versions.insert(key, Some(version.clone()))),
                Some(Err(SecretError::Missing(_))) if !is_required => drop(addon.versions.insert(key, None)),
                Some(Err(SecretError::Missing(_))) | None => {
                    report.error(
                        place,
                        format!("{}: {key} does not exist; create it, or mark the entry optional", addon.name),
                    );
                }
                Some(Err(error)) => report.error(place, format!("{}: {}", addon.name, describe(error))),
            }
        }
    }
}

/// The names that registered clusters need, and the fixed names that a later cluster could need.
fn wanted(draft: &Draft, clusters: &[Profile]) -> Vec<Wanted> {
    let mut all = BTreeMap::new();
    let mut add = |(reference, place): &(ValuesReference, Place), name: String, is_used: bool| {
        let (key, is_required) = (Addon::version_key(reference.kind, &name), is_used && !reference.optional);
        let wanted = reference.kind.service().map(|service| Wanted {
            service,
            name,
            key: key.clone(),
            place: *place,
            is_required,
        });
        all.extend(wanted.map(|wanted| ((key, *place, is_required), wanted)));
    };
    let mut in_aws = draft
        .notes
        .iter()
        .flat_map(|it| it.values_from.iter().flatten())
        .filter(|it| it.0.kind.service().is_some())
        .peekable();
    let clusters = if in_aws.peek().is_some() { clusters } else { &[] };
    for entry in in_aws.filter(|(reference, _)| variables(&reference.name).next().is_none()) {
        add(entry, entry.0.name.clone(), false);
    }
    for cluster in clusters {
        let layers = draft.layers_for(cluster).unwrap_or_default();
        for entry in
            layers.iter().rev().find_map(|index| draft.notes[*index].values_from.as_ref()).into_iter().flatten()
        {
            if let Ok(name) = draft.addon.scope(cluster).text(&entry.0.name) {
                add(entry, name, true);
            }
        }
    }
    all.into_values().collect()
}
