//! Where an add-on's objects come from, as the file says it.

use std::{cmp::Ordering, collections::BTreeMap};

use podless_helm::values::{Values, merge, to_file};
use serde::{Deserialize, Serialize};

use crate::variables::{Scope, variables};

/// It has no credentials. Its paths are relative to the set's file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub chart: Option<String>,
    pub repository: Option<String>,
    pub version: Option<String>,
    pub manifests: Option<Paths>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kustomize: Option<String>,
    #[serde(default, skip_serializing_if = "Kustomization::is_empty")]
    pub kustomization: Kustomization,
    /// The values of Flux's `${NAME}` in what Kustomize builds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub substitute: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Paths {
    One(String),
    Many(Vec<String>),
}

/// The fields of a kustomization that is laid over the folder's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kustomization(pub Values);

impl Kustomization {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Ord for Kustomization {
    fn cmp(&self, other: &Self) -> Ordering {
        to_file(self).cmp(&to_file(other))
    }
}

impl PartialOrd for Kustomization {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Paths {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Many(paths) => paths,
        }
    }
}

impl From<Vec<String>> for Paths {
    fn from(paths: Vec<String>) -> Self {
        <[String; 1]>::try_from(paths).map_or_else(Self::Many, |[path]| Self::One(path))
    }
}

impl Origin {
    /// Whether it gives plain objects, and no chart.
    pub fn is_plain(&self) -> bool {
        self.manifests.is_some() || self.kustomize.is_some()
    }

    /// A layer that names another chart, or plain objects, drops what cannot go with them.
    pub fn under(&self, over: &Self) -> Self {
        let stands_alone = |chart: &String| chart.contains('/') || chart.starts_with('.');
        let of_chart = || Self { version: self.version.clone(), ..Self::default() };
        let mut base = match &over.chart {
            _ if over.manifests.is_some() => Self::default(),
            _ if over.kustomize.is_some() => Self {
                kustomization: self.kustomization.clone(),
                substitute: self.substitute.clone(),
                ..Self::default()
            },
            Some(chart) if chart.starts_with("oci://") => of_chart(),
            Some(chart) if stands_alone(chart) => Self::default(),
            Some(_) => Self { repository: self.repository.clone(), ..of_chart() },
            None => self.clone(),
        };
        merge(&mut base.kustomization.0, over.kustomization.0.clone());
        base.substitute.extend(over.substitute.clone());
        Self {
            manifests: over.manifests.clone().or(base.manifests),
            kustomize: over.kustomize.clone().or(base.kustomize),
            chart: over.chart.clone().or(base.chart),
            repository: over.repository.clone().or(base.repository),
            version: over.version.clone().or(base.version),
            ..base
        }
    }

    /// The fields in which a cluster's variables may stand.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.chart.iter().chain(&self.kustomize).chain(self.manifests.iter().flat_map(Paths::all))
    }

    /// The origin with each of its [`Origin::paths`] replaced, in that order.
    pub fn with_paths<E>(&self, mut replace: impl FnMut(&String) -> Result<String, E>) -> Result<Self, E> {
        let chart = self.chart.as_ref().map(&mut replace).transpose()?;
        let kustomize = self.kustomize.as_ref().map(&mut replace).transpose()?;
        let manifests = self.manifests.as_ref().map(|it| it.all().iter().map(replace).collect::<Result<Vec<_>, E>>());
        Ok(Self { chart, kustomize, manifests: manifests.transpose()?.map(Paths::from), ..self.clone() })
    }

    /// With the variables in its paths replaced. An error has the path, and what is wrong with it.
    pub fn on(&self, scope: Scope<'_>) -> Result<Self, (String, String)> {
        self.with_paths(|path| match variables(path).next() {
            Some(_) => scope.path(path).map_err(|problem| (path.clone(), problem)),
            None => Ok(path.clone()),
        })
    }
}
