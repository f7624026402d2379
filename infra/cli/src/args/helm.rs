//! `--helm PROGRAM`

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct HelmArgs {
    /// The Helm 4 program
    #[arg(long, value_name = "PROGRAM", env = "PODLESS_HELM", default_value = "helm")]
    helm: PathBuf,
}

impl HelmArgs {
    /// Helm runs in another folder and with no `PATH`, so it is looked up here.
    pub fn find(&self) -> PathBuf {
        let on_path = || {
            std::env::split_paths(&std::env::var_os("PATH")?)
                .map(|dir| dir.join(&self.helm))
                .find(|path| path.is_file())
        };
        let found = if self.helm.components().count() == 1 { on_path() } else { Some(self.helm.clone()) };
        found.and_then(|found| std::path::absolute(found).ok()).unwrap_or_else(|| self.helm.clone())
    }
}
