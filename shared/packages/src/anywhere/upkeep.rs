//! What a bundle controller keeps in place for its cluster's Packages.

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{ResourceExt, api::ObjectMeta};
use podless_bundles::{DEFAULT_REGISTRY, PackageBundleController};
use podless_core::{Cluster, ClusterError};
use podless_sets::package::{SYSTEM_NAMESPACE, namespace_for};

use super::Anywhere;
use crate::system_secrets::{MIRROR_SECRET, authority_key};

const AWS_SECRET: &str = "aws-secret";

/// `workload` is the controller's cluster, unless that is `hub` itself.
pub async fn run(
    hub: &Cluster,
    workload: Option<&Cluster>,
    anywhere: Option<&Anywhere<'_>>,
) -> Result<(), ClusterError> {
    if let Some(target) = workload
        && target.get::<Namespace>("", SYSTEM_NAMESPACE).await?.is_none()
    {
        let metadata = ObjectMeta { name: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() };
        target.ensure(&Namespace { metadata, ..Namespace::default() }).await?;
    }
    let Some(anywhere) = anywhere else { return Ok(()) };
    anywhere.ensure_list().await?;
    if let Some(target) = workload
        && let Some(original) = hub.get::<Secret>(SYSTEM_NAMESPACE, AWS_SECRET).await?
    {
        put_secret(target, AWS_SECRET, |copy| copy.data = original.data).await?;
    }
    Ok(())
}

/// Copies the CA that EKS Anywhere keeps for a registry mirror to where pulls look for it.
pub async fn copy_authority(hub: &Cluster, controller: &PackageBundleController) -> Result<(), ClusterError> {
    if controller.spec.registry() == DEFAULT_REGISTRY {
        return Ok(());
    }
    let cluster = controller.name_any();
    let namespace = if cluster == hub.name() { SYSTEM_NAMESPACE.into() } else { namespace_for(&cluster) };
    let source = hub.get::<Secret>(&namespace, "registry-mirror-secret").await?;
    let authority = source.and_then(|secret| secret.data?.remove("CACERTCONTENT")).filter(|pem| !pem.0.is_empty());
    let Some(authority) = authority else { return Ok(()) };
    put_secret(hub, MIRROR_SECRET, |secret| {
        secret.data.get_or_insert_default().insert(authority_key(&cluster), authority);
    })
    .await
}

async fn put_secret(cluster: &Cluster, name: &str, edit: impl FnOnce(&mut Secret) + Send) -> Result<(), ClusterError> {
    if let Some(mut secret) = cluster.get(SYSTEM_NAMESPACE, name).await? {
        return cluster.update(&mut secret, edit).await;
    }
    let metadata =
        ObjectMeta { name: Some(name.into()), namespace: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() };
    let mut secret = Secret { metadata, ..Secret::default() };
    edit(&mut secret);
    cluster.create(&secret).await.map(drop)
}
