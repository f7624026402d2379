//! Builds expiring environments from Jobs in dependency order, with a warm pool. `docs/reconcilers/operations.md` is the manual.

use crate::names::Stage;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use podless_core::{
    Cluster, ClusterError, Failure, Next, ObjectRef, Owner, Reconciler, Route, Settings, Step, Watch, async_trait,
    rbac::{Grant, Rights},
};

pub mod api;
mod cache;
mod cache_key;
mod deployment;
mod expiry;
mod names;
mod operation;
mod ready;
mod removal;
mod requirement;
mod revision;
mod route;
mod run;
mod validate;

use api::{AppDeployment, Cache, Job, Operation, Requirement};
pub use cache_key::cache_key;
use run::Run;

#[derive(Default)]
pub struct Operations {}

impl Operations {
    pub const NAME: &str = "operations";
}

#[async_trait]
impl Reconciler for Operations {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn watches(&self, _: &Settings) -> Vec<Watch> {
        vec![
            Watch::reconciled::<Requirement>(),
            Watch::reconciled::<Cache>(),
            Watch::reconciled::<Operation>(),
            Watch::reconciled::<AppDeployment>(),
            Watch::input::<Job>().names_start_with(&[Stage::Provision, Stage::Teardown].map(Stage::prefix)),
        ]
    }

    async fn step(&self, step: &Step) -> Result<Next, Failure> {
        match step.key.object.kind.as_str() {
            Requirement::KIND => Run::with(step, requirement::step).await,
            Cache::KIND => Run::with(step, cache::step).await,
            Operation::KIND => Run::with(step, operation::step).await,
            AppDeployment::KIND => Run::with(step, deployment::step).await,
            _ => Ok(Next::Gone),
        }
    }

    async fn route(&self, object: &ObjectRef, owner: Option<&Owner>, cluster: &Cluster) -> Result<Route, ClusterError> {
        route::route(object, owner, cluster).await
    }

    fn rights(&self, _: &Settings) -> Rights {
        let made = &["create", "patch", "delete"];
        let kinds = [
            Grant::on::<Requirement>(&["delete"]),
            Grant::on::<Cache>(made),
            Grant::on::<Operation>(made),
            Grant::on::<AppDeployment>(made),
        ];
        let subresources = kinds.iter().flat_map(|kind| {
            // Some API servers ask for the second before a child may block the deletion of its owner.
            [("status", &["patch"]), ("finalizers", &["update"])]
                .map(|(subresource, verbs)| kind.clone().with_verbs(verbs).subresource(subresource))
        });
        let others = [
            Grant::on::<Job>(&["create", "delete"]),
            Grant::new("", "events", &["get", "create"]),
            Grant::new("", "pods", &["list"]),
            Grant::on_crd_of::<Requirement>(),
            Grant::on_crd_of::<Cache>(),
            Grant::on_crd_of::<Operation>(),
            Grant::on_crd_of::<AppDeployment>(),
        ];
        Rights::Only(kinds.iter().cloned().chain(subresources).chain(others).collect())
    }

    fn finalizers(&self) -> &'static [&'static str] {
        &[api::OPERATION_FINALIZER, api::DEPLOYMENT_FINALIZER]
    }

    fn crds(&self) -> Vec<CustomResourceDefinition> {
        api::crds()
    }
}
