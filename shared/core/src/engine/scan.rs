//! The scan compares a cluster with the records. It alone is enough for correctness; events only shorten the wait.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Engine, Scope, working_time};
use crate::{
    ClusterError, Condition, Error, Key, Message, ObjectRef, Record, delay,
    health::{self, Health},
    inputs::Snapshot,
    settings::Scans,
    text::{ERROR_LIMIT, describe, shorten},
};

/// A request this old has been followed by newer ones.
const STALE_AFTER: Duration = Duration::from_mins(2);

impl Engine {
    pub(super) async fn scan(&self, scope: &Scope, asked_at: Timestamp, deadline: Timestamp) -> Result<(), Error> {
        let (cluster, began) = (scope.cluster(), self.ports.now());
        if delay::until(asked_at, began) > STALE_AFTER {
            tracing::warn!(cluster, %asked_at, "stale scan request dropped");
            return Ok(());
        }
        if scope.is_down() {
            if !self.probe(scope, deadline).await? {
                return Ok(());
            }
            // Before anything is read, so that no wake is dropped that this scan would not make up for.
            self.edit_health(scope, began, |health| (health.outage, health.checked_at) = (None, began)).await?;
            tracing::info!(cluster, "the cluster answers again");
        }

        let records = self.ports.table.records(self.reconciler.name(), cluster).await?;
        let allowed = working_time(self.ports.now(), deadline);
        let look = async { Ok::<_, Error>(scope.open().await?.snapshot(&records).await?) };
        let snapshot = tokio::time::timeout(allowed, look).await.unwrap_or(Err(ClusterError::TimedOut(allowed).into()));
        if let Err(error) = &snapshot {
            tracing::warn!(cluster, error = describe(error), "scan failed");
            if !self.probe(scope, deadline).await? {
                return Ok(());
            }
        }
        let wakes = self.wakes(scope, snapshot.as_ref().ok(), &records);
        self.ports.waker.publish(&wakes).await?;
        tracing::debug!(cluster, records = records.len(), woken = wakes.len(), "scan finished");

        let problem = snapshot.err().map(|error| shorten(&describe(&error), ERROR_LIMIT));
        let stalled = records.iter().filter(|record| record.condition == Condition::Stalled && !record.paused).count();
        let stalled = u32::try_from(stalled).unwrap_or(u32::MAX);
        let note = |health: &mut Health| {
            // An interval is counted from the stored time, which must then be exact.
            let current = scope.timing.scans == Scans::EverySweep
                && (&health.problem, health.stalled) == (&problem, stalled)
                && delay::until(health.checked_at, began) < health::REFRESH;
            if !current && health.outage.is_none() {
                (health.checked_at, health.problem, health.stalled) = (began, problem.clone(), stalled);
            }
        };
        self.edit_health(scope, began, note).await.map(drop)
    }

    fn wakes(&self, scope: &Scope, snapshot: Option<&Snapshot>, records: &[Record]) -> Vec<Message> {
        let mut poked = snapshot.map_or_else(BTreeSet::new, |snapshot| {
            let mut wanted: BTreeSet<_> = self.reconciler.standing_keys(&scope.settings).into_iter().collect();
            wanted.extend(snapshot.objects().filter(|object| scope.is_reconciled(&object.kind)).cloned());
            behind(snapshot, records, wanted)
        });
        // After an outage, a timer stands in for the one that was dropped, and unlike a poke it cuts a backoff short.
        let mut wakes = Vec::new();
        for record in records.iter().filter(|record| scope.is_down() && record.is_held_up(self.ports.now())) {
            poked.remove(&record.key.object);
            wakes.push(Message::timer(record));
        }
        let key = |object| Key::new(self.reconciler.name(), scope.cluster(), object);
        wakes.extend(poked.into_iter().map(|object| Message::Poke { key: key(object) }));
        wakes
    }
}

/// The keys among `wanted` that have no record, and the recorded keys that may have missed something.
fn behind(snapshot: &Snapshot, records: &[Record], mut wanted: BTreeSet<ObjectRef>) -> BTreeSet<ObjectRef> {
    for record in records {
        // What a running step has read is not on record yet, so it cannot be taken for current.
        let current =
            record.lease_until.is_none() && record.inputs.as_ref().is_some_and(|inputs| snapshot.agrees_with(inputs));
        if current || record.paused {
            wanted.remove(&record.key.object);
        } else {
            wanted.insert(record.key.object.clone());
        }
    }
    wanted
}
