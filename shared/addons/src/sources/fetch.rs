//! Gets the chart at one location.

use std::{collections::BTreeMap, path::Path};

use podless_core::util::text::describe;
use podless_helm::{
    chart::Chart,
    registry::{Address, LAYER_LIMIT, RegistryError},
};
use tokio::sync::OnceCell;

use super::location::Location;
use crate::{
    charts::{Client, Download, Error, Files, Metadata, Packer, Redacted, Repository, pack, range, read_chart},
    disk,
};

pub struct Found {
    pub chart: Chart,
    pub metadata: Metadata,
    /// The address and the digest under which a function can pull it.
    pub public: Option<(String, String)>,
}

/// Several add-ons may share one.
#[derive(Clone)]
pub struct Failure {
    pub message: String,
    /// The field to point to.
    pub field: &'static str,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let is_version = matches!(error, Error::NoVersion { .. } | Error::Range(_) | Error::LooseTag(_));
        Self { message: describe(&error), field: if is_version { "version" } else { "chart" } }
    }
}

pub struct Fetcher<'a> {
    client: &'a Client,
    helm: &'a Path,
    /// The set's.
    file: &'a Path,
    /// Each index is read once.
    repositories: BTreeMap<&'a str, OnceCell<Result<Repository, Failure>>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(client: &'a Client, helm: &'a Path, file: &'a Path, all: impl Iterator<Item = &'a Location>) -> Self {
        let repositories = all.filter_map(|location| match location {
            Location::Repository { url, .. } => Some((url.as_str(), OnceCell::new())),
            _ => None,
        });
        Self { client, helm, file, repositories: repositories.collect() }
    }

    /// `made` is the chart that was made of manifests.
    pub async fn fetch(&self, location: &Location, made: &Files) -> Result<Found, Failure> {
        let client = self.client;
        let found = match location {
            Location::Registry { address, version, digest: None } => read(self.pull(address, version).await?),
            Location::Registry { address, version, digest: Some(digest) } => {
                expect(Download::from_registry(address, digest, client).await?, version, format!("{address}@{digest}"))
            }
            Location::Repository { url, name, version } => {
                let repository = self.repository(url).await?;
                read(repository.download(name, repository.choose(name, version)?, client).await?)
            }
            Location::Url { url, version } => {
                expect(Download::from_url(url.clone(), None, client).await?, version, Redacted(url).to_string())
            }
            Location::Local { path, version } => {
                expect(Download { archive: self.pack(path).await?, public: None }, version, path.display().to_string())
            }
            Location::Manifests { .. } => read(Download { archive: pack(made).map_err(Error::from)?, public: None }),
        };
        Ok(found?)
    }

    async fn repository(&self, url: &str) -> Result<&Repository, Failure> {
        let open = || async {
            let opened = Repository::open(url, self.client).await;
            opened.map_err(|error| Failure { field: "repository", ..error.into() })
        };
        self.repositories[url].get_or_init(open).await.as_ref().map_err(Failure::clone)
    }

    /// As for Helm, what reads as one version is a tag, and only a range needs the list.
    async fn pull(&self, address: &Address, wanted: &str) -> Result<Download, Error> {
        let is_tag = range::version(wanted).is_some();
        if is_tag {
            match Download::from_registry(address, wanted, self.client).await {
                Err(error) if is_absent(&error) => {}
                pulled => return pulled,
            }
        }
        let tags: Vec<_> = self.client.tags(address).await?.iter().map(|tag| tag.replace('_', "+")).collect();
        let tags: Vec<_> = tags.iter().map(String::as_str).collect();
        let lacking = || range::lacking(address.to_string(), wanted, &tags);
        if is_tag {
            return Err(lacking());
        }
        let mut strict = tags.clone();
        strict.retain(|tag| *tag == wanted || semver::Version::parse(tag).is_ok());
        match range::choose(&strict, wanted)? {
            Some(tag) => Download::from_registry(address, tag, self.client).await,
            None => Err(range::choose(&tags, wanted)?.map_or_else(lacking, |loose| Error::LooseTag(loose.into()))),
        }
    }

    async fn pack(&self, path: &Path) -> Result<Vec<u8>, Error> {
        let (helm, file, path) = (self.helm.to_owned(), self.file.to_owned(), std::path::absolute(path)?);
        let packed = tokio::task::spawn_blocking(move || {
            let packer = Packer { helm: &helm, list: &file, key: None };
            if path.is_dir() {
                return packer.pack(&path);
            }
            let archive = disk::read(std::fs::File::open(&path)?, LAYER_LIMIT).map_err(std::io::Error::other)?;
            packer.repack(&path, &archive)
        });
        packed.await.map_err(std::io::Error::other)?
    }
}

fn is_absent(error: &Error) -> bool {
    let Error::Registry(RegistryError::Pull { source, .. }) = error else { return false };
    matches!(**source, RegistryError::Answer { what: "manifest", status: http::StatusCode::NOT_FOUND })
}

fn read(Download { archive, public }: Download) -> Result<Found, Error> {
    let chart = read_chart(archive)?;
    if chart.metadata.is_empty() {
        return Err(Error::NoMetadata);
    }
    Ok(Found { metadata: Metadata::of(&chart)?, chart, public })
}

/// For a place that has only one version.
fn expect(download: Download, wanted: &str, place: String) -> Result<Found, Error> {
    let found = read(download)?;
    let versions = [found.metadata.version.as_str()];
    if !wanted.is_empty() && range::choose(&versions, wanted)?.is_none() {
        return Err(range::lacking(place, wanted, &versions));
    }
    Ok(found)
}
