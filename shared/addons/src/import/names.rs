//! Names for clusters and add-ons, which must be DNS labels and differ.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::store::MAX_CLUSTER_NAME;

const MAX_ADDON_NAME: usize = 63;

/// A namespace and a name.
pub type Id = (String, String);
pub type Names = BTreeMap<Id, String>;

/// Contexts of EKS are ARNs, or else `USER@NAME.REGION.eksctl.io`.
pub fn of_clusters<'a>(contexts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut taken = BTreeSet::new();
    let name = |context: &str| {
        let name = context.rsplit_once(":cluster/").or(context.rsplit_once('@')).map_or(context, |(_, name)| name);
        let name = name.strip_suffix(".eksctl.io").and_then(|it| it.rsplit_once('.')).map_or(name, |(name, _)| name);
        claim(name, MAX_CLUSTER_NAME, &mut taken)
    };
    contexts.map(name).collect()
}

/// Releases of one name are one add-on in whatever namespace, unless some cluster has two of them.
pub fn of_addons(clusters: impl Iterator<Item = Vec<Id>>) -> Names {
    let (mut all, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    for releases in clusters {
        let mut seen = BTreeSet::new();
        repeated.extend(releases.iter().map(|(_, name)| name.clone()).filter(|name| !seen.insert(name.clone())));
        all.extend(releases);
    }
    let (mut taken, mut given) = (BTreeSet::new(), BTreeMap::new());
    let name = |(namespace, name): Id| {
        let prefix = if repeated.contains(&name) { format!("{namespace}-") } else { String::new() };
        let new = || claim(&format!("{prefix}{name}"), MAX_ADDON_NAME, &mut taken);
        let addon = given.entry((prefix.clone(), name.clone())).or_insert_with(new).clone();
        ((namespace, name), addon)
    };
    all.into_iter().map(name).collect()
}

pub fn of_addon(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    claim(wanted, MAX_ADDON_NAME, taken)
}

fn claim(wanted: &str, limit: usize, taken: &mut BTreeSet<String>) -> String {
    let words: Vec<_> = wanted.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let label = if words.is_empty() { "cluster".into() } else { words.join("-").to_lowercase() };
    let mut candidates = (1..=taken.len() + 1).map(|number| {
        let suffix = if number == 1 { String::new() } else { format!("-{number}") };
        format!("{}{suffix}", label[..label.len().min(limit - suffix.len())].trim_end_matches('-'))
    });
    candidates.find(|name| taken.insert(name.clone())).unwrap_or_default()
}
