//! The file that `apply` and `plan` take.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::anyhow;
use clap::Args;
use podless_addons::{Cache, Client, Loaded, Programs, Tools};
use podless_core::{settings::duration, util::text::count};
use podless_fleet::Backend;
use podless_rollouts::{Fleet, admin};

use crate::{
    args::HelmArgs,
    output::{self, Cell},
};

#[derive(Args)]
pub struct FileArgs {
    /// The add-ons and their waves, in YAML; `-` is standard input
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// A CA to trust as well as the system's, in PEM. Logins come from `docker login` and Helm's own
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How long one request to a registry or a repository may take
    #[arg(long, value_name = "DURATION", env = "REGISTRY_TIMEOUT", default_value = "5m", value_parser = duration)]
    registry_timeout: Duration,
}

impl FileArgs {
    /// Prints the file's mistakes and warnings.
    pub async fn load(
        &self,
        backend: &Backend,
        fleet: &mut Fleet,
        helm: &HelmArgs,
    ) -> anyhow::Result<(Loaded, Client)> {
        if backend.stack.is_none() {
            admin::describe_unreached(&backend.ports, fleet).await?;
        }
        let ecr = Arc::new(podless_aws::Ecr::default());
        let client = Client::new(self.ca_file.as_deref(), self.registry_timeout, ecr)?;
        let programs = &Programs::with_helm(helm.find());
        let tools = Tools { client: &client, programs, values: &*backend.ports.values, cache: &Cache::default() };
        let loaded = podless_addons::load(&self.file, fleet, tools).await.map_err(|problems| {
            problems.0.iter().for_each(|problem| output::note(&Cell::from(problem.to_string()).0));
            anyhow!("{} has {}, so nothing was stored", self.file.display(), count(problems.0.len(), "mistake"))
        })?;
        for warning in &loaded.warnings {
            output::note(&Cell::from(format!("warning: {warning}")).0);
        }
        Ok((loaded, client))
    }
}
