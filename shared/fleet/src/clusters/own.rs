//! The cluster that `podless run` registers for itself when it starts.

use std::{collections::BTreeSet, convert::Infallible};

use podless_core::{
    Ports,
    cluster::Connection,
    store::{Access, Registration},
};

use super::{
    amendment::blank,
    registry::{Rebinding, announce, claim},
};
use crate::{error::Error, reconcilers::Reconcilers};

pub struct OwnCluster<'a> {
    pub name: &'a str,
    pub reconcilers: BTreeSet<String>,
    pub access: Access,
    pub connection: Connection,
    pub rebinding: Rebinding,
}

#[derive(Debug, thiserror::Error)]
pub enum OwnClusterError {
    /// An earlier run registered the same cluster under this other name.
    #[error("this folder serves the cluster already, as {0}")]
    OtherName(String),
    #[error(transparent)]
    Other(#[from] Error),
}

impl OwnCluster<'_> {
    /// Claims the cluster for `engine`, and registers it in place of the cluster of any earlier run.
    ///
    /// It asks for no scan, since an engine scans its clusters when it starts.
    pub async fn register(self, ports: &Ports, known: &Reconcilers, engine: &str) -> Result<(), OwnClusterError> {
        self.check_last_run(ports).await?;
        claim(ports, self.name, &self.reconcilers, &self.connection, engine, self.rebinding).await?;
        let registered = ports.table.clusters().await.map_err(Error::from)?;
        for other in registered.iter().filter(|other| other.name != self.name) {
            // An earlier run's cluster may be this one under another name, and must not be served twice.
            if matches!(other.access, Access::Files { .. }) || other.access == self.access {
                ports.table.unregister(&other.name).await.map_err(Error::from)?;
            }
        }
        let Ok(_) = ports
            .table
            .amend_cluster(self.name, |earlier| Ok::<_, Infallible>(self.over(earlier)))
            .await
            .map_err(Error::from)?;
        Ok(announce(ports, known).await?)
    }

    /// The cluster keeps the settings, labels and variables that `cluster add` gave it.
    fn over(&self, earlier: Option<&Registration>) -> Registration {
        let earlier = earlier.cloned().unwrap_or_else(|| blank(self.name, self.access.clone()));
        Registration { reconcilers: self.reconcilers.clone(), access: self.access.clone(), ..earlier }
    }

    /// The last run may not have bound its name, but its registration still says which cluster it pointed at.
    async fn check_last_run(&self, ports: &Ports) -> Result<(), OwnClusterError> {
        for last in ports.table.clusters().await.map_err(Error::from)? {
            let is_bound =
                ports.table.binding(&last.name).await.is_ok_and(|row| row.is_some_and(|row| row.uid.is_some()));
            match (last.name == self.name, last.access == self.access) {
                _ if is_bound || !matches!(last.access, Access::Files { .. }) => {}
                (false, true) if !self.rebinding.take_over => return Err(OwnClusterError::OtherName(last.name)),
                (true, false) => {
                    let uid =
                        async { ports.check_cluster(&last.name, &Connection::open(&last.access, ports).await?).await };
                    // If the earlier cluster is gone, the name will be bound to this one.
                    if let Ok(Some(uid)) = uid.await {
                        ports.table.bind(&last.name, &uid).await.map_err(Error::from)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
