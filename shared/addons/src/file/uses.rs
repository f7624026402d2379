//! Where values and manifests use variables.

use std::collections::BTreeMap;

use podless_core::util::yaml::{Kind, Node};
use podless_sets::variables;
use serde_json::Value;

use super::near_miss;
use crate::problem::{Place, Report};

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

/// Paths are spelt as [`podless_sets::RenderError`] spells them. It warns of near misses.
pub fn find_uses(node: &Node, path: &str, start: Place, uses: &mut Uses, report: &mut Report) {
    match &node.kind {
        Kind::Mapping(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            for field in fields {
                find_uses(&field.value, &format!("{path}{dot}{}", field.key), start, uses, report);
            }
        }
        Kind::Sequence(items) => {
            for (index, item) in items.iter().enumerate() {
                find_uses(item, &format!("{path}[{index}]"), start, uses, report);
            }
        }
        Kind::Scalar { value, .. } => {
            uses.remove(path);
            let Value::String(text) = value else { return };
            let place = start.at(node.line);
            near_miss::warnings(text).for_each(|warning| report.warn(place, warning));
            if text.contains("${") && variables(text).next().is_some() {
                uses.insert(path.into(), Use { place, path: path.into(), text: text.clone() });
            }
        }
    }
}
