//! The values that EKS Anywhere's controller adds to a chart's. Applying and comparing share this code, so they agree.

use podless_helm::values::{Schema, Values, same_fields};
use serde_json::{Value, json};

use crate::config::SOURCE_REGISTRY;

const PULL_SECRETS: &str = "imagePullSecrets";

pub struct Injection {
    /// `None` adds nothing at all.
    pub image_registry: Option<String>,
}

impl Injection {
    /// `given`, plus each added value that it does not set and the chart's schema allows.
    pub fn add_to(&self, given: &Values, schema: &Schema, pull_secrets: bool) -> Values {
        let mut values = given.clone();
        let Some(registry) = &self.image_registry else { return values };
        let added = [(SOURCE_REGISTRY, Some(json!(registry))), (PULL_SECRETS, pull_secrets.then(pull_secret_names))];
        for (name, value) in added {
            if let Some(value) = value.filter(|value| !values.contains_key(name) && schema.allows(name, value)) {
                values.insert(name.into(), value);
            }
        }
        values
    }

    /// Whether a release was made from `given`, with or without the pull secrets.
    pub fn matches(&self, given: &Values, schema: impl FnOnce() -> Schema, stored: &Values) -> bool {
        // Parsing a large schema takes a while, and it matters only if there is something to add.
        let schema = &self.image_registry.as_ref().map(|_| schema()).unwrap_or_default();
        let expected = self.add_to(given, schema, stored.get(PULL_SECRETS) == Some(&pull_secret_names()));
        // Helm may have refused our values for a reason that we cannot see.
        same_fields(&expected, stored) || schema.is_partial && same_fields(given, stored)
    }

    /// `stored`, without what we would have added to it.
    pub fn remove_from(&self, stored: &Values) -> Values {
        let added = self.add_to(&Values::new(), &Schema::default(), true);
        stored.clone().into_iter().filter(|(name, value)| added.get(name) != Some(value)).collect()
    }
}

fn pull_secret_names() -> Value {
    json!([{"name": "ecr-token"}, {"name": "registry-mirror-cred"}])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn only_the_pull_secret_names_are_ignored() {
        let stored = |extra: Value| {
            let mut stored = json!({"title": "a", "sourceRegistry": "r"}).as_object().unwrap().clone();
            stored.extend(extra.as_object().unwrap().clone());
            stored
        };
        let injected = json!({"imagePullSecrets": pull_secret_names()});
        let own = json!({"imagePullSecrets": [{"name": "mine"}]});
        for (case, config, stored, same) in [
            ("equal", "title: a", stored(json!({})), true),
            ("injected", "title: a", stored(injected.clone()), true),
            ("another value", "title: b", stored(injected.clone()), false),
            ("a value was removed", "", stored(json!({})), false),
            ("another registry", "title: a", stored(json!({"sourceRegistry": "old"})), false),
            ("newly configured", "title: a\nimagePullSecrets: [{name: mine}]", stored(injected), false),
            ("configured", "title: a\nimagePullSecrets: [{name: mine}]", stored(own.clone()), true),
            ("no longer configured", "title: a", stored(own), false),
            ("numbers as Helm keeps them", "title: a\nsize: [1.0]", stored(json!({"size": [1]})), true),
        ] {
            let (injection, config) = (Injection { image_registry: Some("r".into()) }, Config::parse(config).unwrap());
            assert_eq!(injection.matches(config.as_given(), || Schema::default().clone(), &stored), same, "{case}");
        }
    }
}
