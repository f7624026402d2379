//! Has a set follow a file in Git, and ends that.

use std::convert::Infallible;

use podless_core::Ports;
use podless_sources::{Source, key};
use serde_json::json;

use crate::{backend::Backend, error::Error, event::Observer};

pub const DEFAULT_PATH: &str = "addons.yaml";
pub const DEFAULT_EVERY: &str = "5m";

/// Whether the set has a source. If it has, the next sync overrides whatever is done to the set by hand.
pub async fn is_followed(ports: &Ports, set: &str) -> Result<bool, Error> {
    Ok(ports.table.record(&key(set)).await?.is_some_and(|record| !record.request.document.is_null()))
}

/// Stores the source, and asks for a sync. Returns the request's number.
pub async fn follow(ports: &Ports, set: &str, source: &Source) -> Result<u64, Error> {
    let Ok(number) = ports.request(&key(set), |_| Ok::<_, Infallible>(json!(source))).await?;
    Ok(number)
}

/// Waits for a running sync to end, and drops the source if there is one.
pub async fn unfollow(backend: &Backend, set: &str, observer: Observer<'_>) -> Result<(), Error> {
    backend.stop_steps(&key(set), observer).await?;
    Ok(Source::remove(&backend.ports, set).await?)
}
