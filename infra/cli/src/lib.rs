//! The `podless` command. It is a library too, so that a build with more reconcilers needs no fork.

use std::{process::ExitCode, sync::Arc};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use podless_core::{Reconciler, util::text::describe};
use tracing_subscriber::EnvFilter;

mod args;
mod backend;
mod commands;
mod examples;
#[cfg(test)]
mod manual;
mod output;
mod reconcilers;
pub mod register;
mod target;

use commands::{
    bundle, cluster, completions, crds, doctor, forward, generate,
    objects::{history, pause, status, wake, why},
    rbac,
    requests::{hive, upgrades},
    rollout, run, ui,
};

/// Kubernetes controllers without the pods
#[derive(Parser)]
#[command(name = "podless", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to write the log. `PODLESS_LOG=podless=debug` makes it say more
    #[arg(long, global = true, value_enum, default_value_t, env = "PODLESS_LOG_FORMAT", help_heading = "Logging")]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Take a file of add-ons through the fleet, wave by wave
    Apply(rollout::Apply),
    /// Show what `apply` would change, object by object. It changes nothing
    Plan(rollout::Plan),
    /// Follow, approve, pause and undo rollouts
    #[command(subcommand)]
    Rollout(rollout::Rollout),
    /// Have a set follow a file in Git
    #[command(subcommand)]
    Source(rollout::Source),
    /// Print a file of add-ons for the releases that clusters have already
    #[command(subcommand)]
    Import(rollout::Import),
    /// Print the JSON Schema of a file, for editors
    #[command(subcommand)]
    Schema(rollout::Schema),
    /// Run the reconcilers in this process, with no AWS
    Run(run::Run),
    /// Print CRDs, for `kubectl apply --server-side -f -`
    Crds(crds::Crds),
    /// Print the least that each reconciler needs in a cluster, for `kubectl apply --server-side -f -`
    Rbac(rbac::Rbac),
    /// Register, prepare, list and remove clusters
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Watch a cluster and publish its changes, so that steps need not wait for a scan
    Forward(forward::Forward),
    /// Open the console: the fleet and its rollouts, in your browser
    Ui(ui::Ui),
    /// Show every object with its state and its next wake, and each add-on's version by cluster
    Status(status::Status),
    /// Show what an object waits for, down to the root cause
    Why(why::Why),
    /// Show an object's last steps, even after it is gone
    History(history::History),
    /// Step an object, or a whole cluster, now
    Wake(wake::Wake),
    /// Stop all steps for an object or a cluster
    Pause(pause::Pause),
    /// End a pause, and catch up with what changed meanwhile
    Resume(pause::Pause),
    /// Check every link from the bus to each API server, and say how to mend what is broken
    Doctor(doctor::Doctor),
    /// Make a signed catalogue of charts
    #[command(subcommand)]
    Bundle(bundle::Bundle),
    /// Ask the upgrade sync for a refresh
    #[command(subcommand)]
    Upgrades(upgrades::Upgrades),
    /// Register OpenShift clusters with Hive
    #[command(subcommand)]
    Hive(hive::Hive),
    /// Print the completions for a shell
    Completions(completions::Completions),
    /// Write the templates, Terraform's variables, the CRDs and the roles for the reconcilers of this build
    Generate(generate::Generate),
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

fn command() -> clap::Command {
    examples::add_to(Cli::command(), "")
}

/// Runs the command line, with `more` reconcilers beside the built-in ones.
pub fn main(more: Vec<Arc<dyn Reconciler>>) -> ExitCode {
    reconcilers::add(more);
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    // An engine that a command runs for itself must not talk over its progress.
    let is_quiet =
        matches!(cli.command, Command::Apply(_) | Command::Plan(_) | Command::Rollout(_) | Command::Source(_));
    start_logging(cli.log_format, if is_quiet { "podless=error" } else { "podless=info" });
    let Err(error) = execute(cli.command) else { return ExitCode::SUCCESS };
    if error.is::<rollout::HasChanges>() {
        return ExitCode::from(3);
    }
    output::note(&format!("error: {}", describe(error.as_ref())));
    if error.is::<args::BadUsage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}

#[tokio::main]
async fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Apply(command) => command.execute().await,
        Command::Rollout(command) => Box::pin(command.execute()).await,
        Command::Plan(command) => command.execute().await,
        Command::Source(command) => Box::pin(command.execute()).await,
        Command::Import(command) => command.execute().await,
        Command::Schema(command) => command.execute(),
        Command::Run(command) => command.execute().await,
        Command::Crds(command) => command.execute(),
        Command::Rbac(command) => command.execute(),
        Command::Cluster(command) => command.execute().await,
        Command::Forward(command) => command.execute().await,
        Command::Ui(command) => command.execute().await,
        Command::Status(command) => command.execute().await,
        Command::Wake(command) => command.execute().await,
        Command::Upgrades(command) => command.execute().await,
        Command::Hive(command) => command.execute().await,
        Command::Bundle(command) => command.execute().await,
        Command::Why(command) => command.execute().await,
        Command::History(command) => command.execute().await,
        Command::Pause(command) => command.execute(true).await,
        Command::Resume(command) => command.execute(false).await,
        Command::Doctor(command) => command.execute().await,
        Command::Completions(command) => command.execute(),
        Command::Generate(command) => command.execute(),
    }
}

fn start_logging(format: LogFormat, level: &str) {
    // The libraries' own warnings repeat errors that podless reports with more context.
    let filter = EnvFilter::try_from_env("PODLESS_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    // Its own errors would go to the same closed pipe, and panic.
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    let colour = output::takes_colour(&std::io::stderr());
    match format {
        LogFormat::Text => log.with_ansi(colour).with_target(false).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}
