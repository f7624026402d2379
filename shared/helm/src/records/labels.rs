//! The labels that Helm and podless put on a release record. Their names and values are a stored format.

use std::collections::BTreeMap;

use podless_core::util::digest_of;

use crate::patches::{self, Patch};

/// Helm's label for the release's name.
pub const NAME_LABEL: &str = "name";
pub const STATUS_LABEL: &str = "status";
pub const VERSION_LABEL: &str = "version";
pub const UID_LABEL: &str = "packages.eks.amazonaws.com/package-uid";
pub const NAMESPACE_LABEL: &str = "packages.eks.amazonaws.com/package-namespace";
pub const PACKAGE_LABEL: &str = "packages.eks.amazonaws.com/package-name";
/// Helm copies labels to later revisions, so the values of the next four labels end in the revision that they were meant for.
pub const CHART_LABEL: &str = "packages.eks.amazonaws.com/chart";
pub const PATCHES_LABEL: &str = "packages.eks.amazonaws.com/patches";
pub const INTEGERS_LABEL: &str = "packages.eks.amazonaws.com/integers";
pub const GENERATION_LABEL: &str = "packages.eks.amazonaws.com/generation";

/// Helm copies this label to later revisions, and it stays until the adoption has succeeded.
pub const ADOPTING_LABEL: &str = "packages.eks.amazonaws.com/adopting";
/// Where objects that name no namespace are, in a release that the original controller installed.
pub const OBJECTS_LABEL: &str = "packages.eks.amazonaws.com/objects-namespace";

pub type Labels = BTreeMap<String, String>;

/// What podless knows of one revision. Each is a label whose value is that revision, since Helm copies labels on.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// It was there before the Package took the release over.
    Adopted,
    /// podless made it as an install, and not as an upgrade.
    Install,
    /// podless made it by rolling back.
    Restored,
    /// Its workloads were to be waited for, and have not been seen ready.
    Unproven,
    /// None of its Jobs can expire while it is unproven.
    JobsHeld,
    /// Some of its values came from a Secret.
    SecretValues,
    /// It has passed the chart's tests.
    Tested,
}

impl Mark {
    pub fn on(self, revision: u64) -> (String, String) {
        let name = match self {
            Self::Adopted => "adopted",
            Self::Install => "install",
            Self::Restored => "restored",
            Self::Unproven => "unproven",
            Self::JobsHeld => "jobs-held",
            Self::SecretValues => "secret-values",
            Self::Tested => "tested",
        };
        (format!("packages.eks.amazonaws.com/{name}"), format!("v{revision}"))
    }
}

/// The object that a release is made for. Only that object repairs, upgrades or uninstalls the release.
pub struct ReleaseOwner<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    /// The name that it gives the release.
    pub release: &'a str,
    /// One of its own labels that the records carry too.
    pub inherited: Option<(&'a str, &'a str)>,
    pub patches: &'a [Patch],
    /// The paths of the values that its chart gets as integers.
    pub integers: &'a [String],
    /// Whether it may take over a release that exists.
    pub adopts: bool,
}

impl ReleaseOwner<'_> {
    /// The labels that name it on a record.
    pub fn labels(&self) -> Labels {
        let name: String = self.name.chars().take(63).collect();
        let name = name.trim_end_matches(['-', '.']);
        let labels = [(UID_LABEL, self.uid), (NAMESPACE_LABEL, self.namespace), (PACKAGE_LABEL, name)];
        labels.into_iter().chain(self.inherited).map(|(label, value)| (label.into(), value.into())).collect()
    }

    /// The labels that say that it has made this revision, at its present generation.
    pub(super) fn labels_for(&self, revision: u64) -> Labels {
        let mut labels = self.labels();
        labels.insert(GENERATION_LABEL.into(), format!("{}.v{revision}", self.generation));
        labels
    }

    /// The label that says that this revision was made with its patches. `None` if it has no patches.
    pub fn patches_label(&self, revision: u64) -> Option<(String, String)> {
        patches::digest(self.patches).map(|digest| digest_label(PATCHES_LABEL, &digest, revision))
    }

    /// The stored values do not tell an integer from a float, so this label does. `None` if it has no integers.
    pub(super) fn integers_label(&self, revision: u64) -> Option<(String, String)> {
        integers_digest(self.integers).map(|digest| digest_label(INTEGERS_LABEL, &digest, revision))
    }
}

pub(super) fn integers_digest(paths: &[String]) -> Option<String> {
    (!paths.is_empty()).then(|| digest_of(paths.join("\n").as_bytes()))
}

pub fn digest_label(label: &str, digest: &str, revision: u64) -> (String, String) {
    (label.into(), format!("{}.v{revision}", short(digest)))
}

/// A label's value has 63 characters at most.
pub fn short(digest: &str) -> String {
    digest.trim_start_matches("sha256:").chars().take(40).collect()
}
