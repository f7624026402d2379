//! Keeps a cluster's `UpgradeConfig` in step with a provider, on a schedule. `docs/reconcilers/upgrades.md` is the manual.

use std::{num::NonZeroU32, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::CustomResourceExt;
use podless_core::{
    Cluster, ClusterError, Failure, Next, ObjectRef, Owner, Reconciler, Route, Setting, Settings, Step, Summary, Watch,
    async_trait,
    cluster::is_dns_label,
    rbac::{Grant, Rights},
    settings::{self, Declared},
};
use serde::Deserialize;
use serde_json::{Value, json};

pub mod api;
mod config;
mod error;
mod memo;
mod ocm;
mod plan;
mod refresh;
mod schedule;
mod step;

use api::UpgradeConfig;
pub use memo::{Answer, Memo, Outcome, refresh_request};

/// The one `UpgradeConfig` that is managed.
pub const OBJECT_NAME: &str = "managed-upgrade-config";
pub const CONFIG_MAP: &str = "managed-upgrade-operator-config";
/// The time of the last periodic sync that succeeded, in Unix seconds.
pub const SYNC_METRIC: &str = "upgradeoperator_upgradeconfig_sync_timestamp";
/// After each periodic sync, 1 if that cluster's have failed for three hours, and else 0. One metric serves the fleet.
pub const STALE_METRIC: &str = "StaleUpgradeSyncs";

pub const OPERATOR_NAMESPACE: Setting<String> = Setting::new(
    "OPERATOR_NAMESPACE",
    "openshift-managed-upgrade-operator",
    namespace,
    "The namespace of the UpgradeConfig and of the upgrade operator's ConfigMap",
);
pub const OCM_TIMEOUT: Setting<Duration> =
    Setting::new("OCM_TIMEOUT", "30s", settings::duration, "How long one request to OCM may take");
pub const UPGRADES_INTERVAL: Setting<Option<NonZeroU32>> = Setting::new(
    "UPGRADES_INTERVAL",
    "",
    minutes,
    "Minutes between upgrade syncs, in place of watchInterval, which can then be 0 to stop the operator's own sync",
);
pub const UPGRADES_MINUTE: Setting<Duration> = Setting::new(
    "UPGRADES_MINUTE",
    "1m",
    settings::duration,
    "The unit of watchInterval and of the upgrade sync's backoff. Shorten it only to try things out",
);

fn minutes(text: &str) -> Result<Option<NonZeroU32>, String> {
    (!text.is_empty()).then(|| text.parse()).transpose().map_err(|_| "expected whole minutes, above 0".into())
}

fn namespace(text: &str) -> Result<String, String> {
    is_dns_label(text).then(|| text.into()).ok_or_else(|| "expected the name of a namespace".into())
}

#[derive(Default)]
pub struct Upgrades {}

impl Upgrades {
    pub const NAME: &str = "upgrades";
}

fn object_in(namespace: &str) -> ObjectRef {
    ObjectRef::new("UpgradeConfig", namespace, OBJECT_NAME)
}

#[async_trait]
impl Reconciler for Upgrades {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn watches(&self, settings: &Settings) -> Vec<Watch> {
        let Ok(namespace) = settings.get(&OPERATOR_NAMESPACE) else { return Vec::new() };
        vec![
            Watch::reconciled::<UpgradeConfig>().in_namespace(&namespace).named(OBJECT_NAME),
            Watch::input::<ConfigMap>().in_namespace(&namespace).named(CONFIG_MAP),
        ]
    }

    async fn step(&self, step: &Step) -> Result<Next, Failure> {
        step::run(step).await
    }

    async fn route(&self, object: &ObjectRef, _: Option<&Owner>, _: &Cluster) -> Result<Route, ClusterError> {
        Ok(Route::Keys(vec![object_in(&object.namespace)]))
    }

    fn standing_keys(&self, settings: &Settings) -> Vec<ObjectRef> {
        settings.get(&OPERATOR_NAMESPACE).iter().map(|namespace| object_in(namespace)).collect()
    }

    fn rights(&self, settings: &Settings) -> Rights {
        let Ok(namespace) = settings.get(&OPERATOR_NAMESPACE) else { return Rights::Only(Vec::new()) };
        Rights::Only(vec![
            // Kubernetes cannot limit `create` to one name.
            Grant::on::<UpgradeConfig>(&["create"]).in_namespace(&namespace),
            Grant::on::<UpgradeConfig>(&["delete"]).in_namespace(&namespace).named(OBJECT_NAME),
            Grant::new("config.openshift.io", "clusterversions", &["get"]).named("version"),
            Grant::new("", "secrets", &["get"]).in_namespace("openshift-config").named("pull-secret"),
        ])
    }

    /// `ClusterVersion` is only read, and its CRD is OpenShift's.
    fn crds(&self) -> Vec<CustomResourceDefinition> {
        vec![UpgradeConfig::crd()]
    }

    fn settings(&self) -> &'static [&'static dyn Declared] {
        &[&OPERATOR_NAMESPACE, &OCM_TIMEOUT, &UPGRADES_INTERVAL, &UPGRADES_MINUTE]
    }

    fn alert_metrics(&self) -> &'static [&'static str] {
        &[STALE_METRIC]
    }

    fn summarize(&self, memo: &Value, ago: &dyn Fn(Timestamp) -> String) -> Summary {
        let Ok(Memo { last_sync, failures, .. }) = Memo::deserialize(memo) else { return Summary::default() };
        let last = last_sync.map_or_else(|| "never synced".into(), |at| format!("last sync {}", ago(at)));
        Summary {
            fields: [("lastSync".into(), json!(last_sync)), ("syncFailures".into(), json!(failures))]
                .into_iter()
                .collect(),
            text: if failures > 0 { format!("{last}; {failures} failed in a row") } else { last },
        }
    }
}
