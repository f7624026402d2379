//! Packs a chart's folder, which may also be where its author runs podless.

use std::path::{Path, PathBuf};

use podless_bundles::{BundleName, PrivateKey};
use podless_core::util::{state_folder, text::decode_lossy};
use podless_helm::chart::ChartError;
use podless_sets::package::namespace_for;

use super::{
    archive::{self, Files},
    error::Error,
};
use crate::documents::is_encrypted;

/// How every key that `keygen` writes to `NAME.pub` begins.
const PUBLIC_KEY_START: &str = "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE";

pub struct Packer<'a> {
    pub helm: &'a Path,
    /// The file that lists the charts. A folder's path is relative to it.
    pub list: &'a Path,
    pub key: Option<&'a PrivateKey>,
}

impl Packer<'_> {
    pub fn pack(&self, folder: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        let folder = std::path::absolute(self.list.parent().unwrap_or(Path::new("")).join(folder))?;
        self.pack_copy(&folder, &folder)
    }

    /// Packs `copy`, which is the chart's `folder` with other subcharts. Both paths are absolute.
    pub fn pack_copy(&self, folder: &Path, copy: &Path) -> Result<Vec<u8>, Error> {
        let (mut files, list) = (self.helm_package(copy)?, self.list.canonicalize().ok());
        files.retain(|path, content| {
            let on_disk = folder.join(within_chart(path));
            let is_list = list.is_some() && on_disk.canonicalize().ok() == list;
            // Git's own folder changes with each commit, and may hold a token.
            let is_gits = path.iter().any(|part| part == ".git");
            !(is_list || is_gits || is_state(&on_disk, folder) || is_output(path, content))
        });
        let is_defaults = |path: &Path| within_chart(path) == Path::new("values.yaml");
        if files.iter().any(|(path, content)| is_defaults(path) && is_encrypted(&decode_lossy(content))) {
            return Err(Error::Encrypted(folder.join("values.yaml")));
        }
        self.seal(&files, folder)
    }

    /// Packs an archive again, so that the time at which it was made does not count.
    pub fn repack(&self, path: &Path, archive: &[u8]) -> Result<Vec<u8>, Error> {
        self.seal(&archive::unpack(archive).map_err(ChartError::from)?, path)
    }

    fn seal(&self, files: &Files, place: &Path) -> Result<Vec<u8>, Error> {
        let signing = self.key.map(PrivateKey::to_pem).transpose().map_err(std::io::Error::other)?;
        match find_key(files, signing.as_deref(), true) {
            Some(path) => Err(Error::PrivateKey(place.join(within_chart(path)))),
            None => Ok(archive::pack(files)?),
        }
    }

    fn helm_package(&self, folder: &Path) -> Result<Files, Error> {
        if !folder.join("Chart.yaml").is_file() {
            return Err(Error::Missing(folder.join("Chart.yaml")));
        }
        let out = tempfile::tempdir()?;
        let mut helm = std::process::Command::new(self.helm);
        // A function's environment holds its AWS credentials.
        helm.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME"));
        let packaged = helm.arg("package").arg(folder).arg("--destination").arg(out.path()).output();
        let packaged = packaged.map_err(|source| Error::NoHelm { helm: self.helm.into(), source })?;
        if !packaged.status.success() {
            return Err(Error::Package(String::from_utf8_lossy(&packaged.stderr).trim().into()));
        }
        let file = std::fs::read_dir(&out)?.next().ok_or_else(|| Error::Package("it made no archive".into()))??;
        archive::unpack_packaged(&std::fs::read(file.path())?)
    }
}

/// A chart may itself lie in a state folder, among a step's temporary files.
pub fn is_state(file: &Path, chart: &Path) -> bool {
    state_folder::holds(file) && !state_folder::holds(chart)
}

fn within_chart(path: &Path) -> PathBuf {
    path.iter().skip(1).collect()
}

/// Judged by name and content, since an earlier build may have had other arguments. A template is the chart's own.
fn is_output(path: &Path, content: &[u8]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let text = decode_lossy(content);
    match name.trim_end_matches(".partial").rsplit_once('.') {
        _ if within_chart(path).iter().any(|part| part == "templates") => false,
        Some((_, "pub")) => text.starts_with(PUBLIC_KEY_START),
        Some((stem, "yaml")) if BundleName::parse(stem).is_some() => text.contains("kind: PackageBundle"),
        Some((stem, "yaml")) => text.contains("kind: PackageBundleController") && text.contains(&namespace_for(stem)),
        _ => false,
    }
}

/// A file that quotes the signing key, or that is a key which could sign bundles and has no certificate beside it.
///
/// `nested` also looks into archives, such as the one that `helm package .` leaves in the folder.
fn find_key<'a>(files: &'a Files, signing: Option<&str>, nested: bool) -> Option<&'a Path> {
    // The first line of a PEM body already holds part of the secret.
    let secret = signing.and_then(|pem| pem.lines().nth(1));
    let holds_key = |(path, content): &(&PathBuf, &Vec<u8>)| {
        let text = decode_lossy(content);
        let is_for_tls = || files.contains_key(&path.with_extension("crt"));
        let is_signing = |key: &PrivateKey| key.to_pem().ok().as_deref() == signing;
        secret.is_some_and(|secret| text.contains(secret))
            || PrivateKey::from_pem(&text).is_ok_and(|key| is_signing(&key) || !is_for_tls())
            || nested && archive::unpack(content).is_ok_and(|inner| find_key(&inner, signing, false).is_some())
    };
    files.iter().find(holds_key).map(|(path, _)| path.as_path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_wherever_it_hides() {
        let [ours, other] = [(); 2].map(|()| PrivateKey::generate().to_pem().unwrap());
        let quoted = format!("key: |\n  {}\nmore: 1", ours.replace('\n', "\n  "));
        let packed = archive::pack(&[("web/a.key".into(), other.clone().into())].into()).unwrap();
        for (name, content, found) in [
            ("copy.bak", other.replace('\n', "\r\n").into_bytes(), true),
            ("values.yaml", quoted.into(), true),
            ("web-1.0.0.tgz", packed, true),
            ("tls.key", ours.clone().into(), true),
            ("tls.key", other.clone().into(), false),
            ("README.md", "-----BEGIN PRIVATE KEY-----\n...".into(), false),
        ] {
            let files = Files::from([(Path::new("web").join(name), content), ("web/tls.crt".into(), Vec::new())]);
            assert_eq!(find_key(&files, Some(&ours), true).is_some(), found, "{name}");
        }
    }
}
