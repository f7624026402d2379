//! In what two renderings of an add-on differ. It names places, and never a value.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::util::digest_of;
use podless_helm::{
    chart::{Chart, Identity},
    values::ValuesReference,
};
use serde_json::{Value, json};

use super::Rendered;

/// The objects of a chart that was made of plain manifests, by kind and name.
#[derive(Clone, Debug, Default)]
pub struct Manifests(BTreeMap<String, Manifest>);

#[derive(Clone, Debug, PartialEq)]
struct Manifest {
    digest: String,
    /// The keys of the values that stand for its variables.
    keys: Vec<String>,
}

impl Manifests {
    /// `None` for any other chart.
    pub fn read(archive: Vec<u8>) -> Option<Self> {
        let manifest =
            |(object, text, keys): (String, &str, _)| (object, Manifest { digest: digest_of(text.as_bytes()), keys });
        Some(Self(Chart::read(archive).ok()?.plain()?.outlines().map(manifest).collect()))
    }
}

impl Rendered {
    /// The paths of the values, the other fields and the manifests' objects that differ from an earlier rendering.
    ///
    /// `manifests` are the earlier one's and this one's, if both have them. A new version is not among the differences.
    pub fn differences(&self, earlier: &Self, manifests: Option<[&Manifests; 2]>) -> Vec<String> {
        let [old, new] =
            [earlier, self].map(|it| serde_json::from_str(it.written["config"].as_str().unwrap_or_default()));
        let [old, new]: [Value; 2] = [old.unwrap_or_default(), new.unwrap_or_default()];
        let mut found = Vec::new();
        match manifests {
            Some([Manifests(before), Manifests(after)]) => {
                let differs = |object: &&String| {
                    let keys = after.get(*object).into_iter().flat_map(|it| &it.keys);
                    before.get(*object) != after.get(*object) || keys.into_iter().any(|key| old[key] != new[key])
                };
                found.extend(
                    before.keys().chain(after.keys()).collect::<BTreeSet<_>>().into_iter().filter(differs).cloned(),
                );
            }
            None => add_paths(&old, &new, "values", &mut found),
        }
        let is_explained =
            manifests.is_some() && !found.is_empty() || earlier.spec.package_version != self.spec.package_version;
        let [old, new] = [earlier, self].map(|it| json!(it.spec));
        for field in keys_of(&old, &new).into_iter().filter(|field| old[field] != new[field]) {
            match field.as_str() {
                "config" | "packageName" | "packageVersion" => {}
                "chart" if is_explained => {}
                "targetNamespace" => found.push("namespace".into()),
                "valuesFrom" if let Some(rotated) = self.rotations(earlier) => found.extend(rotated),
                _ => found.push(field.clone()),
            }
        }
        found
    }

    /// Names the secrets and parameters that have another version, if nothing else differs in `valuesFrom`.
    fn rotations(&self, earlier: &Self) -> Option<BTreeSet<String>> {
        let (old, new) = (&earlier.spec.values_from, &self.spec.values_from);
        let bare = |it: &ValuesReference| ValuesReference { version: String::new(), ..it.clone() };
        let rotated = old.iter().zip(new).filter(|(old, new)| old != new);
        let rotated = rotated.map(|(_, new)| format!("the version of {} {}", new.kind.as_str(), new.name));
        old.iter().map(bare).eq(new.iter().map(bare)).then(|| rotated.collect())
    }

    /// Whether its chart has a lower version than the other's.
    pub fn is_older_than(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| Identity { name: String::new(), version: it.spec.package_version.clone() });
        theirs.succeeds(&ours)
    }
}

fn keys_of<'a>(one: &'a Value, other: &'a Value) -> BTreeSet<&'a String> {
    [one, other].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys()).collect()
}

/// A list is named as a whole, since Helm replaces it as a whole.
fn add_paths(old: &Value, new: &Value, path: &str, found: &mut Vec<String>) {
    let (keys, count) = (keys_of(old, new), found.len());
    if old != new && [old, new].iter().all(|it| it.is_object() || it.is_null()) {
        for key in keys.into_iter().filter(|key| old.get(key) != new.get(key)) {
            let (inner, count) = (format!("{path}.{key}"), found.len());
            add_paths(&old[key], &new[key], &inner, found);
            // A null, which removes a default, differs from no value at all.
            found.extend((found.len() == count).then_some(inner));
        }
    }
    found.extend((old != new && found.len() == count).then(|| path.into()));
}
