//! Runs hooks, one look at a time.
//!
//! A hook's object carries the attempt's token. So a step that was killed finds the hook again, whatever it had saved.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::PropagationPolicy;
use podless_core::{Obstacle, util::delay};
use podless_helm::{
    crd,
    hook::{DeletePolicy, Event, Phase},
    manifest::{ObjectError, owner, set_metadata, text},
    object::Object,
};
use serde_json::Value;

use super::{
    Runner,
    ending::{Cause, Failure, Stop, Wait},
    objects::{create, let_jobs_expire},
};
use crate::{
    attempt::{Attempt, HookSlot},
    error::Error,
    health::{Examiner, Reading},
    progress::{ATTEMPT, HookRun},
    rules::{
        claim::may_recreate,
        kinds::{created_at, is_deleting, outcome, withhold_ttl},
    },
};

/// What one look at a hook leads to.
#[derive(Debug, PartialEq)]
enum Next {
    Create,
    /// Deletes the object that an earlier run has left, and then creates the hook.
    Replace,
    /// An earlier run of the hook has not finished.
    AwaitPredecessor,
    Running,
    Succeeded,
    Failed(&'static str),
}

/// What is known of a hook at one look.
#[derive(Clone, Copy)]
struct Look<'a> {
    attempt: &'a Attempt,
    slot: &'a HookSlot,
    live: Option<&'a Value>,
    now: Timestamp,
    timeout: Duration,
}

fn is_ours(attempt: &Attempt, slot: &HookSlot, live: &Value) -> bool {
    match live["metadata"]["annotations"][ATTEMPT].as_str() {
        Some(token) => token == attempt.progress.token(slot.id),
        None => attempt.progress.run(slot.id).is_some_and(|run| run.is_inherited),
    }
}

fn next(Look { attempt, slot, live, now, timeout }: Look<'_>) -> Next {
    let is_gone_when_done =
        Object::unlocated(slot.body.clone(), "").expires() || attempt.deletes(slot, DeletePolicy::Succeeded);
    match (live, attempt.progress.run(slot.id)) {
        (_, Some(HookRun { phase: Phase::Failed, .. })) => Next::Failed("it failed"),
        (Some(live), _) if is_ours(attempt, slot, live) => match outcome(live) {
            _ if !slot.is_awaited() => Next::Succeeded,
            None => Next::Running,
            Some(true) => Next::Succeeded,
            Some(false) => Next::Failed("it failed"),
        },
        // Helm withholds no TTL, and saves nothing between deleting a hook and starting the next.
        (None, Some(HookRun { is_inherited: true, .. })) if is_gone_when_done => Next::Succeeded,
        (_, Some(HookRun { is_inherited: false, .. })) => Next::Failed("it was deleted before it had finished"),
        (Some(live), _) if is_deleting(live) => Next::Replace,
        (Some(live), _) if attempt.deletes(slot, DeletePolicy::BeforeCreation) => {
            let is_running =
                slot.is_awaited() && outcome(live).is_none() && delay::until(created_at(live), now) < timeout;
            if is_running { Next::AwaitPredecessor } else { Next::Replace }
        }
        _ => Next::Create,
    }
}

