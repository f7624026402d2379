use clap::Args;
use podless_fleet::{
    Reconcilers,
    objects::{ObjectName, pause},
};

use crate::{
    args::{BackendArgs, BadUsage, ScopeArgs},
    output, progress,
};

#[derive(Args)]
pub struct PauseArgs {
    /// Such as package/web. Without it, the whole cluster
    #[arg(value_name = "KIND/NAME", value_parser = ObjectName::object, required_unless_present = "cluster")]
    object: Option<ObjectName>,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

impl PauseArgs {
    pub async fn execute(self, known: &Reconcilers, pause: bool) -> anyhow::Result<()> {
        if self.object.is_none() && self.scope.namespace.is_some() {
            return Err(BadUsage("a pause is for one object or a whole cluster, so -n needs KIND/NAME".into()).into());
        }
        let backend = self.backend.open(known).await?;
        let outcome = if let Some(named) = &self.object {
            let key = self.scope.record(&backend, named).await?.key;
            let outcome = pause::object(&backend.ports, &key, pause).await?;
            if !pause && !key.cluster.is_empty() && backend.cluster(&key.cluster).await?.paused {
                output::note(&format!("warning: cluster {} is paused too", key.cluster));
            }
            outcome
        } else {
            pause::cluster(&backend, self.scope.cluster.as_deref().unwrap_or_default(), pause).await?
        };
        if pause {
            // People pause in order to work by hand, which must not cross a step.
            let selector = self.scope.selector(self.object.as_ref());
            backend.wait_for_steps(async || selector.records(&backend).await, &progress::print).await?;
        }
        Ok(output::print(&outcome)?)
    }
}
