//! What a Helm call would create, change and delete, found out before it writes.

use std::sync::Arc;

use podless_helm::{
    chart::Identity,
    crd,
    manifest::{CRD, Object, ObjectError, all, is_helm_manager, items, text},
    records::{Content, History, Mark, Revision},
};
use serde_json::Value;

use super::Observer;
use crate::error::Error;

#[derive(Debug, Default)]
pub struct Preview {
    pub namespace: String,
    pub release: String,
    /// The chart that the release would have afterwards; `None` for an uninstall.
    pub chart: Option<Identity>,
    pub changes: Vec<Change>,
    /// Another program made the revision that is replaced, and may hold its objects' fields under its own name.
    pub is_adopted: bool,
    /// That revision was applied client-side, which lets through some objects that server-side apply refuses.
    pub was_client_side: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Change {
    pub operation: Operation,
    /// As it would be applied, or as it was last rendered if it is to go.
    pub object: Object,
    /// How recent revisions rendered it.
    pub earlier: Vec<Value>,
    /// On a first install only CRDs are looked at, since Helm itself refuses to touch anything else that exists.
    pub live: Option<Value>,
    /// Why the API server would refuse to apply it server-side; empty if it would not.
    pub refusal: String,
    /// For a CRD: the chart that last wrote it, if that is known.
    pub written_by: Option<Identity>,
    /// For a Namespace: whether another release is installed in it.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Operation {
    #[default]
    Apply,
    /// It is a hook, which Helm deletes before it applies it.
    Recreate,
    Delete,
    /// A failed attempt made it. Helm does not know that, and would leave it behind.
    Abandon,
}

/// Whether deleting it destroys data.
pub fn holds_data(body: &Value) -> bool {
    matches!(text(&body["kind"]), "PersistentVolumeClaim" | "PersistentVolume" | "Namespace" | CRD)
        || body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
}

impl Observer<'_> {
    /// `base` is the revision that Helm would compare `objects` with, to find what to delete.
    pub(super) async fn preview(
        &mut self,
        chart: Option<Identity>,
        objects: Vec<Value>,
        hooks: Vec<Value>,
        base: Option<&Revision>,
    ) -> Result<Preview, Error> {
        let mut recent = Vec::new();
        for revision in self.cache.history.recent().to_vec() {
            recent.push((base.map(Revision::number) == Some(revision.number()), self.content(&revision).await?));
        }
        let changes = self.changes(objects, hooks, &recent).await;
        let changes = changes.map_err(|source| self.objects_error("previewing the objects", source))?;
        let is_adopted = self.cache.history.recent().iter().any(|revision| revision.is(Mark::Adopted));
        let was_client_side = recent.iter().any(|(is_base, content)| *is_base && content.apply_method != "ssa");
        Ok(Preview { changes, is_adopted, was_client_side, ..self.preview_of(chart) })
    }

    /// With no changes yet.
    pub(super) fn preview_of(&self, chart: Option<Identity>) -> Preview {
        let History { namespace, release, .. } = &self.cache.history;
        Preview { namespace: namespace.clone(), release: release.clone(), chart, ..Preview::default() }
    }

    /// `recent` has the revisions whose objects may be live, and says of each whether it is the base.
    async fn changes(
        &mut self,
        objects: Vec<Value>,
        hooks: Vec<Value>,
        recent: &[(bool, Arc<Content>)],
    ) -> Result<Vec<Change>, ObjectError> {
        let (namespace, is_first) = (self.cache.history.namespace.clone(), recent.is_empty());
        let (looked_at, others) = objects.into_iter().partition(|body| !is_first || body["spec"].is_object());
        let change = |operation, object| Change { operation, object, ..Change::default() };
        let mut changes = Vec::new();
        for (operation, bodies) in [(Operation::Apply, looked_at), (Operation::Recreate, hooks)] {
            changes.extend(self.locate_objects(bodies).await?.into_iter().map(|object| change(operation, object)));
        }
        changes
            .extend(Vec::into_iter(others).map(|body| change(Operation::Apply, Object::unlocated(body, &namespace))));
        for (is_base, content) in recent {
            for object in self.objects(&content.manifest, |_| true).await? {
                let index = changes.iter().position(|change| change.object.is(&object)).unwrap_or_else(|| {
                    changes.push(change(Operation::Abandon, object.clone()));
                    changes.len() - 1
                });
                changes[index].earlier.push(object.body);
                if *is_base && changes[index].operation == Operation::Abandon {
                    changes[index].operation = Operation::Delete;
                }
            }
        }
        let contents: Vec<_> = recent.iter().map(|(_, content)| content.clone()).collect();
        all(changes.iter_mut().map(|change| self.inspect(change, &contents)).collect()).await?;
        Ok(changes)
    }

