//! The files in `crds/`, of a chart and of the subcharts that its values switch on. podless applies them itself.

use std::{collections::BTreeMap, io};

use podless_core::util::yaml;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{ChartError, defaults, each_file};
use crate::values::{Values, merge};

/// Archives may hold each other without end.
const MAX_DEPTH: usize = 16;

/// One chart's files, by their path within it.
type Files = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
struct Tree {
    files: Files,
    subcharts: Vec<Tree>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dependency {
    name: String,
    alias: Option<String>,
    condition: Option<String>,
    tags: Option<Vec<String>>,
}

/// The text of each file.
pub fn enabled(archive: &[u8], values: &Values) -> Result<Vec<String>, ChartError> {
    let (tree, mut found) = (Tree::new(unpack(archive)?, 0)?, Vec::new());
    tree.collect(values.clone(), None, &mut found)?;
    Ok(found)
}

pub fn is_crd_file(path: &str) -> bool {
    path.starts_with("crds/") && matches!(path.rsplit_once('.'), Some((_, "yaml" | "yml" | "json")))
}

fn unpack(archive: &[u8]) -> io::Result<Files> {
    let mut files = Files::new();
    let wanted = |path: &str| !path.starts_with("templates/");
    each_file(archive, wanted, |path, content| drop(files.insert(path.into(), content)))?;
    Ok(files)
}

impl Tree {
    fn new(all: Files, depth: usize) -> io::Result<Self> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other("its subcharts are nested too deeply"));
        }
        let (mut tree, mut nested) = (Self::default(), BTreeMap::<String, Files>::new());
        for (path, content) in all {
            match path.strip_prefix("charts/").map(|rest| (rest, rest.split_once('/'))) {
                None => drop(tree.files.insert(path, content)),
                Some((rest, _)) if rest.starts_with(['_', '.']) => {}
                Some((_, Some((folder, inner)))) => {
                    nested.entry(folder.into()).or_default().insert(inner.into(), content);
                }
                Some((file, None)) if matches!(file.rsplit_once('.'), Some((_, "tgz"))) => {
                    nested.insert(file.into(), unpack(&content)?);
                }
                Some(_) => {}
            }
        }
        tree.subcharts = nested.into_values().map(|files| Self::new(files, depth + 1)).collect::<Result<_, _>>()?;
        Ok(tree)
    }

    fn has_crds(&self) -> bool {
        self.files.keys().any(|path| is_crd_file(path)) || self.subcharts.iter().any(Self::has_crds)
    }

    fn parse<T: DeserializeOwned + Default>(&self, file: &'static str) -> Result<T, ChartError> {
        let text = String::from_utf8_lossy(self.files.get(file).map_or(&[], Vec::as_slice));
        let parsed = yaml::parse_large::<Option<T>>(text.as_bytes(), |_, _| true)
            .map_err(|source| ChartError::File { file, source })?;
        Ok(parsed.unwrap_or_default())
    }

    fn with_defaults(&self, given: Values) -> Result<Values, ChartError> {
        let mut values = defaults(self.files.get("values.yaml").map_or(&[], Vec::as_slice))?;
        merge(&mut values, given);
        Ok(values)
    }

    /// `tags` are those of the topmost chart's values.
    fn collect(&self, given: Values, tags: Option<&Value>, found: &mut Vec<String>) -> Result<(), ChartError> {
        let own = self.files.iter().filter(|(path, _)| is_crd_file(path));
        found.extend(own.map(|(_, content)| String::from_utf8_lossy(content).into_owned()));
        if !self.subcharts.iter().any(Self::has_crds) {
            return Ok(());
        }
        let values = Value::Object(self.with_defaults(given)?);
        let tags = tags.unwrap_or(&values["tags"]);
        let old_style = self.parse::<Metadata>("requirements.yaml")?.dependencies;
        let declared = old_style.or(self.parse::<Metadata>("Chart.yaml")?.dependencies).unwrap_or_default();
        for subchart in self.subcharts.iter().filter(|subchart| subchart.has_crds()) {
            let undeclared =
                Dependency { name: subchart.parse::<Metadata>("Chart.yaml")?.name, ..Dependency::default() };
            let uses: Vec<_> = declared.iter().filter(|dependency| dependency.name == undeclared.name).collect();
            for dependency in if uses.is_empty() { vec![&undeclared] } else { uses } {
                let key = dependency.alias.as_ref().unwrap_or(&dependency.name);
                let inner = subchart.with_defaults(values[key].as_object().cloned().unwrap_or_default())?;
                let mut seen = values.clone();
                seen[key] = Value::Object(inner.clone());
                if dependency.is_enabled(&seen, tags) {
                    subchart.collect(inner, Some(tags), found)?;
                }
            }
        }
        Ok(())
    }
}

impl Dependency {
    /// As in Helm: the first condition that is a boolean decides, and otherwise any tag that is true.
    fn is_enabled(&self, values: &Value, tags: &Value) -> bool {
        let mut conditions = self.condition.iter().flat_map(|paths| paths.split(','));
        let by_condition =
            conditions.find_map(|path| path.trim().split('.').fold(values, |value, name| &value[name]).as_bool());
        by_condition.or_else(|| self.tags.iter().flatten().filter_map(|tag| tags[tag].as_bool()).max()).unwrap_or(true)
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};
    use serde_json::json;

    use super::*;

    fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            builder.append_data(&mut header, format!("chart/{path}"), *content).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn a_subcharts_crds_count_only_while_it_is_switched_on() {
        let packed =
            archive(&[("Chart.yaml", b"name: packed"), ("values.yaml", b"use: false"), ("crds/a.json", b"packed")]);
        let chart = archive(&[
            ("Chart.yaml", b"name: top\ndependencies:\n- {name: crds, condition: 'no.such,crds.enabled', tags: [all]}\n- {name: packed, alias: p, condition: p.use}"),
            ("crds/deep/own.yaml", b"own"),
            ("crds/README.md", b"not a manifest"),
            ("charts/crds/Chart.yaml", b"name: crds"),
            ("charts/crds/crds/a.yml", b"folder"),
            ("charts/packed-1.0.0.tgz", &packed),
            ("charts/undeclared/Chart.yaml", b"name: undeclared"),
            ("charts/undeclared/crds/a.yaml", b"undeclared"),
        ]);
        for (values, expected) in [
            (json!({}), "own folder undeclared"),
            (json!({"crds": {"enabled": false}}), "own undeclared"),
            (json!({"tags": {"all": false}}), "own undeclared"),
            (json!({"tags": {"all": false}, "crds": {"enabled": true}}), "own folder undeclared"),
            (json!({"p": {"use": true}}), "own folder packed undeclared"),
        ] {
            assert_eq!(enabled(&chart, values.as_object().unwrap()).unwrap().join(" "), expected, "{values}");
        }
    }
}
