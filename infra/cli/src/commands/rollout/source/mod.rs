//! `podless source`

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use podless_core::{Id, Ports, settings::duration, store::Record};
use podless_rollouts::admin::Set;
use podless_sets::ROLLOUTS;
use podless_sources::{self as sources, Outcome, Retry, SOURCES, key};
use serde_json::json;

use super::{Follower, How, engine, follow::POLL};
use crate::{
    args::{BadUsage, HelmArgs},
    backend::{self, Backend, BackendArgs},
    output::{self, Cell, OutputArgs},
    reconcilers,
};

mod shown;

use shown::{HEADER, Shown};

pub const DEFAULT_PATH: &str = "addons.yaml";
pub const DEFAULT_EVERY: &str = "5m";
/// A step that is running may take a function's longest time, and ours as long again.
const SYNC_TIMEOUT: Duration = Duration::from_mins(30);

#[derive(Subcommand)]
pub enum Source {
    /// Apply a file from Git whenever it gives something new. Run it again to change the source
    Add(Add),
    /// List the sources, and how their last syncs went
    List {
        #[command(flatten)]
        backend: BackendArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Sync now, and wait for the outcome
    Sync {
        #[command(flatten)]
        target: Target,
        /// Apply it even if the same was undone, rolled back or halted
        #[arg(long)]
        retry: bool,
        #[command(flatten)]
        helm: HelmArgs,
    },
    /// Stop following Git, and leave the set as it is
    Remove(Target),
}

#[derive(Args)]
pub struct Target {
    /// The set's name
    #[arg(value_parser = podless_addons::set_name)]
    set: String,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    target: Target,
    /// The repository, over HTTPS
    #[arg(long, value_name = "URL")]
    git: String,
    /// [default: the repository's own]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The set's file, within the repository
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
    path: String,
    /// How often to sync
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_EVERY, value_parser = duration)]
    every: Duration,
    /// The secret that holds TOKEN or USER:TOKEN. On a stack, one under podless/STACK/sources/
    #[arg(long, value_name = "REF")]
    secret: Option<String>,
    /// Also uninstall the add-ons that are left over
    #[arg(long)]
    prune: bool,
}

impl Source {
    pub async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Add(add) => add.execute().await,
            Self::List { backend, output } => {
                let (ports, mut shown) = (backend.open().await?, Vec::new());
                for record in ports.table.all_records(SOURCES, "").await? {
                    shown.extend(Shown::of(&record.map_err(podless_core::Error::from)?)?);
                }
                output.print(&shown, |shown| output::table(HEADER, shown.iter().map(|it| it.row(ports.now()))))
            }
            Self::Sync { target, retry, helm } => target.sync(retry, How { prune: false, no_wait: false, helm }).await,
            Self::Remove(target) => target.remove().await,
        }
    }
}

/// The next sync would override whatever was done by hand.
pub async fn refuse_if_synced(ports: &Ports, set: &str, backend: &BackendArgs) -> anyhow::Result<()> {
    if ports.table.record(&key(set)).await?.is_some_and(|record| !record.request.document.is_null()) {
        bail!("set {set} follows Git; push there, or end that with `podless source remove {set}{}`", backend.flags());
    }
    Ok(())
}

/// Stores the source, and asks for a sync. Returns the request's number.
pub async fn follow(ports: &Ports, set: &str, source: &sources::Source) -> anyhow::Result<u64> {
    let Ok(number) = ports.request(&key(set), |_| Ok::<_, Infallible>(json!(source))).await?;
    Ok(number)
}

/// Waits for a running sync to end, and drops the source if there is one.
pub async fn unfollow(backend: &Backend, set: &str) -> anyhow::Result<()> {
    let (ports, key) = (&backend.ports, key(set));
    ports.pause(&key, true).await?;
    if backend.idle_folder()?.is_none() {
        backend::wait_for_steps(ports, async || Ok(ports.table.record(&key).await?.into_iter().collect())).await?;
    }
    Ok(sources::Source::remove(ports, set).await?)
}

