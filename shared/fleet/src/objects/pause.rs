//! Stops and resumes the steps of an object or a cluster. A step that is running goes on to its end.

use podless_core::{Key, Ports};

use crate::{backend::Backend, clusters::announce, error::Error};

/// Pauses or resumes an object, and says what came of that.
pub async fn object(ports: &Ports, key: &Key, pause: bool) -> Result<String, Error> {
    Ok(format!("{key} {}", outcome(pause, ports.pause(key, pause).await?)))
}

/// Pauses or resumes a whole cluster, and says what came of that.
pub async fn cluster(backend: &Backend, name: &str, pause: bool) -> Result<String, Error> {
    let changed = backend.ports.pause_cluster(&backend.cluster(name).await?, pause).await?;
    announce(&backend.ports, &backend.reconcilers).await?;
    Ok(format!("cluster {name} {}", outcome(pause, changed)))
}

fn outcome(pause: bool, changed: bool) -> &'static str {
    match (pause, changed) {
        (true, true) => "paused",
        (true, false) => "was paused already",
        (false, true) => "resumed",
        (false, false) => "was not paused",
    }
}
