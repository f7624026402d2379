//! What `chart`, `repository`, `version` and `manifests` amount to.

use std::path::PathBuf;

use podless_helm::registry::{Address, RegistryError};
use podless_sets::Origin;
use url::Url;

use crate::disk::Home;

/// It may hold credentials, and so has no `Debug`. An empty `version` is the newest stable one.
#[derive(Clone, PartialEq)]
pub enum Location {
    Registry {
        address: Address,
        version: String,
        digest: Option<String>,
    },
    Repository {
        url: String,
        name: String,
        version: String,
    },
    Url {
        url: Url,
        version: String,
    },
    /// A folder or an archive.
    Local {
        path: PathBuf,
        version: String,
    },
    /// The chart is named after the add-on.
    Manifests {
        path: PathBuf,
        addon: String,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    #[error("it needs `chart` or `manifests`")]
    NoChart,
    #[error("there is no folder {}; a chart from a repository needs `repository`", .0.display())]
    NoRepository(PathBuf),
    #[error("there is no folder or archive {}", .0.display())]
    Missing(PathBuf),
    #[error("`repository` goes with a chart's name, and not with an address or a path")]
    Both,
    #[error("`{0}` is not an oci:// or https:// address; percent-encode a password in it")]
    Scheme(&'static str),
    #[error("the address has the tag {0}, and `version` is {1}")]
    TwoVersions(String, String),
    #[error("a digest is sha256: and 64 hex digits")]
    Digest,
    #[error("`{0}` is empty")]
    Empty(&'static str),
    #[error("{0}")]
    Confined(String),
    #[error(transparent)]
    Address(#[from] RegistryError),
}

impl LocationError {
    /// Overrides may bring the rest.
    pub fn is_incomplete(&self) -> bool {
        matches!(self, Self::NoChart | Self::NoRepository(_))
    }
}

impl Location {
    pub fn of(origin: &Origin, addon: &str, home: Home<'_>) -> Result<Self, LocationError> {
        let beside = |written| home.beside(written).map_err(LocationError::Confined);
        let version = origin.version.clone().unwrap_or_default();
        let chart = match (origin.manifests.as_deref(), origin.chart.as_deref()) {
            (Some(""), _) => return Err(LocationError::Empty("manifests")),
            (Some(path), _) => return Ok(Self::Manifests { path: beside(path)?, addon: addon.into() }),
            (None, Some("")) => return Err(LocationError::Empty("chart")),
            (None, chart) => chart.ok_or(LocationError::NoChart)?,
        };
        match origin.repository.as_deref() {
            Some(_) if chart.contains("://") || chart.starts_with(['.', '/']) => Err(LocationError::Both),
            Some(base) if base.starts_with("oci://") => Self::registry(&format!("{base}/{chart}"), version),
            Some(url) => {
                web(url, "repository").map(|_| Self::Repository { url: url.into(), name: chart.into(), version })
            }
            None if chart.starts_with("oci://") => Self::registry(chart, version),
            None if chart.contains("://") => Ok(Self::Url { url: web(chart, "chart")?, version }),
            None => match beside(chart)? {
                path if path.exists() => Ok(Self::Local { path, version }),
                path if chart.starts_with(['.', '/']) => Err(LocationError::Missing(path)),
                path => Err(LocationError::NoRepository(path)),
            },
        }
    }

    /// `oci://HOST/REPOSITORY[:TAG][@DIGEST]`
    fn registry(text: &str, version: String) -> Result<Self, LocationError> {
        let (text, hex) = text.rsplit_once("@sha256:").map_or((text, None), |(text, hex)| (text, Some(hex)));
        if hex.is_some_and(|hex| hex.len() != 64 || !hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
        {
            return Err(LocationError::Digest);
        }
        let tagged = text.rsplit_once(':').filter(|(_, tag)| !tag.contains(['/', '@', '?']));
        let address = Address::parse(tagged.map_or(text, |(text, _)| text), "")?;
        let version = match tagged.map(|(_, tag)| tag.replace('_', "+")) {
            Some(tag) if !version.is_empty() && tag != version => return Err(LocationError::TwoVersions(tag, version)),
            tag => tag.unwrap_or(version),
        };
        Ok(Self::Registry { address, version, digest: hex.map(|hex| format!("sha256:{hex}")) })
    }
}

fn web(text: &str, field: &'static str) -> Result<Url, LocationError> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(LocationError::Scheme(field))
}
