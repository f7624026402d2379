use clap::Args;
use podless_core::store::cluster_name;
use podless_fleet::{Reconcilers, clusters};

use super::refusal::explain;
use crate::{
    args::{BackendArgs, EditArgs},
    progress,
};

#[derive(Args)]
pub struct SetArgs {
    /// The cluster's name
    #[arg(value_parser = cluster_name, requires = EditArgs::GROUP)]
    name: String,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    edits: EditArgs,
}

impl SetArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let amendment = self.edits.amendment();
        amendment.check(known).map_err(explain)?;
        let backend = self.backend.open(known).await?;
        clusters::amend(&backend, &self.name, &amendment, &progress::print).await.map_err(explain)
    }
}
