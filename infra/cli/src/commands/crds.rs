use clap::Args;
use podless_core::{Reconciler, util::yaml};

use crate::{output, reconcilers};

#[derive(Args)]
pub struct Crds {
    /// Whose CRDs to print [default: all]
    #[arg(value_name = "RECONCILER", value_parser = reconcilers::names())]
    only: Vec<String>,
}

impl Crds {
    pub fn execute(self) -> anyhow::Result<()> {
        let chosen = reconcilers::only(reconcilers::all(), &self.only);
        let text: String = chosen.iter().map(|reconciler| manifests(reconciler.as_ref())).collect::<Result<_, _>>()?;
        Ok(output::print(text.trim_end())?)
    }
}

pub fn manifests(reconciler: &dyn Reconciler) -> Result<String, yaml::PrintError> {
    yaml::print_all(&reconciler.crds())
}
