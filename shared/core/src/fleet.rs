//! The registered clusters.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Edit, Error, Message, Ports, Settings, Stored, Table, eks::EksCluster, health::Health, ports::Address};

const CLUSTERS: &str = "cluster";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub name: String,
    pub reconcilers: BTreeSet<String>,
    pub settings: Settings,
    pub access: Access,
    /// No step and no scan runs.
    #[serde(default)]
    pub paused: bool,
}

/// The way into a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Access {
    /// A self-contained kubeconfig in the backend's secret store.
    Secret { reference: String },
    /// The kubeconfig of the person who runs the embedded engine. Several files are merged.
    Files { paths: Vec<PathBuf>, context: Option<String> },
    /// EKS, with the engine's own AWS credentials.
    Eks(EksCluster),
}

impl Registration {
    pub fn new(name: &str, reconcilers: BTreeSet<String>, settings: Settings, access: Access) -> Self {
        Self { name: name.into(), reconcilers, settings, access, paused: false }
    }

    fn locate(name: &str) -> Address {
        Address { partition: CLUSTERS.into(), name: name.into() }
    }
}

impl Stored for Registration {
    fn address(&self) -> Address {
        Self::locate(&self.name)
    }
}

impl Table {
    pub async fn cluster(&self, name: &str) -> Result<Option<Registration>, Error> {
        Ok(self.get(&Registration::locate(name)).await?.map(|row| row.value))
    }

    pub async fn clusters(&self) -> Result<Vec<Registration>, Error> {
        self.list(CLUSTERS).await
    }

    /// Adds a cluster, or replaces the one of that name, which stays paused if it was.
    pub async fn register(&self, cluster: &Registration) -> Result<(), Error> {
        let replace = |stored: Option<&Registration>| {
            let paused = stored.map_or(cluster.paused, |stored| stored.paused);
            (Edit::Put(Registration { paused, ..cluster.clone() }), ())
        };
        self.update(&cluster.address(), replace).await
    }

    /// Stops all work on a cluster. Its records stay, so registering it again carries on where it stopped.
    pub async fn unregister(&self, name: &str) -> Result<(), Error> {
        self.update::<Registration, _>(&Registration::locate(name), |_| (Edit::Delete, ())).await?;
        for health in self.health().await?.iter().filter(|health| health.cluster == name) {
            self.update::<Health, _>(&health.address(), |_| (Edit::Delete, ())).await?;
        }
        Ok(())
    }
}

impl Ports {
    /// Pauses or resumes a cluster. Returns whether that changed anything.
    pub async fn pause_cluster(&self, cluster: &Registration, paused: bool) -> Result<bool, Error> {
        let decide = |stored: Option<&Registration>| match stored.filter(|stored| stored.paused != paused) {
            Some(stored) => (Edit::Put(Registration { paused, ..stored.clone() }), true),
            None => (Edit::Keep, false),
        };
        let changed = self.table.update(&cluster.address(), decide).await?;
        if !paused {
            // Scans find what changed meanwhile, and timers that were dropped are sent again.
            let mut messages = Message::scans(cluster, self.now());
            for reconciler in &cluster.reconcilers {
                let records = self.table.records(reconciler, &cluster.name).await?;
                messages.extend(records.iter().filter(|record| record.is_held_up(self.now())).map(Message::timer));
            }
            self.waker.publish(&messages).await?;
        }
        Ok(changed)
    }
}
