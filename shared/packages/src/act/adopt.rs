//! Makes a release the Package's own, or lets it go, by moving and labelling its records. No workload is touched.

use podless_helm::records::{History, Revision};

use super::Actor;
use crate::{error::Error, observe::Adoption, status::Outcome};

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

    /// The newest record is the last to lose its labels, so a step that is killed in between finds the release again.
    pub(super) async fn let_go(&mut self) -> Result<Outcome, Error> {
        let history = &mut self.observer.cache.history;
        history.supersede(self.cluster).await?;
        for revision in &mut history.revisions {
            revision.disown(self.cluster).await?;
        }
        let message = format!("Release {}/{} is as it was before its adoption", history.namespace, history.release);
        self.reporter.announce("Returned", &message).await;
        Ok(Outcome::uninstalled())
    }
}