impl Add {
    async fn execute(self) -> anyhow::Result<()> {
        let Self { target, git, branch, path, every, secret, prune } = self;
        let source = sources::Source { git, branch, path, every, secret, prune, retry: None };
        source.check().map_err(|invalid| BadUsage(invalid.to_string()))?;
        let (backend, set, flags) = (target.open().await?, &target.set, target.backend.flags());
        follow(&backend.ports, set, &source).await?;
        target.output.print(&Shown::of(&target.record(&backend.ports).await?)?, |_| {
            format!(
                "set {set} follows {} in {}; `podless source sync {set}{flags}` tries it now",
                source.path, source.git
            )
        })?;
        if backend.idle_folder()?.is_some() {
            output::note(&format!("No engine is running. `podless run{flags}` keeps it in sync."));
        }
        Ok(())
    }
}

impl Target {
    async fn open(&self) -> anyhow::Result<Backend> {
        let backend = self.backend.open_whole().await?;
        backend.require([SOURCES, ROLLOUTS])?;
        Ok(backend)
    }

    fn absent(&self) -> String {
        format!("set {} has no source; `podless source add` gives it one", self.set)
    }

    async fn record(&self, ports: &Ports) -> anyhow::Result<Record> {
        ports.table.record(&key(&self.set)).await?.with_context(|| self.absent())
    }

    async fn sync(&self, retry: bool, how: How) -> anyhow::Result<()> {
        let (backend, set) = (self.open().await?, &self.set);
        engine::check(&backend, &how).await?;
        let rollout = Set::read(&backend.ports, set).await?.map_or(0, |set| set.number());
        let retry = if retry { Some(Retry { id: Id::random(), rollout, by: backend.caller().await? }) } else { None };
        let ask = |record: &Record| {
            let source = sources::Source::of(&record.request)?.with_context(|| self.absent())?;
            ensure!(!record.paused, "its steps are paused; `podless resume source/{set}` ends that");
            Ok(json!(sources::Source { retry: retry.clone().or(source.retry.clone()), ..source }))
        };
        let number = backend.ports.request(&key(set), ask).await??;
        let answered = tokio::time::timeout(SYNC_TIMEOUT, Box::pin(self.answer(&backend, number, &how))).await;
        let record = answered.ok().context("no step has synced it yet; `podless doctor` may say why")??;

        let shown = Shown::of(&record)?.with_context(|| self.absent())?;
        let line = |shown: &Shown| Cell::from(format!("Source {set} is {}: {}", shown.state, shown.detail)).0;
        self.output.print(&shown, |shown| format!("{}\n{}", line(shown), shown.remedy).trim_end().into())?;
        match shown.outcome {
            None => bail!("the sync failed, so nothing was changed"),
            // Nothing else would carry the rollout out.
            Some(Outcome::Started(number) | Outcome::Unchanged(number)) if backend.idle_folder()?.is_some() => {
                Follower::new(&backend, &self.backend, &self.output, set).follow_aside(number, &how).await
            }
            Some(_) => Ok(()),
        }
    }

    /// The record once a step has seen that request. It runs the engine whenever nothing else does.
    async fn answer(&self, backend: &Backend, request: u64, how: &How) -> anyhow::Result<Record> {
        let look = async || {
            tokio::time::sleep(POLL).await;
            anyhow::Ok(Some(self.record(&backend.ports).await?).filter(|record| record.answered >= request))
        };
        loop {
            let running = reconcilers::only(reconcilers::with_helm(how.helm.find()), &[SOURCES.into()]);
            if let Some(host) = engine::start_with(backend, running).await? {
                let work = async {
                    loop {
                        if let Some(record) = look().await? {
                            return Ok(record);
                        }
                    }
                };
                return host.run_during(work).await?;
            } else if let Some(record) = look().await? {
                return Ok(record);
            }
        }
    }

    /// It also works on a stack whose function is switched off.
    async fn remove(&self) -> anyhow::Result<()> {
        let (backend, set) = (self.backend.open_whole().await?, &self.set);
        self.record(&backend.ports).await?;
        unfollow(&backend, set).await?;
        let done = json!({"name": set, "outcome": "removed"});
        self.output.print(&done, |_| format!("set {set} no longer follows Git, and stays as it is"))
    }
}
