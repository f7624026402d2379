//! The errors that exit with 2, as the parser's own do.

use podless_fleet::{
    clusters::{FileError, InvalidCluster},
    reconcilers::ChoiceError,
};

/// A mistake in the arguments that only shows once they are put together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(pub String);

/// A wrong choice of reconcilers or roles counts too, even when it was made in a file of clusters.
pub fn is_bad_usage(error: &anyhow::Error) -> bool {
    error.is::<BadUsage>()
        || error.is::<ChoiceError>()
        || matches!(error.downcast_ref(), Some(FileError::Cluster { source: InvalidCluster::Choice(_), .. }))
}
