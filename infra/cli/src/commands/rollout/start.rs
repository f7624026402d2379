//! The flags of the commands that start a rollout.

use clap::Args;

use crate::args::HelmArgs;

#[derive(Args)]
pub struct StartArgs {
    /// Also uninstall the add-ons that are left over
    #[arg(long)]
    pub prune: bool,
    /// Start the rollout, and do not follow it
    #[arg(long)]
    pub no_wait: bool,
    #[command(flatten)]
    pub helm: HelmArgs,
}
