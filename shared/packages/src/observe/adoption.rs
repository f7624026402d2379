//! Whether a Package may take over a release: one that it asks to adopt, or the one that the original controller made.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_core::cluster::is_dns_label;
use podless_helm::{
    chart::Chart,
    records::{History, Labels, Revision},
    values::dropped,
};
use podless_release::gitops::Managers;
use podless_sets::package::{Package, SET_LABEL, SYSTEM_NAMESPACE, State};

use super::{Observer, ReleaseState};
use crate::{
    error::{Conflict, Error},
    resolve::Desired,
};

#[derive(Clone, Debug, Default)]
pub struct Adoption {
    /// The records, where they are now.
    pub stored: History,
    /// The release's own namespace, to which they move; `None` if it is gone, and they are to be dropped.
    pub namespace: Option<String>,
    /// The digest of the newest revision's chart, if that is known.
    pub digest: Option<String>,
    /// Whether the newest revision's manifest has the Package's patches, though its labels do not say so.
    pub is_patched: bool,
    /// It was this same add-on's, so only its owner changes.
    pub is_return: bool,
}

impl Adoption {
    /// What makes one of the records the Package's.
    pub fn labels(&self, package: &Package, revision: &Revision) -> Labels {
        if self.is_return {
            return package.as_owner().labels();
        }
        let is_newest = self.stored.newest().map(Revision::number) == Some(revision.number());
        let mut labels = revision.adoption_labels(&package.as_owner(), self.digest.as_deref().filter(|_| is_newest));
        labels.extend(package.as_owner().patches_label(revision.number()).filter(|_| is_newest && self.is_patched));
        labels
    }
}

#[allow(clippy::unnecessary_wraps, reason = "it is what its callers return")]
fn refuse(why: String) -> Result<Option<ReleaseState>, Error> {
    Ok(Some(ReleaseState::Foreign(Conflict::NotAdoptable(why))))
}

