//! Reads and writes the files of bundles and keys.

use std::{fs, path::Path};

use anyhow::Context;
use podless_bundles::{PackageBundle, PrivateKey};
use serde_json::json;

use crate::args::read_text;

pub fn private_key(path: &Path) -> anyhow::Result<PrivateKey> {
    PrivateKey::from_pem(&read_text(path)?).with_context(|| format!("reading {}", path.display()))
}

pub fn read(path: &Path) -> anyhow::Result<PackageBundle> {
    podless_bundles::parse(read_text(path)?.as_bytes()).with_context(|| format!("reading {}", path.display()))
}

/// The bundle is laid out like the canonical form, which kubectl is sure to read as it was meant.
pub fn text_of(bundle: &PackageBundle) -> String {
    podless_bundles::to_yaml(&json!(bundle))
}

/// Replaces a file atomically.
pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let partial = path.with_added_extension("partial");
    fs::write(&partial, text)
        .and_then(|()| fs::rename(&partial, path))
        .with_context(|| format!("writing {}", path.display()))
}
