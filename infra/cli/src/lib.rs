//! The `podless` command: its arguments, and what it prints. It works through `podless_fleet` and other crates.
//!
//! It is a library too, so that a build with more reconcilers needs no fork.

use std::{process::ExitCode, sync::Arc};

use clap::FromArgMatches;
use podless_core::{Reconciler, util::text::describe};
use podless_fleet::Reconcilers;
use tracing_subscriber::EnvFilter;

mod args;
mod commands;
mod examples;
#[cfg(test)]
mod manual;
mod output;
mod parser;
mod progress;

use parser::{Cli, LogFormat};
pub use podless_fleet::register;

/// Runs the command line, with `more` reconcilers beside the built-in ones.
pub fn main(more: Vec<Arc<dyn Reconciler>>) -> ExitCode {
    let known = Reconcilers::new(more);
    args::known::set(known.clone());
    let cli = Cli::from_arg_matches(&examples::command().get_matches()).unwrap_or_else(|error| error.exit());
    start_logging(cli.log_format, if cli.command.is_quiet() { "podless=error" } else { "podless=info" });
    let Err(error) = cli.command.execute(&known, examples::command) else { return ExitCode::SUCCESS };
    if error.is::<commands::rollout::HasChanges>() {
        return ExitCode::from(3);
    }
    output::note(&format!("error: {}", describe(error.as_ref())));
    if args::is_bad_usage(&error) { ExitCode::from(2) } else { ExitCode::FAILURE }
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
