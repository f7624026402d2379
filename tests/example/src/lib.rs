//! Gives each namespace that is labelled `quota=standard` a limit on its pods, and keeps it there.

use k8s_openapi::{
    api::core::v1::{Namespace, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use podless_core::{
    Cluster, ClusterError, Condition, Failure, Next, ObjectRef, Owner, Reconciler, Route, Setting, Settings, Step,
    Watch, async_trait,
    rbac::{Grant, Rights},
    settings::{self, Declared},
};

const NAME: &str = "standard";
const PODS: Setting<String> = Setting::new("QUOTA_PODS", "20", settings::text, "How many pods a namespace may have");

pub struct Quotas;

#[async_trait]
impl Reconciler for Quotas {
    fn name(&self) -> &'static str {
        "quotas"
    }

    fn watches(&self, _: &Settings) -> Vec<Watch> {
        vec![Watch::reconciled::<Namespace>().labelled("quota", NAME), Watch::input::<ResourceQuota>().named(NAME)]
    }

    async fn step(&self, step: &Step) -> Result<Next, Failure> {
        let (cluster, namespace) = (step.cluster().await?, &step.key.object.name);
        let labels = cluster.get::<Namespace>("", namespace).await?.and_then(|found| found.metadata.labels);
        if labels.unwrap_or_default().get("quota").is_none_or(|value| value != NAME) {
            return Ok(Next::Gone);
        }
        let pods = step.settings().get(&PODS)?;
        let limit = |quota: &mut ResourceQuota| {
            (quota.metadata.namespace, quota.metadata.name) = (Some(namespace.clone()), Some(NAME.into()));
            quota.spec.get_or_insert_default().hard = Some([("pods".into(), Quantity(pods.clone()))].into());
        };
        if let Some(mut quota) = cluster.get(namespace, NAME).await? {
            cluster.update(&mut quota, limit).await?;
        } else {
            let mut quota = ResourceQuota::default();
            limit(&mut quota);
            cluster.create(&quota).await?;
        }
        step.report_as(Condition::Ready, "limited", &format!("{pods} pods"));
        Ok(Next::Settled)
    }

    async fn route(&self, changed: &ObjectRef, _: Option<&Owner>, _: &Cluster) -> Result<Route, ClusterError> {
        let around = (changed.kind == "ResourceQuota").then(|| ObjectRef::new("Namespace", "", &changed.namespace));
        Ok(Route::Keys(around.into_iter().collect()))
    }

    fn rights(&self, _: &Settings) -> Rights {
        Rights::Only(vec![Grant::on::<ResourceQuota>(&["create", "patch"])])
    }

    fn settings(&self) -> &'static [&'static dyn Declared] {
        &[&PODS]
    }
}
