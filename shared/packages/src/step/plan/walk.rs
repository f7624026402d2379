//! Follows a step's decisions without acting on them.

use jiff::Timestamp;
use podless_core::Obstacle;
use podless_helm::{
    manifest::{self, hook_events, identity, is_kept, text},
    records::STATUS_LABEL,
};
use podless_sets::{
    forecast::{Forecast, Intent},
    package::DeletionPolicy,
};
use serde_json::Value;

use super::{objects::Differ, secrecy::Secrecy};
use crate::{
    act::replaced,
    decide::{Action, Corrections, Decision, Progress, decide},
    error::Error,
    observe::{Adoption, Change, Dependencies, Observer, Operation, Purpose, RecordEdit, holds_data},
    status::{Outcome, list},
};

pub struct Walk<'a> {
    pub observer: Observer<'a>,
    pub forecast: Forecast,
}

impl Walk<'_> {
    /// Returns the outcome if the step would end before a Helm call.
    pub async fn walk(&mut self, now: Timestamp, requested: bool) -> Result<Option<Outcome>, Error> {
        let (package, mut progress) = (self.observer.package, Progress { requested, ..Progress::default() });
        if self.observer.desired.is_none() && package.spec.deletion_policy == Some(DeletionPolicy::Orphan) {
            self.forecast.action = Intent::Configure;
            self.forecast.notes.push("its Package is deleted, and its release stays".into());
            return Ok(None);
        }
        loop {
            let observed = Box::pin(self.observer.observe(progress.depth(), now)).await;
            self.note_version().await?;
            let mut observed = observed?;
            // The rollout sees to the dependencies first.
            observed.dependencies = Dependencies::default();
            let changes = observed.preview.changes.clone();
            let action = match decide(package, observed, &progress) {
                Decision::Stop(outcome) => return Ok(Some(outcome)),
                Decision::Act(action) => action,
            };
            progress.done.push(std::mem::discriminant(&action));
            match action {
                Action::Begin | Action::AwaitDependencies(..) => {}
                Action::Adopt(adoption) => self.assume_adopted(&adoption),
                Action::MarkFailed => self.assume_failed(),
                Action::RecordNamespaces(edits) | Action::RecordVersions(edits) => self.assume_edited(edits).await?,
                Action::ApplyCrds(crds, kept) => {
                    let objects = crds.into_iter().map(|crd| crd.object).collect();
                    self.keep(&kept);
                    let differ = Differ::plain(&self.observer);
                    self.forecast.objects.extend(differ.applied(objects, &[], &Corrections::default(), false).await?);
                }
                Action::Install(plan) => return self.helm_call(Intent::Install, &plan, &changes).await.map(|()| None),
                Action::Upgrade(plan) => return self.helm_call(Intent::Upgrade, &plan, &changes).await.map(|()| None),
                Action::Uninstall(plan) => {
                    return self.helm_call(Intent::Uninstall, &plan, &changes).await.map(|()| None);
                }
                Action::RollBack(_, _, cause) => return Ok(Some(cause)),
                Action::Test => {
                    self.forecast.hooks.push("the chart's tests".into());
                    return Ok(None);
                }
                Action::Confirm | Action::RepairDrift(_) | Action::DeleteObjects(_) | Action::DeleteRecords => {
                    return Ok(None);
                }
            }
        }
    }

    async fn note_version(&mut self) -> Result<(), Error> {
        let history = &self.observer.cache.history;
        if let Some(base) = history.base().filter(|_| !history.needs_install() && self.forecast.from.is_none()).cloned()
        {
            self.forecast.from = Some(self.observer.content(&base).await?.chart.metadata.version.clone());
        }
        Ok(())
    }

    fn assume_adopted(&mut self, adoption: &Adoption) {
        let mut stored = adoption.stored.clone();
        for revision in &mut stored.revisions {
            revision.assume_labels(adoption.labels(self.observer.package, revision));
        }
        let namespace = adoption.namespace.clone().unwrap_or_default();
        if std::mem::replace(&mut stored.namespace, namespace) != stored.namespace {
            self.observer.cache.purpose = Purpose::PlanAhead;
        }
        self.observer.assume_located(stored);
        self.forecast.action = Intent::Adopt;
    }

    fn assume_failed(&mut self) {
        self.observer.cache.purpose = Purpose::PlanAhead;
        if let Some(newest) = self.observer.cache.history.revisions.last_mut() {
            newest.assume_labels([(STATUS_LABEL.into(), "failed".into())].into());
        }
    }

    async fn assume_edited(&mut self, edits: Vec<RecordEdit>) -> Result<(), Error> {
        let cache = &mut self.observer.cache;
        cache.purpose = Purpose::PlanAhead;
        for RecordEdit { revision: number, manifest, labels } in edits {
            if let Some(revision) = cache.history.revisions.iter_mut().find(|revision| revision.number() == number) {
                let mut content = revision.content(self.observer.cluster).await?;
                content.manifest = manifest;
                cache.contents.insert(number, content.into());
                revision.assume_labels(labels);
            }
        }
        Ok(())
    }

    fn keep(&mut self, kept: &[Obstacle]) {
        let mask = self.observer.mask();
        self.forecast.kept.extend(kept.iter().map(|it| list(&[mask.obstacle(&it.object, it.problem.clone())])));
    }

    /// `changes` are those of the preview that `plan` was made from.
    async fn helm_call(&mut self, action: Intent, plan: &Corrections, changes: &[Change]) -> Result<(), Error> {
        self.forecast.action = action;
        self.keep(&plan.kept);
        let namespace = self.observer.cache.history.namespace.clone();
        let rendered = plan.rendering.objects.iter().filter_map(|body| replaced(body, &plan.replacements, &namespace));
        let (mut hooks, bodies): (Vec<_>, Vec<_>) = rendered.partition(|body| hook_events(body).next().is_some());
        if let Some(newest) = self.observer.cache.history.newest().filter(|_| action == Intent::Uninstall).cloned() {
            hooks = manifest::parse(&self.observer.content(&newest).await?.hook_manifests()).unwrap_or_default();
        }
        self.note_hooks(action, &hooks);

        let objects = self.observer.locate_objects(bodies).await?;
        let secrecy = Secrecy::find(&self.observer, &plan.rendering, self.forecast.from.as_deref()).await?;
        let differ = Differ::new(&self.observer, secrecy);
        self.forecast.objects.extend(differ.applied(objects, changes, plan, true).await?);
        for change in changes
            .iter()
            .filter(|change| change.live.as_ref().is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null()))
        {
            let Change { object, operation, .. } = change;
            let stays = plan.kept.iter().any(|kept| kept.object == object.reference)
                || plan.forgotten.iter().any(|it| it.is(object));
            let is_deleted = match operation {
                Operation::Delete if action == Intent::Uninstall && is_kept(&object.body) => {
                    self.forecast.kept.push(format!("{} (the chart asks to keep it)", object.reference));
                    false
                }
                Operation::Delete => !stays,
                // An uninstall clears away what failed attempts left, too.
                Operation::Abandon => {
                    plan.deletions.iter().any(|(it, _)| it.is(object)) || action == Intent::Uninstall && !stays
                }
                Operation::Apply | Operation::Recreate => false,
            };
            let patch = plan.patches.iter().find(|(it, _)| it.is(object) && *operation != Operation::Apply);
            if let Some(((_, patch), live)) = patch.zip(change.live.as_ref()).filter(|_| !is_deleted) {
                self.forecast.objects.push(differ.patched(object, live, patch));
            }
            if is_deleted {
                self.forecast.objects.push(differ.deleted(object));
                self.forecast.notes.extend(
                    holds_data(&object.body).then(|| format!("deleting {} destroys its data", object.reference)),
                );
            }
        }
        Ok(())
    }

    fn note_hooks(&mut self, action: Intent, hooks: &[Value]) {
        let (spec, mask) = (&self.observer.package.spec, self.observer.mask());
        let verb = match action {
            Intent::Install => "-install",
            Intent::Upgrade => "-upgrade",
            _ => "-delete",
        };
        let runs = |event: &&str| {
            event.ends_with(verb) && !spec.disable_hooks || event.starts_with("test") && spec.test && verb != "-delete"
        };
        for hook in hooks {
            let name = Some(identity(hook, "")[3])
                .filter(|name| !name.is_empty())
                .unwrap_or(text(&hook["metadata"]["generateName"]));
            self.forecast.hooks.extend(
                hook_events(hook)
                    .filter(runs)
                    .map(|event| format!("{event} {}/{}", text(&hook["kind"]), mask.name(name))),
            );
        }
    }
}
