//! `podless rollout`

use clap::{ArgGroup, Args, Subcommand};
use podless_fleet::{Reconcilers, rollouts, view};
use podless_rollouts::{
    admin::{Seen, Set, Undoing},
    stored::Verb,
};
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
    /// Let a wave begin, with the changes that it has now. It counts for one rollout
    Approve {
        #[command(flatten)]
        args: RolloutArgs,
        #[arg(long, value_name = "NAME")]
        wave: String,
        /// The rollout that you have read. If another is the newest, nothing is approved
        #[arg(long, value_name = "N")]
        rollout: Option<u64>,
    },
    /// Start no further cluster. Those in flight finish
    Pause(RolloutArgs),
    /// End a pause; or carry on after a halt, and try the failed clusters again
    Resume(RolloutArgs),
    /// Go on without a cluster, or without the rest of a soak
    #[command(group = ArgGroup::new("what").required(true))]
    Skip {
        #[command(flatten)]
        args: RolloutArgs,
        #[arg(long, value_name = "NAME", group = "what")]
        cluster: Option<String>,
        /// End the current soak, once its checks pass
        #[arg(long, group = "what")]
        soak: bool,
        /// The rollout that you have read. If another is the newest, nothing is skipped
        #[arg(long, value_name = "N")]
        rollout: Option<u64>,
    },
    /// Give each cluster what it last had in good order, with no approval, window or soak
    Undo {
        #[command(flatten)]
        args: RolloutArgs,
        /// Go to this complete rollout instead. Gates apply where a cluster has never run it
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
                args.output.print(&set.list_in_full(&opened.backend.ports).await?, |listed| text::list(listed))
            }
            Self::Approve { args, wave, rollout } => args.act(known, Some(Verb::Approve { wave }), rollout).await,
            Self::Pause(args) => args.act(known, Some(Verb::Pause), None).await,
            Self::Resume(args) => args.act(known, Some(Verb::Resume), None).await,
            Self::Skip { args, cluster, rollout, .. } => {
                args.act(known, cluster.map(|cluster| Verb::Skip { cluster }), rollout).await
            }
            Self::Undo { args, to, start } => {
                let (opened, set) = args.open(known).await?;
                let backend = &opened.backend;
                engine::check(backend, &start).await?;
                let undoing = Undoing { to, prune: start.prune, ..Undoing::default() };
                let number = set.undo(&backend.ports, &undoing, &backend.caller().await?).await?;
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

    /// With no verb, it skips the soak of the wave whose turn it is.
    async fn act(&self, known: &Reconcilers, verb: Option<Verb>, rollout: Option<u64>) -> anyhow::Result<()> {
        let (Opened { backend, flags, .. }, set) = self.open(known).await?;
        let verb = match verb {
            Some(verb) => verb,
            None => Verb::SkipSoak { wave: set.status(&backend.ports).await?.wave.unwrap_or_default() },
        };
        let (is_pause, outcome) = (verb == Verb::Pause, view::rollout::verb(&verb));
        let approved = rollouts::act(&backend, &set, verb, Seen { rollout, list: None }).await?;
        let mut done = json!({"name": set.name, "number": set.number(), "outcome": outcome});
        let mut lines = vec![format!("rollout {} of {}: {outcome}", set.number(), set.name)];
        if let Some(list) = &approved {
            done["changeList"] = json!(list);
            lines.extend(text::changes(list));
        }
        self.output.print(&done, |_| lines.join("\n"))?;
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
