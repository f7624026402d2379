//! The original controller's records, which do not say where its objects are.

use podless_helm::{
    manifest::{self, ObjectError, owner},
    object::Object,
    records::{Content, Labels, Mark, OBJECTS_LABEL, Revision},
};
use podless_sets::package::SYSTEM_NAMESPACE;
use serde_json::Value;

use super::Observer;
use crate::error::Error;

/// Where the original controller's connection put objects: on its own cluster, and on a workload cluster.
const ORIGINAL_DEFAULTS: [&str; 2] = [SYSTEM_NAMESPACE, "default"];

/// There is one for each revision, in order.
#[derive(Clone, Debug, Default)]
pub struct RecordEdit {
    pub content: Content,
    pub labels: Labels,
}

impl Observer<'_> {
    /// Once for a release of the original controller: writes down where its objects without a namespace really are.
    pub(super) async fn with_real_namespaces(&mut self) -> Result<Vec<RecordEdit>, Error> {
        let history = self.cache.history.clone();
        let is_unchecked = |newest: &Revision| newest.is(Mark::Adopted) && newest.label(OBJECTS_LABEL).is_empty();
        let Some(base) =
            history.base().filter(|_| !self.package.spec.adopt && history.newest().is_some_and(is_unchecked))
        else {
            return Ok(Vec::new());
        };
        let (objects, mut edits) = (self.objects(base, |_| true).await?, Vec::new());
        let namespace =
            self.real_namespace(objects).await.map_err(|source| self.objects_error("finding the objects", source))?;
        for revision in &history.revisions {
            let objects = self.objects(revision, |_| namespace != history.namespace).await?;
            let mut content = Content::clone(&*revision.content(self.cluster).await?);
            let edit = |body: &Value| {
                let mut body = body.clone();
                if objects.iter().any(|object| object.takes_default_namespace() && object.body == body) {
                    body["metadata"]["namespace"] = namespace.as_str().into();
                }
                Some(body)
            };
            let manifest = manifest::rewrite(content.manifest(), edit);
            content.set_manifest(manifest.map_err(|source| self.objects_error("reading the manifest", source))?);
            edits.push(RecordEdit { content, labels: [(OBJECTS_LABEL.into(), namespace.clone())].into() });
        }
        Ok(edits)
    }

    /// The first place in which one of the objects without a namespace is found as this release's.
    async fn real_namespace(&mut self, objects: Vec<Object>) -> Result<String, ObjectError> {
        let history = self.cache.history.clone();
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
