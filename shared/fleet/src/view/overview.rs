//! The clusters and the sets, which are small enough to read whole.

use podless_core::store::Damaged;

use super::{
    cluster::{ClusterSummary, overdue, summaries},
    sets::Sets,
};
use crate::{backend::Backend, error::Error};

#[derive(Default)]
pub struct Overview {
    /// In order of name.
    pub clusters: Vec<ClusterSummary>,
    /// Empty until the sets are updated.
    pub sets: Sets,
    /// The registrations that cannot be read.
    pub(super) damaged: Vec<Damaged>,
}

impl Overview {
    /// Reads one cluster or all of them. If a registration has changed, the sets are dropped, to be read afresh.
    ///
    /// Looking for damaged registrations costs another read of all of them. Unless `is_thorough` is set, that is only
    /// done when there is a sign of damage.
    pub(super) async fn update_clusters(
        &mut self,
        backend: &Backend,
        only: Option<&str>,
        is_thorough: bool,
    ) -> Result<(), Error> {
        let clusters = summaries(backend, only).await?;
        let is_same = |(one, other): (&ClusterSummary, &ClusterSummary)| {
            (&one.name, &one.labels, &one.reconcilers) == (&other.name, &other.labels, &other.reconcilers)
        };
        let has_changed = clusters.len() != self.clusters.len() || !clusters.iter().zip(&self.clusters).all(is_same);
        // A registration that gets damaged drops out of the list, and so counts as a change.
        if only.is_none() && (is_thorough || has_changed || !self.damaged.is_empty()) {
            self.damaged = backend.ports.table.all_clusters().await?.into_iter().filter_map(Result::err).collect();
        }
        if has_changed {
            self.sets = Sets::default();
        }
        self.clusters = clusters;
        Ok(())
    }

    /// Why what was read may be out of date or incomplete, as sentences.
    pub fn problems(&self, backend: &Backend) -> Result<Vec<String>, Error> {
        let lost = self.damaged.iter().map(|row| {
            let (name, error) = (&row.address.name, &row.error);
            format!("Cluster {name} is not served: its registration cannot be read ({error}). Add it again.")
        });
        let engine = backend.engine_problem(&overdue(&self.clusters, backend))?;
        Ok(engine.into_iter().chain(lost).chain(self.sets.problem.clone()).collect())
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterSummary> {
        self.clusters.get(self.clusters.binary_search_by(|cluster| (*cluster.name).cmp(name)).ok()?)
    }
}
