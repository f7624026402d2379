//! The Package spec that an add-on amounts to on one cluster.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::{cluster::is_dns_label, util::digest_of};
use podless_helm::values::{VALUES_LIMIT, Values, ValuesKind, merge, to_file};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    addon::{Addon, ChartSource, Choice, Layer},
    package::PackageSpec,
    profile::Profile,
    variables::{Scope, Substitution, variables},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    pub spec: PackageSpec,
    /// The same spec with every field that the file wrote out, even one that only repeats a default. The digests that
    /// rollouts have stored are of this form, so hashing `spec` instead would start a rollout by itself.
    pub written: Value,
    /// The values that `spec.config` leaves out, since they go into a Secret.
    pub withheld: Values,
    /// The variables that gave a number or a boolean.
    unquoted: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RenderError {
    /// Each problem comes with its path in the values.
    #[error("{}", .0.iter().map(|(path, problem)| format!("{problem}, at {path}")).collect::<Vec<_>>().join("; "))]
    Variables(Vec<(String, String)>),
    /// `text` is a path or a name that has variables.
    #[error("{problem}, in {text}")]
    Field { text: String, problem: String },
    #[error("its overrides combine to a chart that no cluster had when the file was applied; apply it again")]
    NoSource,
    #[error("no cluster took values from {0} when the file was applied; apply it again")]
    NoVersion(String),
    #[error("its values have {} KiB, and the limit is {} KiB", .0.div_ceil(1024), VALUES_LIMIT >> 10)]
    TooLarge(usize),
    /// A newer podless may have stored a value that this one does not know.
    #[error("it is not a valid Package: {0}")]
    Spec(String),
}

fn in_field(text: &str) -> impl Fn(String) -> RenderError {
    move |problem| RenderError::Field { text: text.into(), problem }
}

impl Addon {
    /// The spec of its Package on this cluster.
    pub fn render(&self, cluster: &Profile) -> Result<Rendered, RenderError> {
        let (scope, source) = (self.scope(cluster), self.source_for(cluster)?);
        let (mut spec, mut values) = (self.fields_for(cluster)?, source.values.clone());
        for layer in self.layers_for(cluster) {
            layer.merge_values(&mut values, scope)?;
        }
        let (mut values, mut found) = (Value::Object(values), Substitution::default());
        scope.substitute(&mut values, &mut Vec::new(), &mut found);
        let config = to_file(&values);
        if !found.problems.is_empty() {
            return Err(RenderError::Variables(found.problems));
        } else if config.len() > VALUES_LIMIT {
            return Err(RenderError::TooLarge(config.len()));
        }
        // Plain objects do not go through Helm, so their numbers keep their digits anyway.
        if !found.integers.is_empty() && !source.origin.is_plain() && (cluster.keeps_digits || !scope.is_basic) {
            let listed = spec["integers"].as_array().cloned().unwrap_or_default();
            spec["integers"] = listed.into_iter().chain(found.integers.into_iter().map(Value::from)).collect();
        }
        self.add_versions(&mut spec)?;
        (spec["packageName"], spec["packageVersion"]) = (json!(self.name), json!(source.version));
        (spec["chart"], spec["config"]) = (json!({"address": source.address, "digest": source.digest}), json!(config));
        let mut typed = PackageSpec::deserialize(&spec).map_err(|error| RenderError::Spec(error.to_string()))?;
        let take = |key: &String| values.as_object_mut()?.remove_entry(key);
        let withheld: Values = source.secret_keys.iter().filter_map(take).collect();
        if !withheld.is_empty() {
            typed.config = to_file(&values);
        }
        Ok(Rendered { spec: typed, written: spec, withheld, unquoted: found.unquoted })
    }

    /// The fields of the spec that the file sets, with their variables replaced. It is quick, since it merges no values.
    pub fn fields_for(&self, cluster: &Profile) -> Result<Value, RenderError> {
        let mut spec = Values::from_iter([("targetNamespace".into(), json!(self.name)), ("wait".into(), json!(true))]);
        self.layers_for(cluster).for_each(|layer| merge(&mut spec, layer.spec.clone()));
        let scope = self.scope(cluster);
        for (field, value) in &mut spec {
            let texts: Vec<&mut Value> = match (field.as_str(), value) {
                ("targetNamespace", text) => vec![text],
                ("valuesFrom", Value::Array(entries)) => {
                    entries.iter_mut().filter_map(|it| it.get_mut("name")).collect()
                }
                ("namespaceLabels" | "namespaceAnnotations", Value::Object(fields)) => fields.values_mut().collect(),
                _ => Vec::new(),
            };
            for value in texts {
                let Some(text) = value.as_str().filter(|text| text.contains("${")) else { continue };
                let replaced = scope.text(text).map_err(in_field(text))?;
                if field == "targetNamespace" && !is_dns_label(&replaced) {
                    return Err(in_field(text)(format!("a namespace cannot be called {replaced:?}")));
                }
                *value = replaced.into();
            }
        }
        Ok(spec.into())
    }

