//! The command line as a whole: every subcommand, and which module runs it.

use clap::{Parser, Subcommand, ValueEnum};
use podless_fleet::Reconcilers;

use crate::commands::{
    bundle, cluster, completions, crds, doctor, forward, generate,
    objects::{history, pause, status, wake, why},
    rbac,
    requests::{hive, upgrades},
    rollout, run, ui,
};

/// Kubernetes controllers without the pods
#[derive(Parser)]
#[command(name = "podless", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How to write the log. `PODLESS_LOG=podless=debug` makes it say more
    #[arg(long, global = true, value_enum, default_value_t, env = "PODLESS_LOG_FORMAT", help_heading = "Logging")]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Take a file of add-ons through the fleet, wave by wave
    Apply(rollout::ApplyArgs),
    /// Show what `apply` would change, object by object. It changes nothing
    Plan(rollout::PlanArgs),
    /// Follow, approve, pause and undo rollouts
    #[command(subcommand)]
    Rollout(rollout::RolloutCommand),
    /// Have a set follow a file in Git
    #[command(subcommand)]
    Source(rollout::SourceCommand),
    /// Try the receivers that a set's file names under `notify`
    #[command(subcommand)]
    Notify(rollout::NotifyCommand),
    /// Print a file of add-ons for the releases that clusters have already
    #[command(subcommand)]
    Import(rollout::ImportCommand),
    /// Print the JSON Schema of a file, for editors
    #[command(subcommand)]
    Schema(rollout::SchemaCommand),
    /// Run the reconcilers in this process, with no AWS
    Run(run::RunArgs),
    /// Print CRDs, for `kubectl apply --server-side -f -`
    Crds(crds::CrdsArgs),
    /// Print the least that each reconciler needs in a cluster, for `kubectl apply --server-side -f -`
    Rbac(rbac::RbacArgs),
    /// Register, prepare, list and remove clusters
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Watch a cluster and publish its changes, so that steps need not wait for a scan
    Forward(forward::ForwardArgs),
    /// Open the console: the fleet and its rollouts, in your browser
    Ui(ui::UiArgs),
    /// Show every object with its state and its next wake, and each add-on's version by cluster
    Status(status::StatusArgs),
    /// Show what an object waits for, down to the root cause
    Why(why::WhyArgs),
    /// Show an object's last steps, even after it is gone
    History(history::HistoryArgs),
    /// Step an object, or a whole cluster, now
    Wake(wake::WakeArgs),
    /// Stop all steps for an object or a cluster
    Pause(pause::PauseArgs),
    /// End a pause, and catch up with what changed meanwhile
    Resume(pause::PauseArgs),
    /// Check every link from the bus to each API server, and say how to mend what is broken
    Doctor(doctor::DoctorArgs),
    /// Make a signed catalogue of charts
    #[command(subcommand)]
    Bundle(bundle::BundleCommand),
    /// Ask the upgrade sync for a refresh
    #[command(subcommand)]
    Upgrades(upgrades::UpgradesCommand),
    /// Register OpenShift clusters with Hive
    #[command(subcommand)]
    Hive(hive::HiveCommand),
    /// Print the completions for a shell
    Completions(completions::CompletionsArgs),
    /// Write the templates, Terraform's variables, the CRDs and the roles for the reconcilers of this build
    Generate(generate::GenerateArgs),
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Command {
    /// Whether the command may run an engine for itself, whose log must not talk over the command's progress.
    pub fn is_quiet(&self) -> bool {
        matches!(self, Self::Apply(_) | Self::Plan(_) | Self::Rollout(_) | Self::Source(_) | Self::Notify(_))
    }

    /// `parser` builds the parser of the whole command line, which `completions` describes.
    #[tokio::main]
    pub async fn execute(self, known: &Reconcilers, parser: fn() -> clap::Command) -> anyhow::Result<()> {
        match self {
            Self::Apply(command) => Box::pin(command.execute(known)).await,
            Self::Rollout(command) => Box::pin(command.execute(known)).await,
            Self::Plan(command) => command.execute(known).await,
            Self::Source(command) => Box::pin(command.execute(known)).await,
            Self::Notify(command) => command.execute(known).await,
            Self::Import(command) => command.execute().await,
            Self::Schema(command) => command.execute(),
            Self::Run(command) => command.execute(known).await,
            Self::Crds(command) => command.execute(known),
            Self::Rbac(command) => command.execute(known),
            Self::Cluster(command) => Box::pin(command.execute(known)).await,
            Self::Forward(command) => command.execute(known).await,
            Self::Ui(command) => command.execute(known).await,
            Self::Status(command) => command.execute(known).await,
            Self::Wake(command) => command.execute(known).await,
            Self::Upgrades(command) => command.execute(known).await,
            Self::Hive(command) => command.execute(known).await,
            Self::Bundle(command) => command.execute().await,
            Self::Why(command) => command.execute(known).await,
            Self::History(command) => command.execute(known).await,
            Self::Pause(command) => command.execute(known, true).await,
            Self::Resume(command) => command.execute(known, false).await,
            Self::Doctor(command) => command.execute(known).await,
            Self::Completions(command) => command.execute(parser()),
            Self::Generate(command) => command.execute(known),
        }
    }
}
