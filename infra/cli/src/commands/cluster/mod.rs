use clap::Subcommand;
use podless_fleet::Reconcilers;

mod add;
mod apply;
mod bootstrap;
mod list;
mod remove;

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Register a cluster, or replace its registration. On a stack, also set up its webhook
    Add(add::AddArgs),
    /// Register every cluster in a YAML file. None is contacted
    Apply(apply::ApplyArgs),
    /// List the registered clusters, and how their last scans went
    List(list::ListArgs),
    /// Stop all work on a cluster, and take its webhook away. Nothing is uninstalled
    Remove(remove::RemoveArgs),
    /// Give a cluster its CRDs, namespaces, roles, bundle controller and webhook. It is safe to repeat
    Bootstrap(bootstrap::BootstrapArgs),
}

impl ClusterCommand {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        match self {
            Self::Add(command) => command.execute(known).await,
            Self::Apply(command) => command.execute(known).await,
            Self::List(command) => command.execute(known).await,
            Self::Remove(command) => command.execute(known).await,
            Self::Bootstrap(command) => command.execute(known).await,
        }
    }
}
