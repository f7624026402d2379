//! Installs or upgrades a release.

use std::time::Duration;

use podless_core::{Next, Obstacle};

use super::{Installer, Wanted};
use crate::{
    anywhere::Anywhere,
    chart::{self, Chart, ChartError},
    error::Error,
    helm::{self, HelmError, Verb},
    machine::{Finding, Wait},
    mask::Mask,
    memo::Memo,
    objects::{ObjectError, crds, managers},
    problem::{Reason, list},
    registry::{Access, Address},
    release::{History, Mark},
    resolve::Resolved,
    values::Values,
};

const CRD_DELAY: Duration = Duration::from_secs(1);

impl Installer<'_> {
    pub async fn install(&self, wanted: &Wanted<'_>) -> Result<Finding, Error> {
        self.own_timeout()?;
        let existing = self.existing().await?;
        if let Some(history) = &existing
            && self.current(history, wanted).await?.is_some()
        {
            // A step was stopped between Helm's success and the status write, or the spec went back to what is there.
            return self.installed(history, wanted).await;
        }

        let chart = self.pull(wanted).await.map_err(|source| self.loading(source))?;
        if let Some(history) = existing {
            return self.release(&history, &chart, wanted).await;
        }
        let history = self.claim(&chart, &wanted.resolved.version.digest).await?;
        match self.current(&history, wanted).await? {
            Some(_) => self.installed(&history, wanted).await,
            None => self.release(&history, &chart, wanted).await,
        }
    }

    async fn pull(&self, wanted: &Wanted<'_>) -> Result<Chart, ChartError> {
        let Resolved { entry, version, .. } = wanted.resolved;
        let address = Address::parse(wanted.catalogue.chart_registry(entry), &entry.source.repository)?;
        let access = Access::read(self.hub, self.cluster.name(), self.step.settings()).await?;
        Chart::read(self.packages.registry.pull_chart(&address, &version.digest, &access).await?)
    }

    async fn release(&self, history: &History, chart: &Chart, wanted: &Wanted<'_>) -> Result<Finding, Error> {
        // Installing again runs the install hooks that never finished. Anything else must be an upgrade, which also
        // removes the objects that only the last attempt had.
        let again = !history.ever_deployed() && self.holding(history, wanted).await?.is_some();
        let verb = if history.is_absent() || again { Verb::Install } else { Verb::Upgrade };
        let anywhere = Anywhere::detect(self.hub, self.cluster.name()).await?;
        let values = wanted.config.values(&chart.schema, wanted.catalogue.image_registry(), anywhere.is_some());
        let mut mask = self.mask(history, Some(&wanted.config));
        if verb == Verb::Upgrade
            && let Some(wait) = self.prepare_upgrade(history, chart, &values, &mask).await?
        {
            return Ok(Finding::Waiting(wait));
        }
        self.close_dead_call(history).await?;
        history.make_room(self.cluster).await?;

        let marks = [(Mark::Unproven, self.package.spec.wait), (Mark::SecretValues, wanted.config.secrets.is_some())];
        let marks = marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark));
        let revision = helm::Revision {
            verb,
            archive: &chart.archive,
            values: &values,
            labels: history.next_labels(self.package, &wanted.resolved.version.digest, marks),
            create_namespace: wanted.catalogue.controller.create_namespace,
        };
        let applied = self.call_helm(history, revision, anywhere.as_ref()).await?;

        // Helm's writes are this step's own. Unless they become its inputs, each failure would wake the next try.
        let reread = self.reread(history).await;
        let doing = if verb == Verb::Install { "installing" } else { "upgrading" };
        if let Err(source) = applied {
            if mask.is_active() {
                chart.each_text(|text| mask.allow(text));
            }
            let error = self.helm_error(doing, source, &mask);
            return match reread {
                Ok(after) => Ok(self.recover(&error, history, after, &mask).await),
                Err(_) => Err(error),
            };
        }
        let history = reread?;
        match self.current(&history, wanted).await? {
            Some(_) => self.installed(&history, wanted).await,
            None => Err(self.helm_error(doing, HelmError::NoEffect, &mask)),
        }
    }

    /// Does what Helm does only on install, or only for its own releases.
    async fn prepare_upgrade(
        &self,
        history: &History,
        chart: &Chart,
        values: &Values,
        mask: &Mask,
    ) -> Result<Option<Wait>, Error> {
        let files = chart::crds::enabled(&chart.archive, values).map_err(|source| self.loading(source))?;
        let pending = crds::apply(self.cluster, &files, &history.namespace).await;
        let pending = pending.map_err(|source| self.objects_error("upgrading the CRDs", source, &Mask::default()))?;
        if !pending.is_empty() {
            let obstacles: Vec<_> =
                pending.into_iter().map(|object| Obstacle { object, problem: "it is not served yet".into() }).collect();
            let detail = format!("Waiting for CRDs: {}", list(&obstacles));
            return Ok(Some(Wait { reason: Reason::Progressing, detail, obstacles, next: Next::After(CRD_DELAY) }));
        }
        if history.newest().is_some_and(|newest| newest.is(Mark::Adopted)) {
            let Some(live) = history.last_good().or(history.newest()) else { return Ok(None) };
            let manifest = self.content(live).await?.manifest;
            let handed = async {
                let objects = self.objects(&manifest, &history.namespace, |_| true).await?;
                Ok::<_, ObjectError>(managers::hand_over(self.cluster, &objects).await?)
            };
            handed.await.map_err(|source| self.objects_error("taking over the fields", source, mask))?;
        }
        Ok(None)
    }

    /// The inner result is Helm's own, whose text is not masked yet.
    async fn call_helm(
        &self,
        history: &History,
        revision: helm::Revision<'_>,
        anywhere: Option<&Anywhere<'_>>,
    ) -> Result<Result<(), HelmError>, Error> {
        let (verb, place, mut timeout) = (revision.verb, (history.namespace.as_str(), self.name), self.helm_timeout()?);
        if verb == Verb::Upgrade && self.package.rolls_back() {
            // The rollback must fit into the same step.
            timeout = timeout.min(self.step.time_left() * 2 / 3);
        }
        if let Some(anywhere) = anywhere {
            // A release is found by its records, but an entry on the list only by the memo.
            self.step.save_memo(&Memo::read(self.step, self.package)?).await?;
            anywhere.before(place, verb, self.step.now()).await;
        }
        let applied = self.helm(history, timeout).apply(revision).await;
        if let Some(anywhere) = anywhere {
            anywhere.after(place, verb, applied.is_ok(), self.step.now()).await;
        }
        Ok(applied)
    }

    async fn installed(&self, history: &History, wanted: &Wanted<'_>) -> Result<Finding, Error> {
        self.memo(|memo| (memo.waiting, memo.compared_at) = (None, Some(self.step.now())))?;
        if let Some(newest) = history.newest() {
            let reason = match (self.package.has_installed(), newest.is(Mark::Adopted)) {
                (true, _) => "Upgraded",
                (false, true) => "Adopted",
                (false, false) => "Installed",
            };
            let (number, version) = (newest.number(), &wanted.resolved.version.name);
            self.announce(
                reason,
                &format!("Release {}/{} is at revision {number}, with version {version}", history.namespace, self.name),
            )
            .await;
        }
        Ok(Finding::Installed)
    }
}
