//! What keeps an attempt from going on.

use podless_core::{ClusterError, ObjectRef};
use podless_helm::{
    manifest::ObjectError,
    records::{RECORD_LIMIT, RecordError, ReleaseError},
};

use crate::gitops::Manager;

/// A call failed. An attempt that has begun stays pending, and resumes at the next try.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Object(#[from] ObjectError),
}

impl From<ReleaseError> for Error {
    fn from(error: ReleaseError) -> Self {
        error.source.into()
    }
}

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        ObjectError::from(error).into()
    }
}

impl Error {
    /// The API server's own words may quote the release's values.
    pub fn cluster(&self) -> Option<&ClusterError> {
        match self {
            Self::Record(RecordError::Cluster(error)) | Self::Object(ObjectError::Cluster(error)) => Some(error),
            _ => None,
        }
    }
}

/// Why an attempt must not begin. It is known before the first write, so the cluster stays as it is.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{1} not set")]
    Incomplete(ObjectRef, &'static str),
    #[error("the chart renders it twice")]
    Repeated(ObjectRef),
    #[error("the cluster does not serve this kind in {api_version}")]
    NotServed { object: ObjectRef, api_version: String },
    #[error("it belongs to release {release}")]
    OtherRelease { object: ObjectRef, release: String },
    #[error("it exists, and no Helm release owns it; to take it over, set adopt: true")]
    Unowned(ObjectRef),
    #[error("{manager}")]
    Managed { object: ObjectRef, manager: Manager },
    #[error("{source}")]
    Immutable { object: ObjectRef, source: ClusterError, holds_data: bool },
    #[error("the new CRD lacks what is in use: {used}")]
    CrdInUse { object: ObjectRef, used: String },
    #[error("the release's record would have {} KiB, and a Secret holds {} KiB", .0 >> 10, RECORD_LIMIT >> 10)]
    TooLarge(usize),
}

impl Refusal {
    /// The object that it is about. Its message does not name that, since a name may hold a secret value.
    pub fn object(&self) -> Option<&ObjectRef> {
        match self {
            Self::Incomplete(object, _)
            | Self::Repeated(object)
            | Self::NotServed { object, .. }
            | Self::OtherRelease { object, .. }
            | Self::Unowned(object)
            | Self::Managed { object, .. }
            | Self::Immutable { object, .. }
            | Self::CrdInUse { object, .. } => Some(object),
            Self::TooLarge(_) => None,
        }
    }
}
