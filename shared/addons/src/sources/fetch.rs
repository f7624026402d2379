//! Gets the chart at one location.

use podless_helm::chart::Chart;
use podless_sets::ChartSource;

use super::{
    folder,
    location::{Location, Remote},
    remote::{Failure, Remotes},
};
use crate::{
    charts::{Download, Error, Files, Metadata, Redacted, pack, range, read_chart},
    home::Home,
    tools::Tools,
};

pub enum Fetched {
    /// An earlier reading has found where the clusters pull it from.
    Known(ChartSource),
    New(Found),
}

pub struct Found {
    pub chart: Chart,
    pub metadata: Metadata,
    /// The address and the digest under which a function can pull it.
    pub public: Option<(String, String)>,
    /// What the cache may know it by.
    pub key: Option<String>,
}

pub struct Fetcher<'a> {
    pub tools: Tools<'a>,
    pub home: Home<'a>,
    pub remotes: Remotes<'a>,
}

impl Fetcher<'_> {
    /// `made` is the chart that was made of plain objects.
    pub async fn fetch(&self, location: &Location, made: &Files) -> Result<Fetched, Failure> {
        let local = |archive| Download { archive, public: None };
        Ok(Fetched::New(match location {
            Location::Remote(remote) => return self.fetch_remote(remote).await,
            Location::Local { path, version } => {
                expect(local(folder::pack(path, self.tools, self.home).await?), version, path.display().to_string())?
            }
            Location::Objects { .. } => read(local(pack(made).map_err(Error::from)?))?,
        }))
    }

    async fn fetch_remote(&self, remote: &Remote) -> Result<Fetched, Failure> {
        let pinned = self.remotes.pin(remote).await?;
        let key = pinned.key();
        if let Some(source) = key.as_ref().and_then(|key| self.tools.cache.source(key)) {
            return Ok(Fetched::Known(source));
        }
        let download = self.remotes.download(&pinned).await?;
        let found = match &pinned {
            Remote::Registry { address, version, digest: Some(digest) } => {
                expect(download, version, format!("{address}@{digest}"))
            }
            Remote::Url { url, version } => expect(download, version, Redacted(url).to_string()),
            _ => read(download),
        };
        Ok(Fetched::New(Found { key, ..found? }))
    }
}

fn read(Download { archive, public }: Download) -> Result<Found, Error> {
    let chart = read_chart(archive)?;
    if chart.metadata.is_empty() {
        return Err(Error::NoMetadata);
    }
    Ok(Found { metadata: Metadata::of(&chart)?, chart, public, key: None })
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
