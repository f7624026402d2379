use clap::Args;
use podless_fleet::{
    Reconcilers,
    view::{ClusterSummary, summaries},
    words::{join, relative},
};

use crate::{
    args::BackendArgs,
    output::{self, OutputArgs},
};

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl ListArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let backend = self.backend.open(known).await?;
        let ports = &backend.ports;
        self.output.print(&summaries(&backend, None).await?, |clusters| {
            let row = |cluster: &ClusterSummary| {
                let scanned = if cluster.scans.is_empty() { "not scanned yet" } else { "ok" };
                let problems =
                    cluster.problems(ports.now()).map(|problem| problem.to_string()).collect::<Vec<_>>().join("; ");
                let labels: Vec<_> = cluster.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                [
                    cluster.name.clone(),
                    cluster.kubernetes_version.clone().unwrap_or_else(|| "unknown".into()),
                    if labels.is_empty() { "none".into() } else { labels.join(",") },
                    join(&cluster.reconcilers),
                    if problems.is_empty() { scanned.into() } else { problems },
                    cluster.last_event.map_or("none".into(), |at| relative(at, ports.now())),
                ]
            };
            output::table(
                ["CLUSTER", "KUBERNETES", "LABELS", "RECONCILERS", "HEALTH", "LAST EVENT"],
                clusters.iter().map(row),
            )
        })
    }
}
