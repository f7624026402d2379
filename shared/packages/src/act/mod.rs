//! Carries out one action. It never asks whether it should.

use std::time::Duration;

use kube::ResourceExt;
use podless_core::{Cluster, Next, Obstacle, Step};
use podless_helm::records::Mark;
use podless_sets::package::{Package, Reason, State};

use crate::{
    anywhere::Anywhere,
    decide::Action,
    error::{DependencyError, Error},
    observe::{Change, Drift, Neighbours, Observer},
    status::{Outcome, Reporter, list},
};

mod adopt;
mod crds;
mod prepare;
mod release;

pub use prepare::replaced;

const CRD_DELAY: Duration = Duration::from_secs(1);

pub struct Actor<'a, 'step> {
    pub step: &'a Step,
    /// Holds the Package.
    pub hub: &'a Cluster,
    /// Holds the release.
    pub cluster: &'a Cluster,
    pub reporter: &'a mut Reporter<'step>,
    pub observer: Observer<'a>,
}

impl<'a> Actor<'a, '_> {
    /// Returns an outcome if the step can get no further than this, but may still have to roll back.
    pub async fn act(&mut self, action: Action) -> Result<Option<Outcome>, Error> {
        match action {
            Action::Adopt(adoption) => self.adopt(adoption).await?,
            Action::MarkFailed => self.mark_failed().await?,
            Action::AwaitDependencies(create, waiting) => self.await_dependencies(&create, &waiting).await?,
            Action::Begin => self.begin().await?,
            Action::RecordNamespaces(edits) | Action::RecordVersions(edits) => self.edit_records(edits).await?,
            Action::ApplyCrds(changes, kept) => return self.apply_crds(changes, &kept).await,
            Action::Install(plan) => return self.install_or_upgrade(true, &plan).await,
            Action::Upgrade(plan) => return self.install_or_upgrade(false, &plan).await,
            Action::RollBack(revision, plan, cause) => return self.roll_back(revision, &plan, cause).await.map(Some),
            Action::Test => return self.test().await,
            Action::Confirm => self.confirm().await?,
            Action::RepairDrift(drift) => self.repair(drift).await?,
            Action::Uninstall(plan) => return self.uninstall(&plan).await,
            Action::DeleteObjects(objects) => {
                let deleted = self.delete_objects(&objects).await;
                deleted.map_err(|source| self.observer.objects_error("deleting the objects", source))?;
            }
            Action::DeleteRecords => self.delete_records().await?,
        }
        Ok(None)
    }

    /// Tells of a release that has just become what the Package asks for, and takes one that is gone off the list.
    pub async fn conclude(&mut self, outcome: &Outcome) -> Result<(), Error> {
        let history = self.observer.cache.history.clone();
        let is_news =
            outcome.state == Some(State::Installed) && self.reporter.package.state() != Some(&State::Installed);
        if let Some((desired, newest)) = self.observer.desired.zip(history.newest()).filter(|_| is_news) {
            let reason = match (self.observer.package.has_installed(), newest.is(Mark::Adopted)) {
                (true, _) => "Upgraded",
                (false, true) => "Adopted",
                (false, false) => "Installed",
            };
            let (name, number) = (format!("{}/{}", history.namespace, history.release), newest.number());
            let message = format!("Release {name} is at revision {number}, with version {}", desired.source.version);
            self.reporter.announce(reason, &message).await;
        }
        let is_gone = *outcome == Outcome::uninstalled() && history.newest().is_none() && !history.namespace.is_empty();
        if is_gone && let Some(anywhere) = self.anywhere().await? {
            anywhere.list((&history.namespace, &history.release), false).await;
        }
        Ok(())
    }

    async fn anywhere(&mut self) -> Result<Option<Anywhere<'a>>, Error> {
        if self.observer.package.spec.chart.is_some() {
            return Ok(None);
        }
        Ok(Anywhere::detect(self.hub, &*self.observer.system_secrets().await?, self.cluster.name()))
    }

    async fn await_dependencies(&mut self, create: &[Package], waiting: &Outcome) -> Result<(), Error> {
        for new in create {
            // If it exists by now, another dependant was quicker.
            let created = self.hub.ensure(new).await;
            created.map_err(|error| DependencyError::Creating { name: new.name_any(), cause: error.to_string() })?;
        }
        // A dependency that became ready just before this write woke nobody, so the neighbours are read again.
        if self.reporter.package.state() != waiting.state.as_ref() {
            self.reporter.save(self.observer.desired, waiting).await?;
            self.observer.cache.neighbours = Neighbours::after(&self.reporter.package);
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<(), Error> {
        let (package, desired) = (&self.reporter.package, self.observer.desired);
        let (state, reason) = match (desired, package.state()) {
            (None, _) => (State::Uninstalling, Reason::Uninstalling),
            (_, state) if package.has_installed() && state != Some(&State::Installing) => {
                (State::Updating, Reason::Progressing)
            }
            _ => (State::Installing, Reason::Progressing),
        };
        // A retry leaves the last error in place, or every retry would write twice.
        let is_saved = package.status.as_ref().is_some_and(|status| {
            status.state.as_ref() == Some(&state)
                && status.observed_generation.is_none_or(|seen| Some(seen) == package.metadata.generation)
                && desired.is_none_or(|desired| desired.source == status.source)
        });
        if !is_saved {
            self.reporter.save(desired, &Outcome::waiting(Some(state), reason, String::new(), Next::Now)).await?;
            self.observer.cache.neighbours = Neighbours::after(&self.reporter.package);
        }
        Ok(())
    }

    async fn apply_crds(&mut self, changes: Vec<Change>, kept: &[Obstacle]) -> Result<Option<Outcome>, Error> {
        self.warn_of(kept).await;
        self.observer.forget_discovery();
        let applied = crds::apply(self.cluster, changes).await;
        let obstacles = applied.map_err(|source| self.observer.objects_error("upgrading the CRDs", source))?;
        let detail = format!("Waiting for CRDs: {}", list(&obstacles));
        let waiting = Outcome::waiting(None, Reason::Progressing, detail, Next::After(CRD_DELAY));
        Ok((!obstacles.is_empty()).then_some(Outcome { obstacles, ..waiting }))
    }

    async fn mark_failed(&mut self) -> Result<(), Error> {
        if let Some(newest) = self.observer.cache.history.revisions.last_mut() {
            newest.set_status(self.cluster, "failed", "Interrupted").await?;
        }
        Ok(())
    }

    async fn confirm(&mut self) -> Result<(), Error> {
        let Some((newest, older)) = self.observer.cache.history.revisions.split_last_mut() else { return Ok(()) };
        for revision in older {
            if revision.is_deployed() {
                revision.set_status(self.cluster, "superseded", "A later revision is deployed").await?;
            }
            revision.confirm(self.cluster, false).await?;
        }
        if self.observer.package.set().is_some() {
            newest.add_labels(self.cluster, self.observer.package.as_owner().labels()).await?;
        }
        Ok(newest.confirm(self.cluster, true).await?)
    }

    async fn delete_records(&mut self) -> Result<(), Error> {
        let history = &mut self.observer.cache.history;
        let message = format!("Release {}/{} is uninstalled", history.namespace, history.release);
        self.reporter.announce("Uninstalled", &message).await;
        Ok(history.purge(self.cluster).await?)
    }

    async fn repair(&mut self, drift: Vec<Drift>) -> Result<(), Error> {
        let mut repaired = Vec::new();
        for (object, obstacle) in drift.into_iter().filter_map(|drift| Some((drift.repair?, drift.obstacle))) {
            // One that is refused stays drifted, and the Package says so.
            repaired.extend(object.apply(self.cluster).await.ok().map(|_| obstacle));
        }
        if !repaired.is_empty() {
            self.reporter.announce("DriftCorrected", &format!("Repaired: {}", list(&repaired))).await;
        }
        Ok(())
    }
}
