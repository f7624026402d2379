//! Compares live objects with the release, by asking the API server what applying the manifest would change.
//!
//! So defaults, mutating webhooks and fields that the chart does not set are no drift.

use podless_core::{Cluster, ClusterError, Obstacle};
use regex::Regex;
use serde_json::Value;

use super::{Described, ObjectError, all, set_metadata};
use crate::{api::IgnoreRule, mask::Mask};

/// As a label or an annotation with the value `disabled`, it exempts an object. Charts written for Flux have it.
const EXEMPTION: &str = "helm.toolkit.fluxcd.io/driftDetection";
const BOOKKEEPING: [&str; 4] =
    ["/status", "/metadata/managedFields", "/metadata/resourceVersion", "/metadata/generation"];
const PATHS_SHOWN: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum IgnoreError {
    #[error("spec.driftDetection.ignore: the path {0:?} must be empty or start with /")]
    Path(String),
    #[error("spec.driftDetection.ignore: the target {0:?} is not a regular expression")]
    Target(String),
}

/// A rule, with patterns for the kind, the namespace and the name.
pub struct Ignore<'a>(&'a [String], [Regex; 3]);

pub struct Comparison<'a> {
    pub cluster: &'a Cluster,
    /// The release's namespace and name.
    pub release: (&'a str, &'a str),
    pub ignore: &'a [Ignore<'a>],
    pub repair: bool,
    pub mask: &'a Mask,
}

pub struct Drift {
    pub obstacle: Obstacle,
    pub repaired: bool,
}

impl<'a> Ignore<'a> {
    pub fn new(rule: &'a IgnoreRule) -> Result<Self, IgnoreError> {
        if let Some(path) = rule.paths.iter().find(|path| !path.is_empty() && !path.starts_with('/')) {
            return Err(IgnoreError::Path(path.clone()));
        }
        let target = rule.target.clone().unwrap_or_default();
        let pattern = |text: String| {
            Regex::new(&format!("^(?:{})$", if text.is_empty() { ".*" } else { &text }))
                .map_err(|_| IgnoreError::Target(text))
        };
        Ok(Self(&rule.paths, [pattern(target.kind)?, pattern(target.namespace)?, pattern(target.name)?]))
    }

    fn paths_for(&self, Described { object, .. }: &Described) -> &'a [String] {
        let fits = self
            .1
            .iter()
            .zip([&object.kind, &object.namespace, &object.name])
            .all(|(pattern, text)| pattern.is_match(text));
        if fits { self.0 } else { &[] }
    }
}

impl Comparison<'_> {
    /// Fails only if the cluster cannot be reached. Any other trouble with an object is reported as its drift.
    pub async fn run(&self, objects: &[Described]) -> Result<Vec<Drift>, ClusterError> {
        Ok(all(objects.iter().map(|described| self.one(described)).collect()).await?.into_iter().flatten().collect())
    }

    async fn one(&self, described: &Described) -> Result<Option<Drift>, ClusterError> {
        let (problem, repaired) = match self.compare(described).await {
            Ok(None) => return Ok(None),
            Ok(Some(problem)) => (problem, self.repair),
            Err(ObjectError::Cluster(error)) if error.is_unreachable() => return Err(error),
            Err(error) => (format!("cannot be applied: {}", self.mask.message(&error.to_string())), false),
        };
        Ok(Some(Drift { obstacle: self.mask.obstacle(&described.object, problem), repaired }))
    }

    async fn compare(&self, described: &Described) -> Result<Option<String>, ObjectError> {
        let ignored: Vec<_> =
            self.ignore.iter().flat_map(|rule| rule.paths_for(described)).map(String::as_str).collect();
        let exempt = ["labels", "annotations"]
            .iter()
            .any(|section| described.body["metadata"][section][EXEMPTION] == "disabled");
        if exempt || ignored.contains(&"") {
            return Ok(None);
        }
        // Helm adds these when it applies an object, and leaves them out of the manifest.
        let mut wanted = described.body.clone();
        set_metadata(&mut wanted, "labels", "app.kubernetes.io/managed-by", "Helm");
        set_metadata(&mut wanted, "annotations", "meta.helm.sh/release-namespace", self.release.0);
        set_metadata(&mut wanted, "annotations", "meta.helm.sh/release-name", self.release.1);

        let problem = match described.live(self.cluster).await? {
            None if described.expires() => return Ok(None),
            None => "was deleted".into(),
            Some(live) => {
                keep_live(&mut wanted, &live, &ignored);
                let applied = described.apply(self.cluster, &wanted, true).await?;
                let mut paths = Vec::new();
                differences(&live, &applied, "", &[&BOOKKEEPING[..], &ignored].concat(), &mut paths);
                if paths.is_empty() {
                    return Ok(None);
                }
                let shown: Vec<_> = paths.iter().take(PATHS_SHOWN).map(|path| self.mask.name(path)).collect();
                format!("differs at {}{}", shown.join(", "), if paths.len() > PATHS_SHOWN { " and more" } else { "" })
            }
        };
        if self.repair {
            described.apply(self.cluster, &wanted, false).await?;
        }
        Ok(Some(problem))
    }
}

