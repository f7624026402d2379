//! Values, from the set's file and from values files, and where they use variables.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use podless_core::util::yaml::{self, Kind, Node};
use podless_helm::values::{VALUES_LIMIT, Values, merge, to_file};
use podless_sets::{Piece, pieces};
use serde_json::Value;

use super::shape::Checked;
use crate::{
    disk::{self, Home},
    problem::{Place, Report},
};

/// With its comments, which can be most of it.
const FILE_LIMIT: usize = 2 << 20;

/// A string that has variables.
#[derive(Clone)]
pub struct Use {
    pub place: Place,
    /// As the author would look for it.
    pub path: String,
    pub text: String,
}

/// By path in the values.
pub type Uses = BTreeMap<String, Use>;

/// Reads each values file once.
pub struct Reader<'a> {
    home: Home<'a>,
    read: HashMap<PathBuf, (Values, Uses)>,
}

impl<'a> Reader<'a> {
    pub fn new(home: Home<'a>) -> Self {
        Self { home, read: HashMap::new() }
    }

    /// Each of a layer's `valuesFiles`, and then its `values`.
    pub fn layer(&mut self, layer: &Checked, addon: &str, report: &mut Report) -> (Vec<Values>, Uses) {
        if report.is_past_limit() {
            return Default::default();
        }
        let mut parts: Vec<_> = layer.list("valuesFiles").iter().filter_map(|name| self.file(name, report)).collect();
        let own = layer.get("values").and_then(Checked::open);
        parts.extend(own.map(|node| combine(vec![node.clone()], &report.place(node.line), report)));
        let (values, uses): (Vec<_>, Vec<_>) = parts.into_iter().filter(|(values, _)| !values.is_empty()).unzip();

        if is_too_large(&values) {
            let line = layer.get("values").or(layer.get("valuesFiles")).unwrap_or(layer).line;
            report.limit(line, format!("{addon}: its values have more than {} KiB", VALUES_LIMIT >> 10));
        }
        (values, uses.into_iter().flatten().collect())
    }

    fn file(&mut self, name: &Checked, report: &mut Report) -> Option<(Values, Uses)> {
        let path = self.home.beside(name.text()?).map_err(|refusal| report.error(name.line, refusal)).ok()?;
        if !self.read.contains_key(&path) {
            let text =
                disk::read_file(&path, FILE_LIMIT).map_err(|error| error.report(&path, name.line, report)).ok()?;
            let start = Place { file: path.to_string_lossy().into(), line: 1 };
            let documents = disk::documents(yaml::nodes(&text), &start, report).unwrap_or_default();
            self.read.insert(path.clone(), combine(documents, &start, report));
        }
        self.read.get(&path).cloned()
    }
}

fn is_too_large(parts: &[Values]) -> bool {
    let mut merged = Values::new();
    for more in parts {
        merge(&mut merged, more.clone());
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

/// As Helm merges the documents of one file.
fn combine(documents: Vec<Node>, start: &Place, report: &mut Report) -> (Values, Uses) {
    let (mut values, mut uses) = (Values::new(), Uses::new());
    for document in documents {
        find_uses(&document, "", start, &mut uses);
        let place = Place { line: document.line, ..start.clone() };
        match document.into() {
            Value::Object(more) => merge(&mut values, more),
            _ => report.error_at(&place, "values must be a mapping of names to values"),
        }
    }
    (values, uses)
}

/// Paths are spelt as [`podless_sets::RenderError`] spells them.
pub fn find_uses(node: &Node, path: &str, start: &Place, uses: &mut Uses) {
    match &node.kind {
        Kind::Mapping(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            for field in fields {
                find_uses(&field.value, &format!("{path}{dot}{}", field.key), start, uses);
            }
        }
        Kind::Sequence(items) => {
            for (index, item) in items.iter().enumerate() {
                find_uses(item, &format!("{path}[{index}]"), start, uses);
            }
        }
        Kind::Scalar { value: Value::String(text), .. }
            if text.contains("${") && pieces(text).iter().any(|piece| matches!(piece, Piece::Variable(_))) =>
        {
            let place = Place { line: node.line, ..start.clone() };
            uses.insert(path.into(), Use { place, path: path.into(), text: text.clone() });
        }
        Kind::Scalar { .. } => drop(uses.remove(path)),
    }
}
