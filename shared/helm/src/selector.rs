//! Kubernetes' label selectors, as text.

use serde::{Deserialize, Serialize};

/// One term of a selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    pub key: String,
    /// `None` asks only for the key.
    pub values: Option<Vec<String>>,
    pub is_negated: bool,
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let is_word = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
        let word = |text: &str| text.trim().chars().all(is_word).then(|| text.trim().to_owned());
        if let Some(key) = term.strip_prefix('!') {
            return Some(Self { key: word(key).filter(|key| !key.is_empty())?, values: None, is_negated: true });
        }
        let (key, rest) = term.split_at(term.find(|character| !is_word(character)).unwrap_or(term.len()));
        let rest = rest.trim_start();
        let operator = ["==", "=", "!=", "in", "notin"].into_iter().find_map(|it| Some((it, rest.strip_prefix(it)?)));
        let values = match operator {
            None if rest.is_empty() => None,
            None => return None,
            Some(("in" | "notin", list)) => {
                Some(list.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(word).collect::<Option<_>>()?)
            }
            Some((_, value)) => Some(vec![word(value)?]),
        };
        let is_negated = matches!(operator, Some(("!=" | "notin", _)));
        (!key.is_empty()).then(|| Self { key: key.into(), values, is_negated })
    }

    /// `value` is what an object has under the key.
    pub fn is_met(&self, value: Option<&str>) -> bool {
        let is_listed = |value: &str| self.values.as_ref().is_none_or(|all| all.iter().any(|it| it == value));
        value.is_some_and(is_listed) != self.is_negated
    }
}

/// As `kubectl get --selector` reads it.
pub fn parse(text: &str) -> Option<Vec<Requirement>> {
    if text.trim().is_empty() {
        return Some(Vec::new());
    }
    let mut in_list = false;
    let ends_term = |character| {
        in_list = character == '(' || in_list && character != ')';
        character == ',' && !in_list
    };
    text.split(ends_term).map(|term| Requirement::parse(term.trim())).collect()
}
