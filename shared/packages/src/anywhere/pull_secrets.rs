//! EKS Anywhere's pull secrets: a list of the namespaces that need them, and a Job that copies them there.
//!
//! None of this decides whether a release is installed, so around a Helm call its errors are only logged.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::{CronJob, Job},
    core::v1::ConfigMap,
};
use kube::api::{DeleteParams, ObjectMeta, PartialObjectMeta};
use podless_core::{Cluster, ClusterError};
use podless_sets::package::{SYSTEM_NAMESPACE, namespace_for};

use crate::system_secrets::{MIRROR_SECRET, SystemSecrets};

const LIST: &str = "ns-secret-map";
const JOB_LABEL: (&str, &str) = ("createdBy", "controller");
/// Every Package of a cluster edits the one list.
const LIST_ATTEMPTS: usize = 5;

pub struct Anywhere<'a> {
    hub: &'a Cluster,
    /// Holds the list of the cluster that is installed on.
    namespace: String,
}

/// A release's namespace and name.
pub type Release<'a> = (&'a str, &'a str);

impl<'a> Anywhere<'a> {
    /// `None` if the management cluster has neither of the pull secrets.
    pub fn detect(hub: &'a Cluster, secrets: &SystemSecrets, target: &str) -> Option<Self> {
        Self::is_in(secrets).then(|| Self { hub, namespace: namespace_for(target) })
    }

    pub fn is_in(secrets: &SystemSecrets) -> bool {
        secrets.has(MIRROR_SECRET) || secrets.has("ecr-token")
    }

    /// Gets the pull secrets into the release's namespace.
    pub async fn supply(&self, release: Release<'_>, now: Timestamp) {
        self.list(release, true).await;
        self.refresh(now).await;
    }

    pub async fn ensure_list(&self) -> Result<(), ClusterError> {
        if self.hub.get::<PartialObjectMeta<ConfigMap>>(&self.namespace, LIST).await?.is_some() {
            return Ok(());
        }
        let data = [(&*self.namespace, "eksa-package-controller"), ("emissary-system", "eksa-package-placeholder")];
        let metadata =
            ObjectMeta { name: Some(LIST.into()), namespace: Some(self.namespace.clone()), ..ObjectMeta::default() };
        let data = Some(data.map(|(namespace, release)| (namespace.into(), release.into())).into());
        self.hub.ensure(&ConfigMap { metadata, data, ..ConfigMap::default() }).await
    }

    /// Puts the release on the list, or takes it off.
    pub async fn list(&self, release: Release<'_>, listed: bool) {
        for attempt in 1..=LIST_ATTEMPTS {
            match self.edit_list(release, listed).await {
                Ok(()) => return,
                Err(error) if error.is_conflict() && attempt < LIST_ATTEMPTS => {}
                Err(error) => return tracing::warn!(%error, "{LIST} not updated"),
            }
        }
    }

    async fn edit_list(&self, (namespace, release): Release<'_>, listed: bool) -> Result<(), ClusterError> {
        let Some(mut list) = self.hub.get::<ConfigMap>(&self.namespace, LIST).await? else {
            tracing::warn!("ConfigMap {LIST} does not exist, so the release's namespace gets no pull secrets");
            return Ok(());
        };
        self.hub.update(&mut list, |list| set(list.data.get_or_insert_default(), namespace, release, listed)).await
    }

    pub async fn refresh(&self, now: Timestamp) {
        if let Err(error) = self.start_job(now).await {
            tracing::warn!(%error, "pull secrets not refreshed");
        }
    }

    async fn start_job(&self, now: Timestamp) -> Result<(), ClusterError> {
        let schedule = self.hub.get::<CronJob>(SYSTEM_NAMESPACE, "cron-ecr-renew").await?.and_then(|cron| cron.spec);
        let Some(schedule) = schedule.filter(|schedule| schedule.suspend != Some(true)) else { return Ok(()) };
        let metadata = ObjectMeta {
            name: Some(format!("eksa-auth-refresher-{}", now.as_millisecond())),
            namespace: Some(SYSTEM_NAMESPACE.into()),
            labels: Some([(JOB_LABEL.0.into(), JOB_LABEL.1.into())].into()),
            ..ObjectMeta::default()
        };
        self.hub.create(&Job { metadata, spec: schedule.job_template.spec, status: None }).await?;
        for job in self.hub.search::<Job>(Some(SYSTEM_NAMESPACE), JOB_LABEL.0, JOB_LABEL.1).await? {
            if job.status.as_ref().and_then(|status| status.succeeded).is_some_and(|pods| pods > 0) {
                self.hub.delete(&job, DeleteParams::background()).await?;
            }
        }
        Ok(())
    }
}

/// The list maps each namespace to its releases, separated by commas.
fn set(list: &mut BTreeMap<String, String>, namespace: &str, release: &str, listed: bool) {
    let old = list.get(namespace).cloned().unwrap_or_default();
    let mut releases: BTreeSet<_> = old.split(',').filter(|name| !name.is_empty()).collect();
    let changed = if listed { releases.insert(release) } else { releases.remove(release) };
    if releases.is_empty() {
        list.remove(namespace);
    } else if changed {
        list.insert(namespace.into(), Vec::from_iter(releases).join(","));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_a_set_per_namespace() {
        for (before, listed, after) in [
            (None, true, Some("web")),
            (Some("zoo"), true, Some("web,zoo")),
            (Some("zoo,web"), true, Some("zoo,web")),
            (Some("zoo,web"), false, Some("zoo")),
            (Some("web"), false, None),
            (None, false, None),
        ] {
            let mut list = before.map(|names| ("apps".to_owned(), String::from(names))).into_iter().collect();
            set(&mut list, "apps", "web", listed);
            assert_eq!(list.get("apps").map(String::as_str), after);
        }
    }
}
