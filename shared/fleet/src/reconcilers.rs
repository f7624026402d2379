//! The reconcilers that a build knows, and how the template spells their names.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionNames;
use podless_core::{
    Reconciler, Settings,
    settings::{self, Declared},
};
use podless_packages::Packages;

/// What a cluster gets if no reconciler is named.
pub const DEFAULT: &str = Packages::NAME;

/// The function that prepares and registers clusters. It is no reconciler, but has a way into clusters as they do.
pub const REGISTER: &str = "register";

/// The built-in reconcilers, followed by the ones that a custom build adds.
///
/// These instances serve for reading declarations. [`Reconcilers::runnable`] gives instances that can run steps.
#[derive(Clone)]
pub struct Reconcilers {
    built_in: Vec<Arc<dyn Reconciler>>,
    added: Vec<Arc<dyn Reconciler>>,
    /// Building the CRDs takes a while, so their names are kept after the first use.
    crd_names: OnceLock<Vec<CustomResourceDefinitionNames>>,
}

/// A mistake in the reconcilers that were chosen for a cluster, or in their IAM roles.
#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error("{name} does not work on registered clusters; these do: {}", .possible.join(", "))]
    NotForClusters { name: String, possible: Vec<&'static str> },
    #[error("no role is given for {0}")]
    NoRole(String),
    /// `None` stands for the role that every function uses.
    #[error("two roles are given for {}", .0.as_deref().unwrap_or("everyone"))]
    TwoRoles(Option<String>),
}

impl Reconcilers {
    pub fn new(added: Vec<Arc<dyn Reconciler>>) -> Self {
        Self { built_in: built_in(PathBuf::new()), added, crd_names: OnceLock::new() }
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn Reconciler> {
        self.built_in.iter().chain(&self.added).map(AsRef::as_ref)
    }

    pub fn get(&self, name: &str) -> Option<&dyn Reconciler> {
        self.all().find(|reconciler| reconciler.name() == name)
    }

    /// The reconcilers that work on registered clusters.
    pub fn on_clusters(&self) -> impl Iterator<Item = &dyn Reconciler> {
        self.all().filter(|reconciler| serves_clusters(*reconciler))
    }

    /// The reconcilers whose keys belong to no cluster.
    pub fn outside_clusters(&self) -> impl Iterator<Item = &dyn Reconciler> {
        self.all().filter(|reconciler| !serves_clusters(*reconciler))
    }

    /// The reconcilers of these names, or all if no name is given.
    pub fn only(&self, names: &[String]) -> Vec<&dyn Reconciler> {
        self.all().filter(|reconciler| is_chosen(*reconciler, names)).collect()
    }

    /// Like [`Reconcilers::only`], with instances that run steps with this Helm program.
    pub fn runnable(&self, helm: PathBuf, names: &[String]) -> Vec<Arc<dyn Reconciler>> {
        let all = built_in(helm).into_iter().chain(self.added.iter().cloned());
        all.filter(|reconciler| is_chosen(reconciler.as_ref(), names)).collect()
    }

    /// The reconcilers of these names, which must all work on registered clusters.
    pub fn for_clusters<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<&dyn Reconciler>, ChoiceError> {
        let names: Vec<_> = names.into_iter().map(String::as_str).collect();
        let possible: Vec<_> = self.on_clusters().map(Reconciler::name).collect();
        match names.iter().find(|name| !possible.contains(name)) {
            Some(name) => Err(ChoiceError::NotForClusters { name: (*name).into(), possible }),
            None => Ok(self.on_clusters().filter(|reconciler| names.contains(&reconciler.name())).collect()),
        }
    }

    /// The engine's settings and every reconciler's.
    pub fn settings(&self) -> Vec<&'static dyn Declared> {
        settings::ENGINE.iter().chain(self.all().flat_map(Reconciler::settings)).copied().collect()
    }

    /// The short names that a kind's CRD declares, such as `pbc`.
    pub(crate) fn short_names(&self, kind: &str) -> impl Iterator<Item = &String> {
        let read = || self.all().flat_map(Reconciler::crds).map(|crd| crd.spec.names).collect();
        let of_kind = self.crd_names.get_or_init(read).iter().filter(move |names| names.kind == kind);
        of_kind.flat_map(|names| names.short_names.iter().flatten())
    }
}

fn built_in(helm: PathBuf) -> Vec<Arc<dyn Reconciler>> {
    vec![
        Arc::new(Packages::new(helm.clone()).with_ecr(Arc::new(podless_aws::Ecr::default()))),
        Arc::new(podless_operations::Operations::default()),
        Arc::new(podless_upgrades::Upgrades::default()),
        Arc::new(podless_charts::Charts::default()),
        Arc::new(podless_hive::Hive::default()),
        Arc::new(podless_rollouts::Rollouts::new(Arc::new(podless_aws::CloudWatch::default()))),
        Arc::new(podless_sources::Sources::new(
            podless_sources::Programs::with_helm(helm),
            Arc::new(podless_aws::Ecr::default()),
        )),
        Arc::new(podless_notify::Notify::default()),
    ]
}

fn is_chosen(reconciler: &dyn Reconciler, names: &[String]) -> bool {
    names.is_empty() || names.iter().any(|name| name == reconciler.name())
}

/// A reconciler that watches nothing has keys of its own, outside the registered clusters.
pub fn serves_clusters(reconciler: &dyn Reconciler) -> bool {
    !reconciler.watches(&Settings::default()).is_empty()
}

/// How the template spells a reconciler or a setting.
pub fn pascal_case(name: &str) -> String {
    let word = |word: &str| word.split_at_checked(1).map(|(first, rest)| first.to_uppercase() + &rest.to_lowercase());
    name.split('_').filter_map(word).collect()
}

/// The parameter that switches a reconciler on or off.
pub fn switch(reconciler: &str) -> String {
    format!("Enable{}", pascal_case(reconciler))
}
