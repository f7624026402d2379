//! Holds the file against its schema: names and types. What does not fit is marked, so that the rest can be read.

use std::collections::BTreeMap;

use podless_core::util::yaml::{Field, Kind, Node};
use podless_sets::{Piece, Selector, pieces};
use serde_json::Value;

use super::schema::DERIVED;
use crate::problem::{Report, nearest};

pub struct Checked {
    /// That of its key, if it has one.
    pub line: u64,
    shape: Shape,
}

enum Shape {
    /// Text is as it was written, so `1.10` stays 1.10.
    Scalar(Value),
    List(Vec<Checked>),
    Fields(BTreeMap<String, Checked>),
    /// The schema leaves it open, so it means what it means to Helm.
    Open(Node),
    /// It has been reported.
    Refused,
}

impl Checked {
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Shape::Fields(fields) = &self.shape else { return None };
        fields.get(name)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        let fields = if let Shape::Fields(fields) = &self.shape { Some(fields) } else { None };
        fields.into_iter().flatten().map(|(name, field)| (name.as_str(), field))
    }

    pub fn items(&self) -> &[Self] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    /// The items of the field of this name.
    pub fn list(&self, name: &str) -> &[Self] {
        self.get(name).map_or(&[], Self::items)
    }

    pub fn text(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.shape { value.as_str() } else { None }
    }

    pub fn open(&self) -> Option<&Node> {
        if let Shape::Open(node) = &self.shape { Some(node) } else { None }
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.shape, Shape::Refused)
    }

    /// `None` if any part of it was refused.
    pub fn value(&self) -> Option<Value> {
        match &self.shape {
            Shape::Scalar(value) => Some(value.clone()),
            Shape::List(items) => items.iter().map(Self::value).collect(),
            Shape::Fields(fields) => fields.iter().map(|(name, field)| Some((name.clone(), field.value()?))).collect(),
            Shape::Open(node) => Some(node.clone().into()),
            Shape::Refused => None,
        }
    }

    /// The field `clusters`. `None` if it, or what holds it, was refused.
    pub fn selector(&self) -> Option<Selector> {
        let Some(clusters) = self.get("clusters") else { return (!self.is_refused()).then(Selector::default) };
        let values = |label: &Self| match &label.shape {
            Shape::List(items) => items.iter().map(|item| item.text().map(String::from)).collect(),
            _ => Some(vec![label.text()?.to_owned()]),
        };
        let labels = clusters.fields().map(|(name, label)| Some((name.to_owned(), values(label)?)));
        labels.collect::<Option<_>>().filter(|_| !clusters.is_refused()).map(Selector)
    }

    /// Reads the text of a field, and reports why if that fails.
    pub fn parse<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
        report: &mut Report,
    ) -> Option<T> {
        let field = self.get(name)?;
        let text = field.text()?;
        parse(text).map_err(|cause| report.error(field.line, format!("{name} cannot be {text:?}: {cause}"))).ok()
    }
}

/// `path` leads to the node from the top of the file.
pub fn check(node: Node, line: u64, schema: &Value, path: &str, report: &mut Report) -> Checked {
    let shape = shape(node, line, schema, path, report).unwrap_or_else(|cause| {
        report.error(line, format!("{} {cause}", subject(path)));
        Shape::Refused
    });
    Checked { line, shape }
}

fn subject(path: &str) -> &str {
    if path.is_empty() { "the file" } else { path }
}

fn shape(node: Node, line: u64, schema: &Value, path: &str, report: &mut Report) -> Result<Shape, String> {
    let types = words(&schema["type"]);
    let (takes, is_open) = (|name| types.contains(&name), schema.get("additionalProperties").is_none());
    let found = match node.kind {
        _ if types.is_empty() => return Ok(Shape::Open(node)),
        Kind::Mapping(_) if takes("object") && is_open => return Ok(Shape::Open(node)),
        Kind::Mapping(fields) if takes("object") => return Ok(mapping(fields, line, schema, path, report)),
        Kind::Sequence(items) if takes("array") => return list(items, line, schema, path, report),
        Kind::Scalar { value: Value::Null, .. } => "empty",
        Kind::Scalar { text, .. } if takes("string") => return string(text, schema),
        Kind::Scalar { value: value @ Value::Bool(_), .. } if takes("boolean") => return Ok(Shape::Scalar(value)),
        Kind::Scalar { value: value @ Value::Number(_), .. } if takes("number") => return Ok(Shape::Scalar(value)),
        Kind::Scalar { text, .. } if takes("integer") => return integer(&text, schema),
        Kind::Scalar { value: Value::Bool(_), .. } => "a boolean",
        Kind::Scalar { value: Value::Number(_), .. } => "a number",
        Kind::Scalar { .. } => "text",
        Kind::Sequence(_) => "a list",
        Kind::Mapping(_) => "a mapping",
    };
    let expected = match types[0] {
        "object" => "a mapping",
        "array" => "a list",
        "boolean" => "true or false",
        "integer" | "number" => "a number",
        _ => "text",
    };
    Err(format!("must be {expected}, not {found}"))
}

