//! One revision of a release, as far as the labels of its record tell.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_core::{Cluster, ClusterError};

use super::{
    content::Content,
    labels::{
        ADOPTING_LABEL, CHART_LABEL, GENERATION_LABEL, INTEGERS_LABEL, Labels, Mark, NAME_LABEL, NAMESPACE_LABEL,
        OBJECTS_LABEL, PACKAGE_LABEL, PATCHES_LABEL, ReleaseOwner, STATUS_LABEL, UID_LABEL, VERSION_LABEL,
        digest_label, integers_digest, short,
    },
    status::Status,
};
use crate::patches::{self, Patch};

#[derive(Debug, thiserror::Error)]
#[error("getting helm release {release}")]
pub struct ReleaseError {
    release: String,
    pub source: RecordError,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    /// The cause is left out, as it could quote the release's values.
    #[error("Secret {0} is not a readable release record")]
    Unreadable(String),
    #[error("the release changed while it was being read")]
    Changed,
    #[error("packing the record")]
    Packing(#[from] std::io::Error),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

impl ReleaseError {
    pub fn new(release: &str, source: impl Into<RecordError>) -> Self {
        Self { release: release.into(), source: source.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Revision {
    pub(super) record: PartialObjectMeta<Secret>,
    pub(super) content: Arc<OnceLock<Arc<Content>>>,
}

impl From<PartialObjectMeta<Secret>> for Revision {
    fn from(record: PartialObjectMeta<Secret>) -> Self {
        Self { record, content: Arc::default() }
    }
}

impl Revision {
    pub fn label(&self, name: &str) -> &str {
        self.record.labels().get(name).map_or("", String::as_str)
    }

    /// The value of a label that podless set for this very revision.
    fn own_label(&self, name: &str) -> Option<&str> {
        self.label(name).strip_suffix(&format!(".v{}", self.number()))
    }

    pub fn release(&self) -> &str {
        self.label(NAME_LABEL)
    }

    pub fn number(&self) -> u64 {
        self.label(VERSION_LABEL).parse().unwrap_or_default()
    }

    pub fn status(&self) -> Status {
        Status::parse(self.label(STATUS_LABEL))
    }

    pub fn record_name(&self) -> String {
        self.record.name_any()
    }

    pub fn is_deployed(&self) -> bool {
        self.status() == Status::Deployed
    }

    pub fn was_deployed(&self) -> bool {
        matches!(self.status(), Status::Deployed | Status::Superseded)
    }

    /// Helm or podless is working on it, or was stopped while it did. Helm refuses to upgrade such a release.
    pub fn is_unfinished(&self) -> bool {
        self.status().is_pending() || self.status() == Status::Uninstalling
    }

    pub fn is(&self, mark: Mark) -> bool {
        let (label, value) = mark.on(self.number());
        self.label(&label) == value
    }

    /// Whether podless installed or upgraded to it.
    pub fn is_ours(&self) -> bool {
        self.own_label(CHART_LABEL).is_some() && !self.is(Mark::Restored) && !self.is(Mark::Adopted)
    }

    /// Whether someone ran Helm by hand to make it.
    pub fn is_by_hand(&self) -> bool {
        self.own_label(CHART_LABEL).is_none() && !self.is(Mark::Adopted) && !self.is(Mark::Restored)
    }

    pub fn is_being_adopted(&self) -> bool {
        !self.label(ADOPTING_LABEL).is_empty()
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.record.annotations().get(name).map(String::as_str)
    }

    pub fn created_at(&self) -> Timestamp {
        self.record.creation_timestamp().map(|time| time.0).unwrap_or_default()
    }

    /// The labels that Helm would copy to the next revision.
    pub fn inherited_labels(&self) -> Labels {
        let is_helms = |label: &str| {
            [NAME_LABEL, "owner", STATUS_LABEL, VERSION_LABEL, "createdAt", "modifiedAt"].contains(&label)
        };
        self.record.labels().clone().into_iter().filter(|(label, _)| !is_helms(label)).collect()
    }

    /// Whether a Job of this revision that is gone must have been deleted, and cannot have expired.
    pub fn holds_jobs(&self) -> bool {
        self.is(Mark::JobsHeld) && self.is(Mark::Unproven)
    }

    pub fn uid(&self) -> String {
        self.record.uid().unwrap_or_default()
    }

    pub fn has_chart(&self, digest: &str) -> bool {
        self.own_label(CHART_LABEL) == Some(&short(digest))
    }

    /// Whether it was made with these patches, and no others.
    pub fn has_patches(&self, patches: &[Patch]) -> bool {
        self.own_label(PATCHES_LABEL) == patches::digest(patches).as_deref().map(short).as_deref()
    }

    /// Whether its chart got the values at these paths as integers, and no others.
    pub fn has_integers(&self, paths: &[String]) -> bool {
        self.own_label(INTEGERS_LABEL) == integers_digest(paths).as_deref().map(short).as_deref()
    }

    /// The generation of the Package that it was made for.
    pub fn generation(&self) -> Option<i64> {
        self.own_label(GENERATION_LABEL)?.parse().ok()
    }

    /// The namespace, name and UID of the Package that it belongs to.
    pub fn owner(&self) -> Option<[&str; 3]> {
        let name = self.record.labels().get(PACKAGE_LABEL).map_or(self.release(), String::as_str);
        Some([self.label(NAMESPACE_LABEL), name, self.label(UID_LABEL)]).filter(|[.., uid]| !uid.is_empty())
    }

    /// By the API server's clock. Helm's own `modifiedAt` label is copied from the revision before.
    pub fn written_at(&self) -> Timestamp {
        let times = self.record.managed_fields().iter().filter_map(|entry| entry.time.clone());
        times.chain(self.record.creation_timestamp()).map(|time| time.0).max().unwrap_or_default()
    }

    /// The labels that make this a Package's revision. `digest` is the chart's digest, if it is known.
    pub fn adoption_labels(&self, owner: &ReleaseOwner<'_>, digest: Option<&str>) -> Labels {
        let mut labels = owner.labels();
        labels.extend([Mark::Adopted.on(self.number())]);
        labels.extend(owner.adopts.then(|| (ADOPTING_LABEL.into(), "true".into())));
        labels.extend(digest.map(|digest| digest_label(CHART_LABEL, digest, self.number())));
        labels.extend(digest.and(owner.integers_label(self.number())));
        labels
    }

    /// The label that says that this revision is what the chart of this digest renders.
    pub fn chart_label(&self, digest: &str) -> Labels {
        [digest_label(CHART_LABEL, digest, self.number())].into()
    }

    /// The labels for podless's own rollback to this revision, which has its chart, values and patches.
    pub fn rollback_labels(&self, owner: &ReleaseOwner<'_>, number: u64) -> Labels {
        let inherited = [Mark::Adopted, Mark::SecretValues].into_iter().filter(|mark| self.is(*mark));
        let mut labels = self.inherited_labels();
        labels.extend(owner.labels_for(number));
        labels.extend(inherited.chain([Mark::Restored]).map(|mark| mark.on(number)));
        for label in [CHART_LABEL, PATCHES_LABEL, INTEGERS_LABEL] {
            labels.extend(self.own_label(label).map(|digest| digest_label(label, digest, number)));
        }
        labels
    }

    /// For a plan: the labels count from here on, and nothing is written.
    pub fn assume_labels(&mut self, labels: Labels) {
        self.record.labels_mut().extend(labels);
    }

    pub async fn annotate(&mut self, cluster: &Cluster, name: &str, value: String) -> Result<(), ClusterError> {
        cluster.update(&mut self.record, |record| drop(record.annotations_mut().insert(name.into(), value))).await
    }

    pub async fn remove_annotation(&mut self, cluster: &Cluster, name: &str) -> Result<(), ClusterError> {
        cluster.update(&mut self.record, |record| drop(record.annotations_mut().remove(name))).await
    }

    /// Takes podless's labels off the record, so that the release is no Package's.
    pub async fn disown(&mut self, cluster: &Cluster) -> Result<(), ClusterError> {
        let is_helms = |label: &str| !label.starts_with("packages.eks.amazonaws.com/") || label == OBJECTS_LABEL;
        cluster.update(&mut self.record, |record| record.labels_mut().retain(|label, _| is_helms(label))).await
    }

    pub async fn add_labels(&mut self, cluster: &Cluster, labels: Labels) -> Result<(), ClusterError> {
        cluster.update(&mut self.record, |record| record.labels_mut().extend(labels)).await
    }

    /// Notes that the release has been seen as the Package asks for it, at this revision if `is_newest`.
    pub async fn confirm(&mut self, cluster: &Cluster, is_newest: bool) -> Result<(), ClusterError> {
        let is_over = |label: &str| label == ADOPTING_LABEL || is_newest && label == Mark::Unproven.on(0).0;
        cluster.update(&mut self.record, |record| record.labels_mut().retain(|label, _| !is_over(label))).await
    }
}
