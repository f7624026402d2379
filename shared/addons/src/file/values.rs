//! Values, from the set's file and from values files.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use podless_core::util::yaml::{self, Node};
use podless_helm::values::{VALUES_LIMIT, Values, merge, to_file};
use podless_sets::{Choice, Interned, variables};
use serde_json::Value;

use super::{
    shape::Checked,
    uses::{Uses, find_uses},
};
use crate::{
    disk, documents,
    home::Home,
    problem::{Place, Problem, Report},
};

/// With its comments, which can be most of it.
const FILE_LIMIT: usize = 2 << 20;
/// For all the files that one path with variables could name, since the add-on holds each of them.
const CHOICE_LIMIT: usize = 16 << 20;

/// The values of one file. The add-ons that name the file share them.
#[derive(Clone, Default)]
struct Part {
    values: Interned<Values>,
    uses: Arc<Uses>,
}

/// The values of one layer.
#[derive(Default)]
pub struct Read {
    pub values: Vec<Interned<Values>>,
    pub choices: Vec<Choice>,
    pub notes: ValuesNotes,
}

/// What it takes to point into a layer's values.
#[derive(Default)]
pub struct ValuesNotes {
    pub uses: Vec<Arc<Uses>>,
    /// For each file that a path with variables could name: its uses, or what is wrong with it.
    pub candidates: BTreeMap<String, Result<Arc<Uses>, Vec<Problem>>>,
}

/// Reads each values file once.
pub struct Reader<'a> {
    home: Home<'a>,
    read: HashMap<PathBuf, Part>,
    /// Whether each optional entry of `valuesFiles` has led to a file, for any add-on.
    optional: BTreeMap<Place, bool>,
}

/// The path of an entry of `valuesFiles`.
pub fn path_of(entry: &Checked) -> Option<&str> {
    entry.get("path").unwrap_or(entry).text()
}

impl<'a> Reader<'a> {
    pub fn new(home: Home<'a>) -> Self {
        Self { home, read: HashMap::new(), optional: BTreeMap::new() }
    }

    /// For each of the parts in turn: its `valuesFiles`, and then its `values`.
    pub fn layer(&mut self, parts: &[&Checked], addon: &str, report: &mut Report) -> Read {
        let mut read = Read::default();
        for part in parts.iter().filter(|_| !report.is_past_limit()).collect::<Vec<_>>() {
            for entry in part.list("valuesFiles") {
                self.entry(entry, &mut read, report);
            }
            if let Some(node) = part.get("values").and_then(Checked::open) {
                let place = part.get("values").unwrap_or(part).place;
                read.add(combine(vec![node.clone()], place, report));
            }
        }
        if let Some(own) = parts.last().filter(|_| is_too_large(&read.values)) {
            let place = own.get("values").or(own.get("valuesFiles")).unwrap_or(own).place;
            report.limit(place, format!("{addon}: its values have more than {} KiB", VALUES_LIMIT >> 10));
        }
        read
    }

    /// A mistyped folder in an optional path would otherwise go unseen.
    pub fn warn_of_unused(self, report: &mut Report) {
        for (place, _) in self.optional.into_iter().filter(|(_, is_used)| !is_used) {
            report.warn(place, "this optional entry of valuesFiles leads to no file");
        }
    }

    fn entry(&mut self, entry: &Checked, read: &mut Read, report: &mut Report) {
        let Some(path) = path_of(entry) else { return };
        let is_optional = entry.get("optional").and_then(Checked::value) == Some(true.into());
        let is_found = if variables(path).next().is_some() {
            let choice = Choice { position: read.values.len(), path: path.into(), is_optional, files: BTreeMap::new() };
            let choice = self.choice(choice, entry.place, &mut read.notes, report);
            read.choices.push(choice);
            read.choices.last().is_some_and(|choice| !choice.files.is_empty())
        } else if is_optional && !self.home.exists(path) {
            false
        } else {
            read.add(self.file(path, entry.place, report).unwrap_or_default());
            true
        };
        if is_optional {
            *self.optional.entry(entry.place).or_default() |= is_found;
        }
    }

    fn choice(&mut self, mut choice: Choice, place: Place, notes: &mut ValuesNotes, report: &mut Report) -> Choice {
        let mut size = 0;
        for path in
            self.home.candidates(&choice.path).map_err(|refusal| report.error(place, refusal)).unwrap_or_default()
        {
            let part = report.aside(|report| self.file(&path, place, report).unwrap_or_default());
            size += part.iter().flat_map(|part| part.values.values()).map(text_in).sum::<usize>();
            if size > CHOICE_LIMIT {
                report.limit(place, format!("the files of {} have more than {} MiB", choice.path, CHOICE_LIMIT >> 20));
                break;
            }
            choice.files.insert(path.clone(), part.as_ref().ok().map(|part| part.values.clone()));
            notes.candidates.insert(path, part.map(|part| part.uses));
        }
        choice
    }

    /// A file with a mistake is not kept, so that each way to it learns of the mistake.
    fn file(&mut self, written: &str, place: Place, report: &mut Report) -> Option<Part> {
        let path = self.home.beside(written).map_err(|refusal| report.error(place, refusal)).ok()?;
        if !self.read.contains_key(&path) {
            let text = disk::read_file(&path, FILE_LIMIT).map_err(|error| error.report(&path, place, report)).ok()?;
            let start = report.open(path.display());
            let documents = documents::read(&text, yaml::nodes, start, report)?;
            if let Some(odd) = documents.iter().find(|document| !matches!(document.kind, yaml::Kind::Mapping(_))) {
                report.error(start.at(odd.line), "values must be a mapping of names to values");
                return None;
            }
            self.read.insert(path.clone(), combine(documents, start, report));
        }
        self.read.get(&path).cloned()
    }
}

impl Read {
    fn add(&mut self, Part { values, uses }: Part) {
        if !values.is_empty() {
            self.values.push(values);
            self.notes.uses.push(uses);
        }
    }
}

fn is_too_large(parts: &[Interned<Values>]) -> bool {
    let mut merged = Values::new();
    for more in parts {
        merge(&mut merged, (**more).clone());
    }
    // Writing them out is slow, and not needed if their text alone is too much.
    let merged = Value::Object(merged);
    text_in(&merged) > VALUES_LIMIT || to_file(&merged).len() > VALUES_LIMIT
}

fn text_in(value: &Value) -> usize {
    match value {
        Value::Object(fields) => fields.iter().map(|(name, field)| name.len() + text_in(field)).sum(),
        Value::Array(items) => items.iter().map(text_in).sum(),
        Value::String(text) => text.len(),
        _ => 1,
    }
}

/// Merges mappings as Helm merges the documents of one file.
fn combine(documents: Vec<Node>, start: Place, report: &mut Report) -> Part {
    let (mut values, mut uses) = (Values::new(), Uses::new());
    for document in documents {
        find_uses(&document, "", start, &mut uses, report);
        if let Value::Object(more) = document.into() {
            merge(&mut values, more);
        }
    }
    Part { values: Interned::new(values), uses: uses.into() }
}
