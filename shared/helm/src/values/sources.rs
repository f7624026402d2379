//! `valuesFrom`: values from Secrets, `ConfigMaps` and AWS, merged in order under a release's own values.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use podless_core::{
    ClusterError,
    cluster::Reader,
    ports::{
        SecretError,
        values::{Service, ValueStore},
    },
    util::text::{decode, describe},
};
use serde_json::Value;

use super::{
    file::{ValuesError, parse},
    integers,
    merge::{Values, merge},
    path::{self, Segment},
    reference::{HelmFlag, ValuesKind, ValuesReference},
};

const DEFAULT_KEY: &str = "values.yaml";

/// None of these quotes the object's content. Those about the content start with what [`subject`] calls it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceError {
    #[error("it does not exist")]
    Missing,
    #[error("it has no key {0:?}")]
    NoKey(String),
    #[error("{0} is not UTF-8 text")]
    NotText(String),
    #[error("{key} is not valid YAML at line {line}")]
    Syntax { key: String, line: u64 },
    #[error("{0} is empty; if that is meant, write {{}} in it or mark the entry optional")]
    Empty(String),
    #[error("{0} must be a YAML mapping of names to values, not {1}; for a single value, set targetPath")]
    NotAMapping(String, &'static str),
    #[error("targetPath {0:?} must be names joined by dots, with no list index unless it has a helmFlag")]
    Path(String),
    #[error("{0} has a comma or an open brace, which `set` would take apart; use helmFlag: set-literal")]
    Comma(String),
    #[error("only a set's Package may read values from another namespace")]
    Elsewhere,
    #[error("only a set's Package may read values from AWS")]
    NotOfSet,
    #[error("it is not a JSON object, so it has no key {0:?}")]
    NotJson(String),
    #[error("it may not be read: {0}")]
    Denied(String),
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

fn key(reference: &ValuesReference) -> &str {
    if reference.values_key.is_empty() { DEFAULT_KEY } else { &reference.values_key }
}

fn subject(reference: &ValuesReference) -> String {
    let is_whole = reference.kind.service().is_some() && reference.values_key.is_empty();
    if is_whole { "its value".into() } else { format!("key {:?}", key(reference)) }
}

/// What the key of a Secret or a `ConfigMap` holds.
pub async fn content(hub: &Reader, namespace: &str, reference: &ValuesReference) -> Result<Vec<u8>, SourceError> {
    let (key, name) = (key(reference), &reference.name);
    let (text, binary) = if reference.kind == ValuesKind::ConfigMap {
        let map = hub.follow::<ConfigMap>(namespace, name).await?.ok_or(SourceError::Missing)?;
        (map.data, map.binary_data)
    } else {
        (None, hub.follow::<Secret>(namespace, name).await?.ok_or(SourceError::Missing)?.data)
    };
    let text = text.and_then(|mut text| text.remove(key)).map(String::into_bytes);
    text.or_else(|| Some(binary?.remove(key)?.0)).ok_or_else(|| SourceError::NoKey(key.into()))
}

/// What the frozen version of a secret or a parameter holds, or what one key of it holds.
pub async fn content_in_aws(
    store: &dyn ValueStore,
    service: Service,
    reference: &ValuesReference,
) -> Result<Vec<u8>, SourceError> {
    let whole = store.read(service, &reference.name, &reference.version).await.map_err(|error| match error {
        // It existed when the rollout began, so even an optional entry must not pass over it.
        SecretError::Missing(_) => SourceError::Unavailable("the version that the rollout froze is gone".into()),
        SecretError::Denied { reason, .. } => SourceError::Denied(reason),
        SecretError::Unavailable(error) => SourceError::Unavailable(describe(&error)),
    })?;
    let key = &reference.values_key;
    if key.is_empty() {
        return Ok(whole);
    }
    let mut fields: Values = serde_json::from_slice(&whole).map_err(|_| SourceError::NotJson(key.clone()))?;
    Ok(match fields.remove(key).ok_or_else(|| SourceError::NoKey(key.clone()))? {
        Value::String(text) => text.into_bytes(),
        other => other.to_string().into_bytes(),
    })
}

/// What one key's content amounts to.
pub struct Layer(Addition);

enum Addition {
    Under(Values),
    Over(Vec<Segment>, Value),
}

impl Layer {
    pub fn new(reference: &ValuesReference, content: &[u8]) -> Result<Self, SourceError> {
        let key = || subject(reference);
        let addition = if reference.target_path.is_empty() && reference.helm_flag.is_none() {
            let values =
                parse(&decode(content).ok_or_else(|| SourceError::NotText(key()))?).map_err(|error| match error {
                    ValuesError::NotAMapping(found) => SourceError::NotAMapping(key(), found),
                    ValuesError::Syntax(error) => SourceError::Syntax { key: key(), line: error.line },
                })?;
            values.map(Addition::Under)
        } else {
            let text = str::from_utf8(content).map_err(|_| SourceError::NotText(key()))?;
            let is_name = |segment: &Segment| matches!(segment, Segment::Name(_));
            let path = path::parse(&reference.target_path);
            let path = path.filter(|path| reference.helm_flag.is_some() || path.iter().all(is_name));
            let path = path.ok_or_else(|| SourceError::Path(reference.target_path.clone()))?;
            let addition = match reference.helm_flag {
                Some(HelmFlag::Set) => {
                    Addition::Over(path, path::typed(text).ok_or_else(|| SourceError::Comma(key()))?)
                }
                Some(HelmFlag::SetLiteral) => Addition::Over(path, text.into()),
                None => Addition::Under(with_value(Values::new(), &path, text.into())),
            };
            (reference.optional || !text.trim().is_empty()).then_some(addition)
        };
        // A file that a pipeline has emptied by mistake would otherwise take every one of its values off the release.
        let addition = addition.or_else(|| reference.optional.then(|| Addition::Under(Values::new())));
        addition.map(Self).ok_or_else(|| SourceError::Empty(key()))
    }

    /// The paths at which it sets a large whole number as `--set` does.
    pub fn integers(&self) -> Vec<String> {
        let Addition::Over(path, value) = &self.0 else { return Vec::new() };
        integers::find(value, path).into_iter().map(|(path, _)| path).collect()
    }

    /// In order, with `config` over all but those that have a `helmFlag`.
    pub fn combine<'a>(layers: impl IntoIterator<Item = &'a Self>, config: Values) -> Values {
        let (mut values, mut last) = (Values::new(), Vec::new());
        for Self(addition) in layers {
            match addition {
                Addition::Under(more) => merge(&mut values, more.clone()),
                Addition::Over(path, value) => last.push((path, value)),
            }
        }
        merge(&mut values, config);
        last.into_iter().fold(values, |values, (path, value)| with_value(values, path, value.clone()))
    }
}

