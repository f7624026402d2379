//! Checks each link from the bus to the API servers, and says how to mend what is broken.

use std::time::Duration;

use crate::{backend::Backend, error::Error, event::Observer};

mod check;
mod clusters;
mod stack;
mod webhook;

pub use check::{Check, Verdict, failures};
pub use stack::redrive;

/// Checks the backend, and then one cluster or all of them. The reconcilers have `timeout` to answer.
pub async fn examine(
    backend: &Backend,
    cluster: Option<&str>,
    timeout: Duration,
    observer: Observer<'_>,
) -> Result<Vec<Check>, Error> {
    let mut checks = stack::check(backend).await;
    match backend.clusters(cluster).await {
        Ok(found) => checks.extend(clusters::check(backend, &found, cluster.is_none(), timeout, observer).await?),
        // The table's own check has said why the clusters cannot be read.
        Err(Error::Core(_)) if failures(&checks) > 0 => {}
        Err(error) => return Err(error),
    }
    Ok(checks)
}
