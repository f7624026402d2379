use std::time::Duration;

use podless_core::util::guard::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("{0}")]
    Transport(String),
    #[error("the reply is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the reply cannot be saved")]
    Saving(#[source] std::io::Error),
    #[error("the redirects lead nowhere")]
    Redirects,
    #[error("a part of the path is empty, `.` or `..`")]
    Segment,
    #[error("the credentials hold characters that a header cannot carry")]
    Credentials,
    #[error("the CA holds no PEM certificate")]
    Authority,
    #[error("the registry's token service {0}")]
    Token(String),
}
