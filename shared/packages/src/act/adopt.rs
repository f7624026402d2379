//! Makes a release the Package's own, by moving and labelling its records. No workload is touched.

use podless_helm::records::{History, Revision};

use super::Actor;
use crate::{error::Error, observe::Adoption};

impl Actor<'_, '_> {
    /// It may be killed anywhere and run again: each loop ends with the newest record, which the next step goes by.
    pub(super) async fn adopt(&mut self, adoption: Adoption) -> Result<(), Error> {
        let (package, mut stored) = (self.observer.package, adoption.stored.clone());
        let Some(namespace) = adoption.namespace.clone() else { return Ok(stored.purge(self.cluster).await?) };
        let labels = |revision: &Revision| adoption.labels(package, revision);
        if stored.namespace != namespace {
            for revision in &stored.revisions {
                // With `adopt`, a labelled copy would end the search before the originals are deleted. Without it, an
                // unlabelled one would look like someone else's.
                let labels = if package.spec.adopt { <_>::default() } else { labels(revision) };
                revision.copy_to(self.cluster, &namespace, labels).await?;
            }
            stored.purge(self.cluster).await?;
        }
        let mut home = History::read(self.cluster, &namespace, &stored.release).await?;
        for revision in &mut home.revisions {
            revision.add_labels(self.cluster, labels(revision)).await?;
        }
        self.observer.remember(&home);
        self.observer.cache.history = home;
        Ok(())
    }
}
