//! An add-on as a rollout holds it, and the Package spec that it amounts to on one cluster.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::util::digest_of;
use podless_helm::values::{VALUES_LIMIT, Values, merge, to_file};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    package::PackageSpec,
    profile::{Profile, Selector},
    variables::substitute,
};

/// The add-ons of a rollout, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub addons: BTreeMap<String, Listed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// The digest of the blob that holds the [`Addon`].
    pub digest: String,
    pub clusters: Selector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Addon {
    pub name: String,
    pub clusters: Selector,
    /// The add-on's own fields, and then each override.
    pub layers: Vec<Layer>,
    /// What each origin stood for when the file was applied.
    pub sources: Vec<ChartSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub clusters: Selector,
    pub origin: Origin,
    /// The fields of a [`PackageSpec`] that this layer sets, as the file wrote them. The blob's digest covers that form.
    pub spec: Values,
    /// Each values file, and then `values`. Merging them beforehand could change the result.
    pub values: Vec<Values>,
}

/// Where a chart comes from, as the file says it, but with no credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub chart: Option<String>,
    pub repository: Option<String>,
    pub version: Option<String>,
    pub manifests: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChartSource {
    pub origin: Origin,
    /// `oci://HOST/REPOSITORY`, an archive's URL, or the [address](super::stored_address) of a stored chart.
    pub address: String,
    /// The digest of the OCI manifest, or else of the archive.
    pub digest: String,
    pub version: String,
    /// These go under all others. A chart that was made from manifests gets its variables this way.
    pub values: Values,
    /// The keys of `values` that go into a Secret. They stay out of the Package, which more people can read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secret_keys: BTreeSet<String>,
}

/// What an add-on amounts to on one cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    pub spec: PackageSpec,
    /// The same spec with every field that the file wrote out, even one that only repeats a default. The digests that
    /// rollouts have stored are of this form, so hashing `spec` instead would start a rollout by itself.
    pub written: Value,
    /// The values that `spec.config` leaves out, since they go into a Secret.
    pub withheld: Values,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RenderError {
    /// Each problem comes with its path in the values.
    #[error("{}", .0.iter().map(|(path, problem)| format!("{problem}, at {path}")).collect::<Vec<_>>().join("; "))]
    Variables(Vec<(String, String)>),
    #[error("its overrides combine to a chart that no cluster had when the file was applied; apply it again")]
    NoSource,
    #[error("its values have {} KiB, and the limit is {} KiB", .0.div_ceil(1024), VALUES_LIMIT >> 10)]
    TooLarge(usize),
    /// A newer podless may have stored a value that this one does not know.
    #[error("it is not a valid Package: {0}")]
    Spec(String),
}

impl Origin {
    /// A layer that names another chart, or manifests, drops what cannot go with them.
    pub fn under(&self, over: &Self) -> Self {
        let stands_alone = |chart: &String| chart.contains('/') || chart.starts_with('.');
        let base = match (&over.chart, &over.manifests) {
            (_, Some(_)) => Self::default(),
            (Some(chart), _) if chart.starts_with("oci://") => Self { repository: None, ..self.clone() },
            (Some(chart), _) if stands_alone(chart) => Self::default(),
            _ => self.clone(),
        };
        Self {
            manifests: over.manifests.clone().or(base.manifests.filter(|_| over.chart.is_none())),
            chart: over.chart.clone().or(base.chart),
            repository: over.repository.clone().or(base.repository),
            version: over.version.clone().or(base.version),
        }
    }
}

impl Addon {
    pub fn layers_for<'a>(&'a self, cluster: &'a Profile) -> impl Iterator<Item = &'a Layer> {
        self.layers.iter().filter(|layer| layer.clusters.matches(cluster))
    }

    pub fn origin_for(&self, cluster: &Profile) -> Origin {
        self.layers_for(cluster).fold(Origin::default(), |origin, layer| origin.under(&layer.origin))
    }

    /// The spec of its Package on this cluster.
    pub fn render(&self, cluster: &Profile) -> Result<Rendered, RenderError> {
        let origin = self.origin_for(cluster);
        let source = self.sources.iter().find(|source| source.origin == origin).ok_or(RenderError::NoSource)?;
        let mut spec = Values::from_iter([("targetNamespace".into(), json!(self.name)), ("wait".into(), json!(true))]);
        let mut values = source.values.clone();
        for layer in self.layers_for(cluster) {
            merge(&mut spec, layer.spec.clone());
            layer.values.iter().for_each(|more| merge(&mut values, more.clone()));
        }
        let (mut values, mut problems) = (Value::Object(values), Vec::new());
        substitute(&mut values, "", cluster, &mut problems);
        let (config, mut spec) = (to_file(&values), Value::Object(spec));
        if !problems.is_empty() {
            return Err(RenderError::Variables(problems));
        } else if config.len() > VALUES_LIMIT {
            return Err(RenderError::TooLarge(config.len()));
        }
        (spec["packageName"], spec["packageVersion"]) = (json!(self.name), json!(source.version));
        (spec["chart"], spec["config"]) = (json!({"address": source.address, "digest": source.digest}), json!(config));
        let mut typed = PackageSpec::deserialize(&spec).map_err(|error| RenderError::Spec(error.to_string()))?;
        let take = |key: &String| values.as_object_mut()?.remove_entry(key);
        let withheld: Values = source.secret_keys.iter().filter_map(take).collect();
        if !withheld.is_empty() {
            typed.config = to_file(&values);
        }
        Ok(Rendered { spec: typed, written: spec, withheld })
    }
}

impl Rendered {
    /// The namespace and the name of its release.
    pub fn release(&self) -> (&str, &str) {
        self.spec.release()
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
