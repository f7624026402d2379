//! One install, upgrade, rollback, test or uninstall, and the order of its hooks.

use std::sync::Arc;

use jiff::Timestamp;
use podless_core::cluster::Reader;
use podless_helm::{
    hook::{DeletePolicy, Event, Phase},
    manifest::{self, CRD, ObjectError},
    object::Object,
    records::{Content, History, Labels, Revision, Status},
};
use serde_json::Value;

use crate::{
    error::Error,
    facts::Options,
    progress::{HookId, HookRun, Progress, Verb},
    rules::claim::may_recreate,
};

#[derive(Clone, Debug)]
pub struct Attempt {
    pub progress: Progress,
    pub content: Arc<Content>,
    /// The labels of the record that is to be made. `None` once it exists.
    pub(crate) labels: Option<Labels>,
    /// When the attempt's record was made, if an earlier step began the attempt.
    pub(crate) began: Option<Timestamp>,
    /// The revision that a rollback which has not begun goes back to.
    pub restores: Option<u64>,
}

/// One object that is to be created for an event.
#[derive(Clone, Debug)]
pub struct HookSlot {
    pub(crate) id: HookId,
    pub body: Value,
}

impl HookSlot {
    pub fn event(&self) -> Event {
        self.id.event
    }

    /// Any other kind is done once it exists.
    pub(crate) fn is_awaited(&self) -> bool {
        matches!(
            (self.body["apiVersion"].as_str(), self.body["kind"].as_str()),
            (Some("batch/v1"), Some("Job")) | (Some("v1"), Some("Pod"))
        )
    }
}

impl Attempt {
    /// An attempt that has not begun, and makes no record of its own.
    pub fn new(verb: Verb, content: Arc<Content>) -> Self {
        Self { progress: Progress::new(verb), content, labels: None, began: None, restores: None }
    }

    /// An install or an upgrade to what Helm has rendered, or a rollback to a stored revision's content.
    pub async fn revision(
        cluster: &Reader,
        history: &History,
        (verb, mut content, labels): (Verb, Content, Labels),
        now: Timestamp,
    ) -> Result<Self, Error> {
        let before = match history.base().filter(|_| verb != Verb::Install) {
            Some(base) => Some(base.content(cluster).await?),
            None => None,
        };
        let restores = (verb == Verb::Rollback).then_some(content.version);
        let description = match verb {
            Verb::Install => "Initial install underway".into(),
            Verb::Rollback => format!("Rollback to {}", content.version),
            _ => "Preparing upgrade".into(),
        };
        content.set_status(verb.status(), &description);
        content.set_server_side(true);
        content.follow(history.next_number(), before.as_deref(), now);
        Ok(Self { labels: Some(labels), restores, ..Self::new(verb, content.into()) })
    }

    /// A test or an uninstall of the newest revision.
    pub async fn on_newest(cluster: &Reader, verb: Verb, newest: &Revision) -> Result<Self, Error> {
        let (last, mut progress) = (Progress::of(newest), Progress::new(verb));
        let content = newest.content(cluster).await?;
        if verb == Verb::Uninstall && newest.is_deployed() {
            progress.deployed_as = content.info.get("description").and_then(Value::as_str).map(Into::into);
        }
        if let Some(last) = last.filter(|_| verb == Verb::Uninstall) {
            progress.deployed_as = progress.deployed_as.or(last.deployed_as);
            // If only a `post-delete` hook has failed, the objects are gone and the hooks before them have run.
            (progress.is_applied, progress.leftovers) = (last.verb == verb && last.is_applied, last.leftovers);
        }
        Ok(Self { progress, ..Self::new(verb, content) })
    }

    /// The attempt that has left the newest revision unfinished, whether podless or Helm began it.
    ///
    /// `has_written` says whether any object has been written since the record was made. It matters only for Helm's.
    pub(crate) fn unfinished(newest: &Revision, content: Arc<Content>, has_written: bool) -> Result<Self, ObjectError> {
        let verb = match newest.status() {
            Status::PendingInstall => Verb::Install,
            Status::PendingRollback => Verb::Rollback,
            Status::Uninstalling => Verb::Uninstall,
            _ => Verb::Upgrade,
        };
        // An uninstall that has failed leaves its record unfinished, so its progress still counts.
        let failed_uninstall = Progress::of(newest).filter(|progress| progress.verb == Verb::Uninstall);
        let (own, began) = (Progress::open_on(newest).or(failed_uninstall), Some(newest.created_at()));
        // The id must be the same if the step that takes the attempt over is killed before it saves anything.
        let helms = || Progress { id: newest.uid().chars().take(18).collect(), ..Progress::new(verb) };
        let mut attempt = Self { progress: own.clone().unwrap_or_else(helms), began, ..Self::new(verb, content) };
        if own.is_none() {
            attempt.inherit_runs(newest.created_at(), has_written)?;
        }
        Ok(attempt)
    }

