//! With `--state` and no `podless run`, a command runs the engine itself until its work is done.

use std::{sync::Arc, time::Duration};

use podless_aws::eks::AwsEks;
use podless_core::{Message, Ports, Reconciler, Settings, store::health::Health};
use podless_fleet::{Backend, rollouts::POLL};
use podless_local::{HOST_SETTINGS, Host, Options, StateError};
use podless_sets::{PACKAGES, ROLLOUTS};

use super::start::StartArgs;
use crate::args::Opened;

const WORKERS: usize = 8;
/// A probe gives up after five seconds.
const PROBE_TIME: Duration = Duration::from_secs(7);

/// The reconcilers that carry out a rollout. The command runs no others, since nobody asked for their work.
fn needed(backend: &Backend, start: &StartArgs) -> Vec<Arc<dyn Reconciler>> {
    backend.reconcilers.runnable(start.helm.find(), &[PACKAGES.into(), ROLLOUTS.into()])
}

/// Refuses, before anything is stored, to start what this machine could not carry out.
pub async fn check(backend: &Backend, start: &StartArgs) -> anyhow::Result<()> {
    if !start.no_wait && backend.is_idle()? {
        for reconciler in needed(backend, start) {
            reconciler.preflight().await.map_err(anyhow::Error::msg)?;
        }
    }
    Ok(())
}

/// The options of the last `podless run`, with the settings in this command's environment on top.
pub async fn options(backend: &Backend) -> anyhow::Result<Options> {
    let mut options = Options::last_used(&backend.ports.table).await?;
    options.settings =
        options.settings.with(&Settings::from_env(&[&backend.reconcilers.settings(), HOST_SETTINGS].concat())?);
    options.concurrency = if options.concurrency == 0 { WORKERS } else { options.concurrency };
    Ok(options)
}

/// `None` if there is an engine already.
pub async fn start(opened: &Opened, start: &StartArgs) -> anyhow::Result<Option<Host>> {
    start_with(opened, needed(&opened.backend, start)).await
}

pub async fn start_with(opened: &Opened, running: Vec<Arc<dyn Reconciler>>) -> anyhow::Result<Option<Host>> {
    let (Some(state), true) = (&opened.state, opened.backend.is_idle()?) else { return Ok(None) };
    match Host::for_command(state, running, options(&opened.backend).await?) {
        Err(StateError::Locked(_)) => Ok(None),
        host => Ok(Some(host?.with_eks(Arc::new(AwsEks::default())))),
    }
}

/// No engine has watched the clusters that were down last time, so they are tried now, and the sets are told.
pub async fn retry_outages(ports: &Ports) -> anyhow::Result<()> {
    let asked_at = ports.now();
    let untried = async || {
        let is_untried =
            |health: &Health| health.reconciler == PACKAGES && health.outage.is_some() && health.checked_at < asked_at;
        anyhow::Ok(ports.table.health().await?.into_iter().filter(is_untried).collect::<Vec<_>>())
    };
    let scan = |Health { reconciler, cluster, .. }| Message::Scan { reconciler, cluster, asked_at };
    let scans: Vec<_> = untried().await?.into_iter().map(scan).collect();
    if scans.is_empty() {
        return Ok(());
    }
    ports.waker.publish(&scans).await?;
    while ports.now() < asked_at + PROBE_TIME && !untried().await?.is_empty() {
        tokio::time::sleep(POLL).await;
    }
    Ok(ports.wake_all(ROLLOUTS).await?)
}

/// What to say when a rollout cannot go on for want of an engine.
pub fn absent(flags: &str) -> String {
    // A plain `apply` would supersede a hot fix, a prune or an undo.
    format!(
        "No engine is running. To carry on, run `podless run{flags}`, or repeat the command that began the rollout."
    )
}
