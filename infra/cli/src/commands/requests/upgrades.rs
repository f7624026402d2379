use std::{convert::Infallible, time::Duration};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use podless_core::{Key, Message, Next, Ports, settings, store::Record};
use podless_fleet::Reconcilers;
use podless_upgrades::{Answer, Memo, Outcome, refresh_request};

use crate::{
    args::BackendArgs,
    output::{self, OutputArgs},
};

const RECONCILER: &str = podless_upgrades::Upgrades::NAME;
const POLL: Duration = Duration::from_millis(250);

#[derive(Subcommand)]
pub enum UpgradesCommand {
    /// Ask the provider now, and print the outcome. The periodic sync stays as it is
    Refresh(RefreshArgs),
}

impl UpgradesCommand {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let Self::Refresh(command) = self;
        command.execute(known).await
    }
}

#[derive(Args)]
pub struct RefreshArgs {
    #[command(flatten)]
    backend: BackendArgs,
    /// The cluster to refresh
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// How long to wait for the outcome
    #[arg(long, value_name = "DURATION", default_value = "6m", value_parser = settings::duration)]
    timeout: Duration,
    #[command(flatten)]
    output: OutputArgs,
}

impl RefreshArgs {
    async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let (backend, name) = (self.backend.open(known).await?, &self.cluster);
        let cluster = backend.cluster(name).await?;
        ensure!(cluster.reconcilers.contains(RECONCILER), "{RECONCILER} is not enabled for cluster {name}");

        output::note(&format!("asking {name} to refresh; waiting up to {}", humantime::format_duration(self.timeout)));
        let answer =
            tokio::time::timeout(self.timeout, self.refresh(&backend.ports)).await.ok().with_context(|| {
                format!("no outcome within {:?}; is the engine running? `podless status` may say more", self.timeout)
            })??;
        self.output.print(&answer, |answer| {
            format!("{}: {}", answer.outcome.as_str(), answer.detail.replace(char::is_control, " "))
        })?;
        ensure!(answer.outcome != Outcome::Failed, "the refresh of cluster {name} failed");
        Ok(())
    }

    /// The refresh runs as a step of the cluster's one key, which is why it cannot overlap the periodic one.
    async fn refresh(&self, ports: &Ports) -> anyhow::Result<Answer> {
        loop {
            let key = self.key(ports).await?;
            let Ok(number) = ports.request(&key, |record| Ok::<_, Infallible>(refresh_request(record))).await?;
            while let Some(record) = ports.table.record(&key).await?.filter(is_live) {
                if let Some(answer) = Memo::of(&record).as_ref().and_then(|memo| memo.answer_to(number)) {
                    return Ok(answer.clone());
                }
                tokio::time::sleep(POLL).await;
            }
        }
    }

    /// Only the engine knows the operator namespace, so the key is the one that its scan has started.
    async fn key(&self, ports: &Ports) -> anyhow::Result<Key> {
        let mut scanned = false;
        loop {
            if let Some(record) = ports.table.records(RECONCILER, &self.cluster).await?.into_iter().find(is_live) {
                return Ok(record.key);
            }
            if !std::mem::replace(&mut scanned, true) {
                let scan = Message::Scan {
                    reconciler: RECONCILER.into(),
                    cluster: self.cluster.clone(),
                    asked_at: ports.now(),
                };
                ports.waker.publish(&[scan]).await?;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// A key goes when the operator namespace is changed.
fn is_live(record: &Record) -> bool {
    record.last.as_ref().is_none_or(|last| last.next != Some(Next::Gone))
}
