//! YAML that Helm's rules read back as the very same values.

use podless_core::util::yaml;
use podless_helm::values::to_file;
use podless_sets::{Piece, pieces};
use serde_json::{Value, json};

const INDENT: &str = "  ";

/// The lines of `name: value`.
pub fn field(name: &str, value: &Value) -> Vec<String> {
    let (name, mut lines) = (scalar(name), lines(value));
    if is_nested(value) {
        return [format!("{name}:")].into_iter().chain(indented(lines)).collect();
    }
    lines[0] = format!("{name}: {}", lines[0]);
    lines
}

/// The lines of one item of a list, from those of its value.
pub fn item(lines: Vec<String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    lines.next().map(|first| format!("- {first}")).into_iter().chain(indented(lines)).collect()
}

pub fn indented(lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| if line.is_empty() { line } else { format!("{INDENT}{line}") })
}

/// The text may come from a cluster, and must not end the comment.
pub fn comment(text: &str) -> String {
    format!("# {}", text.replace(|it: char| it != ' ' && !it.is_ascii_graphic() && !it.is_alphanumeric(), "?"))
}

pub fn scalar(text: &str) -> String {
    let is_tame = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@+= ".contains(&byte));
    let is_plain = is_tame && yaml::document(&format!("{text}: {text}")).is_ok_and(|read| read == json!({text: text}));
    if is_plain { text.into() } else { to_file(&text).trim_end().into() }
}

/// Never empty.
pub fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) if is_nested(value) => {
            fields.iter().flat_map(|(name, value)| field(name, value)).collect()
        }
        Value::Array(items) if is_nested(value) => items.iter().map(lines).flat_map(item).collect(),
        Value::String(text) => block(text).unwrap_or_else(|| vec![scalar(text)]),
        _ => vec![value.to_string()],
    }
}

fn is_nested(value: &Value) -> bool {
    value.as_object().is_some_and(|it| !it.is_empty()) || value.as_array().is_some_and(|it| !it.is_empty())
}

fn block(text: &str) -> Option<Vec<String>> {
    let head = if text.ends_with('\n') { "|" } else { "|-" };
    let lines: Vec<_> = [head.into()].into_iter().chain(indented(text.lines().map(String::from))).collect();
    // YAML has line breaks of its own, after which the indentation would be missing.
    let is_fit = text.contains('\n') && !text.contains(['\r', '\u{85}', '\u{2028}', '\u{2029}', '\u{feff}']);
    (is_fit && yaml::document(&format!("a: {}", lines.join("\n"))).is_ok_and(|read| read["a"] == text)).then_some(lines)
}

/// Keeps text that looks like a variable, or like an escaped one, from being replaced.
pub fn escape(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(escape),
        Value::Array(items) => items.iter_mut().for_each(escape),
        Value::String(text) if text.contains("$${") || has_variable(text) => *text = text.replace("${", "$${"),
        _ => {}
    }
}

pub fn has_variable(text: &str) -> bool {
    pieces(text).iter().any(|piece| matches!(piece, Piece::Variable(_)))
}
