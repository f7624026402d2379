use clap::Args;
use podless_core::store::cluster_name;
use podless_fleet::{
    Reconcilers,
    clusters::{Addition, Amendment, Credentials, WebhookChoice, WebhookRequest},
};

use super::refusal::explain;
use crate::{
    args::{AccessArgs, BackendArgs, BindingArgs, EditArgs, WebhookArgs, known},
    output, progress,
};

#[derive(Args)]
pub struct AddArgs {
    /// The cluster's name, which its bundle controller shares
    #[arg(value_parser = cluster_name)]
    name: String,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    access: AccessArgs,
    /// The reconcilers that serve the cluster [default: those that it has, else packages]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = known::names())]
    reconcilers: Option<Vec<String>>,
    #[command(flatten)]
    edits: EditArgs,
    #[command(flatten)]
    binding: BindingArgs,
    #[command(flatten)]
    webhook: WebhookArgs,
}

impl AddArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let name = self.name.as_str();
        let amendment =
            Amendment { reconcilers: self.reconcilers.map(FromIterator::from_iter), ..self.edits.amendment() };
        amendment.check(known).map_err(explain)?;
        let present = self.backend.open_if_present(known).await?;
        let stored = match &present {
            Some(backend) => backend.ports.table.intact_cluster(name).await?,
            None => None,
        };
        let login = self.access.login_to(stored.as_ref())?;
        let credentials = Credentials::of(&login, self.backend.is_folder())?;
        let addition = Addition::new(name, stored, &amendment, &login, credentials, known).map_err(explain)?;
        let backend = match present {
            Some(backend) => backend,
            None => self.backend.create(known).await?,
        };
        let registered = addition.register(&backend, self.binding.rebinding(), &progress::print);
        let cluster = Box::pin(registered).await.map_err(explain)?;

        let choice = self.webhook.choice();
        let set_up = WebhookRequest::of(&cluster, choice).apply(&backend, login.connect(), &progress::print);
        let Err(error) = Box::pin(set_up).await.map_err(anyhow::Error::from) else { return Ok(()) };
        // The credentials are meant for the functions, and need not be an administrator's or work from here.
        let remedy = format!(
            "run `podless cluster bootstrap {name}{}` as an administrator of the cluster",
            self.backend.flags()
        );
        if choice == WebhookChoice::RotateToken {
            return Err(error.context(format!("the token may not have been rotated; {remedy}, with --rotate-token")));
        }
        output::note(&format!("warning: the webhook may be missing or out of date: {error:#}. To set it up, {remedy}"));
        Ok(())
    }
}
