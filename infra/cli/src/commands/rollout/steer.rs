//! `podless rollout`

use clap::{Args, Subcommand};
use podless_fleet::{Reconcilers, rollouts, view};
use podless_rollouts::{admin::Set, stored::Verb};
use podless_sets::ROLLOUTS;
use serde_json::json;

use super::{engine, follow::Follower, source, start::StartArgs, text};
use crate::{
    args::{BackendArgs, Opened},
    output::{self, OutputArgs},
    progress,
};

#[derive(Subcommand)]
pub enum RolloutCommand {
    /// Show the newest rollout: its waves, its clusters, and what it waits for
    Status {
        #[command(flatten)]
        args: RolloutArgs,
        /// Go on showing it until it is complete or halted
        #[arg(short, long)]
        watch: bool,
    },
    /// List the last 50 rollouts
    List(RolloutArgs),
    /// Let a wave begin. It counts for the newest rollout only
    Approve {
        #[command(flatten)]
        args: RolloutArgs,
        #[arg(long, value_name = "NAME")]
        wave: String,
    },
    /// Start no further cluster. Those in flight finish
    Pause(RolloutArgs),
    /// End a pause; or carry on after a halt, and try the failed clusters again
    Resume(RolloutArgs),
    /// Go on without a cluster
    Skip {
        #[command(flatten)]
        args: RolloutArgs,
        #[arg(long, value_name = "NAME")]
        cluster: String,
    },
    /// Go back to the last complete rollout, with no approval, window or soak
    Undo {
        #[command(flatten)]
        args: RolloutArgs,
        /// Go back to this complete rollout instead
        #[arg(long, value_name = "N")]
        to: Option<u64>,
        #[command(flatten)]
        start: StartArgs,
    },
    /// Drop a set, and leave its Packages and releases as they are
    #[command(mut_arg("set", |set| set.required(true).help("The set's name")))]
    Forget(RolloutArgs),
}

#[derive(Args)]
pub struct RolloutArgs {
    /// The set's name [default: the only one]
    set: Option<String>,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl RolloutCommand {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        match self {
            Self::Status { args, watch } => {
                let (opened, set) = args.open(known).await?;
                let follower = Follower::new(&opened, &args.output, &set.name);
                if watch { follower.watch().await } else { follower.show(&set).await }
            }
            Self::List(args) => {
                let (opened, set) = args.open(known).await?;
                args.output.print(&set.list(&opened.backend.ports).await?, |listed| text::list(listed))
            }
            Self::Approve { args, wave } => args.act(known, Verb::Approve { wave }).await,
            Self::Pause(args) => args.act(known, Verb::Pause).await,
            Self::Resume(args) => args.act(known, Verb::Resume).await,
            Self::Skip { args, cluster } => args.act(known, Verb::Skip { cluster }).await,
            Self::Undo { args, to, start } => {
                let (opened, set) = args.open(known).await?;
                let backend = &opened.backend;
                engine::check(backend, &start).await?;
                let number = set.undo(&backend.ports, to, start.prune, &backend.caller().await?, None).await?;
                Follower::new(&opened, &args.output, &set.name).follow(number, &start).await
            }
            Self::Forget(args) => args.forget(known).await,
        }
    }
}

impl RolloutArgs {
    async fn open(&self, known: &Reconcilers) -> anyhow::Result<(Opened, Set)> {
        let opened = self.backend.open_whole(known).await?;
        opened.backend.require([ROLLOUTS])?;
        let set = Set::choose(&opened.backend.ports, self.set.as_deref()).await?;
        Ok((opened, set))
    }

    async fn act(&self, known: &Reconcilers, verb: Verb) -> anyhow::Result<()> {
        let (Opened { backend, flags, .. }, set) = self.open(known).await?;
        let (is_pause, outcome) = (verb == Verb::Pause, view::rollout::verb(&verb));
        rollouts::act(&backend, &set, verb).await?;
        let done = json!({"name": set.name, "number": set.number(), "outcome": outcome});
        self.output.print(&done, |_| format!("rollout {} of {}: {outcome}", set.number(), set.name))?;
        if !is_pause && backend.is_idle()? {
            output::note(&engine::absent(&flags));
        }
        Ok(())
    }

    async fn forget(&self, known: &Reconcilers) -> anyhow::Result<()> {
        let (opened, set) = self.open(known).await?;
        source::refuse_if_synced(&opened, &set.name).await?;
        rollouts::forget(&opened.backend, &set, &progress::print).await?;
        let done = json!({"name": set.name, "outcome": "forgotten"});
        self.output.print(&done, |_| format!("set {} forgotten; its Packages and releases stay as they are", set.name))
    }
}
