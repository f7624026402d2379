//! With `--state` and no `podless run`, a command runs the engine itself until its work is done.

use std::{sync::Arc, time::Duration};

use podless_core::{
    Message, Ports, Reconciler, Settings,
    store::{Record, health::Health},
};
use podless_fleet::{Backend, rollouts::POLL};
use podless_local::{HOST_SETTINGS, Host, Options, StateError};
use podless_sets::{NOTIFY, PACKAGES, ROLLOUTS};

use super::start::StartArgs;
use crate::args::Opened;

const WORKERS: usize = 8;
/// A probe gives up after five seconds.
const PROBE_TIME: Duration = Duration::from_secs(7);
/// How long the engine goes on for notifications after its work is done.
const NOTIFY_TIME: Duration = Duration::from_secs(10);

/// The reconcilers that carry out a rollout. The command runs no others, since nobody asked for their work.
fn needed(backend: &Backend, start: &StartArgs) -> Vec<Arc<dyn Reconciler>> {
    backend.reconcilers.runnable(start.helm.find(), &[PACKAGES, ROLLOUTS, NOTIFY].map(String::from))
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

async fn start_with(opened: &Opened, running: Vec<Arc<dyn Reconciler>>) -> anyhow::Result<Option<Host>> {
    let (Some(state), true) = (&opened.state, opened.backend.is_idle()?) else { return Ok(None) };
    match Host::for_command(state, running, options(&opened.backend).await?) {
        Err(StateError::Locked(_)) => Ok(None),
        host => Ok(Some(host?.with_ports(podless_aws::with_own_credentials))),
    }
}

/// Runs the engine during `work`, and then until the notifications of that work are sent or have failed.
pub async fn run<T>(host: &Host, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let work = async {
        let done = work.await?;
        tokio::time::timeout(NOTIFY_TIME, notified(host.ports())).await.unwrap_or(Ok(()))?;
        Ok(done)
    };
    host.run_during(work).await?
}

/// A letter's poke would end with this process, so each notifier gets a request, which is stored.
async fn notified(ports: &Ports) -> anyhow::Result<()> {
    ports.wake_all(NOTIFY).await?;
    let is_busy = |record: &Record| {
        let has_more = podless_notify::Memo::of(record).is_ok_and(|memo| memo.sends_at.is_some());
        !record.paused && (record.has_open_request() || record.lease_until.is_some() || has_more)
    };
    while ports.table.records(NOTIFY, "").await?.iter().any(is_busy) {
        tokio::time::sleep(POLL / 4).await;
    }
    Ok(())
}

/// Looks until there is an answer, and runs these reconcilers whenever no other engine does.
pub async fn until<T>(
    opened: &Opened,
    running: Vec<Arc<dyn Reconciler>>,
    look: impl AsyncFn() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let mut answer = std::pin::pin!(async {
        loop {
            tokio::time::sleep(POLL).await;
            if let Some(answer) = look().await? {
                return Ok(answer);
            }
        }
    });
    loop {
        if let Some(host) = start_with(opened, running.clone()).await? {
            return run(&host, answer).await;
        } else if let Ok(answer) = tokio::time::timeout(POLL, &mut answer).await {
            return answer;
        }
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
