use std::time::Duration;

use http::StatusCode;
use podless_core::ports::SecretError;
use podless_outbound::HttpError;

#[derive(Debug, thiserror::Error)]
pub enum Undelivered {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("its secret must hold {0}")]
    Content(&'static str),
    #[error("the set follows no Git source, so there is no commit to set a status on")]
    NoCommit,
    #[error("the source's URL is not of the form https://HOST/OWNER/REPOSITORY")]
    Repository,
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("it answered {status}")]
    Status { status: StatusCode, is_final: bool, wait: Option<Duration> },
}

impl Undelivered {
    /// Whether no later try of the same notification can succeed.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Status { is_final: true, .. } | Self::NoCommit)
    }

    /// How long the receiver has asked to be left alone.
    pub fn wait(&self) -> Option<Duration> {
        if let Self::Status { wait, .. } = self { *wait } else { None }
    }
}
