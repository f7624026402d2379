//! `podless apply`, `podless rollout`, `podless source` and `podless schema`.

use std::time::Duration;

use anyhow::Context;
use clap::{Args, Subcommand};
use podless_rollouts::{admin::Set, stored::Verb};
use podless_sets::{ROLLOUTS, set_key};
use serde_json::json;

use crate::{
    args::HelmArgs,
    backend::{self, Backend, BackendArgs},
    output::{self, OutputArgs},
};

mod apply;
mod engine;
mod file;
mod follow;
mod import;
mod live;
mod plan;
pub mod source;
pub mod text;

pub use apply::Apply;
use follow::Follower;
pub use import::Import;
pub use plan::{HasChanges, Plan};
pub use source::Source;

/// How long `pause` waits for a step to take it in.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Subcommand)]
pub enum Rollout {
    /// Show the newest rollout: its waves, its clusters, and what it waits for
    Status {
        #[command(flatten)]
        target: Target,
        /// Go on showing it until it is complete or halted
        #[arg(short, long)]
        watch: bool,
    },
    /// List the last 50 rollouts
    List(Target),
    /// Let a wave begin. It counts for the newest rollout only
    Approve {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "NAME")]
        wave: String,
    },
    /// Start no further cluster. Those in flight finish
    Pause(Target),
    /// End a pause; or carry on after a halt, and try the failed clusters again
    Resume(Target),
    /// Go on without a cluster
    Skip {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "NAME")]
        cluster: String,
    },
    /// Go back to the last complete rollout, with no approval, window or soak
    Undo {
        #[command(flatten)]
        target: Target,
        /// Go back to this complete rollout instead
        #[arg(long, value_name = "N")]
        to: Option<u64>,
        #[command(flatten)]
        how: How,
    },
    /// Drop a set, and leave its Packages and releases as they are
    #[command(mut_arg("set", |set| set.required(true).help("The set's name")))]
    Forget(Target),
}

#[derive(Args)]
pub struct Target {
    /// The set's name [default: the only one]
    set: Option<String>,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// For the commands that start a rollout.
#[derive(Args)]
pub struct How {
    /// Also uninstall the add-ons that are left over
    #[arg(long)]
    prune: bool,
    /// Start the rollout, and do not follow it
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    helm: HelmArgs,
}

#[derive(Subcommand)]
pub enum Schema {
    /// The file that `podless apply` takes
    Addons,
}

impl Schema {
    pub fn execute(self) -> anyhow::Result<()> {
        let Self::Addons = self;
        Ok(output::print(&serde_json::to_string_pretty(&podless_addons::schema())?)?)
    }
}

impl Rollout {
    pub async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Status { target, watch } => {
                let (backend, set) = target.open().await?;
                let follower = Follower::new(&backend, &target.backend, &target.output, &set.name);
                if watch { follower.watch().await } else { follower.show(&set).await }
            }
            Self::List(target) => {
                let (backend, set) = target.open().await?;
                target.output.print(&set.list(&backend.ports).await?, |listed| text::list(listed))
            }
            Self::Approve { target, wave } => target.act(Verb::Approve { wave }).await,
            Self::Pause(target) => target.act(Verb::Pause).await,
            Self::Resume(target) => target.act(Verb::Resume).await,
            Self::Skip { target, cluster } => target.act(Verb::Skip { cluster }).await,
            Self::Undo { target, to, how } => {
                let (backend, set) = target.open().await?;
                engine::check(&backend, &how).await?;
                let number = set.undo(&backend.ports, to, how.prune, &backend.caller().await?, None).await?;
                Follower::new(&backend, &target.backend, &target.output, &set.name).follow(number, &how).await
            }
            Self::Forget(target) => target.forget().await,
        }
    }
}

impl Target {
    async fn open(&self) -> anyhow::Result<(Backend, Set)> {
        let backend = self.backend.open_whole().await?;
        backend.require([ROLLOUTS])?;
        let set = Set::choose(&backend.ports, self.set.as_deref()).await?;
        Ok((backend, set))
    }

    async fn act(&self, verb: Verb) -> anyhow::Result<()> {
        let ((backend, set), is_pause, outcome) = (self.open().await?, verb == Verb::Pause, text::verb(&verb));
        act(&backend, &set, verb).await?;
        let done = json!({"name": set.name, "number": set.number(), "outcome": outcome});
        self.output.print(&done, |_| format!("rollout {} of {}: {outcome}", set.number(), set.name))?;
        if !is_pause && backend.idle_folder()?.is_some() {
            output::note(&engine::absent(&self.backend));
        }
        Ok(())
    }

    async fn forget(&self) -> anyhow::Result<()> {
        let (backend, set) = self.open().await?;
        let (ports, key) = (&backend.ports, set_key(&set.name));
        source::refuse_if_synced(ports, &set.name, &self.backend).await?;
        ports.pause(&key, true).await?;
        if backend.idle_folder()?.is_none() {
            backend::wait_for_steps(ports, async || Ok(ports.table.record(&key).await?.into_iter().collect())).await?;
        }
        set.forget(ports).await?;
        let done = json!({"name": set.name, "outcome": "forgotten"});
        self.output.print(&done, |_| format!("set {} forgotten; its Packages and releases stay as they are", set.name))
    }
}

/// Records an approval, a pause, a resume or a skip. A pause returns once no further cluster can start.
pub async fn act(backend: &Backend, set: &Set, verb: Verb) -> anyhow::Result<()> {
    let is_pause = verb == Verb::Pause;
    set.act(&backend.ports, verb, &backend.caller().await?).await?;
    // A step that began before the pause may still start clusters.
    let taken_in = async {
        let is_open = |set: Set| set.is_busy && !set.is_stopped && !set.progress.is_paused;
        while Set::read(&backend.ports, &set.name).await?.is_some_and(is_open) {
            tokio::time::sleep(follow::POLL).await;
        }
        anyhow::Ok(())
    };
    if is_pause && backend.idle_folder()?.is_none() {
        let waited = tokio::time::timeout(PAUSE_TIMEOUT, taken_in).await;
        waited.ok().context("the pause is stored, but no step has taken it in yet; `podless doctor` may say why")??;
    }
    Ok(())
}
