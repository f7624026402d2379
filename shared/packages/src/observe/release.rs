//! Names the state of a Package's own release.

use std::time::Duration;

use jiff::Timestamp;
use podless_core::{ObjectRef, Obstacle, settings::Timing, util::delay};
use podless_helm::{
    manifest::ObjectError,
    patches,
    records::{Mark, Revision},
    values::same_fields,
};
use podless_release::{Attempt, DROPPED, Options, Verb, health, plan_removal};
use podless_sets::package::{DriftMode, SET_LABEL};

use super::{
    Adoption, Observer, ReleaseState, Unhealthy,
    drift::{Comparison, Drift, Ignore},
};
use crate::{
    error::{Error, SpecError},
    resolve::Desired,
};

const HEALTH_TIMEOUT: Duration = Duration::from_mins(5);
/// Looking at more workloads' pods would add calls, and nothing to the detail.
const WORKLOADS_EXPLAINED: usize = 5;

impl Observer<'_> {
    pub(super) async fn release(&mut self, desired: &Desired, now: Timestamp) -> Result<ReleaseState, Error> {
        self.options()?;
        patches::parse(&self.package.spec.patches).map_err(SpecError::Patch)?;
        if let Some(state) = self.locate().await? {
            return Ok(state);
        }
        if let Some(conflict) = self.check_owner()? {
            return Ok(ReleaseState::Foreign(conflict));
        }
        let history = self.cache.history.clone();
        let Some(newest) = history.newest() else { return Ok(ReleaseState::Absent) };
        if let Some(until) = self.locked_until(newest, now)? {
            return Ok(ReleaseState::Locked(until));
        }
        // Another set's add-on, or a Package that someone wrote, has been adopted with its release.
        if self.package.spec.adopt && self.package.set().is_some_and(|set| newest.label(SET_LABEL) != set) {
            let namespace = Some(history.namespace.clone());
            return Ok(ReleaseState::Adoptable(Adoption { stored: history, namespace, ..Adoption::default() }));
        }
        self.take_inventory(newest).await?;
        self.memo.was_lost &= newest.is_by_hand();
        if let Some(attempt) = self.unfinished(newest).await? {
            return self.resume(attempt, newest, desired).await;
        }
        let strayed = self.with_real_namespaces().await?;
        if !strayed.is_empty() {
            return Ok(ReleaseState::Strayed(strayed));
        }
        if history.needs_install() {
            return Ok(ReleaseState::Absent);
        }
        if newest.is_deployed() && self.is_desired(newest, desired).await? {
            if newest.annotation(DROPPED).is_some() && self.have_siblings_applied().await? {
                let options = Options { moving: self.moving().await?, ..self.options()? };
                let survey = Box::pin(self.surveyor(&options).dropped(newest)).await;
                let survey = survey.map_err(|source| self.attempt_error(Verb::Upgrade, source))?;
                return Ok(ReleaseState::Dropping(plan_removal(survey, &options)));
            }
            return self.installed_release(newest, now).await;
        }
        if self.memo.was_lost {
            return Ok(ReleaseState::ByHand(newest.number()));
        }

        // An upgrade that has failed for this very spec is rolled back, and not tried again.
        let generation = self.package.metadata.generation;
        let has_failed = |it: &&Revision| !it.was_deployed() || it.is(Mark::Unproven) || !newest.is_deployed();
        let attempt = history.last_attempt().filter(|_| self.package.rolls_back()).filter(has_failed);
        let is_repeat = match attempt.filter(|attempt| attempt.generation().or(generation) == generation) {
            Some(attempt) => self.is_desired(attempt, desired).await?,
            None => false,
        };
        Ok(match (newest.is_deployed(), is_repeat) {
            (false, false) => ReleaseState::Failed(None),
            (false, true) => ReleaseState::Failed(self.plan_rollback(now).await?),
            (true, false) => ReleaseState::OutOfSync,
            (true, true) => ReleaseState::RolledBack {
                cause: self
                    .memo
                    .rolled_back
                    .clone()
                    .unwrap_or_else(|| "the upgrade failed, and was rolled back".into()),
                version: newest.content(self.cluster).await?.chart().version,
            },
        })
    }

    /// An attempt goes on for as long as it is for what the Package asks for.
    async fn resume(&mut self, attempt: Attempt, newest: &Revision, desired: &Desired) -> Result<ReleaseState, Error> {
        let is_wanted = match attempt.verb() {
            Verb::Install | Verb::Upgrade => self.is_desired(newest, desired).await?,
            Verb::Test => self.package.spec.test && self.is_desired(newest, desired).await?,
            Verb::Rollback => newest.is(Mark::Restored) && newest.generation() == self.package.metadata.generation,
            Verb::Uninstall => false,
        };
        if !is_wanted {
            return Ok(ReleaseState::Outdated(attempt.into()));
        }
        let options = if attempt.verb() == Verb::Rollback { self.rollback_options()? } else { self.options()? };
        self.plan(attempt, options).await.map(ReleaseState::Unfinished)
    }

    /// Whether a revision, however it ended, was made from the desired chart, values and patches.
    pub(super) async fn is_desired(&mut self, revision: &Revision, desired: &Desired) -> Result<bool, Error> {
        if !revision.has_chart(&desired.source.digest) || !revision.has_patches(&self.package.spec.patches) {
            return Ok(false);
        }
        let (given, content) = (desired.config()?.as_given(), revision.content(self.cluster).await?);
        // The values that we add are no reason to disturb an adopted release that has done without them.
        Ok(desired.injection.matches(given, || content.schema(), &content.config)
            || revision.is(Mark::Adopted) && same_fields(given, &content.config))
    }

    async fn installed_release(&mut self, newest: &Revision, now: Timestamp) -> Result<ReleaseState, Error> {
        let unproven = newest.is(Mark::Unproven);
        let is_checked = self.cache.healthy_revision == Some(newest.number()) || self.package.is_ready() && !unproven;
        if self.package.spec.wait
            && !is_checked
            && let Some(unhealthy) = self.unhealthy(newest, now).await?
        {
            return Ok(ReleaseState::Unhealthy(unhealthy));
        }
        (self.cache.healthy_revision, self.memo.waiting) = (Some(newest.number()), None);
        if self.package.spec.test && !newest.is(Mark::Tested) {
            return self.plan_on(Verb::Test, newest).await.map(ReleaseState::Untested);
        }
        // A step may have been killed before it marked the revision before as superseded.
        if unproven
            || newest.is_being_adopted()
            || self.package.set().is_some_and(|set| newest.label(SET_LABEL) != set)
            || self.cache.history.revisions.iter().filter(|revision| revision.is_deployed()).count() > 1
        {
            return Ok(ReleaseState::Unconfirmed);
        }
        let drift = self.drift(newest, now).await?;
        Ok(if drift.is_empty() { ReleaseState::InSync } else { ReleaseState::Drifted(drift) })
    }

    async fn unhealthy(&mut self, newest: &Revision, now: Timestamp) -> Result<Option<Unhealthy>, Error> {
        let objects = self.objects(newest, health::has_health).await?;
        let found = health::unhealthy(self.cluster, &objects, !newest.holds_jobs()).await;
        let found = found.map_err(|source| self.objects_error("checking the health", source))?;
        if found.is_empty() {
            return Ok(None);
        }

        let known = self.memo.waiting.filter(|(revision, _)| *revision == newest.number());
        let (_, since) = *self.memo.waiting.insert(known.unwrap_or((newest.number(), now)));
        let (waited, timeout) = (delay::until(since, now), self.timeout()?.unwrap_or(HEALTH_TIMEOUT));
        let has_failed = waited >= timeout || found.iter().any(|workload| workload.is_final);
        let (mask, mut workloads) = (self.mask(), Vec::new());
        for workload in found {
            let explain = has_failed && workloads.len() < WORKLOADS_EXPLAINED;
            workloads.push(if explain {
                workload.explained(self.cluster, &mask).await
            } else {
                workload.obstacle(&mask)
            });
        }
        let rolls_back = has_failed && self.package.rolls_back() && newest.is(Mark::Unproven);
        let rollback = if rolls_back { self.plan_rollback(now).await? } else { None };
        Ok(Some(Unhealthy { workloads, waited, timeout, has_failed, rollback }))
    }

    /// Drift is looked for only when that is due, and then in every step until none is left.
    async fn drift(&mut self, newest: &Revision, now: Timestamp) -> Result<Vec<Drift>, Error> {
        let detection = self.package.spec.drift_detection.clone().unwrap_or_default();
        let ignore = detection.ignore.iter().map(Ignore::new).collect::<Result<Vec<_>, _>>()?;
        // Each step puts the resync off, so a Package that is stepped often needs a clock of its own.
        let age = delay::until(*self.memo.compared_at.get_or_insert(now), now);
        if !self.cache.compare && age < Timing::from_settings(self.settings)?.resync {
            return Ok(Vec::new());
        }
        self.memo.compared_at = Some(Timestamp::UNIX_EPOCH);
        if detection.mode == Some(DriftMode::Disabled) {
            return Ok(Vec::new());
        }

        let (objects, mask) = (self.objects(newest, |_| true).await, self.mask());
        let release = (self.cache.history.namespace.as_str(), self.package.release_name());
        let drift = match objects {
            Ok(objects) => {
                Comparison { cluster: self.cluster, release, ignore: &ignore, mask: &mask }.run(&objects).await?
            }
            Err(Error::Objects { source: ObjectError::Cluster(error), .. }) if error.is_unreachable() => {
                return Err(error.into());
            }
            // The release is no worse for it, so the Package stays ready.
            Err(Error::Objects { source: error, .. }) => {
                let object = ObjectRef::new("Secret", release.0, &newest.record_name());
                let problem = format!("comparing the objects: {}", mask.message(&error.to_string()));
                vec![Drift { obstacle: Obstacle { object, problem }, repair: None }]
            }
            Err(error) => return Err(error),
        };
        if drift.is_empty() {
            self.memo.compared_at = Some(now);
        }
        Ok(drift)
    }
}
