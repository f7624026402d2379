//! Stored manifests that no longer say where the objects are, and how to put them right.

use podless_helm::{
    manifest::{self, Object, ObjectError, identity, owner},
    records::{Labels, Mark, OBJECTS_LABEL, Revision},
};
use podless_sets::package::SYSTEM_NAMESPACE;
use serde_json::Value;

use super::Observer;
use crate::error::Error;

/// Where the original controller's connection put objects: on its own cluster, and on a workload cluster.
const ORIGINAL_DEFAULTS: [&str; 2] = [SYSTEM_NAMESPACE, "default"];

#[derive(Clone, Debug, Default)]
pub struct RecordEdit {
    pub revision: u64,
    pub manifest: String,
    pub labels: Labels,
}

impl Observer<'_> {
    /// Helm refuses to upgrade or uninstall from a manifest with an API version that the cluster no longer serves.
    ///
    /// Such an object gets a version that is served, or is dropped if its kind is gone. `None` if there is none.
    pub(super) async fn with_served_versions(&mut self, revision: &Revision) -> Result<Option<RecordEdit>, Error> {
        let content = self.content(revision).await?;
        let edited = async {
            let mut removed = self.objects(&content.manifest, |_| true).await?;
            removed.retain(|object| !object.is_served());
            if removed.is_empty() {
                return Ok(None);
            }
            let served = self.cluster.served_kinds().await?;
            let edit = |body: &Value| {
                let ([group, kind, ..], mut body) = (identity(body, ""), body.clone());
                if removed.iter().any(|object| object.body == body) {
                    body["apiVersion"] = served.versions_of(group, kind).next()?.into();
                }
                Some(body)
            };
            manifest::rewrite(&content.manifest, edit).map(Some)
        };
        let manifest = edited.await.map_err(|source| self.objects_error("reading the manifest", source))?;
        Ok(manifest.map(|manifest| RecordEdit { revision: revision.number(), manifest, labels: Labels::new() }))
    }

    /// Once for a release of the original controller: writes down where its objects without a namespace really are.
    pub(super) async fn with_real_namespaces(&mut self) -> Result<Vec<RecordEdit>, Error> {
        let history = self.cache.history.clone();
        let is_unchecked = |newest: &Revision| newest.is(Mark::Adopted) && newest.label(OBJECTS_LABEL).is_empty();
        let Some(base) =
            history.base().filter(|_| !self.package.spec.adopt && history.newest().is_some_and(is_unchecked))
        else {
            return Ok(Vec::new());
        };
        let content = self.content(base).await?;
        let found = self.real_namespace(&content.manifest).await;
        let namespace = found.map_err(|source| self.objects_error("finding the objects", source))?;
        let mut edits = Vec::new();
        for revision in &history.revisions {
            let content = self.content(revision).await?;
            let edited = async {
                let objects = self.objects(&content.manifest, |_| namespace != history.namespace).await?;
                let edit = |body: &Value| {
                    let mut body = body.clone();
                    if objects.iter().any(|object| object.takes_default_namespace() && object.body == body) {
                        body["metadata"]["namespace"] = namespace.as_str().into();
                    }
                    Some(body)
                };
                manifest::rewrite(&content.manifest, edit)
            };
            let manifest = edited.await.map_err(|source| self.objects_error("finding the objects", source))?;
            let labels = [(OBJECTS_LABEL.into(), namespace.clone())].into();
            edits.push(RecordEdit { revision: revision.number(), manifest, labels });
        }
        Ok(edits)
    }

    /// The first place in which one of the objects without a namespace is found as this release's.
    async fn real_namespace(&mut self, manifest: &str) -> Result<String, ObjectError> {
        let (history, objects) = (self.cache.history.clone(), self.objects(manifest, |_| true).await?);
        for object in objects.into_iter().filter(Object::takes_default_namespace) {
            for namespace in [history.namespace.as_str()].into_iter().chain(ORIGINAL_DEFAULTS) {
                for there in self.cache.discovery.locate(self.cluster, vec![object.body.clone()], namespace).await? {
                    let live = there.live(self.cluster).await?;
                    if live.as_ref().and_then(owner) == Some((&history.namespace, &history.release)) {
                        return Ok(namespace.into());
                    }
                }
            }
        }
        Ok(history.namespace)
    }
}
