//! Carries out the safeguards of a plan. Each is safe to repeat, and harmless if the Helm call then fails.

use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use podless_core::Obstacle;
use podless_helm::{
    manifest::{self, Object, ObjectError, identity, set_owner},
    records::{Labels, Revision},
};
use serde_json::{Value, json};

use super::Actor;
use crate::{decide::Corrections, error::Error, observe::RecordEdit, status::list};

impl Actor<'_, '_> {
    /// `base` is the revision that Helm will compare with.
    pub(super) async fn prepare(&mut self, plan: &Corrections, base: Option<&Revision>) -> Result<(), Error> {
        self.warn_of(&plan.kept).await;
        let prepared = async {
            for (object, patch) in &plan.patches {
                object.patch(self.cluster, patch).await?;
            }
            self.delete_objects(&plan.deletions).await
        };
        prepared.await.map_err(|source| self.observer.objects_error("preparing the objects", source))?;
        let forgotten: Vec<_> = plan.forgotten.iter().map(|object| (object.clone(), None)).collect();
        match base {
            Some(base) => self.replace_in_record(base, &forgotten).await,
            None => Ok(()),
        }
    }

    pub(super) async fn warn_of(&self, kept: &[Obstacle]) {
        if kept.is_empty() {
            return;
        }
        let mask = self.observer.mask();
        for Obstacle { object, problem } in kept {
            self.reporter.warn("Kept", &list(&[mask.obstacle(object, problem.clone())])).await;
        }
    }

    pub(super) async fn delete_objects(&self, objects: &[(Object, String)]) -> Result<(), ObjectError> {
        for (object, uid) in objects {
            object.delete(self.cluster, uid).await?;
        }
        Ok(())
    }

    pub(super) async fn replace_in_record(
        &mut self,
        revision: &Revision,
        replacements: &[(Object, Option<Value>)],
    ) -> Result<(), Error> {
        if replacements.is_empty() {
            return Ok(());
        }
        let content = self.observer.content(revision).await?;
        let manifest = manifest::rewrite(&content.manifest, |body| replaced(body, replacements, &content.namespace));
        let manifest = manifest.map_err(|source| self.observer.objects_error("reading the manifest", source))?;
        self.edit_records(vec![RecordEdit { revision: revision.number(), manifest, labels: Labels::new() }]).await
    }

    pub(super) async fn edit_records(&mut self, edits: Vec<RecordEdit>) -> Result<(), Error> {
        let cache = &mut self.observer.cache;
        for RecordEdit { revision: number, manifest, labels } in edits {
            cache.contents.remove(&number);
            if let Some(revision) = cache.history.revisions.iter_mut().find(|revision| revision.number() == number) {
                revision.set_manifest(self.cluster, &manifest, labels).await?;
            }
        }
        Ok(())
    }

    /// Helm's `--create-namespace` would apply one over a namespace that exists, and strip its labels.
    pub(super) async fn create_namespace(&self, rendered: &[Value]) -> Result<(), Error> {
        let history = &self.observer.cache.history;
        let mut namespace = json!({"metadata": {"name": history.namespace, "labels": {"name": history.namespace}}});
        // If the chart has the namespace too, Helm must find that it is this release's.
        if rendered.iter().any(|body| identity(body, "") == ["", "Namespace", "", &history.namespace]) {
            set_owner(&mut namespace, (&history.namespace, &history.release));
        }
        let metadata = serde_json::from_value::<ObjectMeta>(namespace["metadata"].take()).unwrap_or_default();
        Ok(self.cluster.ensure(&Namespace { metadata, ..Namespace::default() }).await?)
    }
}

/// What takes the place of one object of a manifest.
pub fn replaced(body: &Value, replacements: &[(Object, Option<Value>)], namespace: &str) -> Option<Value> {
    let replacement =
        replacements.iter().find(|(object, _)| identity(&object.body, namespace) == identity(body, namespace));
    replacement.map_or_else(|| Some(body.clone()), |(_, replacement)| replacement.clone())
}
