//! Packs a chart's folder with the dependencies that `helm dependency build` would give it. The folder is not touched.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use futures::{FutureExt, future::BoxFuture};
use podless_core::util::yaml;
use podless_helm::{chart::Chart, registry::LAYER_LIMIT};
use serde::{Deserialize, de::DeserializeOwned};

use super::{location::Remote, remote::Remotes};
use crate::{
    charts::{Error, Metadata, Packer, added_url, range},
    disk,
    home::{Home, without_dots},
    tools::Tools,
};

const METADATA_LIMIT: usize = 1 << 20;
const MAX_DEPTH: usize = 8;

/// The part of `Chart.yaml` and of `Chart.lock` that matters here.
#[derive(Default, Deserialize)]
struct Declared {
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Clone, Deserialize)]
struct Dependency {
    name: String,
    version: Option<String>,
    repository: Option<String>,
}

/// An entry of the folder `charts/`.
struct Vendored {
    path: PathBuf,
    /// `None` if it is no chart.
    metadata: Option<Metadata>,
    is_wanted: bool,
}

/// `path` is a folder or an archive.
pub async fn pack(path: &Path, tools: Tools<'_>, home: Home<'_>) -> Result<Vec<u8>, Error> {
    pack_at(std::path::absolute(path)?, 0, tools, home).await
}

fn pack_at<'a>(path: PathBuf, depth: usize, tools: Tools<'a>, home: Home<'a>) -> BoxFuture<'a, Result<Vec<u8>, Error>> {
    let packing = async move {
        let copy =
            if path.join("Chart.yaml").is_file() { with_dependencies(&path, depth, tools, home).await? } else { None };
        let (helm, file) = (tools.programs.helm.clone(), home.file.to_owned());
        let packed = tokio::task::spawn_blocking(move || {
            let packer = Packer { helm: &helm, list: &file, key: None };
            if path.is_dir() {
                return packer.pack_copy(&path, copy.as_ref().map_or(&path, tempfile::TempDir::path));
            }
            packer.repack(&path, &disk::read(fs::File::open(&path)?, LAYER_LIMIT).map_err(std::io::Error::other)?)
        });
        packed.await.map_err(std::io::Error::other)?
    };
    packing.boxed()
}

/// A folder of links to the chart's files, with the right subcharts. `None` if the chart has just those already.
async fn with_dependencies(
    folder: &Path,
    depth: usize,
    tools: Tools<'_>,
    home: Home<'_>,
) -> Result<Option<tempfile::TempDir>, Error> {
    let (dependencies, locked) =
        (declared(folder, ["Chart.yaml", "requirements.yaml"]), declared(folder, ["Chart.lock", "requirements.lock"]));
    if dependencies.is_empty() && locked.is_empty() {
        return Ok(None);
    }
    let (mut vendored, mut fetched) = (vendored(&folder.join("charts"))?, BTreeMap::new());
    for dependency in &dependencies {
        let found = async {
            let Some(archive) = find(dependency, &locked, &mut vendored, (folder, depth), tools, home).await? else {
                return Ok(());
            };
            let Metadata { version, .. } = Metadata::of(&Chart::read(archive.clone())?)?;
            if !dependency.allows(&version) {
                return Err(range::lacking("its source".into(), dependency.range(), &[&version]));
            }
            fetched.insert((dependency.name.clone(), version), archive);
            Ok(())
        };
        found.await.map_err(|source| Error::Dependency { name: dependency.name.clone(), source: source.into() })?;
    }
    // Like Helm, this drops each archive that is no dependency. A folder goes only if a dependency takes its place.
    let is_declared = |it: &Metadata| dependencies.iter().any(|dependency| dependency.name == it.name);
    let is_stale = |it: &Vendored| {
        !it.is_wanted && it.metadata.as_ref().is_some_and(|chart| it.path.is_file() || is_declared(chart))
    };
    if fetched.is_empty() && !vendored.iter().any(is_stale) {
        return Ok(None);
    }
    let copy = tempfile::tempdir()?;
    let subcharts = copy.path().join("charts");
    fs::create_dir(&subcharts)?;
    let link = |path: &Path, into: &Path| symlink(path, into.join(path.file_name().unwrap_or_default()));
    for entry in folder.read_dir()? {
        Some(entry?.path())
            .filter(|path| !path.ends_with("charts"))
            .map(|path| link(&path, copy.path()))
            .transpose()?;
    }
    vendored.iter().filter(|it| !is_stale(it)).try_for_each(|it| link(&it.path, &subcharts))?;
    fetched
        .values()
        .enumerate()
        .try_for_each(|(index, archive)| fs::write(subcharts.join(format!("dependency-{index}.tgz")), archive))?;
    Ok(Some(copy))
}

