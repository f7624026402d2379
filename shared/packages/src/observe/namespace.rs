//! Compares the release's namespace with `spec.namespaceLabels` and `spec.namespaceAnnotations`.

use std::collections::BTreeMap;

use podless_helm::{manifest::items, object::Object};
use serde_json::{Value, json};

use super::Observer;
use crate::{error::Error, resolve::Desired};

/// A server-side apply that gives a namespace its labels and annotations.
#[derive(Debug, Default)]
pub struct NamespaceMarks {
    pub object: Object,
    /// In words, for a plan.
    pub changes: Vec<String>,
}

impl Observer<'_> {
    /// `None` if the namespace is as the Package asks.
    pub(super) async fn namespace_marks(&mut self, desired: &Desired) -> Result<Option<NamespaceMarks>, Error> {
        let (spec, name) = (&self.package.spec, self.cache.history.namespace.clone());
        let sections = [("labels", &spec.namespace_labels), ("annotations", &spec.namespace_annotations)];
        let wants_any = sections.iter().any(|(_, wanted)| !wanted.is_empty());
        if name.is_empty() || !wants_any && !self.memo.has_marked_namespace {
            return Ok(None);
        }
        let metadata =
            json!({"name": name, "labels": spec.namespace_labels, "annotations": spec.namespace_annotations});
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let mut object = self.cache.discovery.locate_one(self.cluster, body, &name).await?;
        // A field manager of this release alone takes nothing from others, and drops what the spec no longer has.
        let manager = format!("podless/{name}/{}/spec", self.package.release_name());
        let live = object.live(self.cluster).await?;
        if live.is_none() && !desired.create_namespace {
            return Ok(None);
        }
        let live = live.unwrap_or_default();
        let changes = sections.into_iter().flat_map(|(section, wanted)| changes(&live, &manager, section, wanted));
        let changes: Vec<_> = changes.map(|change| format!("namespace {name} {change}")).collect();
        self.memo.has_marked_namespace = wants_any || !changes.is_empty();
        object.manager = Some(manager);
        Ok((!changes.is_empty()).then_some(NamespaceMarks { object, changes }))
    }
}

/// `section` is `labels` or `annotations`. A field that the manager does not hold yet counts, or another could drop it.
fn changes(live: &Value, manager: &str, section: &str, wanted: &BTreeMap<String, String>) -> Vec<String> {
    let ours = items(&live["metadata"]["managedFields"]).filter(|entry| entry["manager"] == manager);
    let held = ours.filter_map(|entry| entry["fieldsV1"]["f:metadata"][format!("f:{section}")].as_object());
    let held: Vec<_> = held.flat_map(|fields| fields.keys()).filter_map(|key| key.strip_prefix("f:")).collect();
    let noun = section.trim_end_matches('s');
    let new =
        wanted.iter().filter(|(key, value)| live["metadata"][section][key] != **value || !held.contains(&key.as_str()));
    let lost = held.iter().filter(|key| !wanted.contains_key(**key)).map(|key| format!("loses the {noun} {key}"));
    new.map(|(key, value)| format!("gets the {noun} {key}={value}")).chain(lost).collect()
}
