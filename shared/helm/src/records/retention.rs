//! Which revisions a release keeps.

use kube::api::DeleteParams;
use podless_core::{Cluster, ClusterError};

use super::{history::History, labels::Mark, revision::Revision, status::Status};

const HISTORY: usize = 5;

impl History {
    /// The revision to return to: the newest that was installed in full and, where that was asked, seen healthy.
    pub fn last_good(&self) -> Option<&Revision> {
        let good =
            || self.revisions.iter().rev().filter(|revision| revision.was_deployed() && !revision.is(Mark::Unproven));
        // If a rollback fails, Helm marks the failed revision before it as superseded, so prefer one that is deployed.
        good().find(|revision| revision.is_deployed()).or_else(|| good().next())
    }

    /// The revision that was running when the release was adopted. An undo goes back to it.
    pub fn as_adopted(&self) -> Option<&Revision> {
        self.revisions.iter().rfind(|revision| revision.is(Mark::Adopted) && revision.was_deployed())
    }

    /// The revisions whose objects may be live: the one that is deployed, and the attempts since.
    pub fn recent(&self) -> &[Revision] {
        let uninstalled = self.revisions.iter().rposition(|revision| revision.status() == Status::Uninstalled);
        let since = &self.revisions[uninstalled.map_or(0, |index| index + 1)..];
        &since[since.iter().rposition(Revision::is_deployed).unwrap_or_default()..]
    }

    /// The revision whose manifest Helm compares an upgrade with.
    pub fn base(&self) -> Option<&Revision> {
        self.revisions.iter().rfind(|revision| revision.is_deployed()).or(self.newest())
    }

    /// The newest revision that podless installed or upgraded to.
    pub fn last_attempt(&self) -> Option<&Revision> {
        self.revisions.iter().rfind(|revision| revision.is_ours())
    }

    /// Of the attempts that have failed since the last good upgrade it leaves only the latest, and five revisions in all.
    pub async fn prune(&mut self, cluster: &Cluster) -> Result<(), ClusterError> {
        self.delete(cluster, self.repeats()).await?;
        self.delete(cluster, self.surplus(HISTORY)).await
    }

    /// Deletes every record, the newest last.
    pub async fn purge(&mut self, cluster: &Cluster) -> Result<(), ClusterError> {
        self.delete(cluster, self.revisions.iter().map(Revision::number).collect()).await
    }

    async fn delete(&mut self, cluster: &Cluster, numbers: Vec<u64>) -> Result<(), ClusterError> {
        for revision in self.revisions.iter().filter(|revision| numbers.contains(&revision.number())) {
            cluster.delete(&revision.record, DeleteParams::default()).await?;
        }
        self.revisions.retain(|revision| !numbers.contains(&revision.number()));
        Ok(())
    }

    fn is_needed(&self, revision: &Revision) -> bool {
        let kept = [self.newest(), self.last_good(), self.last_attempt(), self.as_adopted()];
        revision.is_deployed() || kept.iter().flatten().any(|kept| kept.number() == revision.number())
    }

    fn surplus(&self, keep: usize) -> Vec<u64> {
        let spare = self.revisions.iter().filter(|revision| !self.is_needed(revision));
        spare.take(self.revisions.len().saturating_sub(keep)).map(Revision::number).collect()
    }

    fn repeats(&self) -> Vec<u64> {
        let is_attempt = |revision: &&Revision| revision.status() == Status::Failed || revision.is(Mark::Restored);
        let attempts = self.revisions.iter().rev().take_while(is_attempt);
        let before_the_latest = attempts.skip_while(|revision| revision.is(Mark::Restored)).skip(1);
        before_the_latest.filter(|revision| !self.is_needed(revision)).map(Revision::number).collect()
    }
}

#[cfg(test)]
mod tests {
    use kube::{ResourceExt, api::PartialObjectMeta};

    use super::*;

    /// Deployed, superseded or failed by its initial, and then `?` for unproven or `r` for restored.
    fn history(text: &str) -> History {
        let revision = |(number, text): (u64, &str)| {
            let status =
                ["deployed", "superseded", "failed"].into_iter().find(|status| status[..1] == text[..1]).unwrap();
            let marks =
                [('?', Mark::Unproven), ('r', Mark::Restored)].into_iter().filter(|(sign, _)| text.ends_with(*sign));
            let mut record = PartialObjectMeta::default();
            record.labels_mut().extend([("version".into(), number.to_string()), ("status".into(), status.into())]);
            record.labels_mut().extend(marks.map(|(_, mark)| mark.on(number)));
            Revision::from(record)
        };
        History { revisions: (1..).zip(text.split(' ')).map(revision).collect(), ..History::default() }
    }

    #[test]
    fn the_last_good_revision_is_never_dropped() {
        for (text, good, surplus, repeats) in [
            ("f f", None, &[][..], &[1][..]),
            ("s s s s d", Some(5), &[1], &[]),
            ("d f f f f", Some(1), &[2], &[4, 3, 2]),
            ("s s? s? s? d?", Some(1), &[2], &[]),
            ("s f sr f dr", Some(5), &[1], &[3, 2]),
            ("s f dr f", Some(3), &[], &[2]),
            ("f s d f", Some(3), &[], &[]),
            ("d s f", Some(1), &[], &[]),
        ] {
            let history = history(text);
            let seen = (history.last_good().map(Revision::number), history.surplus(HISTORY - 1), history.repeats());
            assert_eq!(seen, (good, surplus.into(), repeats.into()), "{text}");
        }
    }
}
