//! Makes a chart of plain manifests.
//!
//! Each object is JSON in a template. Only its variables go through the values, since the text around them may be secret.
//! The chart's digest is stored, so any change to its text would start a rollout of every such add-on.

use std::collections::BTreeSet;

use podless_helm::{
    chart::plain,
    values::{Values, to_file},
};
use podless_sets::{Piece, Variable, pieces};
use serde_json::{Value, json};

use super::manifests::Object;
use crate::{charts::Files, file::Use};

#[derive(Default)]
pub struct Template {
    pub files: Files,
    pub values: Values,
    /// The keys that the variables of Secrets have, or would have in any other object.
    pub secret_keys: BTreeSet<String>,
    /// Where the manifests use each of the values.
    pub uses: Vec<(String, Use)>,
}

impl Template {
    pub fn new(addon: &str, objects: Vec<Object>) -> Self {
        let mut chart = Self::default();
        let metadata = json!({"apiVersion": "v2", "name": addon, "version": plain::VERSION});
        chart.files.insert("chart/Chart.yaml".into(), to_file(&metadata).into());
        for (index, Object { identity, value, uses }) in objects.into_iter().enumerate() {
            // Helm does not render `crds/`, so a CRD with a variable is a template.
            let is_crd = identity.group == "apiextensions.k8s.io" && identity.kind == "CustomResourceDefinition";
            let folder = if is_crd && uses.is_empty() { "crds" } else { "templates" };
            chart.files.insert(format!("chart/{folder}/{index:05}.yaml").into(), (write(&value) + "\n").into());
            for used in uses.into_values() {
                let pieces = pieces(&used.text);
                for piece in &pieces {
                    let Piece::Variable(variable) = *piece else { continue };
                    let (key, value) = slot(variable, pieces.len() == 1);
                    chart.values.insert(key.clone(), value.into());
                    if identity.kind == "Secret" {
                        chart.secret_keys.extend([true, false].map(|is_whole| slot(variable, is_whole).0));
                    }
                    chart.uses.push((key, used.clone()));
                }
            }
        }
        chart
    }
}

/// A variable's key in the values, and what stands there. With a sign in front, it becomes text as it does in values.
fn slot(variable: Variable<'_>, is_whole: bool) -> (String, String) {
    // The key stands in a template's string, so a default must bring no quote or space into it.
    let escaped = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_./:|".contains(&byte) {
            char::from(byte).into()
        } else {
            format!("%{byte:02X}")
        }
    };
    let name: String = variable.written.bytes().map(escaped).collect();
    if is_whole { (name, variable.to_string()) } else { (format!("{name} as text"), format!("={variable}")) }
}

fn write(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| format!("\"{}\": {}", escape(name), write(field)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        Value::Array(items) => format!("[{}]", items.iter().map(write).collect::<Vec<_>>().join(", ")),
        Value::String(text) => match pieces(text)[..] {
            [Piece::Variable(variable)] => plain::whole(&slot(variable, true).0),
            ref several => format!("\"{}\"", several.iter().copied().map(within_string).collect::<String>()),
        },
        other => other.to_string(),
    }
}

fn within_string(piece: Piece<'_>) -> String {
    match piece {
        Piece::Text(text) => escape(text),
        Piece::Variable(variable) => plain::within_text(&slot(variable, false).0),
    }
}

/// Without its quotes. Helm would run what follows `{{`, and drops `<no value>`.
fn escape(text: &str) -> String {
    let quoted = to_file(&text);
    quoted[1..quoted.len() - 2].replace('{', r"\u007b").replace('<', r"\u003c")
}
