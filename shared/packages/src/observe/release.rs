//! Names the state of a Package's own release.

use jiff::Timestamp;
use podless_helm::{
    patches,
    records::{Mark, Revision},
    values::same_fields,
};
use podless_release::{Attempt, DROPPED, Options, Verb, plan_removal};

use super::{Adoption, Observer, ReleaseState};
use crate::{
    error::{Error, SpecError},
    resolve::Desired,
};

impl Observer<'_> {
    pub(super) async fn release(&mut self, desired: &Desired, now: Timestamp) -> Result<ReleaseState, Error> {
        self.options()?;
        patches::parse(&self.package.spec.patches).map_err(SpecError::Patch)?;
        for (index, check) in self.package.spec.health_checks.iter().enumerate() {
            check.validate().map_err(|error| SpecError::HealthCheck(index, error))?;
        }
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
        if self.package.is_being_taken_over(newest) {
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
        let spec = &self.package.spec;
        if !(revision.has_chart(&desired.source.digest)
            && revision.has_patches(&spec.patches)
            && revision.has_integers(&spec.integers))
        {
            return Ok(false);
        }
        let (given, content) = (desired.config()?.as_given(), revision.content(self.cluster).await?);
        // The values that we add are no reason to disturb an adopted release that has done without them.
        Ok(desired.injection.matches(given, || content.schema(), &content.config)
            || revision.is(Mark::Adopted) && same_fields(given, &content.config))
    }
}