impl Observer<'_> {
    /// For `spec.adopt`. `None` if there is no such release.
    pub(super) async fn adoptable(
        &mut self,
        desired: &Desired,
        chart: &Chart,
        now: Timestamp,
    ) -> Result<Option<ReleaseState>, Error> {
        let (spec, release) = (&self.package.spec, self.package.release_name());
        let storage = if spec.storage_namespace.is_empty() { &spec.target_namespace } else { &spec.storage_namespace };
        let home = History::read(self.cluster, &spec.target_namespace, release).await?;
        let stored = History::read(self.cluster, storage, release).await?;
        if *storage != home.namespace && self.differ(&stored, &home).await? {
            return refuse(format!("{storage} and {} each hold a release of that name", home.namespace));
        }
        // An earlier step may have moved the records already.
        let stored = if stored.newest().is_some() { stored } else { home };
        let Some(newest) = stored.newest() else { return self.check_flux_name(storage).await };

        if let Some(until) = self.locked_until(newest, now)? {
            return Ok(Some(ReleaseState::Locked(until)));
        }
        if let Some(owner) = self.living_owner(newest).await? {
            return refuse(format!("Package {owner} still owns it"));
        }
        let (content, ours) = (newest.content(self.cluster).await?, chart.identity().map_err(|it| self.loading(it))?);
        let (namespace, theirs) = (content.namespace.clone(), &content.chart());
        if namespace != spec.target_namespace {
            return refuse(format!("it is installed in namespace {namespace}, which is not spec.targetNamespace"));
        }
        // Upgrading it to another chart would delete everything that it has.
        if theirs.name != ours.name {
            return refuse(format!("its chart is {}, not {}", theirs.name, ours.name));
        }
        // Values that are missing from the Package were more likely forgotten than meant to go.
        let running = stored.base().unwrap_or(newest).content(self.cluster).await?.config.clone();
        let lost = dropped(&desired.injection.remove_from(&running), desired.config()?.as_given());
        if !lost.is_empty() {
            return Ok(Some(ReleaseState::Foreign(Conflict::DropsValues(lost.join(", ")))));
        }
        let managers = Managers::read(self.cluster, &mut self.cache.discovery).await?;
        if let Some(manager) = managers.of_release(&namespace, release) {
            return Ok(Some(ReleaseState::Foreign(Conflict::Managed(manager))));
        }
        // A revision that podless made has its chart's digest already.
        let is_same = ours.is_installed_as(theirs, &desired.source.digest)
            && newest.owner().is_none()
            && !content.is_of_other_files(chart).map_err(|it| self.loading(it))?;
        let digest = is_same.then(|| desired.source.digest.clone());
        let is_patched = digest.is_some() && !spec.patches.is_empty() && self.is_patched(&content, chart).await?;
        let adoption = Adoption { stored, namespace: Some(namespace), digest, is_patched, is_return: false };
        Ok(Some(ReleaseState::Adoptable(adoption)))
    }

    /// Whether both hold records, and those in `home` are not copies.
    async fn differ(&self, stored: &History, home: &History) -> Result<bool, Error> {
        let Some((_, copy)) = stored.newest().zip(home.newest()) else { return Ok(false) };
        match stored.revisions.iter().find(|original| original.number() == copy.number()) {
            Some(original) => Ok(original.secret(self.cluster).await?.data != copy.secret(self.cluster).await?.data),
            None => Ok(true),
        }
    }

    async fn living_owner(&self, revision: &Revision) -> Result<Option<String>, Error> {
        let Some([namespace, _, uid]) = revision.owner() else { return Ok(None) };
        let packages = self.hub.list::<PartialObjectMeta<Package>>(namespace).await?;
        let owner = packages.iter().find(|other| other.uid().as_deref() == Some(uid));
        Ok(owner.map(|owner| format!("{namespace}/{}", owner.name_any())))
    }

    /// Flux puts the target namespace before a release's name. Overlooking that would install everything twice.
    async fn check_flux_name(&self, storage: &str) -> Result<Option<ReleaseState>, Error> {
        let name = format!("{}-{}", self.package.spec.target_namespace, self.package.release_name());
        let is_named = !self.package.spec.release_name.is_empty();
        if is_named || name.len() > 63 || History::read(self.cluster, storage, &name).await?.needs_install() {
            return Ok(None);
        }
        refuse(format!("there is none of that name, but there is {name}; set spec.releaseName"))
    }

    /// A set's Package that was deleted or renamed leaves its release for the one that the set makes in its place.
    pub(super) async fn left_by_namesake(&mut self) -> Result<Option<ReleaseState>, Error> {
        let package = self.package;
        let own = [package.namespace().unwrap_or_default(), package.name_any(), package.uid().unwrap_or_default()];
        let predecessor = self.pin.and_then(|pin| pin.predecessor.as_deref());
        let was_ours = |newest: &Revision| {
            let Some([_, name, _]) = newest.owner().filter(|it| it[0] == own[0] && it[2] != own[2]) else {
                return false;
            };
            name == own[1] && package.set() == Some(newest.label(SET_LABEL)) || predecessor == Some(name)
        };
        // A namespace that the file has changed meanwhile is refused once the release is back.
        let found = self.namesakes().await?.iter().find(|history| history.newest().is_some_and(was_ours));
        let Some(namespace) = found.map(|history| history.namespace.clone()) else { return Ok(None) };
        let stored = History::read(self.cluster, &namespace, package.release_name()).await?;
        let adoption = Adoption { stored, namespace: Some(namespace), is_return: true, ..Adoption::default() };
        Ok(adoption.stored.newest().is_some_and(was_ours).then_some(ReleaseState::Adoptable(adoption)))
    }

    /// The original controller kept every release's records in its own namespace. `None` if there are none for us.
    pub(super) async fn left_by_original(&mut self) -> Result<Option<ReleaseState>, Error> {
        let (package, name) = (self.package, self.package.name_any());
        if package.spec.adopt || self.release_name().ok().as_ref() != Some(&name) {
            return Ok(None);
        }
        // That list may lag, which only a Package that has never had a status can risk.
        if package.status.is_none() && !self.namesakes().await?.iter().any(|it| it.namespace == SYSTEM_NAMESPACE) {
            return Ok(None);
        }
        let stored = History::read(self.cluster, SYSTEM_NAMESPACE, &name).await?;
        let Some(newest) = stored.newest().filter(|newest| newest.owner().is_none()) else { return Ok(None) };
        let namespace = newest.content(self.cluster).await?.namespace.clone();
        if !is_dns_label(&namespace) {
            return Err(newest.unreadable().into());
        }
        // Helm itself never keeps a record outside the release's namespace, so those are the original's.
        let in_place = namespace == SYSTEM_NAMESPACE;
        let owner = if !package.has_installed() && (in_place || stored.revisions.iter().any(Revision::was_deployed)) {
            Some("a Package of the same name that the original controller installed".into())
        } else if in_place {
            None
        } else {
            History::read(self.cluster, &namespace, &name).await?.other_owner(&package.as_owner())
        };
        if let Some(owner) = owner {
            return Ok((!in_place).then_some(ReleaseState::Foreign(Conflict::Owned { namespace, owner })));
        }
        let status = package.status.clone().unwrap_or_default();
        let is_known = status.state == Some(State::Installed) && status.current_version == status.source.version;
        let namespace = self.cluster.get::<PartialObjectMeta<Namespace>>("", &namespace).await?.map(|_| namespace);
        Ok(Some(ReleaseState::Adoptable(Adoption {
            stored,
            namespace,
            digest: is_known.then_some(status.source.digest),
            ..Adoption::default()
        })))
    }
}
