//! Reads plain manifests.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use podless_core::util::yaml::{self, Kind, Node};
use podless_helm::{
    kinds::is_cluster_wide,
    manifest::CRD,
    records::{Content, Packed, RECORD_LIMIT, RECORD_SLACK},
};
use serde_json::Value;

use crate::{
    disk::{self, ReadError},
    documents,
    file::{Uses, find_uses},
    problem::{Place, Report},
};

/// For all the files of one folder.
const LIMIT: usize = 16 << 20;

pub struct Object {
    pub identity: Identity,
    pub value: Value,
    pub uses: Uses,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    namespace: String,
    name: String,
}

/// Manifests that are on the disk, or that were fetched or built.
pub enum Part {
    Path(PathBuf),
    Text { name: String, text: String },
}

/// `namespace` is for objects that name none, and `place` is where the set's file names the parts.
pub fn read(parts: &[Part], namespace: &str, place: Place, report: &mut Report) -> Vec<Object> {
    let (mut objects, mut seen) = (Vec::new(), BTreeMap::new());
    for (start, node) in parts.iter().flat_map(|part| part.nodes(place, report)).collect::<Vec<_>>() {
        let place = start.at(node.line);
        let Ok(identity) = identify(&node, namespace).map_err(|cause| report.error(place, cause)) else { continue };
        if let Some(other) = seen.insert(identity.clone(), place) {
            report.error(place, format!("{} {} is also at {}", identity.kind, identity.name, report.spell(other)));
        }
        if let Some(hook) = untimely_hook(&node) {
            let Identity { kind, name, .. } = &identity;
            let remedy = "take it out, or give it a `helm.sh/hook` such as post-delete";
            report.error(
                place,
                format!("{kind} {name} is Argo CD's hook {hook}, and would be created at once; {remedy}"),
            );
        }
        let mut uses = Uses::new();
        find_uses(&node, "", start, &mut uses, report);
        objects.push(Object { identity, value: node.into(), uses });
    }
    if let Some(size) = record_size(&objects).filter(|size| *size > RECORD_LIMIT - RECORD_SLACK) {
        let (names, size, limit) =
            (parts.iter().map(Part::name).collect::<Vec<_>>().join(" and "), size >> 10, RECORD_LIMIT >> 10);
        let problem = format!("{names} would make a Helm record of {size} KiB, and a Secret holds {limit} KiB");
        report.limit(place, format!("{problem}; split it into several add-ons"));
    }
    objects
}

impl Part {
    fn name(&self) -> String {
        match self {
            Self::Path(path) => path.display().to_string(),
            Self::Text { name, .. } => name.clone(),
        }
    }

    /// Each object, with the start of its file. A part with none would empty the release, so that is an error.
    fn nodes(&self, place: Place, report: &mut Report) -> Vec<(Place, Node)> {
        let (found, among): (Vec<_>, _) = match self {
            Self::Text { name, text } => (vec![documents(text, report.open(name), report)], ""),
            Self::Path(path) => {
                let Ok(files) = files(path).map_err(|error| error.report(path, place, report)) else {
                    return Vec::new();
                };
                (files.iter().map(|file| in_file(file, place, report)).collect(), " in .yaml, .yml or .json files")
            }
        };
        if found.iter().all(|nodes| nodes.as_ref().is_some_and(Vec::is_empty)) {
            report.error(place, format!("{} has no objects{among}", self.name()));
        }
        found.into_iter().flatten().flatten().collect()
    }
}

/// `None` for manifests that would fit even if they did not compress. CRDs stay out of the record.
fn record_size(objects: &[Object]) -> Option<usize> {
    let bodies: Vec<_> = objects.iter().filter(|it| it.identity.kind != CRD).map(|it| it.value.clone()).collect();
    let mut content = Content::default();
    content.set_all_objects(bodies);
    (content.manifest().len() > RECORD_LIMIT / 2).then(|| Packed::new(content).ok()).flatten().map(|it| it.size())
}

