//! One revision of a release, as far as the labels of its record tell.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_core::{Cluster, ClusterError};

use super::labels::{
    ADOPTING_LABEL, CHART_LABEL, GENERATION_LABEL, Labels, Mark, NAME_LABEL, NAMESPACE_LABEL, PACKAGE_LABEL,
    PATCHES_LABEL, ReleaseOwner, STATUS_LABEL, UID_LABEL, digest_label, short,
};
use crate::patches::{self, Patch};

#[derive(Debug, thiserror::Error)]
#[error("getting helm release {release}")]
pub struct ReleaseError {
    release: String,
    source: RecordError,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    /// The cause is left out, as it could quote the release's values.
    #[error("Secret {0} is not a readable release record")]
    Unreadable(String),
    #[error("the release changed while it was being read")]
    Changed,
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

impl ReleaseError {
    pub fn new(release: &str, source: impl Into<RecordError>) -> Self {
        Self { release: release.into(), source: source.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Revision(pub(super) PartialObjectMeta<Secret>);

impl Revision {
    pub fn label(&self, name: &str) -> &str {
        self.0.labels().get(name).map_or("", String::as_str)
    }

    /// The value of a label that podless set for this very revision.
    fn own_label(&self, name: &str) -> Option<&str> {
        self.label(name).strip_suffix(&format!(".v{}", self.number()))
    }

    pub fn release(&self) -> &str {
        self.label(NAME_LABEL)
    }

    pub fn number(&self) -> u64 {
        self.label("version").parse().unwrap_or_default()
    }

    pub fn status(&self) -> &str {
        self.label(STATUS_LABEL)
    }

    pub fn record_name(&self) -> String {
        self.0.name_any()
    }

    pub fn is_deployed(&self) -> bool {
        self.status() == "deployed"
    }

    pub fn was_deployed(&self) -> bool {
        matches!(self.status(), "deployed" | "superseded")
    }

    /// A Helm call is working on it, or was stopped while it did. Helm refuses to upgrade such a release.
    pub fn is_unfinished(&self) -> bool {
        self.status().starts_with("pending-") || self.status() == "uninstalling"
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

    pub fn uid(&self) -> String {
        self.0.uid().unwrap_or_default()
    }

    pub fn has_chart(&self, digest: &str) -> bool {
        self.own_label(CHART_LABEL) == Some(&short(digest))
    }

    /// Whether it was made with these patches, and no others.
    pub fn has_patches(&self, patches: &[Patch]) -> bool {
        self.own_label(PATCHES_LABEL) == patches::digest(patches).as_deref().map(short).as_deref()
    }

    /// The generation of the Package that it was made for.
    pub fn generation(&self) -> Option<i64> {
        self.own_label(GENERATION_LABEL)?.parse().ok()
    }

    /// The namespace, name and UID of the Package that it belongs to.
    pub fn owner(&self) -> Option<[&str; 3]> {
        let name = self.0.labels().get(PACKAGE_LABEL).map_or(self.release(), String::as_str);
        Some([self.label(NAMESPACE_LABEL), name, self.label(UID_LABEL)]).filter(|[.., uid]| !uid.is_empty())
    }

    /// By the API server's clock. Helm's own `modifiedAt` label is copied from the revision before.
    pub fn written_at(&self) -> Timestamp {
        let times = self.0.managed_fields().iter().filter_map(|entry| entry.time.clone());
        times.chain(self.0.creation_timestamp()).map(|time| time.0).max().unwrap_or_default()
    }

    /// The labels that make this a Package's revision. `digest` is the chart's digest, if it is known.
    pub fn adoption_labels(&self, owner: &ReleaseOwner<'_>, digest: Option<&str>) -> Labels {
        let mut labels = owner.labels();
        labels.extend([Mark::Adopted.on(self.number())]);
        labels.extend(owner.adopts.then(|| (ADOPTING_LABEL.into(), "true".into())));
        labels.extend(digest.map(|digest| digest_label(CHART_LABEL, digest, self.number())));
        labels
    }

    /// The labels that tell that this is podless's own rollback to `original`, and so has its chart, values and patches.
    pub fn rollback_labels(&self, original: &Self) -> Labels {
        let inherited = [Mark::Adopted, Mark::SecretValues].into_iter().filter(|mark| original.is(*mark));
        let mut labels: Labels = inherited.chain([Mark::Restored]).map(|mark| mark.on(self.number())).collect();
        for label in [CHART_LABEL, PATCHES_LABEL] {
            labels.extend(original.own_label(label).map(|digest| digest_label(label, digest, self.number())));
        }
        labels
    }

    /// For a plan: the labels count from here on, and nothing is written.
    pub fn assume_labels(&mut self, labels: Labels) {
        self.0.labels_mut().extend(labels);
    }

    pub async fn add_labels(&mut self, cluster: &Cluster, labels: Labels) -> Result<(), ClusterError> {
        cluster.update(&mut self.0, |record| record.labels_mut().extend(labels)).await
    }

    /// Notes that the release has been seen as the Package asks for it, at this revision if `is_newest`.
    pub async fn confirm(&mut self, cluster: &Cluster, is_newest: bool) -> Result<(), ClusterError> {
        let is_over = |label: &str| label == ADOPTING_LABEL || is_newest && label == Mark::Unproven.on(0).0;
        cluster.update(&mut self.0, |record| record.labels_mut().retain(|label, _| !is_over(label))).await
    }
}
