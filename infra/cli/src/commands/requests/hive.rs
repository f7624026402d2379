use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use podless_core::{Ports, settings::duration, util::yaml};
use podless_fleet::{Backend, Reconcilers};
use podless_hive::{Answer, Phase, Request, Stored};
use serde_json::{Value, json};

use crate::{
    args::{BackendArgs, read_text},
    output::{self, OutputArgs},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const BUSY_TRIES: usize = 60;

#[derive(Subcommand)]
pub enum HiveCommand {
    /// Store a cluster document, or a higher revision of one
    Submit {
        /// The document, in JSON or YAML; - reads standard input
        file: PathBuf,
        #[command(flatten)]
        args: RequestArgs,
    },
    /// Show a cluster's document and status
    Get {
        id: String,
        /// Ask Hive for the cluster's deployment instead. This machine must be able to reach the shard
        #[arg(long)]
        live: bool,
        #[command(flatten)]
        backend: BackendArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Remove a cluster from Hive, and leave it running. Its id is then refused, until it is forgotten
    Delete {
        id: String,
        #[command(flatten)]
        args: RequestArgs,
    },
    /// Drop a cluster's document, and leave Hive as it is. Its id can be used again
    Forget {
        id: String,
        #[command(flatten)]
        backend: BackendArgs,
    },
    /// Take the last request's ids out of Hive's log fields
    ResetCorrelation {
        id: String,
        #[command(flatten)]
        args: RequestArgs,
    },
}

#[derive(Args)]
pub struct RequestArgs {
    #[command(flatten)]
    backend: BackendArgs,
    /// Show each phase until the work is done
    #[arg(long)]
    wait: bool,
    /// How long to wait. The work goes on regardless
    #[arg(long, value_name = "DURATION", default_value = "90m", value_parser = duration, requires = "wait")]
    timeout: Duration,
}

impl HiveCommand {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        match self {
            Self::Submit { file, args } => args.send(known, &Request::Submit(read_document(&file)?)).await,
            Self::Delete { id, args } => args.send(known, &Request::Delete(id)).await,
            Self::Forget { id, backend } => {
                RequestArgs { backend, wait: false, timeout: Duration::ZERO }.send(known, &Request::Forget(id)).await
            }
            Self::ResetCorrelation { id, args } => args.send(known, &Request::ResetCorrelation(id)).await,
            Self::Get { id, live: false, backend, output } => {
                let stored = stored(&backend.open(known).await?.ports, &id).await?;
                let mut shown = json!(stored.document());
                shown["status"] = json!(stored.status());
                output.print(&shown, as_yaml)
            }
            Self::Get { id, live: true, backend, output } => {
                let Backend { ports, settings, .. } = backend.open(known).await?;
                match Request::Get(id).answer(&ports, &settings).await? {
                    Answer::Refused(refusal) => Err(refusal.into()),
                    found => output.print(&json!(found), as_yaml),
                }
            }
        }
    }
}

impl RequestArgs {
    async fn send(&self, known: &Reconcilers, request: &Request) -> anyhow::Result<()> {
        let backend = self.backend.open(known).await?;
        backend.require([podless_hive::Hive::NAME])?;
        let Backend { ports, settings, .. } = backend;
        let mut answer = request.answer(&ports, &settings).await?;
        // Some requests must wait for a running step, which is soon over.
        for _ in 0..BUSY_TRIES {
            if !matches!(&answer, Answer::Refused(refusal) if refusal.status_code == 409) {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            answer = request.answer(&ports, &settings).await?;
        }
        let (id, outcome) = match answer {
            Answer::Accepted { id } => (id, "accepted".into()),
            Answer::Ignored { id, message } => (id, format!("ignored: {message}")),
            Answer::Refused(refusal) => bail!("refused: {refusal}"),
            Answer::Found { .. } => return Ok(()),
        };
        output::print(&format!("{id} {outcome}"))?;
        if !self.wait {
            return Ok(());
        }
        let followed = tokio::time::timeout(self.timeout, follow(&ports, &id)).await;
        let limit = humantime::format_duration(self.timeout);
        match (followed.ok().with_context(|| format!("{id} is not done after {limit}; the work goes on"))??, request) {
            // A reset leaves a failed cluster failed, and has still done its job.
            (Phase::Ready, _)
            | (Phase::Deleted, Request::Delete(_))
            | (Phase::Failed, Request::ResetCorrelation(_)) => Ok(()),
            (Phase::Disabled, _) => bail!("{id} is stored, and starts once its mode is switched on"),
            (phase, _) => bail!("{id} is {phase}; `podless hive get {id}` has the details"),
        }
    }
}

/// Prints each change of status, and returns the phase in which it comes to rest.
async fn follow(ports: &Ports, id: &str) -> anyhow::Result<Phase> {
    let mut shown = String::new();
    loop {
        let status = stored(ports, id).await?.status().clone();
        let line = format!("{id} {} {}", status.phase, status.problem().replace(char::is_control, " "));
        if line != shown {
            output::print(line.trim_end())?;
            shown = line;
        }
        if matches!(status.phase, Phase::Ready | Phase::Failed | Phase::Deleted | Phase::Disabled) {
            return Ok(status.phase);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn stored(ports: &Ports, id: &str) -> anyhow::Result<Stored> {
    let found = podless_hive::read(ports, id).await?.filter(|stored| stored.document().is_some());
    found.with_context(|| format!("no cluster {id:?} was submitted"))
}

/// JSON is YAML too.
fn read_document(file: &Path) -> anyhow::Result<Value> {
    yaml::parse(&read_text(file)?).with_context(|| format!("reading {}", file.display()))
}

fn as_yaml(value: &Value) -> String {
    yaml::print(value).map_or_else(|_| format!("{value:#}"), |text| text.trim_end().into())
}
