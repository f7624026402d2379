//! How a set selects clusters.

use std::collections::BTreeMap;

use podless_helm::selector::{self, Requirement};
use serde::{Deserialize, Serialize};

use crate::profile::Profile;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Selector {
    /// Labels that must all match, each with the values that it may have. With none, it selects every cluster.
    Labels(BTreeMap<String, Vec<String>>),
    /// What labels alone cannot say, such as that a label must be absent.
    Requirements(Vec<Requirement>),
}

impl Default for Selector {
    fn default() -> Self {
        Self::Labels(BTreeMap::new())
    }
}

impl Selector {
    /// As `kubectl -l` takes it. It equals the labels that say the same, so rewriting a selector starts no rollout.
    pub fn parse(text: &str) -> Option<Self> {
        let mut terms = selector::parse(text).filter(|terms| !terms.is_empty())?;
        terms.sort();
        let label = |term: &Requirement| Some((term.key.clone(), term.values.clone().filter(|_| !term.is_negated)?));
        let labels: BTreeMap<_, _> = terms.iter().filter_map(label).collect();
        Some(if labels.len() == terms.len() { Self::Labels(labels) } else { Self::Requirements(terms) })
    }

    pub fn matches(&self, cluster: &Profile) -> bool {
        match self {
            Self::Labels(labels) => {
                labels.iter().all(|(key, values)| values.iter().any(|value| cluster.label(key) == Some(value)))
            }
            Self::Requirements(terms) => terms.iter().all(|term| term.is_met(cluster.label(&term.key))),
        }
    }

    /// The labels of some cluster that it would select.
    pub fn example(&self) -> BTreeMap<String, String> {
        let first = |key: &String, values: &[String]| (key.clone(), values.first().cloned().unwrap_or_default());
        match self {
            Self::Labels(labels) => labels.iter().map(|(key, values)| first(key, values)).collect(),
            Self::Requirements(terms) => {
                let wanted = terms.iter().filter(|term| !term.is_negated);
                wanted.map(|term| first(&term.key, term.values.as_deref().unwrap_or_default())).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_means_what_it_means_to_kubectl_and_survives_being_stored() {
        let cluster: Profile =
            serde_json::from_value(json!({"name": "a", "labels": {"env": "dev", "gpu": ""}})).unwrap();
        for (text, expected) in [
            ("env in (dev, prod), !legacy", Some(true)),
            ("env=dev,name==a", Some(true)),
            ("gpu", Some(true)),
            ("tier!=gold, tier notin (a,b)", Some(true)),
            ("env in (dev), env in (prod)", Some(false)),
            ("env notin (dev)", Some(false)),
            ("!gpu", Some(false)),
            ("env: dev", None),
            ("env in dev", None),
            (" ", None),
        ] {
            let stored = Selector::parse(text).map(|it| serde_json::from_value::<Selector>(json!(it)).unwrap());
            assert_eq!(stored.map(|it| it.matches(&cluster)), expected, "{text}");
        }
        assert_eq!(json!(Selector::parse("env in (dev,prod)")), json!({"env": ["dev", "prod"]}));
    }
}
