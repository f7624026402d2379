//! The Secrets in `eksa-packages` that give a cluster's logins and CAs for private registries.

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_core::{
    ClusterError, Settings,
    cluster::{Freshness, Reader},
    settings::SettingError,
    util::text::describe,
};
use podless_helm::registry::{Access, REGISTRY_TIMEOUT, RegistryError};
use podless_sets::package::SYSTEM_NAMESPACE;

use crate::settings::ECR_ALIASES;

/// EKS Anywhere's Secret. Its presence also switches on that product's pull secrets.
pub const MIRROR_SECRET: &str = "registry-mirror-cred";
/// The same keys, for any other cluster.
const PLAIN_SECRET: &str = "registry-cred";

pub fn authority_key(cluster: &str) -> String {
    format!("{cluster}_ca.crt")
}

/// The names of the Secrets in `eksa-packages`. One list is cheaper than asking for each that might be there.
pub struct SystemSecrets(Vec<String>);

impl SystemSecrets {
    pub async fn list(hub: &Reader) -> Result<Self, ClusterError> {
        let secrets = hub.list_labelled::<PartialObjectMeta<Secret>>(SYSTEM_NAMESPACE, &[], Freshness::Latest).await?;
        Ok(Self(secrets.iter().map(ResourceExt::name_any).collect()))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|listed| listed == name)
    }

    /// The credentials for pulling the charts and bundles of the cluster called `target`.
    pub async fn access(&self, hub: &Reader, target: &str, settings: &Settings) -> Result<Access, RegistryError> {
        let invalid = |error: SettingError| RegistryError::Access(error.to_string());
        let mut access = Access {
            ecr_aliases: settings.get(&ECR_ALIASES).map_err(invalid)?,
            timeout: settings.get(&REGISTRY_TIMEOUT).map_err(invalid)?,
            ..Access::default()
        };
        for name in [PLAIN_SECRET, MIRROR_SECRET].into_iter().filter(|name| self.has(name)) {
            let refuse = |cause: String| RegistryError::Access(format!("Secret {SYSTEM_NAMESPACE}/{name}: {cause}"));
            let secret = hub.get::<Secret>(SYSTEM_NAMESPACE, name).await.map_err(|error| refuse(describe(&error)))?;
            let data = secret.and_then(|secret| secret.data).unwrap_or_default();
            let value =
                |key: &str| data.get(key).map(|value| value.0.clone()).filter(|value| !value.trim_ascii().is_empty());
            if let Some(config) = value("config.json").or_else(|| value(".dockerconfigjson")) {
                access.add_docker_config(&config).map_err(|cause| refuse(cause.into()))?;
            }
            access.authority = value(&authority_key(target)).or(access.authority);
        }
        Ok(access)
    }
}
