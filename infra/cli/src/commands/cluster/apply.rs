use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Args;
use podless_fleet::{
    Reconcilers,
    clusters::{self, ApplyError},
};

use crate::{
    args::{BackendArgs, read_text},
    progress,
};

#[derive(Args)]
pub struct ApplyArgs {
    /// The fleet, in YAML; `-` is standard input
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    backend: BackendArgs,
    /// Remove the registered clusters that the file does not name
    #[arg(long)]
    prune: bool,
}

impl ApplyArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let folder = self.file.parent().unwrap_or(Path::new(""));
        let specs = clusters::parse_file(&read_text(&self.file)?, folder, self.backend.is_folder(), known);
        let specs = specs.with_context(|| format!("{} cannot be applied", self.file.display()))?;
        let backend = self.backend.create(known).await?;
        clusters::apply_file(&backend, &specs, self.prune, &progress::print).await.map_err(|error| match error {
            ApplyError::PrunesOwnCluster(name) => anyhow!(
                "--prune would remove {name}, the cluster of `podless run`, so nothing was changed. Name it in the \
                 file, or first run `podless cluster remove {name}`"
            ),
            ApplyError::Other(error) => error.into(),
        })
    }
}