fn with_value(values: Values, path: &[Segment], value: Value) -> Values {
    let mut values = Value::Object(values);
    path::set(&mut values, path, value);
    // A path starts with a name.
    if let Value::Object(values) = values { values } else { Values::new() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(path: &str, content: &[u8]) -> Result<Value, String> {
        let reference = serde_json::from_value(json!({"kind": "Secret", "name": "s", "targetPath": path})).unwrap();
        let layer = Layer::new(&reference, content).map_err(|error| error.to_string())?;
        Ok(Layer::combine([&layer], Values::new()).into())
    }

    #[test]
    fn a_key_is_a_mapping_or_one_string() {
        for (path, content, expected) in [
            ("", "a: {b: yes}", json!({"a": {"b": true}})),
            ("", "\u{feff}a: 1\r\nb: |\r\n  text\r\n", json!({"a": 1, "b": "text\n"})),
            ("", "{}", json!({})),
            ("", "a: 1\na: 2\n---\nb: 3\n---", json!({"a": 2, "b": 3})),
            ("a.b", "0123", json!({"a": {"b": "0123"}})),
            (r"notes.example\.com/x", "{a,b}=c\n", json!({"notes": {"example.com/x": "{a,b}=c\n"}})),
        ] {
            assert_eq!(read(path, content.as_bytes()), Ok(expected), "{path} {content}");
        }
    }

    #[test]
    fn a_bad_key_is_explained_and_never_quoted() {
        for (path, content, cause) in [
            ("", &b"a: 1\nb: *hunter2"[..], "is not valid YAML at line 2"),
            ("", b"# hunter2\n---\n", "is empty"),
            ("a", b"\n", "is empty"),
            ("", b"hunter2", "not a string; for a single value, set targetPath"),
            ("a", b"hunter2\xff", "is not UTF-8 text"),
            ("a..b", b"hunter2", "names joined by dots"),
            ("a[0]", b"hunter2", "no list index"),
            ("a\\", b"hunter2", "names joined by dots"),
        ] {
            let error = read(path, content).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
        }
    }

    #[test]
    fn a_helm_flag_sets_a_typed_value_over_the_config() {
        let layer = |path: &str, flag: Option<&str>, content: &str| {
            let reference = json!({"kind": "Secret", "name": "s", "targetPath": path, "helmFlag": flag});
            Layer::new(&serde_json::from_value(reference).unwrap(), content.as_bytes()).unwrap()
        };
        let layers = [
            layer("hosts[1].tls", Some("set"), "false"),
            layer("a", Some("set-literal"), "1,2"),
            layer("b", None, "lost"),
        ];
        let config = json!({"hosts": [{"name": "x"}, {"name": "y"}], "a": 0, "b": 0});
        let expected = json!({"hosts": [{"name": "x"}, {"name": "y", "tls": false}], "a": "1,2", "b": 0});
        assert_eq!(json!(Layer::combine(&layers, config.as_object().unwrap().clone())), expected);
    }
}
