//! `spec.patches`: edits to what a chart renders, which mean what they mean to Kustomize.

use podless_core::util::{
    digest_of,
    yaml::{self, Kind, Node, YamlError},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    manifest::{identity, text},
    matcher::{Matcher, MatcherError, NO_NAMESPACE, PatchTarget},
};

#[cfg(test)]
mod kustomize;
mod merge;
mod operations;

use operations::Operation;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// A strategic merge patch, or a JSON patch (RFC 6902) in YAML or JSON.
    pub patch: String,
    /// The objects to patch. Without it, a strategic merge patch is for the object that it names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<PatchTarget>,
}

/// None of these quotes what an object or a patch holds.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("it is not valid YAML: {0} of the patch")]
    Syntax(#[from] YamlError),
    #[error("it must be a list of JSON patch operations, or an object with `kind` and `metadata.name`")]
    Shape,
    #[error("operation {0} needs a known `op`, a `path` that starts with /, and for move and copy a `from`")]
    Operation(usize),
    #[error("a JSON patch needs a `target`")]
    NoTarget,
    #[error("with a `target`, it may have only one document")]
    Several,
    #[error(transparent)]
    Target(#[from] MatcherError),
    #[error("`$patch` must be delete, replace or merge")]
    Directive,
    #[error("the chart renders no {0}; if its apiVersion or namespace differs, give the patch a `target`")]
    NoObject(String),
    #[error("an item of `{list}` has no `{key}`")]
    NoKey { list: String, key: &'static str },
    #[error("`{0}` has another type in the patch than in the object")]
    Mismatch(String),
    #[error("the object has no {0}")]
    NoPath(String),
    #[error("the test of {0} fails")]
    Test(String),
    #[error("it leaves the object without `kind` or `metadata`")]
    Ruined,
}

#[derive(Debug, thiserror::Error)]
#[error("spec.patches[{index}]{}", object.as_ref().map(|object| format!(", on {object}")).unwrap_or_default())]
pub struct Refusal {
    pub index: usize,
    /// Its kind and its name, which may come from a secret value.
    pub object: Option<String>,
    pub source: PatchError,
}

/// A patch that has been read.
pub struct Parsed(Edit);

enum Edit {
    Operations(Matcher, Vec<Operation>),
    Merge(Matcher, Value),
    /// Each names the object that it is for.
    Named(Vec<Value>),
}

impl Parsed {
    pub fn new(patch: &Patch) -> Result<Self, PatchError> {
        let target = patch.target.as_ref().map(Matcher::new).transpose()?;
        let mut documents = yaml::manifest_nodes(&patch.patch)?;
        documents.retain(|document| !document.is_null());
        if let [list @ Node { kind: Kind::Sequence(_), .. }] = &documents[..] {
            let operations = Operation::read_all(list.clone().into())?;
            return Ok(Self(Edit::Operations(target.ok_or(PatchError::NoTarget)?, operations)));
        }
        let mut documents: Vec<_> = documents.into_iter().map(with_plain_words).collect();
        let is_named = |document: &Value| document["kind"].is_string() && document["metadata"]["name"].is_string();
        if documents.is_empty() || !documents.iter().all(is_named) {
            return Err(PatchError::Shape);
        }
        documents.iter().try_for_each(merge::check_directives)?;
        Ok(Self(match target {
            Some(_) if documents.len() > 1 => return Err(PatchError::Several),
            Some(target) => Edit::Merge(target, documents.remove(0)),
            None => Edit::Named(documents),
        }))
    }

    /// An object that is deleted becomes null.
    fn apply(&self, objects: &mut [Value], index: usize) -> Result<(), Refusal> {
        let edit = |object: &mut Value, change: &dyn Fn(Value) -> Result<Value, PatchError>| {
            let name = describe(object);
            let changed = change(object.take()).and_then(tidy);
            *object = changed.map_err(|source| Refusal { index, object: Some(name), source })?;
            Ok(())
        };
        match &self.0 {
            Edit::Operations(target, operations) => objects
                .iter_mut()
                .filter(|object| target.matches(object))
                .try_for_each(|object| edit(object, &|object| operations::apply(object, operations))),
            Edit::Merge(target, patch) => objects
                .iter_mut()
                .filter(|object| target.matches(object))
                .try_for_each(|object| edit(object, &|object| merge::apply(object, patch))),
            Edit::Named(patches) => patches.iter().try_for_each(|patch| {
                let is_meant = |object: &&mut Value| {
                    object["apiVersion"] == patch["apiVersion"]
                        && identity(object, NO_NAMESPACE) == identity(patch, NO_NAMESPACE)
                };
                let missing = || Refusal { index, object: None, source: PatchError::NoObject(describe(patch)) };
                edit(objects.iter_mut().find(is_meant).ok_or_else(missing)?, &|object| merge::apply(object, patch))
            }),
        }
    }
}

pub fn parse(patches: &[Patch]) -> Result<Vec<Parsed>, Refusal> {
    let one = |(index, patch)| Parsed::new(patch).map_err(|source| Refusal { index, object: None, source });
    patches.iter().enumerate().map(one).collect()
}

/// Applies the patches in order. Each object keeps its place, and one that is deleted becomes null.
pub fn apply(patches: &[Patch], mut objects: Vec<Value>) -> Result<Vec<Value>, Refusal> {
    for (index, patch) in parse(patches)?.iter().enumerate() {
        patch.apply(&mut objects, index)?;
    }
    Ok(objects)
}

/// `None` if there are none.
pub(crate) fn digest(patches: &[Patch]) -> Option<String> {
    (!patches.is_empty()).then(|| digest_of(json!(patches).to_string().as_bytes()))
}

/// Whether `stored` has all that turned `plain` into `patched`. The rest may differ, as generated passwords do.
pub fn is_applied(plain: &Value, patched: &Value, stored: &Value) -> bool {
    match (plain, patched, stored) {
        _ if plain == patched || patched == stored => true,
        (_, Value::Object(fields), Value::Object(_)) => {
            let mut names = fields.keys().chain(plain.as_object().into_iter().flat_map(|fields| fields.keys()));
            names.all(|name| is_applied(&plain[name], &patched[name], &stored[name]))
        }
        (_, Value::Array(items), Value::Array(kept)) => {
            items.len() == kept.len() && (0..items.len()).all(|it| is_applied(&plain[it], &items[it], &kept[it]))
        }
        _ => false,
    }
}

fn describe(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

/// Kustomize reads a merge patch as YAML 1.2, in which `on` and `no` are text.
fn with_plain_words(node: Node) -> Value {
    match node.kind {
        Kind::Scalar { text, value: Value::Bool(flag) } if !text.eq_ignore_ascii_case(&flag.to_string()) => text.into(),
        Kind::Scalar { value, .. } => value,
        Kind::Sequence(items) => items.into_iter().map(with_plain_words).collect(),
        Kind::Mapping(fields) => fields.into_iter().map(|field| (field.text, with_plain_words(field.value))).collect(),
    }
}

/// Kustomize turns every annotation into text, and drops the field if there is none.
fn tidy(mut object: Value) -> Result<Value, PatchError> {
    if object.is_null() {
        return Ok(object);
    }
    let has_kind = object["kind"].is_string();
    let metadata = object.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| has_kind);
    let metadata = metadata.ok_or(PatchError::Ruined)?;
    match metadata.get_mut("annotations") {
        Some(Value::Object(annotations)) if !annotations.is_empty() => {
            for value in annotations.values_mut().filter(|value| value.is_number() || value.is_boolean()) {
                *value = value.to_string().into();
            }
        }
        _ => drop(metadata.remove("annotations")),
    }
    Ok(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_object_has_a_patch_if_it_has_all_that_the_patch_changed() {
        let plain = json!({"args": ["a"], "old": 1, "password": "x"});
        let patched = json!({"args": ["a", "b"], "labels": {"a": "b"}, "password": "x"});
        for (stored, expected) in [
            (json!({"args": ["a", "b"], "labels": {"a": "b", "flux": "c"}, "password": "y"}), true),
            (json!({"args": ["a", "b", "b"], "labels": {"a": "b"}}), false),
            (json!({"args": ["a", "b"], "labels": {"a": "b"}, "old": 1}), false),
            (json!({"args": ["a", "b"]}), false),
            (Value::Null, false),
        ] {
            assert_eq!(is_applied(&plain, &patched, &stored), expected, "{stored}");
        }
        assert!(is_applied(&plain, &Value::Null, &Value::Null) && !is_applied(&plain, &Value::Null, &plain));
    }
}