/// Leaving an ignored field out would make a repair delete it, so it gets the value that it has.
fn keep_live(wanted: &mut Value, live: &Value, ignored: &[&str]) {
    for path in ignored {
        if let Some(value) = live.pointer(path) {
            if let Some(field) = wanted.pointer_mut(path) {
                field.clone_from(value);
            }
        } else if let Some((parent, name)) = path.rsplit_once('/')
            && let Some(Value::Object(fields)) = wanted.pointer_mut(parent)
        {
            fields.remove(&name.replace("~1", "/").replace("~0", "~"));
        }
    }
}

/// Collects JSON Pointers, and no values.
fn differences(live: &Value, applied: &Value, path: &str, skipped: &[&str], found: &mut Vec<String>) {
    match (live, applied) {
        _ if live == applied || skipped.contains(&path) => {}
        (Value::Object(ours), Value::Object(theirs)) => {
            for name in ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name))) {
                let path = format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
                differences(&live[name], &applied[name], &path, skipped, found);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            for (index, (live, applied)) in ours.iter().zip(theirs).enumerate() {
                differences(live, applied, &format!("{path}/{index}"), skipped, found);
            }
        }
        _ => found.push(path.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn differences_are_paths() {
        let live = json!({"status": 1, "a/b": 1, "list": [{"x": 1}, 2], "short": [1], "gone": 1});
        let applied = json!({"status": 2, "a/b": 2, "list": [{"x": 2}, 2], "short": [1, 2], "new": 1});
        let mut found = Vec::new();
        differences(&live, &applied, "", &BOOKKEEPING, &mut found);
        found.sort();
        assert_eq!(found, ["/a~1b", "/gone", "/list/0/x", "/new", "/short"]);
    }

    #[test]
    fn an_ignored_field_stays_as_it_is() {
        let mut wanted = json!({"spec": {"replicas": 1, "a/b": 1, "image": "ours"}});
        let live = json!({"spec": {"replicas": 7, "theirs": 1, "image": "edited"}});
        keep_live(&mut wanted, &live, &["/spec/replicas", "/spec/a~1b", "/spec/theirs", "/no/such"]);
        assert_eq!(wanted, json!({"spec": {"replicas": 7, "image": "ours"}}));
    }

    #[test]
    fn a_bad_rule_is_named() {
        for (rule, cause) in [
            (json!({"paths": ["spec.replicas"]}), "\"spec.replicas\" must be empty or start with /"),
            (json!({"paths": [""], "target": {"name": "("}}), "\"(\" is not a regular expression"),
        ] {
            let error = Ignore::new(&serde_json::from_value(rule).unwrap()).err().unwrap().to_string();
            assert!(error.ends_with(cause), "{error}");
        }
    }
}
