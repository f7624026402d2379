use std::{io, path::PathBuf};

use http::StatusCode;
use oci_client::errors::OciDistributionError;
use podless_core::util::yaml::YamlError;
use podless_helm::{chart::ChartError, registry::RegistryError};
use podless_outbound::HttpError;

const SLIM: &str = "take large files out of it, or list them in .helmignore";

/// Why a chart cannot be found, packed or pushed. No URL in it has credentials or a query.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Chart(#[from] ChartError),

    #[error("reading {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("reading {}: it is not UTF-8 text; save it as UTF-8", .0.display())]
    NotText(PathBuf),
    #[error("reading {}: {cause}", path.display())]
    Config { path: PathBuf, cause: String },

    #[error("there is no {}", .0.display())]
    Missing(PathBuf),
    #[error("cannot run {}; install Helm, or name it with --helm", helm.display())]
    NoHelm { helm: PathBuf, source: io::Error },
    #[error("helm package: {0}")]
    Package(String),
    #[error(
        "{} holds a private key, which would be published inside the chart; move it out of the chart's folder, or \
         list it in .helmignore",
        .0.display()
    )]
    PrivateKey(PathBuf),
    #[error("{}: {}", .0.display(), crate::documents::ENCRYPTED)]
    Encrypted(PathBuf),
    #[error("its dependency {name}")]
    Dependency { name: String, source: Box<Self> },
    /// Why a dependency cannot be found, in words.
    #[error("{0}")]
    NoDependency(String),
    #[error("it has no Chart.yaml")]
    NoMetadata,
    #[error("reading its Chart.yaml")]
    Metadata(#[source] YamlError),
    #[error("it has {} MiB, and podless pulls at most {} MiB; {SLIM}", size.div_ceil(1 << 20), limit >> 20)]
    TooLargeToPull { size: usize, limit: usize },
    #[error("its own files have {} KiB packed, and Helm can store a release of {} KiB; {SLIM}", size >> 10, limit >> 10)]
    TooLargeToInstall { size: usize, limit: usize },
    #[error("it has more than {} MiB packed, which is all that the table keeps; {SLIM}, or name a `mirror`", .0 >> 20)]
    TooLargeToStore(usize),

    #[error("the repository is not a URL; percent-encode a password in it")]
    Url(#[source] url::ParseError),
    #[error("fetching {url}")]
    Fetch { url: String, source: RegistryError },
    #[error("{url} answered {status}{}", advice(*status))]
    Answer { url: String, status: StatusCode },
    #[error("reading {url}")]
    Index { url: String, source: YamlError },
    #[error("{index} has no chart {name}")]
    NoChart { index: String, name: String },
    #[error("{place} has no version {wanted} of it; it has {has}")]
    NoVersion { place: String, wanted: String, has: String },
    #[error("as for Helm, a range sees only tags such as 1.2.3; write `version: {0}`")]
    LooseTag(String),
    #[error("{0:?} is not a version, or a range such as ^1.2")]
    Range(String),
    #[error("the repository gives no URL for it")]
    NoArchive,
    #[error("the repository's URL for it is malformed")]
    ArchiveUrl(#[source] url::ParseError),
    #[error("{0} does not match the digest in the index")]
    Mismatch(String),

    #[error("{0:?} cannot be a tag")]
    Tag(String),
    #[error("listing the tags of {address}")]
    Tags { address: String, source: RegistryError },
    #[error("looking for {tag} before pushing to {address}")]
    Look { address: String, tag: String, source: RegistryError },
    #[error("{0} is published already, with other files")]
    Taken(String),
    #[error(
        "pushing to {0}: its tags are immutable, and one had to move, as a bundle's -latest does; make the repository \
         mutable, or exempt that tag"
    )]
    Immutable(String),
    #[error("pushing to {address}")]
    Push { address: String, source: Box<OciDistributionError> },
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => "; give its login to `helm repo add --username`, or put it into the repository's URL",
        _ => "",
    }
}
