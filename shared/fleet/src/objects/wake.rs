//! Has objects stepped now, even during backoff.

use futures::{StreamExt, TryStreamExt, stream};
use podless_core::{
    Ports,
    store::{Letter, Record},
};
use podless_sets::{PACKAGES, Repair};

use super::select::Selector;
use crate::{backend::Backend, error::Error};

const WAKES_AT_ONCE: usize = 16;

/// Wakes one object, and says so. With `repair`, a Package also repairs its drift.
pub async fn object(backend: &Backend, record: &Record, repair: bool) -> Result<String, Error> {
    if record.paused {
        return Err(Error::ObjectPaused(record.key.clone().into()));
    }
    refuse_if_paused(backend, &record.key.cluster).await?;
    wake(&backend.ports, record, repair).await
}

/// Wakes the selected objects of one cluster, and returns a line for each.
pub async fn cluster(backend: &Backend, selector: Selector<'_>, repair: bool) -> Result<Vec<String>, Error> {
    let records = selector.records(backend).await?;
    refuse_if_paused(backend, selector.cluster.unwrap_or_default()).await?;
    scan(backend, selector.cluster).await?;
    stream::iter(&records)
        .map(|record| wake(&backend.ports, record, repair))
        .buffered(WAKES_AT_ONCE)
        .try_collect()
        .await
}

/// Asks for a scan of one cluster or of all, which finds the objects that have no record yet.
pub async fn scan(backend: &Backend, cluster: Option<&str>) -> Result<(), Error> {
    let clusters = backend.clusters(cluster).await?;
    let scans: Vec<_> = clusters.iter().flat_map(|cluster| cluster.scans(backend.ports.now())).collect();
    Ok(backend.ports.waker.publish(&scans).await?)
}

async fn wake(ports: &Ports, record: &Record, repair: bool) -> Result<String, Error> {
    let key = &record.key;
    if record.paused {
        return Ok(format!("{key} stays paused"));
    }
    let repairs = repair && key.reconciler == PACKAGES && key.object.kind == "Package";
    if repairs {
        ports.table.put(&Letter { from: Repair::asker(), to: key.clone(), body: Repair {} }).await?;
    }
    ports.wake(key).await?;
    Ok(format!("{key} woken{}", if repairs { ", to repair its drift" } else { "" }))
}

async fn refuse_if_paused(backend: &Backend, name: &str) -> Result<(), Error> {
    let paused = !name.is_empty() && backend.cluster(name).await?.paused;
    if paused { Err(Error::ClusterPaused(name.into())) } else { Ok(()) }
}
