//! Finds a Package's release, or the place for a new one.

use jiff::Timestamp;
use kube::ResourceExt;
use podless_core::cluster::{Freshness, is_dns_label};

use super::Installer;
use crate::{
    api::State,
    chart::Chart,
    error::Error,
    memo::Memo,
    release::{Adoption, History, ReleaseError, stored_elsewhere, take_over},
};

const MAX_RELEASE_NAME: usize = 53;

impl Installer<'_> {
    /// This Package's own release, if it has one.
    pub(super) async fn existing(&self) -> Result<Option<History>, Error> {
        let Some(history) = self.located().await?.filter(|history| history.newest().is_some()) else { return Ok(None) };
        let (spec, package) = (&self.package.spec, self.package.name_any());
        let moved = !spec.target_namespace.is_empty() && spec.target_namespace != history.namespace;
        let renamed = history.release != self.name;
        match history.check_owner(self.package) {
            Ok(()) if moved => Err(Error::NamespaceMoved { package, current: history.namespace }),
            Ok(()) if renamed => Err(Error::Renamed { package, current: history.release }),
            Ok(()) => Ok(Some(history)),
            Err(_) if moved || renamed || spec.adopt => Ok(None),
            Err(foreign) => Err(self.release_error(foreign)),
        }
    }

    /// The records in the place where this Package has called Helm, if it ever has.
    pub(super) async fn located(&self) -> Result<Option<History>, Error> {
        let memo = Memo::read(self.step, self.package)?;
        let place = match memo.release_namespace {
            Some(namespace) => Some((namespace, memo.release_name.unwrap_or_else(|| self.package.name_any()))),
            None => self.discover().await.map_err(|source| self.release_error(source))?,
        };
        let Some((namespace, release)) = place else { return Ok(None) };
        self.remember(&namespace, &release)?;
        History::read(self.cluster, &namespace, &release).await.map(Some).map_err(|source| self.release_error(source))
    }

    /// The memo may not know of it: the original controller's, one from before a move to a stack, or a killed step's.
    async fn discover(&self) -> Result<Option<(String, String)>, ReleaseError> {
        let spec = &self.package.spec;
        if !spec.adopt
            && self.name == self.package.name_any()
            && let Some(namespace) = take_over(self.cluster, self.package).await?
        {
            return Ok(Some((namespace, self.name.into())));
        }
        // Before a first install nothing is expected, and what the cache lacks the look at the namespace will find.
        let is_first = self.step.failures == 0
            && self.package.state() == Some(&State::Installing)
            && !self.package.has_installed();
        Ok(History::find(self.cluster, self.package, if is_first { Freshness::Cached } else { Freshness::Latest })
            .await?)
    }

    /// Adopts a release if the Package asks for that, or else chooses the namespace of a new one.
    pub(super) async fn claim(&self, chart: &Chart, digest: &str) -> Result<History, Error> {
        self.check_name()?;
        let namespace = self.namespace(chart)?;
        let adopted = if self.package.spec.adopt { self.adopt(chart, digest).await? } else { None };
        let history = match adopted {
            Some(history) => history,
            None => self.vacancy(&namespace).await.map_err(|source| self.release_error(source))?,
        };
        self.remember(&namespace, self.name)?;
        Ok(history)
    }

    async fn adopt(&self, chart: &Chart, digest: &str) -> Result<Option<History>, Error> {
        let adoption = Adoption {
            hub: self.hub,
            cluster: self.cluster,
            package: self.package,
            chart: (chart.identity().map_err(|source| self.loading(source))?, digest),
            stale_before: self.step.now().checked_sub(self.helm_timeout()?).unwrap_or(Timestamp::MIN),
        };
        adoption.run().await.map_err(|source| self.release_error(source))
    }

    async fn vacancy(&self, namespace: &str) -> Result<History, ReleaseError> {
        let (history, elsewhere) = futures::join!(
            History::read(self.cluster, namespace, self.name),
            stored_elsewhere(self.cluster, namespace, self.name)
        );
        let history = history?;
        history.check_owner(self.package)?;
        match elsewhere? {
            Some(storage) => Err(ReleaseError::StoredElsewhere { namespace: namespace.into(), storage }),
            None => Ok(history),
        }
    }

    fn check_name(&self) -> Result<(), Error> {
        if self.name.len() > MAX_RELEASE_NAME {
            return Err(Error::NameTooLong(MAX_RELEASE_NAME));
        }
        if self.name.split('.').all(is_dns_label) { Ok(()) } else { Err(Error::BadReleaseName(self.name.into())) }
    }

    fn namespace(&self, chart: &Chart) -> Result<String, Error> {
        let spec = &self.package.spec;
        let checked = |field, value: String| {
            if is_dns_label(&value) { Ok(value) } else { Err(Error::BadNamespace { field, value }) }
        };
        if !spec.storage_namespace.is_empty() {
            checked("spec.storageNamespace", spec.storage_namespace.clone())?;
        }
        match spec.target_namespace.as_str() {
            "" if spec.adopt => Err(Error::AdoptWhere),
            "" => {
                let own = chart.default_namespace().map_err(|source| self.loading(source))?;
                checked("the chart's defaultNamespace", own.unwrap_or_else(|| "default".into()))
            }
            target => checked("spec.targetNamespace", target.into()),
        }
    }

    fn remember(&self, namespace: &str, release: &str) -> Result<(), Error> {
        self.memo(|memo| {
            memo.release_namespace = Some(namespace.into());
            memo.release_name = (release != self.package.name_any()).then(|| release.into());
        })
        .map(drop)
    }
}