impl Runner<'_> {
    pub(super) async fn run_hook(&mut self, attempt: &mut Attempt, slot: &HookSlot) -> Result<(), Stop> {
        let (mut object, mut live) = self.find_hook(attempt, slot).await?;
        if !object.is_served() {
            return Err(self.unserved(attempt, &object)?);
        }
        let (now, timeout) = (self.now, self.options.timeout);
        let mut step = next(Look { attempt, slot, live: live.as_ref(), now, timeout });
        // An apply cannot change a Job that an earlier run has left.
        if step == Next::Create && live.as_ref().and_then(outcome).is_some() && may_recreate(self.options, &object) {
            step = Next::Replace;
        }
        let mut started =
            attempt.progress.run(slot.id).map(|run| run.started).or(live.as_ref().map(created_at)).unwrap_or(now);
        if matches!(step, Next::Create | Next::Replace) {
            let created = self
                .create_hook(attempt, slot, &object, live.as_ref().map(|live| (live, step == Next::Replace)))
                .await?;
            object.set_name(text(&created["metadata"]["name"]));
            (live, started) = (Some(created), now);
            step = next(Look { attempt, slot, live: live.as_ref(), now, timeout });
        }
        let live = live.unwrap_or_default();
        let is_inherited = attempt.progress.run(slot.id).is_some_and(|run| run.is_inherited);
        let run = |phase| HookRun {
            id: slot.id,
            phase,
            started,
            completed: (phase != Phase::Running).then_some(now),
            is_inherited,
        };
        match step {
            Next::Succeeded => attempt.progress.note(run(Phase::Succeeded)),
            Next::Failed(problem) => {
                let hook = self.examiner().explain(&object.reference, &live, problem).await;
                attempt.progress.note(run(Phase::Failed));
                self.save(attempt).await?;
                self.end_hooks(attempt, slot.event()).await?;
                return Err(Stop::Fail(Failure::Hook(hook)));
            }
            _ => {
                if step == Next::Running {
                    attempt.progress.note(run(Phase::Running));
                }
                return Err(Stop::Wait(self.hook_wait(&object, &live, started).await));
            }
        }
        // The next hook may be the same object, which then loses this one's token.
        if slot.is_awaited() {
            self.save(attempt).await?;
        }
        Ok(())
    }

    /// `earlier` is the object that has the hook's name, and whether it must go first.
    async fn create_hook(
        &self,
        attempt: &Attempt,
        slot: &HookSlot,
        object: &Object,
        earlier: Option<(&Value, bool)>,
    ) -> Result<Value, Stop> {
        let refused = |error| self.refused(object, error);
        if let Some((live, is_replaced)) = earlier {
            if let Some((namespace, release)) =
                owner(live).filter(|it| *it != (&*self.history.namespace, &*self.history.release))
            {
                return Err(refused(ObjectError::OtherOwner(format!("{namespace}/{release}"))));
            }
            let uid = text(&live["metadata"]["uid"]);
            if is_replaced
                && (is_deleting(live)
                    || object
                        .delete(self.cluster, uid, PropagationPolicy::Background)
                        .await
                        .map_err(refused)?
                        .is_some())
            {
                self.await_deletion(std::slice::from_ref(object)).await?;
            }
        }
        let (mut object, token) = (object.clone(), attempt.progress.token(slot.id));
        set_metadata(&mut object.body, "annotations", ATTEMPT, &token);
        // Only a label can find an object whose name is generated. On another Job, it would keep its pods' labels off it.
        if object.reference.name.is_empty() {
            set_metadata(&mut object.body, "labels", ATTEMPT, &token);
        }
        withhold_ttl(&mut object.body);
        Ok(create(self.cluster, &object, false).await.map_err(refused)?.0)
    }

    /// The hook with its real name, and its live object.
    async fn find_hook(&mut self, attempt: &Attempt, slot: &HookSlot) -> Result<(Object, Option<Value>), Error> {
        let mut object = self.discovery.locate_one(self.cluster, slot.body.clone(), &self.history.namespace).await?;
        if !object.reference.name.is_empty() || !object.is_served() {
            let live = object.live(self.cluster).await?;
            return Ok((object, live));
        }
        let live = object.find_labelled(self.cluster, ATTEMPT, &attempt.progress.token(slot.id)).await?;
        object.set_name(live.as_ref().map_or("", |live| text(&live["metadata"]["name"])));
        Ok((object, live))
    }

    /// A kind that the release itself defines will be served in a moment. Any other will not.
    fn unserved(&self, attempt: &Attempt, hook: &Object) -> Result<Stop, ObjectError> {
        let is_coming =
            attempt.content.all_objects()?.iter().chain(&self.options.crds).any(|it| crd::serves(it, &hook.body));
        Ok(if is_coming {
            Stop::wait(Cause::Crds, vec![self.mask.obstacle(&hook.reference, "its kind is not served yet".into())])
        } else {
            Stop::Fail(Failure::Object(hook.reference.clone(), ObjectError::NotServed(hook.reference.kind.clone())))
        })
    }

    fn examiner(&self) -> Examiner<'_> {
        Examiner::new(self.cluster, self.mask, Reading::Explaining)
    }

    async fn hook_wait(&self, hook: &Object, live: &Value, started: Timestamp) -> Wait {
        let waited = delay::until(started, self.now);
        let obstacle: Obstacle = if waited < self.options.timeout {
            self.mask.obstacle(&hook.reference, String::new())
        } else {
            self.examiner().explain(&hook.reference, live, "it has not finished").await
        };
        Wait { cause: Cause::Hook, obstacles: vec![obstacle], waited }
    }

    /// The attempt's hook that has been created and has not finished. It may not have been saved yet.
    ///
    /// If it has finished, the attempt notes that, so that its deletion policy applies.
    pub(super) async fn running_hook(&mut self, attempt: &mut Attempt) -> Result<Option<Wait>, Error> {
        let (before, after) = attempt.verb().events();
        let Some(event) = (if attempt.progress.is_applied { after } else { Some(before) }) else { return Ok(None) };
        let Some(slot) = attempt.slots_left(event)?.into_iter().find(HookSlot::is_awaited) else { return Ok(None) };
        let (object, live) = self.find_hook(attempt, &slot).await?;
        let Some(live) = live.filter(|live| is_ours(attempt, &slot, live)) else { return Ok(None) };
        let started = attempt.progress.run(slot.id).map_or(created_at(&live), |run| run.started);
        let Some(has_succeeded) = outcome(&live) else {
            return Ok(Some(self.hook_wait(&object, &live, started).await));
        };
        let is_inherited = attempt.progress.run(slot.id).is_some_and(|run| run.is_inherited);
        let phase = if has_succeeded { Phase::Succeeded } else { Phase::Failed };
        attempt.progress.note(HookRun { id: slot.id, phase, started, completed: Some(self.now), is_inherited });
        Ok(None)
    }

    /// Deletes each hook that has ended and whose policy asks for that, the last first. The others may now expire.
    pub(super) async fn end_hooks(&mut self, attempt: &Attempt, event: Event) -> Result<(), Error> {
        let mut slots = attempt.slots(event)?;
        slots.retain(|slot| attempt.progress.run(slot.id).is_some());
        let has_failed = |slot: &HookSlot| attempt.progress.run(slot.id).is_some_and(|run| run.phase == Phase::Failed);
        // After a failure, Helm deletes the failed hook, and then the others from the first on.
        match slots.iter().position(has_failed) {
            Some(failed) => slots[..=failed].rotate_right(1),
            None => slots.reverse(),
        }
        for slot in slots {
            let is_deleted = match attempt.progress.run(slot.id).map(|run| run.phase) {
                Some(Phase::Succeeded) => attempt.deletes(&slot, DeletePolicy::Succeeded),
                Some(Phase::Failed) => attempt.deletes(&slot, DeletePolicy::Failed),
                _ => false,
            };
            if !is_deleted && !Object::unlocated(slot.body.clone(), "").expires() {
                continue;
            }
            match self.find_hook(attempt, &slot).await? {
                (object, Some(live)) if is_ours(attempt, &slot, &live) && is_deleted => {
                    object.delete(self.cluster, text(&live["metadata"]["uid"]), PropagationPolicy::Background).await?;
                }
                (object, Some(live)) if is_ours(attempt, &slot, &live) => {
                    let_jobs_expire(self.cluster, &[object]).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use podless_helm::records::Content;
    use serde_json::json;

    use super::*;
    use crate::progress::Verb;

    /// `saved` is what the progress says of the hook, and `live` describes its object, if there is one.
    fn next_for(policy: &str, saved: &str, live: &str) -> Next {
        let annotations = json!({"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": policy});
        let mut content = Content::default();
        content.set_all_objects(vec![
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a", "annotations": annotations}}),
        ]);
        let mut attempt = Attempt::new(Verb::Install, content.into());
        let (slot, now) = (attempt.slots(Event::PreInstall).unwrap().remove(0), Timestamp::from_second(1000).unwrap());
        if !saved.is_empty() {
            let phase = if saved == "failed" { Phase::Failed } else { Phase::Running };
            attempt.progress.note(HookRun {
                id: slot.id,
                phase,
                started: now,
                completed: None,
                is_inherited: saved == "Helm's",
            });
        }
        let token = live
            .contains("ours")
            .then(|| attempt.progress.token(slot.id))
            .or(live.contains("earlier").then(|| "other".into()));
        let conditions: Vec<_> = ["Complete", "Failed"]
            .iter()
            .filter(|it| live.contains(**it))
            .map(|it| json!({"type": it, "status": "True"}))
            .collect();
        let created = if live.contains("old") { Timestamp::UNIX_EPOCH } else { now };
        let object = json!({"metadata": {"annotations": {ATTEMPT: token}, "creationTimestamp": created}, "status": {"conditions": conditions}});
        next(Look {
            attempt: &attempt,
            slot: &slot,
            live: (!live.is_empty()).then_some(&object),
            now,
            timeout: Duration::from_mins(5),
        })
    }

    #[test]
    fn a_finished_hook_never_runs_again_and_a_running_one_is_not_deleted() {
        const DEFAULT: &str = "before-hook-creation";
        for (policy, saved, live, expected) in [
            (DEFAULT, "", "", Next::Create),
            (DEFAULT, "", "earlier, Complete", Next::Replace),
            (DEFAULT, "", "earlier", Next::AwaitPredecessor),
            (DEFAULT, "", "earlier, old", Next::Replace),
            ("hook-failed", "", "earlier, Complete", Next::Create),
            // The step that created it was killed before it saved anything.
            (DEFAULT, "", "ours", Next::Running),
            (DEFAULT, "", "ours, Complete", Next::Succeeded),
            (DEFAULT, "running", "ours, old", Next::Running),
            (DEFAULT, "running", "ours, Failed", Next::Failed("it failed")),
            (DEFAULT, "running", "", Next::Failed("it was deleted before it had finished")),
            ("hook-failed", "failed", "", Next::Failed("it failed")),
            // A Helm that was killed began it.
            (DEFAULT, "Helm's", "unmarked", Next::Running),
            (DEFAULT, "Helm's", "unmarked, Complete", Next::Succeeded),
            (DEFAULT, "Helm's", "", Next::Create),
            ("hook-succeeded", "Helm's", "", Next::Succeeded),
        ] {
            assert_eq!(next_for(policy, saved, live), expected, "{policy}; {saved}; {live}");
        }
    }
}
