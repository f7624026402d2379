//! Stops all work on a cluster. Nothing is uninstalled.

use podless_core::{
    Reconciler,
    cluster::Connection,
    store::{Access, Registration},
};

use super::{registry::announce, webhook::Site};
use crate::{
    backend::Backend,
    error::Error,
    event::{Event, Observer},
};

/// Unregisters a cluster, and warns of the finalizers that its objects may still carry.
///
/// Without a `connection`, the webhook is taken away with the registered credentials.
pub async fn remove(
    backend: &Backend,
    cluster: &Registration,
    connection: Option<Connection>,
    observer: Observer<'_>,
) -> Result<(), Error> {
    unregister(backend, cluster, connection, observer).await?;
    let served = backend.reconcilers.all().filter(|reconciler| cluster.reconcilers.contains(reconciler.name()));
    let finalizers: Vec<_> = served.flat_map(Reconciler::finalizers).copied().collect();
    if !finalizers.is_empty() {
        observer(&Event::FinalizersLeft { cluster: cluster.name.clone(), finalizers })?;
    }
    Ok(())
}

/// Like [`remove`], without the warning.
pub async fn unregister(
    backend: &Backend,
    cluster: &Registration,
    connection: Option<Connection>,
    observer: Observer<'_>,
) -> Result<(), Error> {
    let ports = &backend.ports;
    let had_webhook = ports.table.webhook(&cluster.name).await?.is_some();
    ports.table.unregister(&cluster.name).await?;
    announce(ports, &backend.reconcilers).await?;
    observer(&Event::Removed { cluster: cluster.name.clone() })?;
    if let Access::Secret { reference } = &cluster.access {
        observer(&Event::SecretKept { reference: reference.clone() })?;
    }
    if let Some(stack) = backend.stack.as_ref().filter(|_| had_webhook) {
        let connect = async {
            match connection {
                Some(connection) => Ok(connection),
                None => Ok(Connection::open(&cluster.access, ports).await?),
            }
        };
        Site { ports, stack: &stack.name, cluster: &cluster.name }.take_away(connect, observer).await?;
    }
    Ok(())
}
