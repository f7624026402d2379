use std::path::PathBuf;

use clap::Args;
use podless_fleet::Reconcilers;

#[derive(Args)]
pub struct GenerateArgs {
    /// Where to write them. The template looks for the functions' zips in `../dist`
    folder: PathBuf,
}

impl GenerateArgs {
    pub fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        podless_generate::write(&self.folder, known)
    }
}
