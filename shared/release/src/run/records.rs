//! Keeps Helm's records as Helm itself would.

use kube::api::ObjectMeta;
use podless_core::util::text::{self, ERROR_LIMIT};
use podless_helm::records::{Mark, Packed, RecordError, Revision, Status};
use serde_json::json;

use super::{Runner, ending::Failure, objects::let_jobs_expire};
use crate::{
    attempt::Attempt,
    error::Error,
    progress::{ANNOTATION, DROPPED, Verb},
};

impl Runner<'_> {
    pub(super) async fn begin(&mut self, attempt: &mut Attempt, record: Option<Packed>) -> Result<(), Error> {
        let (cluster, progress) = (self.cluster, attempt.progress.to_annotation());
        if let Some(record) = record {
            let mut labels = attempt.labels.take().unwrap_or_default();
            labels.insert("createdAt".into(), self.now.as_second().to_string());
            let annotations = Some([(ANNOTATION.into(), progress)].into());
            self.history
                .create(cluster, record, ObjectMeta { labels: Some(labels), annotations, ..<_>::default() })
                .await?;
            // Which records a rollback makes surplus is known only once it has ended.
            if attempt.verb() != Verb::Rollback {
                self.history.prune(cluster).await?;
            }
        } else if attempt.verb() == Verb::Uninstall {
            let mut content = attempt.content_with_runs();
            content.set_status(Status::Uninstalling, "Deletion in progress (or silently failed)");
            content.info.insert("deleted".into(), self.now.to_string().into());
            self.newest()?.replace(cluster, content, with_progress(progress)).await?;
            attempt.content = self.newest()?.content(cluster).await?;
        } else {
            self.save(attempt).await?;
        }
        Ok(())
    }

    /// It writes nothing if the progress is as it was.
    pub(super) async fn save(&mut self, attempt: &Attempt) -> Result<(), Error> {
        let cluster = self.cluster;
        match self.newest()?.annotate(cluster, ANNOTATION, attempt.progress.to_annotation()).await {
            // An uninstall may delete the namespace that holds the records.
            Err(error) if error.code() == Some(404) && attempt.verb() == Verb::Uninstall => Ok(()),
            saved => Ok(saved?),
        }
    }

    pub(super) async fn finish(&mut self, attempt: &Attempt) -> Result<(), Error> {
        let (cluster, verb, now, mut content) = (self.cluster, attempt.verb(), self.now, attempt.content_with_runs());
        match verb {
            Verb::Uninstall => return Ok(self.history.purge(cluster).await?),
            Verb::Install => content.set_status(Status::Deployed, "Install complete"),
            Verb::Upgrade => content.set_status(Status::Deployed, "Upgrade complete"),
            Verb::Rollback | Verb::Test => content.set_status_only(Status::Deployed),
        }
        let tested = (verb == Verb::Test).then(|| Mark::Tested.on(content.version));
        let dropped = Some(&attempt.progress.dropped).filter(|dropped| !dropped.is_empty());
        let edit = |metadata: &mut ObjectMeta| {
            metadata.annotations.as_mut().map(|annotations| annotations.remove(ANNOTATION));
            if let Some(dropped) = dropped {
                metadata.annotations.get_or_insert_default().insert(DROPPED.into(), json!(dropped).to_string());
            }
            metadata
                .labels
                .get_or_insert_default()
                .extend(tested.into_iter().chain([("modifiedAt".into(), now.as_second().to_string())]));
        };
        self.newest()?.replace(cluster, content, edit).await?;
        // The new revision is marked first, so that a kill in between leaves two deployed, and never none.
        if let Err(error) = self.history.supersede(cluster).await {
            tracing::warn!(%error, "the revision before is still marked as deployed");
        }
        if verb.makes_revision() && !self.options.awaits_jobs {
            let jobs = attempt.content.objects()?.iter().filter(|body| body["kind"] == "Job").cloned().collect();
            let_jobs_expire(cluster, &self.discovery.locate(cluster, jobs, &self.history.namespace).await?).await?;
        }
        Ok(())
    }

    /// Marks the record as deployed again, for an uninstall that has deleted nothing.
    pub(super) async fn reinstate(&mut self, attempt: &Attempt, description: &str) -> Result<(), Error> {
        let (cluster, mut content) = (self.cluster, attempt.content_with_runs());
        content.set_status(Status::Deployed, description);
        content.info.remove("deleted");
        let edit = |metadata: &mut ObjectMeta| drop(metadata.annotations.as_mut().map(|it| it.remove(ANNOTATION)));
        Ok(self.newest()?.replace(cluster, content, edit).await?)
    }

    /// A test or an uninstall that fails leaves the record's status as it is, so it has no `description`.
    pub(super) async fn fail(&mut self, attempt: &mut Attempt, description: Option<&str>) -> Result<(), Error> {
        attempt.progress.has_failed = true;
        let (cluster, mut content, progress) =
            (self.cluster, attempt.content_with_runs(), attempt.progress.to_annotation());
        if let Some(description) = description {
            content.set_status(Status::Failed, &text::shorten(description, ERROR_LIMIT));
        }
        self.newest()?.replace(cluster, content, with_progress(progress)).await?;
        if let Err(error) = self.history.prune(cluster).await {
            tracing::warn!(%error, "failed revisions are left to the next attempt");
        }
        Ok(())
    }

    fn newest(&mut self) -> Result<&mut Revision, RecordError> {
        self.history.revisions.last_mut().ok_or(RecordError::Changed)
    }
}

fn with_progress(progress: String) -> impl FnOnce(&mut ObjectMeta) {
    |metadata| drop(metadata.annotations.get_or_insert_default().insert(ANNOTATION.into(), progress))
}

/// For `helm history`. The record is a Secret, so this may quote values.
pub fn describe(failure: &Failure) -> String {
    match failure {
        Failure::Hook(hook) => format!("Hook {} failed: {}", hook.object, hook.problem),
        Failure::Object(object, error) => format!("{object} failed: {error}"),
        Failure::Refused(refusal) => {
            format!("{}: {refusal}", refusal.object().map(ToString::to_string).unwrap_or_default())
        }
        Failure::TimedOut(wait) => {
            let objects = wait.obstacles.iter().map(|it| format!("{} {}", it.object, it.problem));
            format!("Timed out waiting for {}", objects.collect::<Vec<_>>().join("; "))
        }
    }
}
