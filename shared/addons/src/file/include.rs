//! Gathers the add-ons of a set's file and of the files that it includes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::{
    FILE_LIMIT, parse,
    schema::{self, MAX_ADDONS},
    shape::Checked,
};
use crate::{
    disk,
    home::{Home, without_dots},
    problem::{Place, Report},
};

/// By name. Their paths are made relative to the set's file.
pub fn addons(top: &Checked, home: Home<'_>, report: &mut Report) -> BTreeMap<String, Checked> {
    let own = top.get("addons").into_iter().flat_map(Checked::fields);
    let mut all: BTreeMap<_, _> = own.map(|(name, addon)| (name.to_owned(), addon.clone())).collect();
    let (schema, mut seen) = (schema::of_included(), BTreeSet::from_iter(home.file.canonicalize()));
    for (written, place) in files(top, home, report) {
        let Ok(path) = home.beside(&written).map_err(|refusal| report.error(place, refusal)) else { continue };
        // A pattern may also match the set's own file, or a file that another pattern has matched.
        if path.canonicalize().is_ok_and(|real| !seen.insert(real)) {
            continue;
        }
        let text = disk::read_file(&path, FILE_LIMIT).map_err(|error| error.report(&path, place, report));
        let included =
            text.ok().and_then(|text| parse(&text, report.open(path.display()), &schema, "`addons`", report));
        for (name, addon) in included.iter().filter_map(|it| it.get("addons")).flat_map(Checked::fields) {
            if let Some(first) = all.get(name) {
                report.error(addon.place, format!("the add-on {name} is also at {}", report.spell(first.place)));
            } else {
                all.insert(name.into(), moved(name, addon.clone(), &written, home));
            }
        }
        if all.len() > MAX_ADDONS {
            report
                .limit(place, format!("with {written} there are {} add-ons, and the limit is {MAX_ADDONS}", all.len()));
            return BTreeMap::new();
        }
    }
    all
}

/// Each with the place of the entry that matches it.
fn files(top: &Checked, home: Home<'_>, report: &mut Report) -> Vec<(String, Place)> {
    let mut files = Vec::new();
    for entry in top.one_or_more("include") {
        let Some(pattern) = entry.text() else { continue };
        match home.matching(pattern) {
            Ok(found) if found.is_empty() => report.error(entry.place, format!("no file matches {pattern}")),
            Ok(found) => files.extend(found.into_iter().map(|file| (file, entry.place))),
            Err(refusal) => report.error(entry.place, refusal),
        }
    }
    files
}

/// `file` is the included file, as the set's file names it.
fn moved(name: &str, mut addon: Checked, file: &str, home: Home<'_>) -> Checked {
    let folder = Path::new(file).parent().unwrap_or(Path::new(""));
    let path = |written: &str| {
        let joined = without_dots(&folder.join(written)).to_string_lossy().into_owned();
        let is_address = written.is_empty() || written.contains("://");
        if is_address {
            written.into()
        } else if joined.starts_with('/') || joined.starts_with("..") {
            joined
        } else {
            format!("./{joined}")
        }
    };
    let has_repository = [&addon].into_iter().chain(addon.list("overrides")).any(|it| it.get("repository").is_some());
    // A bare word is a chart's name in a repository, unless a chart of that name lies beside the file.
    let chart = |written: &str| {
        let is_here =
            || written.contains(".tgz") || home.exists(&(path(written).replace("${addon.name}", name) + "/Chart.yaml"));
        let is_path = written.starts_with(['.', '/']) || !has_repository && (written.contains('/') || is_here());
        if is_path { path(written) } else { written.into() }
    };
    for start in [&[][..], &["overrides"]] {
        addon.edit(&[start, &["chart"]].concat(), &chart);
        for field in [&["manifests"][..], &["kustomize"], &["valuesFiles"], &["valuesFiles", "path"]] {
            addon.edit(&[start, field].concat(), &path);
        }
    }
    addon
}
