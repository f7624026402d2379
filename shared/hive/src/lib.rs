//! Adopts, installs and removes OpenShift clusters through Hive. `docs/reconcilers/hive.md` is the manual.
//!
//! What users ask for is kept in the record's request, which steps never write. The status is kept in the memo, which
//! requests never write. [`Stored`] puts the two together.

use podless_core::{
    Error, Failure, Next, Ports, Reconciler, Settings, Step, Watch, async_trait,
    rbac::{Grant, Rights},
    settings::Declared,
};
use serde_json::{Value, json};

mod api;
pub mod classify;
mod config;
mod desired;
mod document;
mod machine;
mod refusal;
mod requests;
mod secrets;
mod shard;
mod status;
mod step;
mod stored;

pub use document::Document;
pub use refusal::Refusal;
pub use requests::{Answer, Request, key, read};
pub use status::{Detail, Phase, Status, TerminalError};
pub use stored::Stored;

#[derive(Default)]
pub struct Hive {}

impl Hive {
    pub const NAME: &str = "hive";
}

#[async_trait]
impl Reconciler for Hive {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    /// Its keys belong to no registered cluster, and shards are asked by timer.
    fn watches(&self, _: &Settings) -> Vec<Watch> {
        Vec::new()
    }

    async fn step(&self, step: &Step) -> Result<Next, Failure> {
        step::run(step).await
    }

    async fn answer(&self, request: &Value, ports: &Ports, settings: &Settings) -> Result<Value, Error> {
        let answer = match refusal::parse::<Request>(request) {
            Ok(request) => request.answer(ports, settings).await?,
            Err(refusal) => Answer::Refused(refusal),
        };
        let mut reply = json!(answer);
        // A condition's message can be a whole install log, which is too large for an event and not ours to publish.
        let conditions = reply.pointer_mut("/clusterDeployment/status/conditions").and_then(Value::as_array_mut);
        for condition in conditions.into_iter().flatten().filter_map(Value::as_object_mut) {
            condition.remove("message");
        }
        Ok(reply)
    }

    /// On each shard.
    fn rights(&self, _: &Settings) -> Rights {
        Rights::Only(vec![
            Grant::new("", "namespaces", &["get", "create", "delete"]),
            Grant::new("", "secrets", &["get", "create", "patch"]),
            Grant::on::<api::ClusterDeployment>(&["get", "create", "patch"]),
            Grant::on::<api::ClusterDeployment>(&["patch"]).subresource("status"),
            Grant::on::<api::ClusterProvision>(&["list"]),
        ])
    }

    fn settings(&self) -> &'static [&'static dyn Declared] {
        config::DECLARED
    }
}
