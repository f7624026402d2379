//! Whether a set may write the Package of an add-on's name. A take-over replaces the spec, so it is checked beforehand.

use podless_core::cluster::Reader;
use podless_helm::{
    records::History,
    values::{self, Values},
};
use podless_sets::package::{DeletionPolicy, Package, PackageSpec};

use crate::{
    error::{Error, SetError},
    pin::{Hold, Pin},
};

/// `withheld` are the values that the spec leaves out. `ours` is this set's pin for the name, and `theirs` another set's.
pub async fn check_owner(
    cluster: &Reader,
    name: &str,
    (spec, withheld): (&PackageSpec, &Values),
    ours: Option<&Pin>,
    theirs: Option<&Pin>,
    live: Option<&Package>,
) -> Result<(), Error> {
    let is_ours = |live: &Package| ours.is_some_and(|pin| pin.hold != Hold::Released || pin.allows(&live.spec));
    match (theirs.map(|pin| (pin.hold, pin)), live.filter(|live| !is_ours(live))) {
        (Some((Hold::Wanted | Hold::Removing, pin)), _) => {
            Err(SetError::OtherSet { addon: name.into(), set: pin.set.clone() }.into())
        }
        (_, Some(taken)) if spec.adopt && !taken.is_deleted() => {
            let release = History::of(cluster, &taken.as_owner()).await?;
            let place = release.as_ref().map(|release| (&*release.namespace, &*release.release));
            match &losses(taken, place, spec, withheld)[..] {
                [] => Ok(()),
                lost => Err(SetError::TakeOverDrops { addon: name.into(), lost: lost.join("; ") }.into()),
            }
        }
        (Some((Hold::LeftOver, _)), _) | (_, Some(_)) if !spec.adopt => Err(SetError::NotOurs(name.into()).into()),
        _ => Ok(()),
    }
}

/// What the Package has and the add-on lacks. `place` is the namespace and the name of the Package's release.
fn losses(taken: &Package, place: Option<(&str, &str)>, new: &PackageSpec, withheld: &Values) -> Vec<String> {
    let (old, mut lost) = (&taken.spec, Vec::new());
    if let Some((namespace, release)) = place {
        lost.extend((new.release().0 != namespace).then(|| format!("namespace: {namespace}")));
        lost.extend((new.release().1 != release).then(|| format!("releaseName: {release}")));
    }
    // Another set's file still has the rest, but a Package that someone wrote may be its only copy.
    if taken.set().is_none() {
        let values = dropped_values(old, new, withheld);
        let orphans = |spec: &PackageSpec| spec.deletion_policy == Some(DeletionPolicy::Orphan);
        lost.extend((!values.is_empty()).then(|| format!("the values {}", values.join(", "))));
        lost.extend((!old.patches.is_empty() && new.patches.is_empty()).then(|| "patches".into()));
        lost.extend((orphans(old) && !orphans(new)).then(|| "deletionPolicy: Orphan".into()));
    }
    lost
}

/// A source that the new spec adds is not trusted to have the old values.
fn dropped_values(old: &PackageSpec, new: &PackageSpec, withheld: &Values) -> Vec<String> {
    // A config that cannot be read has never been installed.
    let [before, mut after] = [old, new].map(|spec| values::parse(&spec.config).ok().flatten().unwrap_or_default());
    values::merge(&mut after, withheld.clone());
    let sources = old.values_from.iter().filter(|source| !new.values_from.contains(source));
    let sources = sources.map(|source| format!("of {}/{}", source.kind.as_str(), source.name));
    values::dropped(&before, &after).into_iter().chain(sources).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(mut fields: Value) -> PackageSpec {
        (fields["packageName"], fields["targetNamespace"]) = ("web".into(), "shop".into());
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_take_over_names_all_that_it_would_lose() {
        let (same, source) = (Some(("shop", "web")), json!([{"kind": "Secret", "name": "db"}]));
        let patched = json!({"patches": [{"patch": "[]"}], "deletionPolicy": "Orphan"});
        for (old, place, new, expected) in [
            (json!({"config": "a: 1"}), same, json!({"config": "a: 2"}), &[][..]),
            (json!({}), None, json!({"releaseName": "other"}), &[]),
            (json!({}), Some(("default", "old")), json!({}), &["namespace: default", "releaseName: old"]),
            (json!({}), Some(("shop", "old")), json!({"releaseName": "old"}), &[]),
            (json!({"config": "a: 1"}), same, json!({"valuesFrom": source}), &["the values a"]),
            (json!({"valuesFrom": source}), same, json!({}), &["the values of Secret/db"]),
            (patched.clone(), same, json!({}), &["patches", "deletionPolicy: Orphan"]),
            (patched.clone(), same, patched, &[]),
        ] {
            let lost = losses(&Package::new("web", spec(old.clone())), place, &spec(new), &Values::new());
            assert_eq!(lost, expected, "{old}");
        }
    }
}
