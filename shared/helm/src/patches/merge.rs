//! Strategic merge patches.
//!
//! The schemas of `k8s-openapi` have no merge keys, and its `DeepMerge` knows neither deletion nor Kustomize's order.

use serde_json::{Map, Value};

use super::PatchError;
use crate::manifest::{identity, items};

const DIRECTIVE: &str = "$patch";
/// The API groups that have lists which are merged, outside `metadata`.
const MERGING_GROUPS: [&str; 4] = ["", "apps", "batch", "admissionregistration.k8s.io"];
const OTHER_BUILT_IN_GROUPS: [&str; 8] = [
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

/// Where a field is. Only names count, and not the places in lists.
#[derive(Clone, Copy)]
struct Place<'a> {
    group: &'a str,
    parent: &'a str,
    name: &'a str,
}

impl<'a> Place<'a> {
    fn enter(self, name: &'a str) -> Self {
        Self { parent: self.name, name, ..self }
    }

    /// What tells a list's items apart: nothing for plain strings. `None` if the list is replaced as a whole.
    fn merge_keys(self) -> Option<&'static [&'static str]> {
        let merges = MERGING_GROUPS.contains(&self.group);
        Some(match (self.parent, self.name) {
            _ if !merges && !OTHER_BUILT_IN_GROUPS.contains(&self.group) => return None,
            ("metadata", "finalizers") => &[],
            ("metadata", "ownerReferences") => &["uid"],
            _ if !merges => return None,
            ("spec", "containers" | "initContainers" | "ephemeralContainers" | "volumes" | "imagePullSecrets")
            | ("", "secrets" | "webhooks")
            | (_, "env") => &["name"],
            ("spec", "hostAliases") => &["ip"],
            ("spec", "topologySpreadConstraints") => &["topologyKey", "whenUnsatisfiable"],
            ("spec", "ports") => &["port", "protocol"],
            ("containers" | "initContainers", "ports") => &["containerPort", "protocol"],
            (_, "volumeMounts") => &["mountPath"],
            (_, "volumeDevices") => &["devicePath"],
            _ => return None,
        })
    }
}

pub fn check_directives(patch: &Value) -> Result<(), PatchError> {
    if patch.get(DIRECTIVE).is_some_and(|it| !matches!(it.as_str(), Some("delete" | "replace" | "merge"))) {
        return Err(PatchError::Directive);
    }
    items(patch).chain(patch.as_object().into_iter().flat_map(Map::values)).try_for_each(check_directives)
}

/// Null if the patch deletes the object.
pub fn apply(object: Value, patch: &Value) -> Result<Value, PatchError> {
    // A patch with a target has any name and kind, and never changes the object's.
    let mut patch = patch.clone();
    for name in ["apiVersion", "kind"] {
        patch[name] = object[name].clone();
    }
    for name in ["name", "namespace"] {
        patch["metadata"][name] = object["metadata"][name].clone();
    }
    let group = identity(&object, "")[0].to_owned();
    merge(object, &patch, Place { group: &group, parent: "", name: "" })
}

/// Null stands for a field that is absent.
fn merge(old: Value, patch: &Value, place: Place<'_>) -> Result<Value, PatchError> {
    match (old, patch) {
        (_, Value::Null) => Ok(Value::Null),
        (_, Value::Object(_)) if patch[DIRECTIVE] == "delete" => Ok(Value::Null),
        (Value::Object(old), Value::Object(fields)) if patch[DIRECTIVE] != "replace" => {
            merge_fields(old, fields, place)
        }
        (Value::Object(_) | Value::Null, Value::Object(fields)) => merge_fields(Map::new(), fields, place),
        (old @ (Value::Array(_) | Value::Null), Value::Array(new)) => match place.merge_keys() {
            Some(keys) => merge_items(items(&old).cloned().collect(), new, keys, place),
            None => Ok(patch.clone()),
        },
        (Value::Object(_) | Value::Array(_), _) | (_, Value::Object(_) | Value::Array(_)) => {
            Err(PatchError::Mismatch(place.name.into()))
        }
        _ => Ok(patch.clone()),
    }
}

fn merge_fields(mut old: Map<String, Value>, patch: &Map<String, Value>, at: Place<'_>) -> Result<Value, PatchError> {
    for (name, value) in patch.iter().filter(|(name, _)| *name != DIRECTIVE) {
        let merged = merge(old.remove(name).unwrap_or_default(), value, at.enter(name))?;
        old.extend((!merged.is_null()).then(|| (name.clone(), merged)));
    }
    Ok(old.into())
}

/// The patch's items come first, in its order.
fn merge_items(
    mut old: Vec<Value>,
    patch: &[Value],
    keys: &[&'static str],
    at: Place<'_>,
) -> Result<Value, PatchError> {
    let is_directive = |item: &&Value| item.as_object().is_some_and(|it| it.len() == 1 && it.contains_key(DIRECTIVE));
    match patch.iter().find(is_directive).and_then(|item| item[DIRECTIVE].as_str()) {
        Some("delete") => return Ok(Value::Null),
        Some("replace") => old.clear(),
        _ => {}
    }
    let mut first = Vec::new();
    for item in patch.iter().filter(|item| !is_directive(item)) {
        let Some((key, more)) = keys.split_first() else {
            old.retain(|other| other != item);
            first.push(item.clone());
            continue;
        };
        if item[key].is_null() {
            return Err(PatchError::NoKey { list: at.name.into(), key });
        }
        let has_more = |item: &Value| more.iter().any(|key| !item[key].is_null());
        match old.iter().position(|other| keys.iter().all(|key| other[key] == item[key])) {
            // Kustomize leaves an item in its place if it has two keys.
            Some(index) if has_more(item) => old[index] = merge(old[index].take(), item, at)?,
            Some(index) => first.push(merge(old.remove(index), item, at)?),
            // And it passes over a port if only one side names the protocol.
            None if old.iter().any(|other| other[key] == item[key] && has_more(other) != has_more(item)) => {}
            None => first.push(merge(Value::Null, item, at)?),
        }
    }
    Ok(first.into_iter().chain(old).filter(|item| !item.is_null()).collect())
}
