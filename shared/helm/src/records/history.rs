//! The revisions of one release, as far as the labels of their records tell.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_core::{
    ClusterError, Owner, Watch,
    cluster::{Freshness, Reader},
};

use super::{
    labels::{CHART_LABEL, Labels, Mark, NAME_LABEL, ReleaseOwner, UID_LABEL, digest_label},
    revision::{ReleaseError, Revision},
    status::Status,
};

const RECORD_PREFIX: &str = "sh.helm.release.v1.";

/// The revisions of one release, oldest first. There are none if it does not exist.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub namespace: String,
    pub release: String,
    pub revisions: Vec<Revision>,
}

impl History {
    pub fn new(namespace: &str, release: &str, records: Vec<PartialObjectMeta<Secret>>) -> Self {
        let mut revisions: Vec<_> = records.into_iter().map(Revision::from).collect();
        revisions.sort_by_key(Revision::number);
        Self { namespace: namespace.into(), release: release.into(), revisions }
    }

    pub async fn read(cluster: &Reader, namespace: &str, release: &str) -> Result<Self, ReleaseError> {
        let records = cluster.list_owned(namespace, Owner::new(NAME_LABEL, release)).await;
        Ok(Self::new(namespace, release, records.map_err(|error| ReleaseError::new(release, error))?))
    }

    /// The releases of this name, in every namespace. One that is newer than the API server's cache is missed.
    pub async fn named(cluster: &Reader, release: &str) -> Result<Vec<Self>, ReleaseError> {
        let found = Self::search(cluster, "", &[("owner", "helm"), (NAME_LABEL, release)], Freshness::Cached).await;
        found.map_err(|error| ReleaseError::new(release, error))
    }

    /// The release that carries this owner's UID, wherever it is.
    pub async fn of(cluster: &Reader, owner: &ReleaseOwner<'_>) -> Result<Option<Self>, ReleaseError> {
        let found = Self::search(cluster, "", &[(UID_LABEL, owner.uid)], Freshness::Latest).await;
        Ok(found.map_err(|error| ReleaseError::new(owner.release, error))?.into_iter().next())
    }

    /// Every release with records in this namespace, or in any if it is empty.
    pub async fn all(cluster: &Reader, namespace: &str) -> Result<Vec<Self>, ClusterError> {
        Self::search(cluster, namespace, &[("owner", "helm")], Freshness::Latest).await
    }

    /// The releases in any namespace whose records have this label.
    pub async fn labelled(cluster: &Reader, label: &str, value: &str) -> Result<Vec<Self>, ClusterError> {
        Self::search(cluster, "", &[("owner", "helm"), (label, value)], Freshness::Latest).await
    }

    async fn search(
        cluster: &Reader,
        namespace: &str,
        labels: &[(&str, &str)],
        age: Freshness<'_>,
    ) -> Result<Vec<Self>, ClusterError> {
        let mut releases = BTreeMap::<_, Vec<_>>::new();
        for record in cluster.list_labelled::<PartialObjectMeta<Secret>>(namespace, labels, age).await? {
            let release = record.labels().get(NAME_LABEL).cloned().unwrap_or_default();
            releases.entry((record.namespace().unwrap_or_default(), release)).or_default().push(record);
        }
        Ok(releases.into_iter().map(|((namespace, name), records)| Self::new(&namespace, &name, records)).collect())
    }

    pub fn newest(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    /// Who owns the release, if it exists and is not this owner's.
    pub fn other_owner(&self, owner: &ReleaseOwner<'_>) -> Option<String> {
        match self.newest()?.owner() {
            None => Some("no Package".into()),
            Some([.., uid]) if uid == owner.uid => None,
            Some([namespace, name, uid]) => Some(format!("Package {namespace}/{name} with UID {uid}")),
        }
    }

    /// Whether the next revision must be an install, so that the install hooks run.
    pub fn needs_install(&self) -> bool {
        let is_gone = |newest: &Revision| {
            newest.status() == Status::Uninstalled || newest.is(Mark::Install) && !newest.was_deployed()
        };
        !self.revisions.iter().any(Revision::was_deployed) || self.newest().is_some_and(is_gone)
    }

    pub fn next_number(&self) -> u64 {
        self.newest().map_or(0, Revision::number).saturating_add(1)
    }

    /// The labels of the next install or upgrade, to the chart of this digest.
    pub fn next_labels(&self, owner: &ReleaseOwner<'_>, digest: &str, marks: impl Iterator<Item = Mark>) -> Labels {
        let number = self.next_number();
        let mut labels = self.newest().map(Revision::inherited_labels).unwrap_or_default();
        labels.extend(owner.labels_for(number));
        labels.extend(marks.map(|mark| mark.on(number)));
        labels.extend([digest_label(CHART_LABEL, digest, number)]);
        labels.extend(owner.patches_label(number).into_iter().chain(owner.integers_label(number)));
        labels
    }
}

/// How release records are told from other Secrets, and grouped by release.
pub fn watch() -> Watch {
    Watch::input::<Secret>()
        .labelled("owner", "helm")
        .owned_by_label(NAME_LABEL)
        .names_start_with(&[RECORD_PREFIX])
        .unpublished()
}

pub(super) fn record_name(release: &str, revision: u64) -> String {
    format!("{RECORD_PREFIX}{release}.v{revision}")
}

pub fn release_of_record(secret: &str) -> Option<&str> {
    Some(secret.strip_prefix(RECORD_PREFIX)?.rsplit_once(".v")?.0)
}