    /// Helm saves the record just before it creates each hook, so the hook that says `Running` shows where it was.
    fn inherit_runs(&mut self, since: Timestamp, has_written: bool) -> Result<(), ObjectError> {
        let (before, after) = self.progress.verb.events();
        let slots =
            [self.slots(before)?, after.map(|event| self.slots(event)).transpose()?.unwrap_or_default()].concat();
        // A rollback copies the runs of an earlier revision.
        let last_run = |slot: &HookSlot| self.content.hooks[slot.id.hook].last_run().filter(|(_, at)| *at >= since);
        let running: Vec<_> =
            slots.iter().filter(|slot| last_run(slot).is_some_and(|run| run.0 == Phase::Running)).collect();
        // A hook of both events is listed twice.
        let Some(current) = (if has_written { running.last() } else { running.first() }).map(|slot| slot.id) else {
            return Ok(());
        };
        let is_current = |slot: &HookSlot| (slot.id.event, slot.id.hook) == (current.event, current.hook);
        let end = slots.iter().rposition(is_current).map_or(0, |index| index + 1);
        let run = |slot: &HookSlot| HookRun {
            id: slot.id,
            phase: if is_current(slot) { Phase::Running } else { Phase::Succeeded },
            started: last_run(slot).map_or(since, |(_, at)| at),
            completed: None,
            is_inherited: true,
        };
        self.progress.runs = slots[..end].iter().map(run).collect();
        self.progress.is_applied = Some(current.event) == after && self.progress.verb != Verb::Uninstall;
        Ok(())
    }

    pub fn verb(&self) -> Verb {
        self.progress.verb
    }

    /// Whether it is an uninstall of a deployed revision that has not got past its hooks, and so has deleted nothing.
    pub fn can_be_called_off(&self) -> bool {
        let has_hooks_left = self.slots_left(Event::PreDelete).is_ok_and(|slots| !slots.is_empty());
        self.progress.deployed_as.is_some()
            && !self.progress.is_applied
            && !self.progress.runs.is_empty()
            && has_hooks_left
    }

    pub fn is_resumed(&self) -> bool {
        self.began.is_some()
    }

    /// In Helm's order: by weight, then by name, and otherwise as the record lists them.
    pub(crate) fn slots(&self, event: Event) -> Result<Vec<HookSlot>, ObjectError> {
        let mut hooks: Vec<_> = self.content.hooks.iter().enumerate().filter(|(_, hook)| hook.runs_on(event)).collect();
        hooks.sort_by_key(|(_, hook)| (hook.weight, &hook.name));
        let mut slots = Vec::new();
        for (hook, stored) in hooks {
            let bodies = manifest::parse(&stored.manifest)?.into_iter().enumerate();
            slots.extend(bodies.map(|(item, body)| HookSlot { id: HookId { event, hook, item }, body }));
        }
        Ok(slots)
    }

    /// The hooks that a test of this attempt's revision would run.
    pub fn tests(&self) -> Result<Vec<HookSlot>, ObjectError> {
        self.slots(Event::Test)
    }

    /// The hooks that the attempt has yet to run if nothing stops it, in order.
    pub fn hooks_left(&self) -> Result<Vec<HookSlot>, ObjectError> {
        let (before, after) = self.verb().events();
        let events = (!self.progress.is_applied).then_some(before).into_iter().chain(after);
        Ok(events.map(|event| self.slots_left(event)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The hooks of an event that have not succeeded yet.
    pub(crate) fn slots_left(&self, event: Event) -> Result<Vec<HookSlot>, ObjectError> {
        let has_succeeded =
            |slot: &HookSlot| self.progress.run(slot.id).is_some_and(|run| run.phase == Phase::Succeeded);
        Ok(self.slots(event)?.into_iter().filter(|slot| !has_succeeded(slot)).collect())
    }

    /// Deleting a CRD would delete its resources, so no policy applies to one.
    pub(crate) fn deletes(&self, slot: &HookSlot, policy: DeletePolicy) -> bool {
        slot.body["kind"] != CRD && self.content.hooks.get(slot.id.hook).is_some_and(|hook| hook.has_policy(policy))
    }

    /// Whether the hook would meet the object of an earlier run, and be applied over it.
    pub fn reuses(&self, slot: &HookSlot, object: &Object, options: &Options) -> bool {
        slot.is_awaited() && !self.deletes(slot, DeletePolicy::BeforeCreation) && !may_recreate(options, object)
    }

    /// The content with the outcome of each hook that has run.
    pub(crate) fn content_with_runs(&self) -> Content {
        let mut content = Content::clone(&self.content);
        for HookRun { id, phase, started, completed, .. } in &self.progress.runs {
            content.hooks.get_mut(id.hook).into_iter().for_each(|hook| hook.set_last_run(*phase, *started, *completed));
        }
        if self.verb().makes_revision() {
            content.set_server_side(!self.progress.is_client_side);
        }
        content
    }
}
