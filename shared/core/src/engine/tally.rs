//! Which keys a scan wakes. Each record is judged as it is read, so that a scan never holds them all.

use std::collections::BTreeSet;

use super::Engine;
use crate::{
    cluster::Snapshot,
    error::Error,
    model::{Condition, Input, Inputs, Key, Message, ObjectRef},
    sdk::{Inspection, Scope},
    store::Record,
};

pub(super) struct Tally<'a> {
    reconciler: &'static str,
    scope: &'a Scope,
    /// `None` if the cluster could not be read, in which case nothing is poked.
    snapshot: Option<Snapshot>,
    /// The keys that have no record so far, and those that may have missed something.
    behind: BTreeSet<ObjectRef>,
    /// Keys whose inputs include references, which the snapshot does not have yet.
    referring: Vec<(ObjectRef, Inputs)>,
    timers: Vec<Message>,
    inspection: Option<Box<dyn Inspection>>,
    pub records: usize,
    pub stalled: u32,
}

impl<'a> Tally<'a> {
    pub fn new(engine: &Engine, scope: &'a Scope, snapshot: Option<Snapshot>, is_thorough: bool) -> Self {
        let mut behind = BTreeSet::new();
        if let Some(snapshot) = &snapshot {
            let kinds = scope.watches.iter().filter(|watch| watch.reconciled).map(|watch| &watch.resource.kind);
            behind = kinds.flat_map(|kind| snapshot.objects_of(kind)).collect();
            behind.extend(engine.reconciler.standing_keys(&scope.settings));
        }
        let reconciler = engine.reconciler.name();
        let inspection = snapshot.as_ref().and_then(|_| engine.reconciler.inspection(is_thorough));
        let (referring, timers) = (Vec::new(), Vec::new());
        Self { reconciler, scope, snapshot, behind, referring, timers, inspection, records: 0, stalled: 0 }
    }

    pub fn add(&mut self, record: Record) {
        self.records += 1;
        self.stalled += u32::from(record.condition == Condition::Stalled && !record.paused);
        self.behind.remove(&record.key.object);
        // After an outage, a timer stands in for the one that was dropped, and unlike a poke it cuts a backoff short.
        if self.scope.is_down() && record.needs_timer(self.scope.ports.now()) {
            return self.timers.push(record.timer());
        }
        let Some(snapshot) = self.snapshot.as_ref().filter(|_| !record.paused) else { return };
        if let Some(inspection) = &mut self.inspection {
            inspection.add(&record);
        }
        // What a running step has read is not on record yet, so it cannot be taken for current.
        match record.inputs.filter(|_| record.lease_until.is_none()) {
            Some(inputs) if inputs.names.iter().any(Input::is_reference) => {
                self.referring.push((record.key.object, inputs));
            }
            Some(inputs) if snapshot.agrees_with(&inputs) => {}
            _ => drop(self.behind.insert(record.key.object)),
        }
    }

    pub async fn follow_references(&mut self) -> Result<(), Error> {
        let Some(snapshot) = self.snapshot.as_mut().filter(|_| !self.referring.is_empty()) else { return Ok(()) };
        let inputs: Vec<_> = self.referring.iter().flat_map(|(_, inputs)| &inputs.names).collect();
        self.scope.open().await?.add_references(snapshot, &inputs).await?;
        let changed = self.referring.drain(..).filter(|(_, inputs)| !snapshot.agrees_with(inputs));
        self.behind.extend(changed.map(|(object, _)| object));
        Ok(())
    }

    /// Returns whether the reconciler has an inspection.
    pub async fn inspect(&mut self) -> Result<bool, Error> {
        let Some(inspection) = self.inspection.take() else { return Ok(false) };
        let cluster = self.scope.open().await?;
        self.behind.extend(inspection.suspects(&cluster, self.scope.ports.now()).await?);
        Ok(true)
    }

    pub fn into_wakes(mut self) -> Vec<Message> {
        self.snapshot = None;
        let poke = |object| Message::Poke { key: Key::new(self.reconciler, self.scope.cluster(), object) };
        self.timers.extend(self.behind.into_iter().map(poke));
        self.timers
    }
}
