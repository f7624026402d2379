//! A cluster as a set sees it.

use std::collections::BTreeMap;

use podless_core::{
    ports::eks::EksFacts,
    store::{Access, Registration},
};
use podless_helm::values::integers;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A value that is kept once in memory, however many of a fleet's rows hold it. It is stored as the value itself.
pub type Interned<T> = internment::ArcIntern<T>;

/// A cluster's name, labels and variables at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub name: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Interned<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: Interned<BTreeMap<String, Value>>,
    /// A variable is a large whole number, which charts get as an integer. A profile from an earlier podless does not say
    /// so, and must go on giving the specs that it gave.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_digits: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eks: Option<Interned<EksFacts>>,
}

impl Profile {
    pub fn new(name: String, labels: BTreeMap<String, String>, vars: BTreeMap<String, Value>) -> Self {
        let keeps_digits = vars.values().any(|value| !integers::find(value, &[]).is_empty());
        Self { name, labels: labels.into(), vars: vars.into(), keeps_digits, eks: None }
    }

    /// It lacks what EKS says, which is stored with the cluster's binding.
    pub fn of(cluster: &Registration) -> Self {
        Self::new(cluster.name.clone(), cluster.labels.clone(), cluster.vars.clone())
    }

    /// The cluster's name in EKS, if it is registered as one of EKS.
    pub fn eks_name(cluster: &Registration) -> Option<String> {
        if let Access::Eks(eks) = &cluster.access { Some(eks.name.clone()) } else { None }
    }

    /// Takes in the facts, unless they are of another cluster than the one that is registered now.
    pub fn learn(&mut self, eks_name: &str, facts: Option<EksFacts>) {
        self.eks = facts.filter(|facts| facts.name() == Some(eks_name)).map(Interned::new);
    }

    /// Whether nothing has changed since, apart from what podless did not know or note at the time.
    pub fn is_still(&self, now: &Self) -> bool {
        (&self.name, &self.labels, &self.vars) == (&now.name, &now.labels, &now.vars)
            && (self.eks.is_none() || self.eks == now.eks)
    }

    /// Every cluster also has the label `name`.
    pub fn label(&self, key: &str) -> Option<&str> {
        if key == "name" { Some(&self.name) } else { self.labels.get(key).map(String::as_str) }
    }
}
