//! The values that a Package gives its chart: `spec.config` over `spec.valuesFrom`.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use podless_core::{ObjectRef, Watch, cluster::Reader, ports::values::ValueStore, util::text::decode};
use podless_helm::values::{Layer, Secrets, SourceError, Values, ValuesError, content, content_in_aws, parse, type_of};
use podless_sets::package::{Package, SYSTEM_NAMESPACE};
use serde_json::Value;

pub const SOURCE_REGISTRY: &str = "sourceRegistry";

#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("spec.config {0}")]
    Values(#[from] ValuesError),
    #[error("{SOURCE_REGISTRY} in spec.config must be a string, not {0}")]
    SourceRegistry(&'static str),
    #[error("spec.valuesFrom: {} {}", object.kind, object.name)]
    Source { object: Box<ObjectRef>, source: SourceError },
    /// `name` has the kind too.
    #[error("spec.valuesFrom: {name}")]
    Aws { name: String, source: SourceError },
}

/// The values that a Package gives.
pub struct Config {
    given: Values,
    /// Present if any Secret was read.
    pub secrets: Option<Secrets>,
    /// The paths of the values that the chart gets as integers.
    pub integers: Vec<String>,
}

pub fn watches() -> [Watch; 2] {
    [Watch::referenced::<Secret>(SYSTEM_NAMESPACE), Watch::referenced::<ConfigMap>(SYSTEM_NAMESPACE)]
}

impl Config {
    /// The objects that it reads become the step's inputs.
    pub async fn read(hub: &Reader, aws: &dyn ValueStore, package: &Package) -> Result<Self, ConfigError> {
        let own = parse_config(&package.spec.config)?;
        let (home, mut layers, mut secrets) = (package.namespace().unwrap_or_default(), Vec::new(), None);
        for reference in &package.spec.values_from {
            let namespace = if reference.namespace.is_empty() { &home } else { &reference.namespace };
            let object = ObjectRef::new(reference.kind.as_str(), namespace, &reference.name);
            // Whoever may write Packages could otherwise read any Secret. A spec with a chart has come from a rollout.
            let found = match (reference.kind.service(), package.spec.chart.is_some()) {
                (Some(service), true) => content_in_aws(aws, service, reference).await,
                (Some(_), false) => Err(SourceError::NotOfSet),
                (None, false) if *namespace != home => Err(SourceError::Elsewhere),
                (None, _) => content(hub, namespace, reference).await,
            };
            let layer = match found {
                Err(SourceError::Missing) if reference.optional => continue,
                content => content.and_then(|content| Layer::new(reference, &content)),
            };
            let layer = layer.map_err(|source| match reference.kind.service() {
                Some(_) => ConfigError::Aws { name: format!("{} {}", object.kind, object.name), source },
                None => ConfigError::Source { object: object.into(), source },
            })?;
            if reference.kind.is_secret() {
                secrets.get_or_insert_with(Secrets::default).add(&Layer::combine([&layer], Values::new()));
            }
            layers.push(layer);
        }
        let values = Layer::combine(&layers, own);
        // `sourceRegistry` has a meaning of its own only for a bundle's charts.
        let given = if package.spec.chart.is_some() { values } else { Self::new(values)?.given };
        let integers = package.spec.integers.iter().cloned().chain(layers.iter().flat_map(Layer::integers)).collect();
        Ok(Self { given, secrets, integers })
    }

    /// From `spec.config` alone.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        Self::new(parse_config(text)?)
    }

    fn new(mut values: Values) -> Result<Self, ConfigError> {
        match values.get(SOURCE_REGISTRY) {
            Some(Value::String(registry)) if !registry.is_empty() => {}
            None | Some(Value::Null | Value::String(_)) => drop(values.remove(SOURCE_REGISTRY)),
            Some(other) => return Err(ConfigError::SourceRegistry(type_of(other))),
        }
        Ok(Self { given: values, secrets: None, integers: Vec::new() })
    }

    /// Adds values that are as secret as a Secret's.
    pub fn add_secrets(&mut self, values: Values) {
        self.secrets.get_or_insert_default().add(&values);
        self.given.extend(values);
    }

    pub fn as_given(&self) -> &Values {
        &self.given
    }

    pub fn source_registry(&self) -> Option<&str> {
        self.given.get(SOURCE_REGISTRY)?.as_str()
    }
}

fn parse_config(text: &str) -> Result<Values, ConfigError> {
    Ok(parse(&decode(text.as_bytes()).unwrap_or_default())?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use podless_helm::values::to_file;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_empty_config_is_no_values() {
        for text in ["", "\n", "# nothing yet\n", "---\n", "null", "{}", "sourceRegistry: ''", "sourceRegistry:"] {
            assert_eq!(Config::parse(text).unwrap().given, Values::new(), "{text:?}");
        }
    }

    #[test]
    fn a_bad_config_is_explained() {
        for (text, start) in [
            ("just words", "spec.config must be a YAML mapping of names to values, not a string"),
            ("- a", "spec.config must be a YAML mapping of names to values, not a list"),
            ("sourceRegistry: 5", "sourceRegistry in spec.config must be a string, not a number"),
            ("a: [1", "spec.config is not valid YAML: "),
            ("a: 1\n--- b: 2", "spec.config is not valid YAML: "),
        ] {
            let error = Config::parse(text).err().unwrap().to_string();
            assert!(error.starts_with(start), "{text}: {error}");
        }
    }

    proptest::proptest! {
        #[test]
        fn helm_is_given_what_was_written_however_it_was_saved(text in "(\\PC|[\u{85}\u{2028}\n\t]){0,12}") {
            let values = Values::from_iter([("a".into(), json!(text))]);
            for saved in [to_file(&values), format!("\u{feff}# note\r\n---\r\n{}\r\n\r\n", to_file(&values))] {
                assert_eq!(Config::parse(&saved).unwrap().given, values);
            }
        }
    }
}
