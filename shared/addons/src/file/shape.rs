//! Holds the file against its schema: names and types. What does not fit is marked, so that the rest can be read.

use std::collections::BTreeMap;

use podless_core::util::yaml::{Field, Kind, Node};
use podless_sets::{Selector, variables};
use serde_json::Value;

use super::schema::{DERIVED, IS_SELECTOR, TAKES_VARIABLES};
use crate::problem::{Place, Report, nearest};

#[derive(Clone)]
pub struct Checked {
    /// Where its key is, if it has one.
    pub place: Place,
    shape: Shape,
}

#[derive(Clone)]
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

    /// The items of a field that may also be one text.
    pub fn one_or_more(&self, name: &str) -> &[Self] {
        self.get(name)
            .map_or(&[], |field| if field.text().is_some() { std::slice::from_ref(field) } else { field.items() })
    }

    /// Changes each text at the end of these names. Lists on the way are entered.
    pub fn edit(&mut self, names: &[&str], edit: &impl Fn(&str) -> String) {
        match (&mut self.shape, names.split_first()) {
            (Shape::List(items), _) => items.iter_mut().for_each(|item| item.edit(names, edit)),
            (Shape::Fields(fields), Some((name, rest))) => {
                fields.get_mut(*name).into_iter().for_each(|it| it.edit(rest, edit));
            }
            (Shape::Scalar(Value::String(text)), None) => *text = edit(text),
            _ => {}
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        if let Shape::Fields(fields) = &mut self.shape {
            fields.retain(|name, _| keep(name));
        }
    }

    /// Takes the fields that it lacks from another mapping, also within the mappings that both have.
    pub fn fill_from(&mut self, other: &Self) {
        let Shape::Fields(fields) = &mut self.shape else { return };
        for (name, theirs) in other.fields() {
            fields.entry(name.into()).and_modify(|ours| ours.fill_from(theirs)).or_insert_with(|| theirs.clone());
        }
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
        if let Some(text) = clusters.text() {
            return Selector::parse(text);
        }
        let values = |label: &Self| match &label.shape {
            Shape::List(items) => items.iter().map(|item| item.text().map(String::from)).collect(),
            _ => Some(vec![label.text()?.to_owned()]),
        };
        let labels = clusters.fields().map(|(name, label)| Some((name.to_owned(), values(label)?)));
        labels.collect::<Option<_>>().filter(|_| !clusters.is_refused()).map(Selector::Labels)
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
        parse(text).map_err(|cause| report.error(field.place, format!("{name} cannot be {text:?}: {cause}"))).ok()
    }
}

/// `path` leads to the node from the top of the file.
pub fn check(node: Node, place: Place, schema: &Value, path: &str, report: &mut Report) -> Checked {
    let shape = shape(node, place, schema, path, report).unwrap_or_else(|cause| {
        report.error(place, format!("{} {cause}", subject(path)));
        Shape::Refused
    });
    Checked { place, shape }
}

fn subject(path: &str) -> &str {
    if path.is_empty() { "the file" } else { path }
}

fn shape(node: Node, place: Place, schema: &Value, path: &str, report: &mut Report) -> Result<Shape, String> {
    let types = words(&schema["type"]);
    let (takes, is_open) = (|name| types.contains(&name), schema.get("additionalProperties").is_none());
    let found = match node.kind {
        _ if types.is_empty() => return Ok(Shape::Open(node)),
        Kind::Mapping(_) if takes("object") && is_open => return Ok(Shape::Open(node)),
        Kind::Mapping(fields) if takes("object") => return Ok(mapping(fields, place, schema, path, report)),
        Kind::Sequence(items) if takes("array") => return list(items, place, schema, path, report),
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
    } else if schema[TAKES_VARIABLES] != true && variables(&text).next().is_some() {
        Err("has a variable, and this field takes none; use `overrides`".into())
    } else if schema[IS_SELECTOR] == true && Selector::parse(&text).is_none() {
        Err(format!("must be a mapping of labels, or a selector such as `env in (dev, prod), !legacy`, not {text:?}"))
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

fn is_past(limit: &Value, count: usize, place: Place, path: &str, report: &mut Report) -> bool {
    let is_past = limit.as_u64().is_some_and(|limit| count as u64 > limit);
    if is_past {
        report.limit(place, format!("there are {count} {path}, and the limit is {limit}"));
    }
    is_past
}

fn list(items: Vec<Node>, place: Place, schema: &Value, path: &str, report: &mut Report) -> Result<Shape, String> {
    if is_past(&schema["maxItems"], items.len(), place, path, report) {
        return Ok(Shape::Refused);
    } else if items.is_empty() && schema["minItems"].as_u64() > Some(0) {
        return Err("must not be empty".into());
    }
    let item = |(index, item): (usize, Node)| {
        let place = place.at(item.line);
        check(item, place, &schema["items"], &format!("{path}[{index}]"), report)
    };
    Ok(Shape::List(items.into_iter().enumerate().map(item).collect()))
}

/// One field for each name. What is written in place wins over what `<<` brings.
fn distinct(fields: Vec<Field>, place: Place, path: &str, report: &mut Report) -> BTreeMap<String, Field> {
    let mut distinct = BTreeMap::<String, Field>::new();
    for field in fields {
        match distinct.get(&field.text).filter(|earlier| !earlier.is_merged) {
            None => drop(distinct.insert(field.text.clone(), field)),
            Some(_) if field.is_merged => {}
            Some(first) => {
                let message =
                    format!("{} has `{}` twice; the first is at line {}", subject(path), field.text, first.line);
                report.error(place.at(field.line), message);
            }
        }
    }
    distinct
}

fn mapping(fields: Vec<Field>, place: Place, schema: &Value, path: &str, report: &mut Report) -> Shape {
    let fields = distinct(fields, place, path, report);
    if is_past(&schema["maxProperties"], fields.len(), place, path, report) {
        return Shape::Refused;
    }
    let (known, other) = (&schema["properties"], &schema["additionalProperties"]);
    let (mut checked, mut meant) = (BTreeMap::new(), Vec::new());
    for (name, Field { line, value, .. }) in fields {
        let place = place.at(line);
        match known.get(&name).or(other.is_object().then_some(other)) {
            // A field with nothing after it is left out.
            Some(_) if value.is_null() && known.is_object() => {}
            Some(schema) => {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                checked.insert(name, check(value, place, schema, &path, report));
            }
            None => {
                let derived = DERIVED.iter().find(|(derived, ours)| *derived == name && known.get(ours).is_some());
                let names = known.as_object().into_iter().flat_map(|known| known.keys().map(String::as_str));
                let near = derived.map(|(_, ours)| *ours).or_else(|| nearest(&name, names));
                let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
                report.error(place, format!("unknown field `{name}` in {}{hint}", subject(path)));
                meant.extend(near.map(|near| (near, place)));
            }
        }
    }
    // A misspelt field is one mistake, and is not missing as well.
    for (name, place) in meant {
        checked.entry(name.into()).or_insert(Checked { place, shape: Shape::Refused });
    }
    for name in words(&schema["required"]) {
        checked.entry(name.into()).or_insert_with(|| {
            report.error(place, format!("{} needs `{name}`", subject(path)));
            Checked { place, shape: Shape::Refused }
        });
    }
    Shape::Fields(checked)
}