/// The dependency's archive. `None` if `charts/` has it, in which case that entry is marked as wanted.
async fn find(
    dependency: &Dependency,
    locked: &[Dependency],
    vendored: &mut [Vendored],
    (folder, depth): (&Path, usize),
    tools: Tools<'_>,
    home: Home<'_>,
) -> Result<Option<Vec<u8>>, Error> {
    let (name, repository) = (&dependency.name, dependency.repository.as_deref().unwrap_or_default());
    let local = repository
        .strip_prefix("file://")
        .map(|path| home.follow(folder, path))
        .transpose()
        .map_err(Error::NoDependency)?;
    let mut namesakes: Vec<_> =
        vendored.iter_mut().filter(|it| it.metadata.as_ref().is_some_and(|chart| chart.name == *name)).collect();
    match local {
        Some(path) if !path.starts_with(without_dots(&folder.join("charts"))) => {
            return match depth {
                MAX_DEPTH => Err(Error::NoDependency("the dependencies go round in a circle".into())),
                _ if !path.exists() => Err(Error::Missing(path)),
                _ => pack_at(path, depth + 1, tools, home).await.map(Some),
            };
        }
        None if !repository.is_empty() => {}
        _ if namesakes.is_empty() => {
            return Err(Error::NoDependency("it names no repository, and is not in charts/".into()));
        }
        _ => {
            for namesake in &mut namesakes {
                namesake.is_wanted = true;
            }
            return Ok(None);
        }
    }
    let is_its_lock = |lock: &&Dependency| lock.name == *name && dependency.allows(lock.range());
    let wanted = locked.iter().find(is_its_lock).unwrap_or(dependency).range();
    let versions: Vec<_> = namesakes.iter().filter_map(|it| Some(it.metadata.as_ref()?.version.as_str())).collect();
    if let Some(index) =
        range::choose(&versions, wanted)?.and_then(|chosen| versions.iter().position(|it| *it == chosen))
    {
        namesakes[index].is_wanted = true;
        return Ok(None);
    }
    let url = match repository.strip_prefix('@').or(repository.strip_prefix("alias:")) {
        Some(alias) => added_url(alias)?
            .ok_or_else(|| Error::NoDependency(format!("`helm repo add` has no repository {alias}")))?,
        None => repository.into(),
    };
    let remote =
        Remote::in_repository(&url, name, wanted.into()).map_err(|error| Error::NoDependency(error.to_string()))?;
    let content = Remotes::new(tools, [&remote].into_iter()).content(&remote).await;
    content.map(Some).map_err(|failure| Error::NoDependency(failure.message))
}

impl Dependency {
    fn range(&self) -> &str {
        self.version.as_deref().unwrap_or_default()
    }

    fn allows(&self, version: &str) -> bool {
        self.range().is_empty() || range::choose(&[version], self.range()).is_ok_and(|chosen| chosen.is_some())
    }
}

/// A file that cannot be read counts as absent here, since Helm will say what is wrong with it.
fn parse<T: DeserializeOwned>(path: &Path) -> Option<T> {
    yaml::parse_lenient(&disk::read_file(path, METADATA_LIMIT).ok()?).ok()
}

fn declared(folder: &Path, files: [&str; 2]) -> Vec<Dependency> {
    files.into_iter().filter_map(|name| parse::<Declared>(&folder.join(name))?.dependencies).flatten().collect()
}

fn vendored(charts: &Path) -> std::io::Result<Vec<Vendored>> {
    let entries = match charts.read_dir() {
        Err(error) if disk::is_absent(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let in_archive =
        |path: &Path| Metadata::of(&Chart::read(disk::read(fs::File::open(path).ok()?, LAYER_LIMIT).ok()?).ok()?).ok();
    let read = |path: PathBuf| {
        let metadata = if path.is_dir() { parse(&path.join("Chart.yaml")) } else { in_archive(&path) };
        Vendored { path, metadata, is_wanted: false }
    };
    entries.map(|entry| Ok(read(entry?.path()))).collect()
}
