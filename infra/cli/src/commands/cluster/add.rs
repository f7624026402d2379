use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use clap::Args;
use podless_core::{
    Ports, Settings,
    cluster::Kubeconfig,
    store::{Access, Registration},
};
use podless_sets::{Interned, Profile, Variable};
use serde_json::Value;

use super::{join, webhook::WebhookArgs};
use crate::{
    args::{AccessArgs, BadUsage, BindingArgs, SetArgs, check_roles, cluster_name, pair},
    backend::{self, BackendArgs},
    output, reconcilers,
};

/// Each rollout holds a copy of them.
const PROFILE_LIMIT: usize = 16 << 10;

#[derive(Args)]
pub struct Add {
    /// The cluster's name, which its bundle controller shares
    #[arg(value_parser = cluster_name)]
    name: String,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    access: AccessArgs,
    /// The reconcilers that serve the cluster
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = reconcilers::DEFAULT, value_parser = reconcilers::names())]
    reconcilers: Vec<String>,
    /// Give it a label, by which sets select clusters. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Give it a variable, for `${vars.KEY}`. Whole numbers, true and false keep their type unless they are in double
    /// quotes. May be repeated
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = pair)]
    vars: Vec<(String, String)>,
    #[command(flatten)]
    settings: SetArgs,
    #[command(flatten)]
    binding: BindingArgs,
    #[command(flatten)]
    webhook: WebhookArgs,
}

impl Add {
    pub async fn execute(self) -> anyhow::Result<()> {
        reconcilers::for_clusters(&self.reconcilers)?;
        let settings = self.settings.checked(&reconcilers::settings())?;
        let credentials = if let Some(cluster) = self.access.eks()? {
            check_roles(&cluster, &self.reconcilers)?;
            Credentials::Ready(Access::Eks(cluster))
        } else {
            let (kubeconfig, access) = self.access.kubeconfig.load()?;
            Credentials::of(&kubeconfig, access, self.backend.is_folder())?
        };
        let vars = Interned::new(self.vars.into_iter().map(|(key, value)| (key, typed(value))).collect());
        let profile = Profile { name: self.name, labels: Interned::new(self.labels.into_iter().collect()), vars };
        check_profile(&profile).map_err(|error| BadUsage(error.to_string()))?;
        let wanted = Wanted { profile, reconcilers: self.reconcilers.into_iter().collect(), settings, credentials };
        let backend = self.backend.create().await?;
        backend.require(&wanted.reconcilers)?;
        let (name, reconcilers, settings) =
            (wanted.profile.name.clone(), wanted.reconcilers.clone(), wanted.settings.clone());
        wanted.register(&backend.ports, Some(&self.binding)).await?;
        backend::announce_fleet(&backend.ports).await?;

        let connect = async { Ok(self.access.connect().await?.0) };
        let Err(error) = Box::pin(self.webhook.apply(&backend, &name, (reconcilers, &settings), connect)).await else {
            return Ok(());
        };
        // The credentials are meant for the functions, and need not be an administrator's or work from here.
        let remedy = format!(
            "run `podless cluster bootstrap {name}{}` as an administrator of the cluster",
            self.backend.flags()
        );
        if self.webhook.rotate_token {
            return Err(error.context(format!("the token may not have been rotated; {remedy}, with --rotate-token")));
        }
        output::note(&format!("warning: the webhook may be missing or out of date: {error:#}. To set it up, {remedy}"));
        Ok(())
    }
}

/// As with `helm --set`, so that `012` and `1.30` stay text.
pub fn typed(text: String) -> Value {
    match serde_json::from_str(&text) {
        Ok(value @ (Value::Bool(_) | Value::String(_))) => value,
        Ok(Value::Number(number)) if number.as_i64().is_some_and(|whole| whole.to_string() == text) => number.into(),
        _ => text.into(),
    }
}

pub fn check_profile(profile: &Profile) -> anyhow::Result<()> {
    if let Some(key) = profile.labels.keys().chain(profile.vars.keys()).find(|key| !Variable::is_key(key)) {
        bail!("{key:?} cannot name a label or a variable; use letters, digits and - _ . /");
    }
    ensure!(!profile.labels.contains_key("name"), "the label `name` is always the cluster's own name");
    let size = serde_json::to_string(profile)?.len();
    ensure!(size <= PROFILE_LIMIT, "its labels and variables have {size} bytes, and the limit is {PROFILE_LIMIT}");
    Ok(())
}

/// A registration that has been checked, and of which nothing is stored yet.
pub struct Wanted {
    pub profile: Profile,
    pub reconcilers: BTreeSet<String>,
    pub settings: Settings,
    pub credentials: Credentials,
}

pub enum Credentials {
    Ready(Access),
    /// The text to store as a secret.
    Kubeconfig(String),
}

impl Credentials {
    /// `found` says where the kubeconfig is. Only an engine on this machine can run its credential plugin.
    pub fn of(kubeconfig: &Kubeconfig, found: Access, is_local: bool) -> anyhow::Result<Self> {
        Ok(match found {
            Access::Files { paths, context } if is_local && kubeconfig.needs_plugin() => {
                Self::Ready(Access::Plugin { paths, context })
            }
            _ => Self::Kubeconfig(kubeconfig.to_secret()?),
        })
    }
}

impl Wanted {
    /// Whether registering would change nothing.
    pub async fn is_met_by(&self, stored: &Registration, ports: &Ports) -> bool {
        (&self.profile, &self.reconcilers, &self.settings)
            == (&podless_sets::Profile::of(stored), &stored.reconcilers, &stored.settings)
            && match (&self.credentials, &stored.access) {
                (Credentials::Ready(wanted), stored) => wanted == stored,
                // Someone who may write the secret and not read it just writes it again.
                (Credentials::Kubeconfig(text), Access::Secret { reference }) => {
                    ports.secrets.get(reference).await.is_ok_and(|stored| stored == text.as_bytes())
                }
                (Credentials::Kubeconfig(_), _) => false,
            }
    }

    pub async fn register(self, ports: &Ports, binding: Option<&BindingArgs>) -> anyhow::Result<()> {
        let Self { profile: Profile { name, labels, vars }, reconcilers, settings, credentials } = self;
        let access = match credentials {
            Credentials::Ready(access) => access,
            Credentials::Kubeconfig(text) => {
                Access::Secret { reference: ports.secrets.put(&format!("clusters/{name}"), &text).await? }
            }
        };
        let (labels, vars) = ((*labels).clone(), (*vars).clone());
        let cluster = Registration { labels, vars, ..Registration::new(&name, reconcilers, settings, access) };
        ports.table.register(&cluster).await?;
        // After the new credentials are stored, or the name could be bound again to the old cluster.
        if let Some(binding) = binding {
            binding.note(&ports.table, &name, &cluster.reconcilers).await?;
        }
        ports.waker.publish(&cluster.scans(ports.now())).await?;
        Ok(output::print(&format!("cluster {} registered for {}", cluster.name, join(&cluster.reconcilers)))?)
    }
}
