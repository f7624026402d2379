//! With `--state` and no `podless run`, a command runs the engine itself until its work is done.

use std::{sync::Arc, time::Duration};

use podless_aws::eks::AwsEks;
use podless_core::{Message, Ports, Settings, store::health::Health};
use podless_local::{HOST_SETTINGS, Host, Options, StateError};
use podless_sets::{PACKAGES, ROLLOUTS};

use super::{How, follow::POLL};
use crate::{
    backend::{Backend, BackendArgs},
    reconcilers::{self, Reconcilers},
};

const WORKERS: usize = 8;
/// A probe gives up after five seconds.
const PROBE_TIME: Duration = Duration::from_secs(7);

/// The other reconcilers were not asked for.
fn needed(how: &How) -> Reconcilers {
    reconcilers::only(reconcilers::with_helm(how.helm.find()), &[PACKAGES.into(), ROLLOUTS.into()])
}

/// Refuses, before anything is stored, to start what this machine could not carry out.
pub async fn check(backend: &Backend, how: &How) -> anyhow::Result<()> {
    if !how.no_wait && backend.idle_folder()?.is_some() {
        for reconciler in needed(how) {
            reconciler.preflight().await.map_err(anyhow::Error::msg)?;
        }
    }
    Ok(())
}

/// Those of the last `podless run`, under this command's environment.
pub async fn options(backend: &Backend) -> anyhow::Result<Options> {
    let mut options = Options::last_used(&backend.ports.table).await?;
    options.settings = options.settings.with(&Settings::from_env(&[&reconcilers::settings(), HOST_SETTINGS].concat())?);
    options.concurrency = if options.concurrency == 0 { WORKERS } else { options.concurrency };
    Ok(options)
}

/// `None` if there is an engine already.
pub async fn start(backend: &Backend, how: &How) -> anyhow::Result<Option<Host>> {
    start_with(backend, needed(how)).await
}

pub async fn start_with(backend: &Backend, running: Reconcilers) -> anyhow::Result<Option<Host>> {
    let Some(state) = backend.idle_folder()? else { return Ok(None) };
    match Host::for_command(state, running, options(backend).await?) {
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

pub fn absent(backend: &BackendArgs) -> String {
    format!("No engine is running. `podless apply -f FILE{0}` or `podless run{0}` carries on.", backend.flags())
}
