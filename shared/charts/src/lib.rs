//! Makes registry charts available, counts them, and purges their packages when they are deleted.
//! `docs/reconcilers/charts.md` is the manual.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};
use podless_core::{
    Cluster, ClusterError, Failure, Next, ObjectRef, Owner, Ports, Reconciler, Route, Setting, Settings, Step, Watch,
    async_trait,
    rbac::{Grant, Rights},
    settings::{self, Declared},
    util::{guard::Guard, text::describe},
};
use podless_outbound::base_url;
use url::Url;

pub mod api;
mod backend;
mod decide;
mod finalize;
mod group;
mod progress;
mod purge;
mod step;

use api::{Chart, ChartGroup};
use backend::{Backend, Kind};

/// Holds a deleted chart until its packages are gone and its group is recounted.
pub const FINALIZER: &str = "registry.tkestack.io/chart";

const CHARTS_BACKEND: Setting<Kind> = Setting::new(
    "CHARTS_BACKEND",
    "chartmuseum",
    kind,
    "What stores the charts' packages: chartmuseum, tkestack, harbor or oci",
);
const CHARTS_URL: Setting<Option<Url>> = Setting::new("CHARTS_URL", "", url, "The base URL of the charts' backend");
const CHARTS_CREDENTIALS: Setting<Option<String>> = Setting::new(
    "CHARTS_CREDENTIALS",
    "",
    |text| Ok(reference(text)),
    "The secret that holds USER:PASSWORD for the charts' backend",
);
const CHARTS_CA: Setting<Option<String>> = Setting::new(
    "CHARTS_CA",
    "",
    |text| Ok(reference(text)),
    "The secret that holds the PEM certificate of the CA of the charts' backend",
);
const CHARTS_TIMEOUT: Setting<Duration> =
    Setting::new("CHARTS_TIMEOUT", "10s", settings::duration, "How long one request to the charts' backend may take");
const CHARTS_DELETE_DELAY: Setting<Duration> = Setting::new(
    "CHARTS_DELETE_DELAY",
    "5s",
    settings::duration,
    "How long a deleted chart waits for a late push before it is purged",
);

fn kind(text: &str) -> Result<Kind, String> {
    match text {
        "chartmuseum" => Ok(Kind::ChartMuseum),
        "tkestack" => Ok(Kind::TkeStack),
        "harbor" => Ok(Kind::Harbor),
        "oci" => Ok(Kind::Oci),
        _ => Err("expected chartmuseum, tkestack, harbor or oci".into()),
    }
}

fn url(text: &str) -> Result<Option<Url>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let url = base_url(text)?;
    // Refused where it is given, and not only when the first chart is deleted.
    Guard::new(None).check(&url).map_err(|refusal| refusal.to_string())?;
    Ok(Some(url))
}

fn reference(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

#[derive(Default)]
pub struct Charts {}

impl Charts {
    pub const NAME: &str = "charts";
}

#[async_trait]
impl Reconciler for Charts {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn watches(&self, _: &Settings) -> Vec<Watch> {
        vec![Watch::reconciled::<Chart>(), Watch::input::<ChartGroup>()]
    }

    async fn step(&self, step: &Step) -> Result<Next, Failure> {
        step::run(step).await
    }

    /// Of the charts that are at rest, only those that are still `Private` depend on their group.
    async fn route(&self, object: &ObjectRef, _: Option<&Owner>, cluster: &Cluster) -> Result<Route, ClusterError> {
        let charts = if object.kind == "ChartGroup" { cluster.list::<Chart>(&object.name).await? } else { Vec::new() };
        let waiting = charts.iter().filter(|chart| decide::may_migrate(chart));
        Ok(Route::Keys(waiting.map(|chart| ObjectRef::new("Chart", &object.name, &chart.name_any())).collect()))
    }

    /// It asks about the first group, since some backends answer only for one that they know.
    async fn check_backend(
        &self,
        cluster: &Cluster,
        ports: &Ports,
        settings: &Settings,
    ) -> Option<Result<String, String>> {
        let group = cluster.list::<ChartGroup>("").await.unwrap_or_default().into_iter().next().map(|group| group.spec);
        let (tenant, group) = match group {
            Some(group) => (group.tenant_id, group.name),
            None if settings.get(&CHARTS_URL).is_ok_and(|url| url.is_none()) => return None,
            None if settings.get(&CHARTS_BACKEND).is_ok_and(|kind| kind == Kind::TkeStack) => return None,
            None => ("podless".into(), "doctor".into()),
        };
        let checked = async {
            let backend = Backend::open(settings, |name| async move { ports.secrets.get(&name).await }).await?;
            backend.confirm(&tenant, &group).await.map(|()| format!("it answers as {}", backend.kind))
        };
        Some(checked.await.map_err(|error| describe(&error)))
    }

    fn rights(&self, _: &Settings) -> Rights {
        Rights::Only(vec![
            Grant::on::<Chart>(&["patch"]),
            Grant::on::<Chart>(&["patch"]).subresource("status"),
            Grant::on::<Chart>(&["update"]).subresource("finalize"),
            Grant::on_crd_of::<Chart>(),
            Grant::on::<ChartGroup>(&["patch"]).subresource("status"),
        ])
    }

    fn finalizers(&self) -> &'static [&'static str] {
        &[FINALIZER]
    }

    fn crds(&self) -> Vec<CustomResourceDefinition> {
        vec![Chart::crd(), ChartGroup::crd()]
    }

    fn settings(&self) -> &'static [&'static dyn Declared] {
        &[&CHARTS_BACKEND, &CHARTS_URL, &CHARTS_CREDENTIALS, &CHARTS_CA, &CHARTS_TIMEOUT, &CHARTS_DELETE_DELAY]
    }
}
