//! The hive reconciler against real API servers, on which the tests play Hive's part.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use podless_core::{Next, Settings};
use podless_hive::{Answer, Hive, Phase, Request, Status, TerminalError};
use podless_testbed::{
    Proxy, Result, Stepped, Stepper,
    hive::{READY, Subject, shard, store_secrets},
};
use serde_json::{Value, json};

mod applying;
mod crashes;
mod failures;
mod lifecycle;
mod safeguards;

const CHECK: Next = Next::After(Duration::from_secs(10));
const LOG_FIELDS: &str = "hive.openshift.io/additional-log-fields";
const SETTINGS: [(&str, &str); 5] = [
    ("ARO_INSTALL_VIA_HIVE", "true"),
    ("ARO_ADOPT_BY_HIVE", "true"),
    ("HIVE_SHARDS", "1=hive/shards/1,2=hive/shards/2"),
    ("HIVE_SECRET_PREFIX", "hive/documents/"),
    ("HIVE_PULL_SECRET", "hive/documents/base"),
];

/// One cluster, and an engine that steps only when told to. Shard 1 is behind the stepper's proxy.
struct Bench {
    stepper: Stepper,
    subject: Subject<'static>,
    second_shard: Proxy,
}

impl Bench {
    async fn new(mode: &str) -> Result<Self> {
        let stepper = Stepper::new(Hive::default(), shard(1).await?, "", &SETTINGS).await?;
        let second_shard = Proxy::start(shard(2).await?).await?;
        store_secrets(&stepper.ports, &[&stepper.proxy.kubeconfig, &second_shard.kubeconfig]).await?;
        Ok(Self { stepper, subject: Subject::new(mode, shard(1).await?, ""), second_shard })
    }

    /// Submitted, and stepped until it waits for Hive.
    async fn waiting(mode: &str) -> Result<Self> {
        let bench = Self::new(mode).await?;
        bench.submit().await?;
        assert_eq!(bench.settle().await?.next, Ok(CHECK));
        Ok(bench)
    }

    async fn ready(mode: &str) -> Result<Self> {
        let bench = Self::waiting(mode).await?;
        bench.succeed().await?;
        bench.settle_in(Phase::Ready).await?;
        Ok(bench)
    }

    /// Does what Hive does when all goes well.
    async fn succeed(&self) -> Result<()> {
        if self.subject.document["mode"] == "Adopt" {
            self.subject.set_conditions(&READY).await
        } else {
            self.subject.finish_install().await
        }
    }

    async fn ask(&self, request: Request) -> Result<Answer> {
        Ok(request.answer(&self.stepper.ports, &Settings::from_iter(SETTINGS)).await?)
    }

    async fn accepted(&self, request: Request) -> Result<()> {
        assert_eq!(self.ask(request).await?, Answer::Accepted { id: self.subject.id.clone() });
        Ok(())
    }

    async fn submit(&self) -> Result<()> {
        self.accepted(Request::Submit(self.subject.document.clone())).await
    }

    async fn submit_next(&mut self) -> Result<()> {
        self.subject.document["revision"] =
            json!(self.subject.document["revision"].as_u64().map(|revision| revision + 1));
        self.submit().await
    }

    async fn step(&self) -> Result<Stepped> {
        self.stepper.step(&podless_hive::key(&self.subject.id)).await
    }

    async fn settle(&self) -> Result<Stepped> {
        self.stepper.settle(&podless_hive::key(&self.subject.id)).await
    }

    async fn settle_in(&self, phase: Phase) -> Result<Stepped> {
        let (stepped, status) = (self.settle().await?, self.status().await?);
        anyhow::ensure!(status.phase == phase, "expected {phase}, found {status:?}");
        Ok(stepped)
    }

    /// Steps until it has failed for good, and returns why.
    async fn failure(&self) -> Result<TerminalError> {
        assert_eq!(self.settle_in(Phase::Failed).await?.timer, None);
        self.status().await?.error.context("it has no error")
    }

    async fn status(&self) -> Result<Status> {
        self.subject.status(&self.stepper.ports).await
    }

    async fn secret(&self, name: &str) -> Result<Option<BTreeMap<String, String>>> {
        let secret = self.subject.shard.cluster().await?.get::<Secret>(&self.subject.namespace(), name).await?;
        let text =
            |(key, value): (String, k8s_openapi::ByteString)| (key, String::from_utf8_lossy(&value.0).into_owned());
        Ok(secret.map(|secret| secret.data.unwrap_or_default().into_iter().map(text).collect()))
    }

    async fn log_fields(&self) -> Result<Value> {
        let deployment = self.subject.deployment().await?;
        Ok(serde_json::from_str(deployment["metadata"]["annotations"][LOG_FIELDS].as_str().context("no log fields")?)?)
    }
}
