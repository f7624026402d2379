//! Reads a file or a folder of plain manifests.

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
    file::{Uses, find_uses},
    problem::{Place, Report},
};

/// For all of one add-on's files.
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

/// `namespace` is for objects that name none, and `line` is where the set's file names `path`. What is wrong is reported.
pub fn read(path: &Path, namespace: &str, line: u64, report: &mut Report) -> Vec<Object> {
    let files = match files(path) {
        Ok(files) => files,
        Err(error) => {
            error.report(path, line, report);
            return Vec::new();
        }
    };
    let (mut objects, mut seen, mut is_empty) = (Vec::new(), BTreeMap::new(), true);
    for file in files {
        let start = Place { file: file.to_string_lossy().into(), line: 1 };
        let documents = documents(&file, &start, line, report);
        is_empty &= documents.as_ref().is_some_and(Vec::is_empty);
        for node in documents.into_iter().flatten() {
            let place = Place { line: node.line, ..start.clone() };
            let Ok(identity) = identify(&node, namespace).map_err(|cause| report.error_at(&place, cause)) else {
                continue;
            };
            if let Some(Place { file, line }) = seen.insert(identity.clone(), place.clone()) {
                report.error_at(&place, format!("{} {} is also at {file}:{line}", identity.kind, identity.name));
            }
            let mut uses = Uses::new();
            find_uses(&node, "", &start, &mut uses);
            objects.push(Object { identity, value: node.into(), uses });
        }
    }
    if is_empty {
        report.error(line, format!("{} has no objects in .yaml, .yml or .json files", path.display()));
    }
    if let Some(size) = record_size(&objects).filter(|size| *size > RECORD_LIMIT - RECORD_SLACK) {
        let (path, size, limit) = (path.display(), size >> 10, RECORD_LIMIT >> 10);
        let problem = format!("{path} would make a Helm record of {size} KiB, and a Secret holds {limit} KiB");
        report.limit(line, format!("{problem}; split it into several add-ons"));
    }
    objects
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

/// With lists taken apart. `None` if the file was refused.
fn documents(file: &Path, start: &Place, line: u64, report: &mut Report) -> Option<Vec<Node>> {
    if file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization")) {
        report.error_at(start, "podless does not run Kustomize; give it the output of `kustomize build`");
        return None;
    }
    let text = disk::read_file(file, LIMIT).map_err(|error| error.report(file, line, report)).ok()?;
    // JSON has escapes that YAML lacks. Lines are lost only for a file that uses them.
    let parsed = yaml::manifest_nodes(&text).or_else(|error| {
        let json = serde_json::from_str::<Value>(&text).map_err(|_| error)?;
        yaml::manifest_nodes(&podless_helm::values::to_file(&json))
    });
    Some(disk::documents(parsed, start, report)?.into_iter().flat_map(flatten).collect())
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
