//! Starts the test bed's clusters and registry for a person, and keeps them until it is stopped.

mod environment;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, error::ErrorKind};
use environment::Environment;
use futures::future::try_join_all;
use podless_core::cluster::is_dns_label;
use podless_testbed::{ControlPlane, Registry, remove_scratch, tool};
use tokio::signal::unix::{SignalKind, signal};

/// A cluster takes about 500 MB, and a slip such as `sandbox *` must not take all the memory.
const MAX_CLUSTERS: usize = 8;

/// Starts local Kubernetes clusters and an OCI registry, prints the environment for using them, and runs until Ctrl-C.
///
/// The control planes are real. Each has a played node, on which no container runs. docs/start/sandbox.md says how to
/// make a pod crash, restart, start slowly or fail to pull its image.
#[derive(Parser)]
#[command(name = "cargo xtask sandbox", bin_name = "cargo xtask sandbox")]
struct Args {
    /// A cluster, and its kubeconfig context. The first is the current context. Up to 8
    #[arg(value_name = "NAME", value_parser = cluster_name, default_values = ["dev", "prod-1", "prod-2"])]
    names: Vec<String>,
}

fn cluster_name(text: &str) -> Result<String, &'static str> {
    let rule = "a name has 1 to 63 lower-case letters, digits and hyphens, with no hyphen at either end";
    if is_dns_label(text) { Ok(text.into()) } else { Err(rule) }
}

fn check(names: &[String]) -> Result<(), String> {
    if names.len() > MAX_CLUSTERS {
        return Err(format!("{} clusters are too many: the most is {MAX_CLUSTERS}, at about 500 MB each", names.len()));
    }
    let repeated = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name));
    repeated.map_or(Ok(()), |(_, name)| Err(format!("the name '{name}' is given twice")))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Args { names } = Args::parse();
    if let Err(problem) = check(&names) {
        Args::command().error(ErrorKind::ValueValidation, problem).exit();
    }
    // A played node has a thread of its own. Without this, its panic would leave a cluster that only seems to work.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));

    let ended = until_stopped(&names).await.and(remove_scratch());
    // After SIGHUP there may be no terminal to write to.
    let _ = match &ended {
        Ok(()) => writeln!(io::stderr(), "The sandbox has stopped, and its clusters are gone."),
        Err(error) => writeln!(io::stderr(), "error: {error:#}"),
    };
    if ended.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Every process has been stopped when this returns.
async fn until_stopped(names: &[String]) -> Result<()> {
    // This may fetch the programs, which blocks, so it comes while a signal still ends this process.
    tool("kubectl")?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
        failed = serve(names) => failed,
    }
}

/// Returns only with an error, such as that of a process that has died.
async fn serve(names: &[String]) -> Result<()> {
    let mut child_ended = signal(SignalKind::child())?;
    writeln!(io::stderr(), "Starting {} and a registry", names.join(", "))?;
    let start = async |name: &String| {
        let plane = ControlPlane::start_played(name).await.with_context(|| format!("starting cluster {name}"))?;
        writeln!(io::stderr(), "  {name} is up")?;
        anyhow::Ok((name.clone(), plane))
    };
    let (clusters, registry) = tokio::try_join!(try_join_all(names.iter().map(start)), Registry::start())?;
    write!(io::stdout(), "{}", Environment::write(&clusters, &registry)?)?;
    loop {
        for (name, plane) in &clusters {
            plane.check().await.with_context(|| format!("the sandbox has stopped, because of cluster {name}"))?;
        }
        registry.check().context("the sandbox has stopped")?;
        child_ended.recv().await;
    }
}
