//! What the fields of an origin amount to.

use std::{collections::BTreeMap, path::PathBuf};

use podless_helm::registry::{Address, RegistryError};
use podless_sets::{Kustomization, Origin, variables};
use url::Url;

use crate::home::Home;

/// It may hold credentials, and so has no `Debug`. An empty `version` is the newest stable one.
#[derive(Clone, PartialEq)]
pub enum Location {
    Remote(Remote),
    /// A folder or an archive.
    Local {
        path: PathBuf,
        version: String,
    },
    /// The chart that is made of them is named after the add-on.
    Objects {
        inputs: Vec<Input>,
        addon: String,
    },
}

#[derive(Clone, PartialEq)]
pub enum Remote {
    Registry { address: Address, version: String, digest: Option<String> },
    Repository { url: String, name: String, version: String },
    Url { url: Url, version: String },
}

/// Where plain objects come from.
#[derive(Clone, PartialEq)]
pub enum Input {
    Path(PathBuf),
    Url(Url),
    Kustomize(Overlay),
}

#[derive(Clone, PartialEq)]
pub struct Overlay {
    pub folder: PathBuf,
    pub kustomization: Kustomization,
    pub substitute: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    #[error("it needs `chart`, `manifests` or `kustomize`")]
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
    #[error("a variable may stand in a path, but not in an address or a chart's name; use `overrides`")]
    Variable,
    #[error("`kustomize` takes a folder, and no address; copy the remote base into the repository")]
    RemoteBase,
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
        let objects = |inputs| Self::Objects { inputs, addon: addon.into() };
        let input = |written| match written {
            "" => Err(LocationError::Empty("manifests")),
            _ if written.contains("://") => web(written, "manifests").map(Input::Url),
            _ => beside(written).map(Input::Path),
        };
        let chart = match (&origin.manifests, origin.kustomize.as_deref(), origin.chart.as_deref()) {
            (Some(paths), ..) => return paths.all().iter().map(|it| input(it)).collect::<Result<_, _>>().map(objects),
            (_, Some(""), _) => return Err(LocationError::Empty("kustomize")),
            (_, Some(folder), _) if folder.contains("://") => return Err(LocationError::RemoteBase),
            (_, Some(folder), _) => {
                let (kustomization, substitute) = (origin.kustomization.clone(), origin.substitute.clone());
                return Ok(objects(vec![Input::Kustomize(Overlay {
                    folder: beside(folder)?,
                    kustomization,
                    substitute,
                })]));
            }
            (.., Some("")) => return Err(LocationError::Empty("chart")),
            (.., chart) => chart.ok_or(LocationError::NoChart)?,
        };
        match origin.repository.as_deref() {
            Some(_) if chart.contains("://") || chart.starts_with(['.', '/']) => Err(LocationError::Both),
            Some(repository) => Remote::in_repository(repository, chart, version).map(Self::Remote),
            None if chart.starts_with("oci://") => Remote::registry(chart, version).map(Self::Remote),
            None if chart.contains("://") => Ok(Self::Remote(Remote::Url { url: web(chart, "chart")?, version })),
            None => match beside(chart)? {
                path if path.exists() => Ok(Self::Local { path, version }),
                path if chart.starts_with(['.', '/']) => Err(LocationError::Missing(path)),
                path => Err(LocationError::NoRepository(path)),
            },
        }
    }

    /// Only files can be listed, so only a path can be frozen for every value of a variable.
    pub fn check_variables(origin: &Origin) -> Result<(), LocationError> {
        let is_remote = |path: &String| origin.repository.is_some() || path.contains("://");
        let has_variable = origin.paths().any(|path| is_remote(path) && variables(path).next().is_some());
        if has_variable { Err(LocationError::Variable) } else { Ok(()) }
    }
}

impl Remote {
    pub fn in_repository(repository: &str, name: &str, version: String) -> Result<Self, LocationError> {
        if repository.starts_with("oci://") {
            return Self::registry(&format!("{repository}/{name}"), version);
        }
        web(repository, "repository").map(|_| Self::Repository { url: repository.into(), name: name.into(), version })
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
