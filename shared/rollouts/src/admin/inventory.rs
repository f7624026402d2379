//! Which version of each add-on each cluster has been given, and which the newest rollout gives it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use podless_core::{Ports, store::Blobs};
use podless_sets::{Addon, ChartSource, Profile};

use super::{Error, Set, Status};
use crate::{observe::CALLS_AT_ONCE, policy::Policy, stored::ClusterState};

/// Stands in for the version of an add-on that is plain YAML.
pub const MANIFESTS: &str = "manifests";

pub struct Inventory {
    pub status: Status,
    pub policy: Policy,
    /// Those of the newest rollout, and those that are left over anywhere, by name.
    pub addons: Vec<String>,
    pub clusters: BTreeMap<String, Holding>,
}

pub struct Holding {
    /// The last rollout that came to the cluster, and how that went.
    pub rollout: u64,
    pub state: ClusterState,
    /// One for each of the inventory's add-ons.
    pub versions: Vec<Versions>,
}

pub struct Versions {
    /// That of its Package's spec. Helm may not have installed it.
    pub given: Option<Arc<str>>,
    /// What the newest rollout gives the cluster.
    pub wanted: Option<Arc<str>>,
}

/// The add-ons that have been read, by digest and without their values. A blob never changes, so each is read once.
#[derive(Default)]
pub struct Catalogue(BTreeMap<String, Versioned>);

struct Versioned {
    addon: Addon,
    /// One for each of its sources.
    versions: Vec<Arc<str>>,
}

impl Set {
    /// It reads what [`Set::status`] does, and the add-ons that the catalogue lacks.
    pub async fn inventory(&self, ports: &Ports, catalogue: &mut Catalogue) -> Result<Inventory, Error> {
        let reading = self.reading(ports).await?;
        let (listed, members) = (&reading.content.addons, &reading.members);
        let mut known: BTreeSet<_> = listed.iter().map(|(name, listed)| (name, &listed.digest)).collect();
        let mut last = None;
        // Neighbours mostly hold the same.
        for held in members.values().map(|it| &it.held.addons).filter(|held| last.replace(*held) != Some(*held)) {
            known.extend(held.iter());
        }
        catalogue.fill(&self.blobs(ports), known.iter().map(|(_, digest)| (*digest).clone()).collect()).await?;
        let mut addons: Vec<String> = known.iter().map(|(name, _)| (*name).clone()).collect();
        addons.dedup();
        let newest: Vec<_> = addons.iter().map(|name| catalogue.0.get(&listed.get(name)?.digest)).collect();

        let holding = |name: &String, cluster: &Profile| {
            let member = members.get(name);
            let versions = addons.iter().zip(&newest).map(|(addon, newest)| Versions {
                given: member.and_then(|it| catalogue.0.get(it.held.addons.get(addon)?)?.on(&it.cluster)),
                wanted: newest.filter(|it| it.addon.clusters.matches(cluster)).and_then(|it| it.on(cluster)),
            });
            let (rollout, state) = member.map(|it| (it.rollout, it.state)).unwrap_or_default();
            Holding { rollout, state, versions: versions.collect() }
        };
        let clusters = reading.placed.iter().map(|(name, it)| (name.clone(), holding(name, &it.entry.cluster)));
        let clusters = clusters.collect();
        Ok(Inventory { status: self.status_of(&reading), policy: reading.rollout.policy.clone(), addons, clusters })
    }
}

impl Inventory {
    /// What the newest rollout changes on these clusters, in words.
    ///
    /// Its own `changes` compare it with the rollout before, which may never have reached them.
    pub fn changes_on(&self, clusters: &[String]) -> String {
        let mut changes = BTreeSet::new();
        for holding in clusters.iter().filter_map(|name| self.clusters.get(name)) {
            for (name, Versions { given, wanted }) in self.addons.iter().zip(&holding.versions) {
                changes.extend(wanted.as_ref().filter(|_| wanted != given).map(|wanted| match given {
                    Some(given) => format!("{name} {given} -> {wanted}"),
                    None => format!("add {name} {wanted}"),
                }));
            }
        }
        let others = self.status.changes.split(", ").filter(|change| !changes.contains(*change));
        changes.iter().map(String::as_str).chain(others).collect::<Vec<_>>().join(", ")
    }
}

impl Catalogue {
    async fn fill(&mut self, blobs: &Blobs, mut needed: BTreeSet<String>) -> Result<(), Error> {
        self.0.retain(|digest, _| needed.remove(digest));
        let read = |digest: String| async { blobs.read(&digest).await.map(|addon| (digest, Versioned::new(addon))) };
        let read: Vec<_> = stream::iter(needed).map(read).buffered(CALLS_AT_ONCE).try_collect().await?;
        self.0.extend(read);
        Ok(())
    }
}

impl Versioned {
    fn new(mut addon: Addon) -> Self {
        addon.layers.iter_mut().for_each(|layer| layer.values.clear());
        addon.sources.iter_mut().for_each(|source| source.values.clear());
        let version = |it: &ChartSource| Arc::from(if it.origin.manifests.is_some() { MANIFESTS } else { &it.version });
        Self { versions: addon.sources.iter().map(version).collect(), addon }
    }

    fn on(&self, cluster: &Profile) -> Option<Arc<str>> {
        if self.addon.layers.len() == 1 {
            return self.versions.first().cloned();
        }
        let origin = self.addon.origin_for(cluster);
        self.versions.get(self.addon.sources.iter().position(|source| source.origin == origin)?).cloned()
    }
}
