//! What a rollout changes, in one line.

use std::collections::BTreeSet;

use podless_core::{Error, store::Blobs, util::text::shorten};
use podless_sets::{Addon, Content};

use super::freeze::Draft;
use crate::stored::{Placed, Rollout};

const LIMIT: usize = 400;

pub(super) async fn describe(draft: &Draft<'_>, before: Option<&Rollout>, blobs: &Blobs) -> Result<String, Error> {
    let old = match before {
        Some(before) => blobs.read(&before.content).await?,
        None => Content::default(),
    };
    let mut changes = Vec::new();
    for addon in draft.addons {
        let (name, new) = (&addon.name, versions(addon));
        match old.addons.get(name) {
            None => changes.push(format!("add {name} {new}").trim_end().into()),
            Some(listed) if Some(listed) == draft.content.addons.get(name) => {}
            Some(listed) => changes.push(match versions(&blobs.read(&listed.digest).await?) {
                // Plain manifests have no version.
                old if old == new || old.is_empty() || new.is_empty() => format!("change {name}"),
                old => format!("{name} {old} -> {new}"),
            }),
        }
    }
    let dropped = old.addons.keys().filter(|name| !draft.content.addons.contains_key(*name));
    changes.extend(dropped.map(|name| format!("drop {name}")));
    if let Some(before) = before {
        let frozen = before.clusters(blobs).await?;
        let is_relabelled = |(name, placed): (&String, &Placed)| {
            frozen.get(name).is_some_and(|frozen| frozen.entry.cluster != placed.entry.cluster)
        };
        changes.extend(draft.clusters.iter().any(is_relabelled).then(|| "labels or variables".into()));
        changes.extend((before.policy != *draft.policy).then(|| "waves or deadline".into()));
    }
    changes.extend(draft.prunes().then(|| "prune".into()));
    Ok(if changes.is_empty() { "the same again".into() } else { shorten(&changes.join(", "), LIMIT) })
}

/// Manifests have none.
fn versions(addon: &Addon) -> String {
    let charts = addon.sources.iter().filter(|source| source.origin.manifests.is_none());
    Vec::from_iter(charts.map(|source| source.version.as_str()).collect::<BTreeSet<_>>()).join("/")
}
