//! A cluster's registration, with the health of its scans.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use podless_core::{
    Settings,
    settings::SCAN_INTERVAL,
    store::{Access, Registration, health::Health},
};
use serde::{Serialize, Serializer};

use crate::{backend::Backend, error::Error, words::span};

#[derive(Serialize)]
pub struct ClusterSummary {
    pub name: String,
    pub reconcilers: BTreeSet<String>,
    settings: Settings,
    access: Access,
    pub paused: bool,
    pub labels: BTreeMap<String, String>,
    vars: BTreeMap<String, serde_json::Value>,
    pub scans: Vec<Health>,
    #[serde(rename = "lastEvent")]
    pub last_event: Option<Timestamp>,
    #[serde(rename = "kubernetesVersion")]
    pub kubernetes_version: Option<String>,
}

/// What keeps a reconciler from a cluster as a whole. It is displayed as words that follow "The cluster is".
#[derive(Clone, Debug, PartialEq)]
pub enum ClusterProblem {
    Paused,
    /// `duration` is in words, such as `5m`.
    Unreachable {
        reconciler: String,
        duration: String,
        cause: String,
    },
    NotScanned {
        reconciler: String,
        cause: String,
    },
}

impl ClusterProblem {
    /// The subcommand that ends the problem, or that says more about it.
    pub fn command(&self) -> &'static str {
        if *self == Self::Paused { "resume" } else { "doctor" }
    }
}

impl fmt::Display for ClusterProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("paused"),
            Self::Unreachable { reconciler, duration, cause } => {
                write!(f, "unreachable by {reconciler} for {duration}: {cause}")
            }
            Self::NotScanned { reconciler, cause } => write!(f, "not scanned by {reconciler}: {cause}"),
        }
    }
}

impl Serialize for ClusterProblem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl ClusterSummary {
    pub(super) fn narrow_to(&mut self, reconciler: &str) {
        self.scans.retain(|scan| scan.reconciler == reconciler);
    }

    fn is_overdue(&self, backend: &Backend) -> bool {
        let Ok(scans) = backend.settings.with(&self.settings).get(&SCAN_INTERVAL) else { return false };
        !self.paused && self.scans.iter().any(|health| health.is_overdue(scans, backend.ports.now()))
    }

    pub fn problems(&self, now: Timestamp) -> impl Iterator<Item = ClusterProblem> {
        let failed = self.scans.iter().filter_map(move |scan| {
            let (reconciler, cause) = (scan.reconciler.clone(), scan.problem.clone()?);
            Some(match &scan.outage {
                Some(outage) => ClusterProblem::Unreachable { reconciler, duration: span(outage.since, now), cause },
                None => ClusterProblem::NotScanned { reconciler, cause },
            })
        });
        self.paused.then_some(ClusterProblem::Paused).into_iter().chain(failed)
    }
}

/// The names of the clusters whose scans are late.
pub fn overdue<'a>(clusters: &'a [ClusterSummary], backend: &Backend) -> Vec<&'a str> {
    clusters.iter().filter(|cluster| cluster.is_overdue(backend)).map(|cluster| &*cluster.name).collect()
}

/// The cluster named by `only`, or else all clusters in order of name.
pub async fn summaries(backend: &Backend, only: Option<&str>) -> Result<Vec<ClusterSummary>, Error> {
    let mut health = BTreeMap::<_, Vec<_>>::new();
    for scan in backend.ports.table.health().await? {
        health.entry(scan.cluster.clone()).or_default().push(scan);
    }
    let summarise = |Registration { name, reconcilers, settings, access, paused, labels, vars }| {
        let mut scans = health.remove(&name).unwrap_or_default();
        scans.retain(|scan| reconcilers.contains(&scan.reconciler));
        let last_event = scans.iter().filter_map(|scan| scan.last_event).max();
        let told = scans.iter().filter_map(|scan| scan.kubernetes.as_ref()).filter(|it| it.version.is_some());
        let kubernetes_version = told.max_by_key(|it| it.asked_at).and_then(|it| it.version.clone());
        ClusterSummary {
            name,
            reconcilers,
            settings,
            access,
            paused,
            labels,
            vars,
            scans,
            last_event,
            kubernetes_version,
        }
    };
    Ok(backend.clusters(only).await?.into_iter().map(summarise).collect())
}