fn files(path: &Path) -> Result<Vec<PathBuf>, ReadError> {
    // Editors and Git keep their own files under such names.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_manifest = |path: &Path| {
        path.extension().is_some_and(|its| ["yaml", "yml", "json"].iter().any(|ours| its.eq_ignore_ascii_case(ours)))
    };
    let wanted = |path: &Path| !is_hidden(path) && (is_manifest(path) || path.is_dir());
    let files = if path.is_dir() { disk::walk(path, wanted)? } else { vec![path.into()] };
    let size = files.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64, ReadError>>()?;
    if size > LIMIT as u64 { Err(ReadError::TooLarge(LIMIT)) } else { Ok(files) }
}

/// `None` if the file was refused.
fn in_file(file: &Path, place: Place, report: &mut Report) -> Option<Vec<(Place, Node)>> {
    let start = report.open(file.display());
    if file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization")) {
        report.error(start, "this is a kustomization; name its folder in `kustomize`, and not in `manifests`");
        return None;
    }
    let text = disk::read_file(file, LIMIT).map_err(|error| error.report(file, place, report)).ok()?;
    documents(&text, start, report)
}

/// With lists taken apart. `None` if the text was refused.
fn documents(text: &str, start: Place, report: &mut Report) -> Option<Vec<(Place, Node)>> {
    // JSON has escapes that YAML lacks. Lines are lost only for a file that uses them.
    let parse = |text: &str| {
        yaml::manifest_nodes(text).or_else(|error| {
            let json = serde_json::from_str::<Value>(text).map_err(|_| error)?;
            yaml::manifest_nodes(&podless_helm::values::to_file(&json))
        })
    };
    Some(documents::read(text, parse, start, report)?.into_iter().flat_map(flatten).map(|node| (start, node)).collect())
}

fn flatten(node: Node) -> Vec<Node> {
    let is_list = text(node.get("kind")).is_some_and(|kind| kind.ends_with("List"));
    match node.get("items").filter(|_| is_list) {
        Some(Node { kind: Kind::Sequence(items), .. }) => items.iter().cloned().flat_map(flatten).collect(),
        Some(items) if items.is_null() => Vec::new(),
        _ => vec![node],
    }
}

fn text(node: Option<&Node>) -> Option<&str> {
    let Kind::Scalar { value, .. } = &node?.kind else { return None };
    value.as_str().filter(|text| !text.is_empty())
}

/// The events of a hook that Argo CD creates in no sync that succeeds. Such a Job often destroys data.
fn untimely_hook(node: &Node) -> Option<&str> {
    let annotations = node.get("metadata")?.get("annotations").filter(|it| it.get("helm.sh/hook").is_none())?;
    let is_untimely = |event: &str| ["PreDelete", "PostDelete", "SyncFail", "Skip"].contains(&event.trim());
    text(annotations.get("argocd.argoproj.io/hook")).filter(|events| events.split(',').all(is_untimely))
}

fn identify(node: &Node, namespace: &str) -> Result<Identity, String> {
    let metadata = |name| text(node.get("metadata")?.get(name));
    let needs = |field: &str| format!("an object needs `{field}`, as text");
    // YAML would let the second object's fields replace the first's, and keep the rest of the first.
    if let Kind::Mapping(fields) = &node.kind
        && let Some(second) = fields.iter().filter(|field| field.key == "kind" && !field.is_merged).nth(1)
    {
        return Err(format!("`kind` is here again at line {}; is a `---` missing between two objects?", second.line));
    }
    let api_version = text(node.get("apiVersion")).ok_or_else(|| needs("apiVersion"))?;
    let kind = text(node.get("kind")).ok_or_else(|| needs("kind"))?;
    let namespace = if is_cluster_wide(kind) { "" } else { metadata("namespace").unwrap_or(namespace) };
    Ok(Identity {
        group: api_version.rsplit_once('/').map_or("", |(group, _)| group).into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: metadata("name").ok_or_else(|| needs("metadata.name"))?.into(),
    })
}
