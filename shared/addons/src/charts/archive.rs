//! The files of a chart's archive.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    path::PathBuf,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use podless_core::util::{digest_of, text::decode_lossy, yaml};
use podless_helm::{chart::Chart, registry::LAYER_LIMIT};
use serde::Deserialize;

use super::error::Error;

/// Helm's own limit for a whole chart.
pub const UNPACKED_LIMIT: u64 = 100 << 20;
/// Helm keeps a release gzipped and in base64, in a Secret of at most 1 MiB.
const RELEASE_LIMIT: usize = 768 << 10;

/// By path, which starts with the chart's name.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// What `Chart.yaml` calls a chart.
#[derive(Deserialize)]
pub struct Metadata {
    #[serde(default)]
    pub name: String,
    pub version: String,
}

impl Metadata {
    pub fn of(chart: &Chart) -> Result<Self, Error> {
        yaml::parse_lenient(&decode_lossy(&chart.metadata)).map_err(Error::Metadata)
    }
}

pub fn unpack(archive: &[u8]) -> io::Result<Files> {
    Ok(entries(archive)?.into_iter().collect())
}

/// For what `helm package` has made. It writes two versions of a subchart into one folder, one after the other, so that
/// only one would be installed. Here each gets a folder of its own.
pub fn unpack_packaged(archive: &[u8]) -> Result<Files, Error> {
    let (entries, mut files, mut versions) = (entries(archive)?, Files::new(), BTreeMap::new());
    for (path, content) in &entries {
        if path.ends_with("Chart.yaml") && entries.iter().filter(|(other, _)| other == path).count() > 1 {
            let Metadata { version, .. } = yaml::parse_lenient(&decode_lossy(content)).map_err(Error::Metadata)?;
            versions.insert(path.parent().unwrap_or(path), version);
        }
        let (mut written, mut moved) = (PathBuf::new(), PathBuf::new());
        for part in path {
            written.push(part);
            match versions.get(written.as_path()) {
                Some(version) => moved.push(format!("{}-{version}", part.display())),
                None => moved.push(part),
            }
        }
        files.insert(moved, content.clone());
    }
    Ok(files)
}

fn entries(archive: &[u8]) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(GzDecoder::new(archive).take(UNPACKED_LIMIT)).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        if entry.header().entry_type().is_file() {
            entry.read_to_end(&mut content)?;
            files.push((entry.path()?.into_owned(), content));
        }
    }
    Ok(files)
}

/// Without times, since the same files must give the same digest. Otherwise every new bundle would upgrade every release.
pub fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut packed = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(0);
        packed.append_data(&mut header, path, &**content)?;
    }
    packed.into_inner()?.finish()
}

/// Whether two archives differ only in how they were packed.
pub fn has_same_files(one: &[u8], other: &[u8]) -> io::Result<bool> {
    Ok(digest_of(one) == digest_of(other) || unpack(one)? == unpack(other)?)
}

/// Refuses a chart that is too large ever to be installed.
pub fn read_chart(archive: Vec<u8>) -> Result<Chart, Error> {
    if archive.len() > LAYER_LIMIT {
        return Err(Error::TooLargeToPull { size: archive.len(), limit: LAYER_LIMIT });
    }
    let chart = Chart::read(archive)?;
    // The record of plain manifests holds none of the chart's files, and was weighed when they were read.
    if chart.archive.len() > RELEASE_LIMIT && chart.plain().is_none() {
        // A release holds neither the subcharts nor the text of the default values.
        let mut stored = unpack(&chart.archive)?;
        stored.retain(|path, _| path.iter().nth(1).is_some_and(|top| top != "charts" && top != "values.yaml"));
        let size = pack(&stored)?.len();
        if size > RELEASE_LIMIT {
            return Err(Error::TooLargeToInstall { size, limit: RELEASE_LIMIT });
        }
    }
    Ok(chart)
}