/// A keyword that is one string, or a list of them.
fn words(keyword: &Value) -> Vec<&str> {
    keyword.as_array().map_or(std::slice::from_ref(keyword), Vec::as_slice).iter().filter_map(Value::as_str).collect()
}

fn string(text: String, schema: &Value) -> Result<Shape, String> {
    let choices = words(&schema["enum"]);
    if !choices.is_empty() && !choices.contains(&text.as_str()) {
        Err(format!("must be {}, not {text:?}", choices.join(" or ")))
    } else if pieces(&text).iter().any(|piece| matches!(piece, Piece::Variable(_))) {
        Err("has a variable, and those are replaced only in values and manifests; use `overrides`".into())
    } else {
        Ok(Shape::Scalar(text.into()))
    }
}

fn integer(text: &str, schema: &Value) -> Result<Shape, String> {
    let number: i64 = text.parse().map_err(|_| format!("must be a whole number, not {text:?}"))?;
    match (schema["minimum"].as_i64(), schema["maximum"].as_i64()) {
        (Some(least), _) if number < least => Err(format!("must be at least {least}")),
        (_, Some(most)) if number > most => Err(format!("must be at most {most}")),
        _ => Ok(Shape::Scalar(number.into())),
    }
}

fn is_past(limit: &Value, count: usize, line: u64, path: &str, report: &mut Report) -> bool {
    let is_past = limit.as_u64().is_some_and(|limit| count as u64 > limit);
    if is_past {
        report.limit(line, format!("there are {count} {path}, and the limit is {limit}"));
    }
    is_past
}

fn list(items: Vec<Node>, line: u64, schema: &Value, path: &str, report: &mut Report) -> Result<Shape, String> {
    if is_past(&schema["maxItems"], items.len(), line, path, report) {
        return Ok(Shape::Refused);
    } else if items.is_empty() && schema["minItems"].as_u64() > Some(0) {
        return Err("must not be empty".into());
    }
    let item = |(index, item): (usize, Node)| {
        let line = item.line;
        check(item, line, &schema["items"], &format!("{path}[{index}]"), report)
    };
    Ok(Shape::List(items.into_iter().enumerate().map(item).collect()))
}

/// One field for each name. What is written in place wins over what `<<` brings.
fn distinct(fields: Vec<Field>, path: &str, report: &mut Report) -> BTreeMap<String, Field> {
    let mut distinct = BTreeMap::<String, Field>::new();
    for field in fields {
        match distinct.get(&field.text).filter(|earlier| !earlier.is_merged) {
            None => drop(distinct.insert(field.text.clone(), field)),
            Some(_) if field.is_merged => {}
            Some(first) => {
                let message =
                    format!("{} has `{}` twice; the first is at line {}", subject(path), field.text, first.line);
                report.error(field.line, message);
            }
        }
    }
    distinct
}

fn mapping(fields: Vec<Field>, line: u64, schema: &Value, path: &str, report: &mut Report) -> Shape {
    let fields = distinct(fields, path, report);
    if is_past(&schema["maxProperties"], fields.len(), line, path, report) {
        return Shape::Refused;
    }
    let (known, other) = (&schema["properties"], &schema["additionalProperties"]);
    let (mut checked, mut meant) = (BTreeMap::new(), Vec::new());
    for (name, Field { line, value, .. }) in fields {
        match known.get(&name).or(other.is_object().then_some(other)) {
            // A field with nothing after it is left out.
            Some(_) if value.is_null() && known.is_object() => {}
            Some(schema) => {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                checked.insert(name, check(value, line, schema, &path, report));
            }
            None => {
                let derived = DERIVED.iter().find(|(derived, ours)| *derived == name && known.get(ours).is_some());
                let names = known.as_object().into_iter().flat_map(|known| known.keys().map(String::as_str));
                let near = derived.map(|(_, ours)| *ours).or_else(|| nearest(&name, names));
                let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
                report.error(line, format!("unknown field `{name}` in {}{hint}", subject(path)));
                meant.extend(near.map(|near| (near, line)));
            }
        }
    }
    // A misspelt field is one mistake, and is not missing as well.
    for (name, line) in meant {
        checked.entry(name.into()).or_insert(Checked { line, shape: Shape::Refused });
    }
    for name in words(&schema["required"]) {
        checked.entry(name.into()).or_insert_with(|| {
            report.error(line, format!("{} needs `{name}`", subject(path)));
            Checked { line, shape: Shape::Refused }
        });
    }
    Shape::Fields(checked)
}
