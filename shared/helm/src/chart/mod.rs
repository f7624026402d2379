//! The little that podless needs to know of a chart before it hands it to Helm.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::OnceLock,
};

use flate2::read::GzDecoder;
use podless_core::util::{text::decode, yaml};
use serde::Deserialize;
use serde_json::Value;

use super::registry::RegistryError;
use crate::{
    manifest,
    packed::{FILE_LIMIT, read_at_most},
    values::{self, Schema, Values, type_of},
};

pub mod crds;
pub mod plain;
pub mod template;

/// Helm's own limit for a whole chart.
const UNPACKED_LIMIT: u64 = 100 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ChartError {
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Stored(#[from] podless_core::Error),
    #[error("the archive cannot be read")]
    Archive(#[from] io::Error),
    #[error("a values.yaml in it is not a YAML mapping")]
    Defaults,
    #[error("a {file} in it cannot be read")]
    File { file: &'static str, source: yaml::YamlError },
    #[error("defaultNamespace in its values.yaml must be a string, not {0}")]
    DefaultNamespace(&'static str),
    #[error("its crds/ cannot be read")]
    Crds(#[from] manifest::ObjectError),
}

/// The contents of a chart's files, by their paths.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

pub struct Chart {
    pub archive: Vec<u8>,
    pub schema: Schema,
    /// The text of `Chart.yaml`.
    pub metadata: Vec<u8>,
    defaults: Vec<u8>,
    looks_up_secrets: OnceLock<bool>,
    plain: Option<plain::Plain>,
}

/// What `Chart.yaml` and a release record both say of a chart.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Identity {
    pub name: String,
    pub version: String,
}

impl Identity {
    /// Whether a record is of this chart. Flux puts the start of an OCI chart's `digest` into the version.
    pub fn is_installed_as(&self, stored: &Self, digest: &str) -> bool {
        let version = self.version.trim_start_matches('v').split('+').next().unwrap_or_default();
        let marked = digest.trim_start_matches("sha256:").get(..12).map(|start| format!("{version}+{start}"));
        self == stored || self.name == stored.name && marked.as_ref() == Some(&stored.version)
    }

    /// Whether this is a higher version of the same chart.
    pub fn succeeds(&self, other: &Self) -> bool {
        let versions = [self, other].map(|chart| parse_version(&chart.version));
        self.name == other.name
            && matches!(versions, [Some(ours), Some(theirs)] if ours.cmp_precedence(&theirs).is_gt())
    }
}

/// As Helm does, it takes a leading `v` and missing parts.
fn parse_version(text: &str) -> Option<semver::Version> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (core, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    ["", ".0", ".0.0"].iter().find_map(|missing| format!("{core}{missing}{rest}").parse().ok())
}

impl Chart {
    pub fn read(archive: Vec<u8>) -> Result<Self, ChartError> {
        let (mut schema, mut metadata, mut defaults) = (Schema::default(), Vec::new(), Vec::new());
        let wanted = |path: &str| matches!(path, "values.schema.json" | "values.yaml" | "Chart.yaml");
        each_file(&archive, wanted, |path, content| match path {
            "values.yaml" => defaults = content,
            "Chart.yaml" => metadata = content,
            _ => schema = Schema::from_json(&content),
        })?;
        let plain = plain::Plain::read(&archive, &metadata);
        Ok(Self { archive, schema, metadata, defaults, looks_up_secrets: OnceLock::new(), plain })
    }

    /// `None` unless podless made the chart of plain manifests.
    pub fn plain(&self) -> Option<&plain::Plain> {
        self.plain.as_ref()
    }

    /// The objects that are applied before the chart is rendered: its `crds/`, and those of the subcharts that are on.
    pub fn crds(&self, values: &Values) -> Result<Vec<Value>, ChartError> {
        if let Some(plain) = &self.plain {
            return Ok(plain.crds(values));
        }
        Ok(manifest::parse(&crds::enabled(&self.archive, values)?.join("\n---\n"))?)
    }

    pub fn identity(&self) -> Result<Identity, ChartError> {
        let parsed = yaml::parse_lenient(&String::from_utf8_lossy(&self.metadata));
        parsed.map_err(|source| ChartError::File { file: "Chart.yaml", source })
    }

    /// Whether its own templates, or one of these other files or default values, are not as given.
    pub(crate) fn differs(&self, [templates, files]: &[Files; 2], given: &Values) -> Result<bool, ChartError> {
        let (mut unmatched, mut differs) = (templates.len(), false);
        let wanted = |path: &str| path.starts_with("templates/") || files.contains_key(path);
        each_file(&self.archive, wanted, |path, content| {
            let stored = templates.get(path).inspect(|_| unmatched = unmatched.saturating_sub(1)).or(files.get(path));
            // A folder is an entry with no content, and Helm drops a byte order mark.
            differs |=
                stored.map_or(&[][..], Vec::as_slice) != content.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&content);
        })?;
        Ok(differs || unmatched > 0 || !values::is_part_of(&defaults(&self.defaults)?, given))
    }

    /// Shows `see` the path and the text of each file, packed subcharts' included, as far as they can be read.
    pub fn each_text(&self, mut see: impl FnMut(&str)) {
        let mut packed = Vec::new();
        let mut visit = |path: &str, content: Vec<u8>, packed: &mut Vec<_>| match String::from_utf8(content) {
            Ok(text) => [path, &text].into_iter().for_each(&mut see),
            Err(binary) => packed.push(binary.into_bytes()),
        };
        let _ = each_file(&self.archive, |_| true, |path, content| visit(path, content, &mut packed));
        for archive in packed {
            let _ = each_file(&archive, |_| true, |path, content| visit(path, content, &mut Vec::new()));
        }
    }

    /// Whether a template may read a Secret with `lookup`, so that Helm's errors may quote one.
    pub fn looks_up_secrets(&self) -> bool {
        *self.looks_up_secrets.get_or_init(|| self.looks_up("Secret"))
    }

    /// Whether a template may read an object of this kind with `lookup`.
    pub fn looks_up(&self, kind: &str) -> bool {
        let mut found = false;
        self.each_text(|text| found |= text.contains(kind) && template::functions(text).any(|name| name == "lookup"));
        found
    }

    /// Whether a template may call a function that gives another result each time.
    pub fn may_generate(&self) -> bool {
        let mut found = false;
        self.each_text(|text| found |= template::may_generate(text));
        found
    }

    /// The namespace that the chart's own default values ask for.
    pub fn default_namespace(&self) -> Result<Option<String>, ChartError> {
        // Most charts have none, and their defaults can be long.
        if !decode(&self.defaults).is_some_and(|text| text.contains("defaultNamespace")) {
            return Ok(None);
        }
        match defaults(&self.defaults)?.remove("defaultNamespace") {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(namespace)) => Ok(Some(namespace).filter(|namespace| !namespace.is_empty())),
            Some(other) => Err(ChartError::DefaultNamespace(type_of(&other))),
        }
    }
}

fn defaults(file: &[u8]) -> Result<Values, ChartError> {
    let parsed = decode(file).and_then(|text| values::parse(&text).ok());
    Ok(parsed.ok_or(ChartError::Defaults)?.unwrap_or_default())
}

/// Paths are within the chart's own folder.
fn each_file(archive: &[u8], wanted: impl Fn(&str) -> bool, mut see: impl FnMut(&str, Vec<u8>)) -> io::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive).take(UNPACKED_LIMIT)).entries()? {
        let entry = entry?;
        // Judged by what the entry claims, so that nothing is unpacked in vain.
        if entry.raw_file_position().saturating_add(entry.size()) > UNPACKED_LIMIT {
            return Err(io::Error::other(format!("it unpacks to more than {} MiB", UNPACKED_LIMIT >> 20)));
        }
        let path: std::path::PathBuf = entry.path()?.components().skip(1).collect();
        if let Some(path) = path.to_str().filter(|path| wanted(path)) {
            see(path, read_at_most(entry, FILE_LIMIT)?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_namespace_is_a_top_level_string() {
        for (defaults, expected) in [
            ("", Ok(None)),
            ("# defaultNamespace: x", Ok(None)),
            ("sub:\n  defaultNamespace: x", Ok(None)),
            ("defaultNamespace: ''", Ok(None)),
            ("a: 1\na: 2\ndefaultNamespace: web", Ok(Some("web".to_owned()))),
            (
                "defaultNamespace: 5",
                Err("defaultNamespace in its values.yaml must be a string, not a number".to_owned()),
            ),
        ] {
            let chart = Chart {
                archive: Vec::new(),
                schema: Schema::default(),
                metadata: Vec::new(),
                defaults: defaults.into(),
                looks_up_secrets: OnceLock::new(),
                plain: None,
            };
            assert_eq!(chart.default_namespace().map_err(|error| error.to_string()), expected, "{defaults}");
        }
    }

    #[test]
    fn what_is_no_archive_is_refused() {
        assert!(matches!(Chart::read(b"<html>".to_vec()), Err(ChartError::Archive(_))));
    }

    proptest::proptest! {
        #[test]
        fn a_damaged_archive_gives_the_same_chart_or_an_error(at in 0..512_usize, byte: u8) {
            let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
            header.set_size(7);
            archive.append_data(&mut header, "web/Chart.yaml", &b"name: a"[..]).unwrap();
            let (mut bytes, mut packed) = (archive.into_inner().unwrap(), Vec::new());
            bytes[at] = byte;
            flate2::read::GzEncoder::new(&*bytes, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
            assert!(Chart::read(packed).ok().is_none_or(|chart| chart.metadata == b"name: a"));
        }
    }
}