    fn source_for(&self, cluster: &Profile) -> Result<&ChartSource, RenderError> {
        let written = self.written_origin_for(cluster);
        let origin = written.on(self.scope(cluster)).map_err(|(text, problem)| RenderError::Field { text, problem })?;
        self.sources.iter().find(|source| source.origin == origin).ok_or_else(|| {
            let chosen = written.paths().zip(origin.paths()).find(|(written, _)| variables(written).next().is_some());
            chosen.map_or(RenderError::NoSource, |(text, path)| in_field(text)(unknown(path)))
        })
    }

    /// Gives each entry of `valuesFrom` in AWS its frozen version. An optional one that did not exist is dropped.
    fn add_versions(&self, spec: &mut Value) -> Result<(), RenderError> {
        let Some(Value::Array(entries)) = spec.get_mut("valuesFrom") else { return Ok(()) };
        for mut entry in std::mem::take(entries) {
            if let Some(kind) = ValuesKind::deserialize(&entry["kind"]).ok().filter(|it| it.service().is_some()) {
                let key = Self::version_key(kind, entry["name"].as_str().unwrap_or_default());
                match self.versions.get(&key) {
                    Some(Some(version)) => entry["version"] = json!(version),
                    Some(None) if entry["optional"] == true => continue,
                    _ => return Err(RenderError::NoVersion(key)),
                }
            }
            entries.push(entry);
        }
        Ok(())
    }
}

fn unknown(path: &str) -> String {
    format!("{path} was missing or unreadable when the file was read")
}

impl Layer {
    fn merge_values(&self, values: &mut Values, scope: Scope<'_>) -> Result<(), RenderError> {
        for position in 0..=self.values.len() {
            for choice in self.choices.iter().filter(|choice| choice.position == position) {
                merge(values, choice.on(scope)?.cloned().unwrap_or_default());
            }
            merge(values, self.values.get(position).map(|it| (**it).clone()).unwrap_or_default());
        }
        Ok(())
    }
}

impl Choice {
    /// `None` for an optional file that did not exist.
    fn on(&self, scope: Scope<'_>) -> Result<Option<&Values>, RenderError> {
        let path = scope.path(&self.path).map_err(in_field(&self.path))?;
        match self.files.get(&path) {
            Some(Some(values)) => Ok(Some(values)),
            None if self.is_optional => Ok(None),
            _ => Err(in_field(&self.path)(unknown(&path))),
        }
    }
}

impl Rendered {
    /// The namespace and the name of its release.
    pub fn release(&self) -> (&str, &str) {
        self.spec.release()
    }

    /// What to add to the error, if a cluster has found something else in a field that must be text.
    pub fn quoting_hint(&self) -> String {
        let Some(first) = self.unquoted.first() else { return String::new() };
        let names: Vec<_> = self.unquoted.iter().map(|written| format!("${{{written}}}")).collect();
        let verb = if names.len() == 1 { "is" } else { "are" };
        format!("; {} {verb} not text, so where text is needed, write ${{{first} | quote}}", names.join(", "))
    }
}

/// Tells whether two rollouts give a cluster the same, without keeping what they give.
#[derive(Clone, Debug, Default)]
pub struct Specs(BTreeMap<String, String>);

impl Specs {
    /// `None` stands for an add-on that cannot be rendered for the cluster.
    pub fn add(&mut self, addon: &str, rendered: Option<&Rendered>) {
        let written = rendered.map_or(&Value::Null, |rendered| &rendered.written);
        self.0.insert(addon.into(), digest_of(written.to_string().as_bytes()));
    }

    pub fn has(&self, addon: &str) -> bool {
        self.0.contains_key(addon)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(&self) -> String {
        digest_of(json!(self.0).to_string().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_are_merged_in_order_before_variables_are_replaced() {
        let source = |version| json!({"origin": {"version": version}, "address": "a", "digest": version, "version": version, "values": {}});
        let layers = json!([
            {"clusters": {}, "origin": {"version": "2"}, "spec": {}, "values": [{"a": {"b": "${vars.x}", "c": 1}}]},
            {"clusters": {"env": ["prod"]}, "origin": {"version": "1"}, "spec": {"wait": false}, "values": [{"a": {"b": "${cluster.name}"}}]},
        ]);
        let addon = json!({"name": "web", "clusters": {}, "layers": layers, "sources": [source("2"), source("1")]});
        let addon: Addon = serde_json::from_value(addon).unwrap();
        let cluster = |env: &str| serde_json::from_value(json!({"name": "c1", "labels": {"env": env}})).unwrap();

        let Rendered { spec, written, .. } = addon.render(&cluster("prod")).unwrap();
        assert_eq!(spec.config, "{\"a\":{\"b\":\"c1\",\"c\":1}}\n");
        assert_eq!((&*spec.chart.unwrap().digest, spec.wait, &*spec.target_namespace), ("1", false, "web"));
        assert_eq!(written["wait"], false);
        assert_eq!(addon.render(&cluster("dev")).unwrap_err().to_string(), "${vars.x} is not defined, at a.b");
    }

    #[test]
    fn a_field_that_this_version_cannot_read_is_named() {
        let spec = Values::from_iter([("crds".into(), json!("Sometimes"))]);
        let (layers, sources) = (vec![Layer { spec, ..Layer::default() }], vec![ChartSource::default()]);
        let error = Addon { layers, sources, ..Addon::default() }.render(&Profile::default()).unwrap_err();
        assert!(error.to_string().starts_with("it is not a valid Package: unknown variant `Sometimes`"), "{error}");
    }
}
