//! Finds a Package's release, or the place for a new one.

use jiff::Timestamp;
use kube::ResourceExt;
use podless_core::cluster::is_dns_label;
use podless_helm::{
    chart::Chart,
    records::{History, Status},
    release_name::{MAX_RELEASE_NAME, is_release_name},
};
use podless_sets::package::Package;

use super::{Observer, ReleaseState};
use crate::{
    error::{Conflict, Error, SpecError},
    resolve::Desired,
};

impl Observer<'_> {
    /// Reads the records in the place where this Package has made a release, if it ever has.
    ///
    /// It returns a state instead if the original controller, or an earlier Package of a set, left records that come first.
    pub(super) async fn locate(&mut self) -> Result<Option<ReleaseState>, Error> {
        if self.cache.is_located {
            return Ok(None);
        }
        if self.memo.release_namespace.is_none() {
            let left = if self.package.spec.chart.is_some() {
                self.left_by_namesake().await?
            } else {
                self.left_by_original().await?
            };
            if left.is_some() {
                return Ok(left);
            }
            // The memo may be lost, or its step killed. But the finalizer comes before any record.
            if self.package.has_finalizer()
                && let Some(found) = History::of(self.cluster, &self.package.as_owner()).await?
            {
                self.remember(&found);
                self.memo.was_lost = true;
            }
        }
        if let Some(namespace) = &self.memo.release_namespace {
            let release = self.memo.release_name.clone().unwrap_or_else(|| self.package.name_any());
            self.cache.history = History::read(self.cluster, namespace, &release).await?;
        }
        self.cache.is_located = true;
        Ok(None)
    }

    /// Checks that the release that was located is the Package's own, and is where the spec says.
    pub(super) fn check_owner(&mut self) -> Result<Option<Conflict>, Error> {
        let (spec, history) = (&self.package.spec, &self.cache.history);
        let moved = !spec.target_namespace.is_empty() && spec.target_namespace != history.namespace;
        let (package, renamed) = (self.package.name_any(), history.release != self.package.release_name());
        match history.other_owner(&self.package.as_owner()) {
            _ if history.newest().is_none() => {}
            None if moved => return Err(Error::NamespaceMoved { package, current: history.namespace.clone() }),
            None if renamed => return Err(Error::Renamed { package, current: history.release.clone() }),
            None => {}
            // The spec has answered the conflict, so the Package starts afresh.
            Some(_) if moved || renamed || spec.adopt => self.cache.history = History::default(),
            Some(owner) => return Ok(Some(Conflict::Owned { namespace: history.namespace.clone(), owner })),
        }
        Ok(None)
    }

    /// For a Package without a release: whether the place for one is free, or holds one to adopt.
    pub(super) async fn claim(
        &mut self,
        desired: &Desired,
        chart: &Chart,
        now: Timestamp,
    ) -> Result<ReleaseState, Error> {
        let (namespace, release) = (self.namespace(chart)?, self.release_name()?);
        if self.package.spec.adopt
            && let Some(state) = self.adoptable(desired, chart, now).await?
        {
            let rival = if matches!(state, ReleaseState::Adoptable(_)) { self.rival(&namespace).await? } else { None };
            return Ok(rival.map_or(state, ReleaseState::Foreign));
        }
        // This read also makes the records an input of the step, so that a scan notices if they are deleted.
        let home = History::read(self.cluster, &namespace, &release).await?;
        for namesake in self.namesakes().await?.to_vec() {
            if namesake.namespace != namespace && self.is_installed_in(&namesake, &namespace).await? {
                return Ok(ReleaseState::Foreign(Conflict::StoredElsewhere { namespace, storage: namesake.namespace }));
            }
        }
        if let Some(owner) = home.other_owner(&self.package.as_owner()) {
            return Ok(ReleaseState::Foreign(Conflict::Owned { namespace, owner }));
        }
        if let Some(conflict) = self.rival(&namespace).await?.or(self.first_copy(desired, chart).await?) {
            return Ok(ReleaseState::Foreign(conflict));
        }
        self.remember(&home);
        self.cache.history = home;
        Ok(ReleaseState::Absent)
    }

    /// Of two Packages that ask for one release, it goes to the one that has its name, or else to the older.
    async fn rival(&mut self, namespace: &str) -> Result<Option<Conflict>, Error> {
        let package = self.package;
        let rank = |it: &Package| (it.name_any() != it.release_name(), it.creation_timestamp(), it.name_any());
        if !rank(package).0 {
            return Ok(None);
        }
        let comes_first = |other: &&Package| {
            let same_place =
                [namespace, &package.spec.target_namespace].contains(&other.spec.target_namespace.as_str());
            !other.is_deleted()
                && other.release_name() == package.release_name()
                && same_place
                && rank(other) < rank(package)
        };
        Ok(self.neighbours().await?.iter().find(comes_first).map(|other| Conflict::Claimed(other.name_any())))
    }

    /// A dependency is there to be installed once, and `adopt` says that the chart is installed already. So for these,
    /// a release of the same chart anywhere else is most likely the one that was meant.
    async fn first_copy(&self, desired: &Desired, chart: &Chart) -> Result<Option<Conflict>, Error> {
        let spec = &self.package.spec;
        let is_meant = spec.adopt || desired.is_dependency && spec.release_name.is_empty();
        if !is_meant || self.package.has_installed() {
            return Ok(None);
        }
        let chart = chart.identity().map_err(|source| self.loading(source))?.name;
        for history in History::all(self.cluster, "").await? {
            let Some(newest) = history.recent().last() else { continue };
            // Another Package's release is that Package's business, unless this one sets out to adopt it by name.
            if newest.owner().is_some() && !(spec.adopt && history.release == self.package.release_name()) {
                continue;
            }
            let content = newest.content_if_readable(self.cluster).await?;
            if let Some(content) = content.filter(|content| content.chart().name == chart) {
                return Ok(Some(Conflict::InstalledElsewhere {
                    chart,
                    namespace: content.namespace,
                    release: history.release,
                }));
            }
        }
        Ok(None)
    }

    /// Flux can keep a release's records in another namespace. Helm would not see them, and would take its objects.
    async fn is_installed_in(&self, stored: &History, namespace: &str) -> Result<bool, Error> {
        // podless keeps its own records beside their release.
        let newest =
            stored.newest().filter(|newest| newest.owner().is_none() && newest.status() != Status::Uninstalled);
        let Some(newest) = newest else { return Ok(false) };
        Ok(newest.content_if_readable(self.cluster).await?.is_some_and(|content| content.namespace == namespace))
    }

    pub(super) async fn namesakes(&mut self) -> Result<&[History], Error> {
        if self.cache.namesakes.is_none() {
            self.cache.namesakes = Some(History::named(self.cluster, self.package.release_name()).await?);
        }
        Ok(self.cache.namesakes.as_deref().unwrap_or_default())
    }

    /// For a plan, which moves no records.
    pub fn assume_located(&mut self, history: History) {
        (self.cache.history, self.cache.is_located) = (history, true);
    }

    pub fn remember(&mut self, history: &History) {
        self.memo.release_namespace = Some(history.namespace.clone());
        self.memo.release_name = Some(history.release.clone()).filter(|name| *name != self.package.name_any());
    }

    pub(super) fn release_name(&self) -> Result<String, SpecError> {
        match self.package.release_name() {
            name if name.len() > MAX_RELEASE_NAME => Err(SpecError::NameTooLong(MAX_RELEASE_NAME)),
            name if is_release_name(name) => Ok(name.into()),
            name => Err(SpecError::ReleaseName(name.into())),
        }
    }

    fn namespace(&self, chart: &Chart) -> Result<String, Error> {
        let spec = &self.package.spec;
        let checked = |field, value: String| {
            if is_dns_label(&value) { Ok(value) } else { Err(SpecError::Namespace { field, value }) }
        };
        if !spec.storage_namespace.is_empty() {
            checked("spec.storageNamespace", spec.storage_namespace.clone())?;
        }
        Ok(match spec.target_namespace.as_str() {
            "" if spec.adopt => Err(SpecError::AdoptWhere),
            "" => {
                let own = chart.default_namespace().map_err(|source| self.loading(source))?;
                checked("the chart's defaultNamespace", own.unwrap_or_else(|| "default".into()))
            }
            target => checked("spec.targetNamespace", target.into()),
        }?)
    }
}
