//! Which revisions a release keeps.

use kube::api::DeleteParams;
use podless_core::{Cluster, ClusterError};

use super::{History, Mark, ReleaseError, Revision, STATUS_LABEL};

const HISTORY: usize = 5;

impl History {
    /// The revision to return to: the newest that was installed in full and, where that was asked, seen healthy.
    pub fn last_good(&self) -> Option<&Revision> {
        let good =
            || self.revisions.iter().rev().filter(|revision| revision.was_deployed() && !revision.is(Mark::Unproven));
        // A rollback that fails calls the failed revision before it superseded.
        good().find(|revision| revision.is_deployed()).or_else(|| good().next())
    }

    /// Makes room for one more revision.
    pub async fn make_room(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        delete(cluster, self.surplus(HISTORY - 1)).await
    }

    /// For after a rollback, which adds a revision that no room was made for.
    pub async fn trim(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        delete(cluster, self.surplus(HISTORY)).await
    }

    /// Leaves only the latest of the attempts that have failed since the last good upgrade.
    pub async fn drop_repeats(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        delete(cluster, self.repeats()).await
    }

    /// Once the newest is deployed, no other is. Helm carries on if it cannot record that, and such a revision would
    /// then be kept for ever.
    pub async fn supersede_older(&self, cluster: &Cluster) -> Result<(), ReleaseError> {
        let Some((_, older)) = self.revisions.split_last().filter(|(newest, _)| newest.is_deployed()) else {
            return Ok(());
        };
        for revision in older.iter().filter(|revision| revision.is_deployed()) {
            revision.set_status(cluster, "superseded", None).await?;
        }
        Ok(())
    }

    /// Deletes every record, the newest last.
    pub(super) async fn delete(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        delete(cluster, self.revisions.iter().collect()).await
    }

    fn is_needed(&self, revision: &Revision) -> bool {
        revision.is_deployed()
            || [self.newest(), self.last_good()].iter().flatten().any(|kept| kept.number() == revision.number())
    }

    fn surplus(&self, keep: usize) -> Vec<&Revision> {
        let spare = self.revisions.iter().filter(|revision| !self.is_needed(revision));
        spare.take(self.revisions.len().saturating_sub(keep)).collect()
    }

    fn repeats(&self) -> Vec<&Revision> {
        let is_attempt = |revision: &&Revision| revision.label(STATUS_LABEL) == "failed" || revision.is(Mark::Restored);
        let attempts = self.revisions.iter().rev().take_while(is_attempt);
        let before_the_latest = attempts.skip_while(|revision| revision.is(Mark::Restored)).skip(1);
        before_the_latest.filter(|revision| !self.is_needed(revision)).collect()
    }
}

async fn delete(cluster: &Cluster, revisions: Vec<&Revision>) -> Result<(), ClusterError> {
    for revision in revisions {
        cluster.delete(&revision.0, DeleteParams::default()).await?;
    }
    Ok(())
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
            record.labels_mut().extend([("version".into(), number.to_string()), (STATUS_LABEL.into(), status.into())]);
            record.labels_mut().extend(marks.map(|(_, mark)| mark.on(number)));
            Revision(record)
        };
        History {
            namespace: String::new(),
            release: String::new(),
            revisions: (1..).zip(text.split(' ')).map(revision).collect(),
        }
    }

    #[test]
    fn the_last_good_revision_is_never_dropped() {
        let numbers = |revisions: Vec<&Revision>| revisions.into_iter().map(Revision::number).collect::<Vec<_>>();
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
            let seen = (
                history.last_good().map(Revision::number),
                numbers(history.surplus(HISTORY - 1)),
                numbers(history.repeats()),
            );
            assert_eq!(seen, (good, surplus.into(), repeats.into()), "{text}");
        }
    }
}
