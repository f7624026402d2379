//! Follows every path that Kustomize will follow, and refuses those that lead outside the repository or to a program.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use podless_core::util::yaml::{self, Kind, Node};

use super::{Refusal, file_in};
use crate::{
    disk,
    documents::{ENCRYPTED, is_encrypted},
    home::Home,
};

const FILE_LIMIT: usize = 16 << 20;

/// The fields of a kustomization that hold paths, in lower case. Lists on the way are entered.
const PATHS: [&[&str]; 16] = [
    &["resources"],
    &["bases"],
    &["components"],
    &["crds"],
    &["configurations"],
    &["patchesstrategicmerge"],
    &["patches", "path"],
    &["patchesjson6902", "path"],
    &["replacements", "path"],
    &["openapi", "path"],
    &["configmapgenerator", "files"],
    &["configmapgenerator", "envs"],
    &["configmapgenerator", "env"],
    &["secretgenerator", "files"],
    &["secretgenerator", "envs"],
    &["secretgenerator", "env"],
];
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];
/// The fields in which the built-in plugins take paths.
const PLUGIN_PATHS: [&str; 6] = ["path", "paths", "files", "envs", "env", "targetfilepath"];

pub struct Tree<'a> {
    home: Home<'a>,
    repository: PathBuf,
    seen: BTreeSet<PathBuf>,
    /// A built-in plugin may name files that were not followed, so Kustomize must keep each to its own folder.
    pub has_unchecked_paths: bool,
}

impl<'a> Tree<'a> {
    pub fn new(home: Home<'a>, folder: &Path) -> Self {
        Self { home, repository: home.repository(folder), seen: BTreeSet::new(), has_unchecked_paths: false }
    }

    /// `folder` is absolute, and has no link in it.
    pub fn add_folder(&mut self, folder: &Path) -> Result<(), Refusal> {
        let shown = folder.display();
        if !folder.starts_with(&self.repository) {
            return Err(format!("{shown} is outside the repository").into());
        }
        let file = file_in(folder)
            .ok_or_else(|| format!("{shown} has no kustomization.yaml; for plain files, use `manifests`"))?;
        let at = |line, refusal: Refusal| Refusal { at: refusal.at.or(Some((file.clone(), line))), ..refusal };
        for top in parse(&file)? {
            if let Some(line) = ["helmcharts", "helmchartinflationgenerator"]
                .into_iter()
                .find_map(|it| Some(within(&top, &[it]).first()?.line))
            {
                return Err(at(
                    line,
                    "Kustomize may not run Helm; make the chart an add-on of its own".to_owned().into(),
                ));
            }
            for names in PATHS {
                for (text, line) in within(&top, names).into_iter().filter_map(text_of) {
                    // A generator's file may have `KEY=` in front, and a patch may stand in place of its path.
                    let path =
                        text.split_once('=').filter(|_| names.ends_with(&["files"])).map_or(text, |(_, path)| path);
                    let is_inline =
                        names == ["patchesstrategicmerge"] && path.contains("kind") && path.contains(['\n', '{']);
                    if !is_inline {
                        self.add(folder, path).map_err(|refusal| at(line, refusal))?;
                    }
                }
            }
            for (text, line) in PLUGINS.into_iter().flat_map(|name| within(&top, &[name])).filter_map(text_of) {
                self.add_plugins(folder, text).map_err(|refusal| at(line, refusal))?;
            }
        }
        Ok(())
    }

    /// Returns where the path leads.
    pub fn add(&mut self, folder: &Path, written: &str) -> Result<PathBuf, Refusal> {
        check_local(written)?;
        let outside = || format!("{written} leads outside the repository");
        let path = self.home.follow(folder, written)?;
        if !path.starts_with(&self.repository) {
            return Err(outside().into());
        }
        let real = path.canonicalize().map_err(|error| format!("cannot read {written}: {error}"))?;
        if !real.starts_with(&self.repository) {
            return Err(outside().into());
        } else if !self.seen.insert(real.clone()) {
            return Ok(real);
        } else if real.is_dir() {
            self.add_folder(&real)?;
        } else if disk::read_file(&real, FILE_LIMIT).is_ok_and(|text| is_encrypted(&text)) {
            return Err(Refusal { at: Some((real, 1)), message: ENCRYPTED.into() });
        }
        Ok(real)
    }

    /// `written` is a path, or the plugins' configuration itself.
    fn add_plugins(&mut self, folder: &Path, written: &str) -> Result<(), Refusal> {
        self.has_unchecked_paths = true;
        let inline = yaml::nodes(written).ok().filter(|all| all.iter().any(|it| matches!(it.kind, Kind::Mapping(_))));
        let configs = match inline {
            Some(configs) => configs,
            None => match self.add(folder, written)? {
                path if path.is_dir() => {
                    return Err(format!("{written} is a folder; name the files of its plugins instead").into());
                }
                path => parse(&path)?,
            },
        };
        for config in configs.iter().filter(|config| !config.is_null()) {
            let field = |name| {
                within(config, &[name]).into_iter().filter_map(text_of).map(|(text, _)| text).collect::<Vec<_>>()
            };
            if field("apiversion") != ["builtin"] || field("kind").iter().any(|kind| kind.starts_with("Helm")) {
                return Err("this is a plugin that runs a program, and podless allows only Kustomize's built-in ones"
                    .to_owned()
                    .into());
            }
            let paths = PLUGIN_PATHS.into_iter().flat_map(|name| [vec![name], vec!["replacements", name]]);
            paths
                .flat_map(|names| within(config, &names))
                .filter_map(text_of)
                .try_for_each(|(text, _)| check_local(text))?;
        }
        Ok(())
    }
}

/// It does not quote the address, which may have a password in it.
fn check_local(written: &str) -> Result<(), String> {
    let first = written.split('/').next().unwrap_or_default().to_lowercase();
    let is_remote =
        written.contains("://") || first.contains(':') || first.starts_with("git@") || first == "github.com";
    if is_remote {
        Err("this is a remote base, and those are not fetched; copy it into the repository, or list its file in `manifests`".into())
    } else if written.starts_with('/') {
        Err(format!("{written} leads outside the repository"))
    } else {
        Ok(())
    }
}

fn parse(file: &Path) -> Result<Vec<Node>, Refusal> {
    let at = |line, message| Refusal { at: Some((file.into(), line)), message };
    let text = disk::read_file(file, FILE_LIMIT).map_err(|error| at(1, format!("cannot read it: {error}")))?;
    yaml::manifest_nodes(&text).map_err(|error| at(error.line, format!("it cannot be read as YAML: {}", error.problem)))
}

/// The nodes at the end of these names. Kustomize matches a field in any case, with Unicode's folding.
fn within<'a>(node: &'a Node, names: &[&str]) -> Vec<&'a Node> {
    match (&node.kind, names.split_first()) {
        (Kind::Sequence(items), _) => items.iter().flat_map(|item| within(item, names)).collect(),
        (Kind::Mapping(fields), Some((name, rest))) => {
            let matching = fields.iter().filter(|field| field.key.to_uppercase().to_lowercase() == *name);
            matching.flat_map(|field| within(&field.value, rest)).collect()
        }
        // An entry of `patches` may be just a path.
        (_, None) | (Kind::Scalar { .. }, Some((&"path", _))) if !node.is_null() => vec![node],
        _ => Vec::new(),
    }
}

fn text_of(node: &Node) -> Option<(&str, u64)> {
    let Kind::Scalar { text, value } = &node.kind else { return None };
    Some((value.as_str().unwrap_or(text), node.line)).filter(|(text, _)| !text.is_empty())
}
