//! Reads the other Packages of a namespace: by name where that is enough, since a list grows with the namespace.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::try_join_all;
use kube::ResourceExt;
use podless_core::cluster::Freshness;
use podless_sets::package::Package;

use super::Observer;
use crate::{error::DependencyError, resolve::Desired};

mod dependencies;
pub mod order;

pub use dependencies::Dependencies;

const MAX_REMEMBERED: usize = 10_000;

/// The Packages, by UID and generation, that were last listed in a namespace without a cycle.
///
/// Such a one need not look for a cycle. The edit that closes one makes a generation that is not here, so that Package
/// finds it, and the others hear of it from their dependencies.
#[derive(Clone, Default)]
pub struct Acyclic(Arc<Mutex<HashSet<Generation>>>);

type Generation = (Option<String>, Option<i64>);

impl Acyclic {
    fn note(&self, all: &[Package]) {
        let (has_cycle, mut known) = (order::has_cycle(all), self.known());
        if has_cycle || known.len() > MAX_REMEMBERED {
            known.clear();
        }
        known.extend(all.iter().filter(|it| !has_cycle && !it.spec.depends_on.is_empty()).map(generation));
    }

    fn known(&self) -> MutexGuard<'_, HashSet<Generation>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn generation(package: &Package) -> Generation {
    (package.uid(), package.metadata.generation)
}

/// What a step has read of them.
#[derive(Default)]
pub struct Neighbours {
    all: Option<Vec<Package>>,
    /// Those that the Package's `dependsOn` names, if no others matter.
    named: Option<Vec<Package>>,
    /// The Package's version, if this step has written its state.
    saved: Option<String>,
}

impl Neighbours {
    /// For a plan, which puts the Packages in order by itself.
    pub fn none() -> Self {
        Self { all: Some(Vec::new()), ..Self::default() }
    }

    /// Nothing read yet, and what is read next is no older than this version of the Package.
    ///
    /// Each Package saves its state and then reads the others, so of two that act at once, one sees the other.
    pub fn after(saved: &Package) -> Self {
        Self { saved: saved.resource_version(), ..Self::default() }
    }
}

impl Observer<'_> {
    pub(super) async fn dependencies(&mut self, desired: &Desired) -> Result<Dependencies, DependencyError> {
        let (package, needed) = (self.package, desired.dependencies.as_ref().map_err(Clone::clone)?);
        if needed.is_empty() && package.spec.depends_on.is_empty() {
            return Ok(Dependencies::default());
        }
        let (acyclic, is_unread) =
            (self.cache.acyclic.clone(), matches!(self.cache.neighbours, Neighbours { all: None, named: None, .. }));
        if is_unread && needed.is_empty() && acyclic.known().contains(&generation(package)) {
            let named = self.by_name(package.spec.depends_on.iter().map(|it| it.name.as_str()).collect()).await;
            self.cache.neighbours.named = named.filter(|it| !it.iter().chain([package]).any(Package::reports_cycle));
        }
        let check = |others: &[Package]| dependencies::check(package, needed, others, |it| desired.is_up_to_date(it));
        if let Some(named) = &self.cache.neighbours.named {
            return check(named);
        }
        let all = self.neighbours().await?;
        if is_unread {
            acyclic.note(all);
        }
        check(all)
    }

    /// The Packages that must be uninstalled before this one. Only a whole list can show that there is none.
    pub(super) async fn dependants(&mut self) -> Result<Vec<Package>, DependencyError> {
        let package = self.package;
        if self.cache.neighbours.all.is_none() {
            let observed = package.status.as_ref().and_then(|status| status.observed_generation);
            let awaited =
                if observed == package.metadata.generation { package.awaited_dependants() } else { Vec::new() };
            if let Some(leaving) = self.still_leaving(awaited).await {
                return Ok(leaving);
            }
            // The cache will do once it has this Package's state: one that begins to install later sees the deletion.
            let version = self.cache.neighbours.saved.clone().or(package.resource_version());
            let namespace = package.namespace().unwrap_or_default();
            let freshness = version.as_deref().map_or(Freshness::Latest, Freshness::Since);
            let all = self.hub.list_labelled(&namespace, &[], freshness).await.map_err(DependencyError::Listing)?;
            let names: Vec<_> = order::dependants(package, &all).into_iter().map(ResourceExt::name_any).collect();
            if names.is_empty() {
                self.cache.neighbours.all = Some(all);
            } else if let Some(leaving) = self.still_leaving(names.iter().map(String::as_str).collect()).await {
                return Ok(leaving);
            }
        }
        Ok(order::dependants(package, self.neighbours().await?).into_iter().cloned().collect())
    }

    /// The Packages of these names, if there are some, and each of them is still on its way out before this one.
    async fn still_leaving(&self, names: Vec<&str>) -> Option<Vec<Package>> {
        let (count, found) = (names.len(), self.by_name(names).await?);
        let are_leaving = found.iter().all(|other| order::is_leaving_first(other, self.package));
        (count > 0 && found.len() == count && are_leaving).then_some(found)
    }

    pub(super) async fn neighbours(&mut self) -> Result<&[Package], DependencyError> {
        if self.cache.neighbours.all.is_none() {
            let listed = self.hub.list(&self.package.namespace().unwrap_or_default()).await;
            self.cache.neighbours.all = Some(listed.map_err(DependencyError::Listing)?);
        }
        Ok(self.cache.neighbours.all.as_deref().unwrap_or_default())
    }

    /// Those that exist. `None` if one cannot be read, as when its name is not valid; the list then has the last word.
    async fn by_name(&self, names: Vec<&str>) -> Option<Vec<Package>> {
        let namespace = self.package.namespace().unwrap_or_default();
        let reads: Vec<_> = names.into_iter().map(|name| self.hub.get::<Package>(&namespace, name)).collect();
        Some(try_join_all(reads).await.ok()?.into_iter().flatten().collect())
    }
}
