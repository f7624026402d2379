//! An add-on as a rollout holds it.

use std::collections::{BTreeMap, BTreeSet};

use podless_helm::values::{Values, ValuesKind};
use serde::{Deserialize, Serialize};

use crate::{
    origin::Origin,
    profile::{Interned, Profile},
    selector::Selector,
    variables::Scope,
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
#[serde(rename_all = "camelCase")]
pub struct Addon {
    pub name: String,
    pub clusters: Selector,
    /// The add-on's own fields, and then each override.
    pub layers: Vec<Layer>,
    /// What each origin stood for when the file was applied.
    pub sources: Vec<ChartSource>,
    /// Whether it has more than basic variables. An earlier podless left the others as text, and so does its add-on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_extended_variables: bool,
    /// The frozen version of each secret and parameter, by [`Addon::version_key`]. `None` if it did not exist.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub clusters: Selector,
    pub origin: Origin,
    /// The fields of a [`PackageSpec`](crate::package::PackageSpec) that this layer sets, as the file wrote them. The blob's digest covers that form.
    pub spec: Values,
    /// Each values file, and then `values`. Merging them beforehand could change the result.
    pub values: Vec<Interned<Values>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<Choice>,
}

/// A values file whose path has a variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    /// How many of its layer's `values` come before it.
    pub position: usize,
    pub path: String,
    pub is_optional: bool,
    /// Every file that the path could name. `None` stands for one that could not be read.
    pub files: BTreeMap<String, Option<Interned<Values>>>,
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

impl Addon {
    pub fn version_key(kind: ValuesKind, name: &str) -> String {
        format!("{} {name}", kind.as_str())
    }

    pub fn layers_for<'a>(&'a self, cluster: &'a Profile) -> impl Iterator<Item = &'a Layer> {
        self.layers.iter().filter(|layer| layer.clusters.matches(cluster))
    }

    pub fn scope<'a>(&'a self, cluster: &'a Profile) -> Scope<'a> {
        Scope { addon: &self.name, cluster, is_basic: !self.has_extended_variables }
    }

    /// The variables in its paths are not replaced yet.
    pub fn written_origin_for(&self, cluster: &Profile) -> Origin {
        self.layers_for(cluster).fold(Origin::default(), |origin, layer| origin.under(&layer.origin))
    }

    /// If a path's variable has no fit value on the cluster, the paths stay as they are written.
    pub fn origin_for(&self, cluster: &Profile) -> Origin {
        let written = self.written_origin_for(cluster);
        written.on(self.scope(cluster)).unwrap_or(written)
    }
}
