//! Ends the commands that run until they are stopped.

use tokio::signal::unix::{SignalKind, signal};

/// Ends on Ctrl-C or SIGTERM.
pub async fn stop_requested() -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
