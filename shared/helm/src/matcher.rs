//! Which objects a patch, or a rule of drift detection, is for.

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    manifest::{identity, text},
    selector::{self, Requirement},
};

/// Kustomize knows nothing of the release, and takes an object without a namespace to be in this one.
pub const NO_NAMESPACE: &str = "default";

/// All that is given must match. Each field but the selectors is a regular expression that must match in full.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PatchTarget {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label_selector: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub annotation_selector: String,
}

#[derive(Debug, thiserror::Error)]
pub enum MatcherError {
    #[error("target.{field} is not a regular expression")]
    Pattern { field: &'static str, text: String },
    #[error("target.{0} is not a selector such as `app=web,tier in (a,b),!legacy`")]
    Selector(&'static str),
}

pub struct Matcher {
    /// For the group, kind, namespace, name and version.
    patterns: Vec<Option<Regex>>,
    labels: Vec<Requirement>,
    annotations: Vec<Requirement>,
}

impl Matcher {
    pub fn new(target: &PatchTarget) -> Result<Self, MatcherError> {
        let PatchTarget { group, version, kind, name, namespace, label_selector, annotation_selector } = target;
        let pattern = |(field, text): (&'static str, &String)| {
            let whole = (!text.is_empty()).then(|| Regex::new(&format!("^(?:{text})$")));
            whole.transpose().map_err(|_| MatcherError::Pattern { field, text: text.clone() })
        };
        let fields = [("group", group), ("kind", kind), ("namespace", namespace), ("name", name), ("version", version)];
        Ok(Self {
            patterns: fields.into_iter().map(pattern).collect::<Result<_, _>>()?,
            labels: selector::parse(label_selector).ok_or(MatcherError::Selector("labelSelector"))?,
            annotations: selector::parse(annotation_selector).ok_or(MatcherError::Selector("annotationSelector"))?,
        })
    }

    /// Takes the object's namespace from its manifest, as Kustomize does.
    pub fn matches(&self, object: &Value) -> bool {
        self.matches_in(object, identity(object, NO_NAMESPACE)[2])
    }

    /// `namespace` is where the object really is, and is empty if its kind has no namespace.
    pub fn matches_in(&self, object: &Value, namespace: &str) -> bool {
        let [group, kind, _, name] = identity(object, namespace);
        let fields = [group, kind, namespace, name].into_iter().chain(text(&object["apiVersion"]).rsplit('/').next());
        let meets = |terms: &[Requirement], section: &str| {
            terms.iter().all(|it| it.is_met(object["metadata"][section].get(&it.key).map(text)))
        };
        object["metadata"].is_object()
            && self
                .patterns
                .iter()
                .zip(fields)
                .all(|(pattern, field)| pattern.as_ref().is_none_or(|it| it.is_match(field)))
            && meets(&self.labels, "labels")
            && meets(&self.annotations, "annotations")
    }
}
