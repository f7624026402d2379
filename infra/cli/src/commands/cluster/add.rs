use clap::Args;
use podless_core::store::cluster_name;
use podless_fleet::{
    Reconcilers,
    clusters::{self, ClusterRequest, Credentials, InvalidCluster, WebhookChoice, WebhookRequest, parse_variable},
    reconcilers,
};

use crate::{
    args::{AccessArgs, BackendArgs, BadUsage, BindingArgs, SettingsArgs, WebhookArgs, known, pair},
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
    /// The reconcilers that serve the cluster
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = reconcilers::DEFAULT, value_parser = known::names())]
    reconcilers: Vec<String>,
    /// Give it a label, by which sets select clusters. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Give it a variable, for `${vars.KEY}`. Whole numbers, true and false keep their type unless they are in double
    /// quotes. May be repeated
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = pair)]
    vars: Vec<(String, String)>,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    binding: BindingArgs,
    #[command(flatten)]
    webhook: WebhookArgs,
}

impl AddArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let request = ClusterRequest {
            name: self.name,
            reconcilers: self.reconcilers,
            settings: self.settings.unchecked(),
            labels: self.labels.into_iter().collect(),
            vars: self.vars.into_iter().map(|(key, value)| (key, parse_variable(value))).collect(),
        };
        let bad_usage = |invalid: InvalidCluster| BadUsage(invalid.to_string());
        let request = request.check(known).map_err(bad_usage)?;
        let login = self.access.login()?;
        let spec = request.with_credentials(Credentials::of(&login, self.backend.is_folder())?).map_err(bad_usage)?;
        let backend = self.backend.create(known).await?;
        clusters::register(&backend, &spec, self.binding.rebinding(), &progress::print).await?;

        let (name, choice) = (spec.name(), self.webhook.choice());
        let set_up = WebhookRequest::of(&spec, choice).apply(&backend, login.connect(), &progress::print);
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
