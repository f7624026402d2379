//! The cluster that a Package or a bundle controller is for: the one that holds it, or a workload cluster.

use std::ops::Deref;

use k8s_openapi::api::core::v1::Secret;
use podless_core::{
    Cluster, Step,
    cluster::{Connection, Kubeconfig},
    util::text::describe,
};

use crate::{error::Error, settings::MANAGEMENT_CLUSTER};

const KUBECONFIG_NAMESPACE: &str = "eksa-system";

pub enum TargetCluster<'a> {
    Own(&'a Cluster),
    /// Nothing there is watched.
    Workload(Box<Cluster>),
}

impl<'a> TargetCluster<'a> {
    pub async fn connect(step: &Step, hub: &'a Cluster, name: &str) -> Result<Self, Error> {
        Self::find(step, hub, name).await?.ok_or_else(|| Self::missing(name))
    }

    pub fn missing(name: &str) -> Error {
        let cause = format!(
            "there is no Secret {KUBECONFIG_NAMESPACE}/{name}-kubeconfig, and no cluster of that name is registered"
        );
        Error::Kubeconfig { cluster: name.into(), cause }
    }

    /// `None` if nothing at all is known of the cluster.
    pub async fn find(step: &Step, hub: &'a Cluster, name: &str) -> Result<Option<Self>, Error> {
        if name == hub.name() {
            return Ok(Some(Self::Own(hub)));
        }
        let found = workload(step, hub, name).await;
        let found = found.map_err(|cause| Error::Kubeconfig { cluster: name.into(), cause: describe(&*cause) })?;
        // The declaration is only for listing records here: reads of this cluster are no inputs of the step.
        Ok(found.map(|connection| {
            Self::Workload(Box::new(Cluster::new(name, connection, [podless_helm::records::watch()].into())))
        }))
    }

    pub fn workload(&self) -> Option<&Cluster> {
        if let Self::Workload(cluster) = self { Some(cluster) } else { None }
    }
}

impl Deref for TargetCluster<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        match self {
            Self::Own(cluster) => cluster,
            Self::Workload(cluster) => cluster,
        }
    }
}

async fn workload(
    step: &Step,
    hub: &Cluster,
    name: &str,
) -> Result<Option<Connection>, Box<dyn std::error::Error + Send + Sync>> {
    let secret_name = format!("{name}-kubeconfig");
    if let Some(secret) = hub.get::<Secret>(KUBECONFIG_NAMESPACE, &secret_name).await? {
        let value = secret.data.unwrap_or_default().remove("value").filter(|value| !value.0.is_empty());
        let value = value.ok_or_else(|| format!("Secret {KUBECONFIG_NAMESPACE}/{secret_name} has no key `value`"))?;
        let kubeconfig = Kubeconfig::from_secret(&value.0)?;
        kubeconfig.check_names().await?;
        return Ok(Some(Connection::new(kubeconfig).await?));
    }
    let Some((settings, cluster)) = step.connect_registered(name).await? else { return Ok(None) };
    // Without this, whoever controls one cluster could install anything on every other.
    if settings.get(&MANAGEMENT_CLUSTER)? != hub.name() {
        return Err(format!("it is registered, but not with --set MANAGEMENT_CLUSTER={}", hub.name()).into());
    }
    Ok(Some(cluster.connection().clone()))
}