    /// The CRDs of the chart's `crds/`, which podless applies itself.
    pub(super) async fn crd_changes(&mut self, files: &str) -> Result<Vec<Change>, Error> {
        let mut contents = Vec::new();
        for revision in self.cache.history.recent().to_vec() {
            contents.push(self.content(&revision).await?);
        }
        let inspected = async {
            let objects = self.objects(files, |_| true).await?;
            let mut changes: Vec<_> =
                objects.into_iter().map(|object| Change { object, ..Change::default() }).collect();
            all(changes.iter_mut().map(|change| self.inspect(change, &contents)).collect()).await?;
            Ok::<_, ObjectError>(changes)
        };
        inspected.await.map_err(|source| self.objects_error("upgrading the CRDs", source))
    }

    async fn inspect(&self, change: &mut Change, recent: &[Arc<Content>]) -> Result<(), ObjectError> {
        let (object, history) = (&change.object, &self.cache.history);
        let is_crd = object.reference.kind == CRD;
        if is_crd || !recent.is_empty() || change.operation == Operation::Recreate {
            change.live = object.live(self.cluster).await?;
        }
        change.written_by = change.live.as_ref().filter(|_| is_crd).and_then(|live| writer(live, recent));
        if object.reference.kind == "Namespace" && change.operation == Operation::Delete {
            let releases = History::all(self.cluster, &object.reference.name).await?;
            change.is_shared =
                releases.iter().any(|it| (&it.namespace, &it.release) != (&history.namespace, &history.release));
        }
        // Only a `spec` has the defaults and the keyed lists that server-side apply can trip over.
        let mut holders = change.live.iter().flat_map(|live| items(&live["metadata"]["managedFields"]));
        let is_converted = holders.any(|entry| entry["apiVersion"] != object.body["apiVersion"]);
        if change.operation == Operation::Apply && !is_crd && (object.body["spec"].is_object() || is_converted) {
            match object.dry_run(self.cluster).await {
                Err(ObjectError::Cluster(error)) if error.is_unreachable() => return Err(error.into()),
                refused => change.refusal = refused.err().map(|error| error.to_string()).unwrap_or_default(),
            }
        }
        Ok(())
    }
}

/// The chart that last wrote a live CRD.
fn writer(live: &Value, recent: &[Arc<Content>]) -> Option<Identity> {
    let wrote_versions = |entry: &&Value| entry["fieldsV1"]["f:spec"].get("f:versions").is_some();
    let managers: Vec<_> = items(&live["metadata"]["managedFields"]).filter(wrote_versions).collect();
    if !managers.is_empty() && !managers.iter().any(|entry| is_helm_manager(text(&entry["manager"]))) {
        return None;
    }
    // Without a note, a revision of this release may have written it only if its own copy has all that the CRD has.
    let covers = |content: &&Arc<Content>| {
        let copy = content.crds().iter().find(|copy| copy["metadata"]["name"] == live["metadata"]["name"]);
        copy.is_some_and(|copy| !crd::loses(live, copy))
    };
    match crd::noted_writer(live) {
        crd::Writer::Chart(chart) => Some(chart),
        crd::Writer::Unknown => None,
        crd::Writer::NotAnnotated => Some(recent.iter().rfind(covers)?.chart.metadata.clone()),
    }
}
