//! Stories of charts from outside the repository.
//!
//! `PODLESS_CHARTS` names a folder with a subfolder for each chart. The subfolder is named for the release, and holds
//! two versions of the chart as archives, and a `values.yaml` if the chart needs one.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use podless_core::util::yaml;
use podless_testbed::{Result, scratch};
use serde_json::{Value, json};

use super::{
    generator,
    rendering::{Generated, identity, with_source_registry},
    story::{Action, Apply, Fault, Story},
};

const NAMESPACE: &str = "trial";

pub fn folders() -> Result<Vec<PathBuf>> {
    let root = xtask::charts().context("PODLESS_CHARTS is not set")?;
    let folders = match std::env::var("PODLESS_CHART_NAMES") {
        Ok(names) => names.split(',').map(|name| root.join(name)).collect(),
        Err(_) => entries(&root, |path| path.is_dir())?,
    };
    ensure!(!folders.is_empty(), "{} has no subfolder", root.display());
    Ok(folders)
}

/// An install, an upgrade that fails and is rolled back, an upgrade, a return to the first version, and an uninstall.
pub async fn story(folder: &Path) -> Result<Story> {
    let release = folder.file_name().context("the folder has no name")?.to_string_lossy().into_owned();
    let found = entries(folder, |path| path.extension().is_some_and(|extension| extension == "tgz"))?;
    let [mut old, mut new] = found.try_into().map_err(|_| anyhow!("it must hold exactly two archives"))?;
    if identity(&old)?.succeeds(&identity(&new)?) {
        std::mem::swap(&mut old, &mut new);
    }
    let file = folder.join("values.yaml");
    let given = if file.exists() { yaml::document(&fs::read_to_string(file)?)? } else { Value::Null };
    let given = if given.is_null() { json!({}) } else { given };

    let archives = vec![old, with_failing_hook(&new)?, new];
    let apply = |archive: usize| {
        anyhow::Ok(Apply {
            archive,
            values: with_source_registry(given.clone(), &archives[archive])?,
            ..Apply::default()
        })
    };
    let mut generated = Generated::default();
    for archive in [0, 2] {
        generated.learn(&release, NAMESPACE, &archives[archive], &apply(archive)?.values).await?;
    }
    let failing = Apply { fault: Some(Fault::Hook("post-upgrade")), rolls_back: true, ..apply(1)? };
    let applies = [apply(0)?, failing, apply(2)?, apply(0)?];
    let actions = applies.into_iter().map(Action::Apply).chain([Action::Uninstall { fails: false }]).collect();
    Ok(Story { release, namespace: NAMESPACE.into(), archives, actions, generated })
}

/// A copy of the archive whose upgrade fails in its last hook, so that the rollback has all of the upgrade to undo.
fn with_failing_hook(archive: &Path) -> Result<PathBuf> {
    let path = scratch("chart")?.join("failing.tgz");
    let mut copy = tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::fast()));
    let mut last = None;
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let entry = entry?;
        let (mut header, name) = (entry.header().clone(), entry.path()?.into_owned());
        copy.append_data(&mut header, &name, entry)?;
        last = Some((header, name));
    }
    let (mut header, name) = last.context("the archive is empty")?;
    let root = Path::new(name.iter().next().context("a file of the archive has no name")?);
    let hook = generator::last_hook_fails("post-upgrade").to_string();
    header.set_size(hook.len().try_into()?);
    copy.append_data(&mut header, root.join("templates/failing-hook.yaml"), hook.as_bytes())?;
    copy.into_inner()?.finish()?;
    Ok(path)
}

fn entries(folder: &Path, is_wanted: fn(&PathBuf) -> bool) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(is_wanted);
    paths.sort();
    Ok(paths)
}
