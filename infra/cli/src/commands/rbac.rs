use clap::Args;
use podless_core::{Reconciler, Settings, admin, util::yaml};

use crate::{args::SetArgs, output, reconcilers};

#[derive(Args)]
pub struct Rbac {
    /// Whose roles to print [default: all but hive, whose role belongs on its shards]
    #[arg(value_name = "RECONCILER", value_parser = reconcilers::names())]
    only: Vec<String>,
    #[command(flatten)]
    settings: SetArgs,
}

impl Rbac {
    pub fn execute(self) -> anyhow::Result<()> {
        let settings = self.settings.checked(&reconcilers::settings())?;
        let chosen = if self.only.is_empty() {
            reconcilers::for_clusters(&[])?
        } else {
            reconcilers::only(reconcilers::all(), &self.only)
        };
        let text: String =
            chosen.iter().map(|reconciler| manifests(reconciler.as_ref(), &settings)).collect::<Result<_, _>>()?;
        Ok(output::print(text.trim_end())?)
    }
}

pub fn manifests(reconciler: &dyn Reconciler, settings: &Settings) -> Result<String, yaml::PrintError> {
    yaml::print_all(&admin::roles(reconciler, settings))
}
