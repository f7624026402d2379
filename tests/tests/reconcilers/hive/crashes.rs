//! An OpenShift cluster is adopted, or installed at the second attempt. Then it is revised and removed.

use std::cell::Cell;

use anyhow::ensure;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::ResourceExt;
use podless_core::{Cluster, Key, Ports, Settings};
use podless_hive::{Hive, Phase, Request};
use podless_testbed::{
    ControlPlane, Result,
    crashes::{self, Rig, Story, Wish},
    eventually,
    hive::{READY, Subject, shard, store_secrets},
};
use serde_json::{Value, json};

const SETTINGS: [(&str, &str); 3] =
    [("ARO_ADOPT_BY_HIVE", "true"), ("ARO_INSTALL_VIA_HIVE", "true"), ("HIVE_SHARDS", "1=hive/shards/1")];

#[tokio::test]
#[ignore = "runs with --full"]
async fn adoptions() -> Result<()> {
    crashes::test::<Registration<false>>("adoptions", shard(1).await?).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn installs() -> Result<()> {
    crashes::test::<Registration<true>>("installs", shard(1).await?).await
}

struct Registration<const INSTALL: bool> {
    subject: Subject<'static>,
    shard: Cluster,
    ports: Ports,
    /// The last wish, and the revision that it was given.
    asked: Cell<(Option<Wish>, u64)>,
}

impl<const INSTALL: bool> Registration<INSTALL> {
    async fn namespace(&self) -> Result<Option<Namespace>> {
        Ok(self.shard.get("", &self.subject.namespace()).await?)
    }
}

impl<const INSTALL: bool> Story for Registration<INSTALL> {
    type Stage = ControlPlane;
    const AT_ONCE: usize = 8;
    const RECREATES: bool = false;

    async fn begin(plane: &'static ControlPlane) -> Result<(Self, Rig)> {
        let rig = Rig::new(Hive::default, plane, "", &SETTINGS).await?;
        let (ports, subject) =
            (rig.stepper.ports.clone(), Subject::new(if INSTALL { "Install" } else { "Adopt" }, plane, ""));
        store_secrets(&ports, &[&rig.stepper.proxy.kubeconfig]).await?;
        Ok((Self { subject, shard: plane.cluster().await?, ports, asked: Cell::default() }, rig))
    }

    fn owns(&self, _: &Key) -> bool {
        true
    }

    async fn ask(&self, wish: Wish) -> Result<()> {
        let (last, revision) = self.asked.get();
        if last == Some(wish) && !(INSTALL && self.subject.status(&self.ports).await?.phase == Phase::Failed) {
            return Ok(());
        }
        self.asked.set((Some(wish), revision + 1));
        let mut document = self.subject.document.clone();
        document["revision"] = json!(revision + 1);
        match wish {
            Wish::Spec(spec) => document["privateEndpointIp"] = json!(format!("192.0.2.{spec}")),
            _ => document["servicePrincipal"]["clientSecretRef"] = json!("hive/documents/absent"),
        }
        let request =
            if wish == Wish::Gone { Request::Delete(self.subject.id.clone()) } else { Request::Submit(document) };
        Ok(request.answer(&self.ports, &Settings::from_iter(SETTINGS)).await.map(drop)?)
    }

    async fn play_others(&self) -> Result<()> {
        // Waited for here, or the engine's clock would race past its deadlines meanwhile.
        let not_terminating = || async {
            let terminating = self.namespace().await?.is_some_and(|found| found.metadata.deletion_timestamp.is_some());
            ensure!(!terminating, "it is still there");
            Ok(())
        };
        eventually("the namespace to go", not_terminating).await?;
        match self.subject.deployment().await {
            Ok(deployment) if deployment["status"].is_null() && INSTALL => {
                self.subject.fail_install("UnknownError", &[""]).await?;
                self.subject.stop_install().await
            }
            Ok(deployment) if deployment["status"].is_null() => self.subject.set_conditions(&READY).await,
            Ok(_) if self.subject.may_install(1).await? => self.subject.finish_install().await,
            _ => Ok(()),
        }
    }

    async fn has(&self, wish: Wish) -> Result<()> {
        let status = self.subject.status(&self.ports).await?;
        let is_so = match wish {
            Wish::Spec(spec) => {
                status.phase == Phase::Ready
                    && self.subject.deployment().await?["spec"].to_string().contains(&format!("192.0.2.{spec}"))
            }
            _ => status.phase == Phase::Deleted && self.namespace().await?.is_none(),
        };
        ensure!(is_so, "its status is {status:?}");
        Ok(())
    }

    async fn traces(&self) -> Result<Value> {
        let secrets = self.shard.list::<Secret>(&self.subject.namespace()).await?;
        let secrets: Vec<_> = secrets.iter().map(|secret| json!([secret.name_any(), secret.data])).collect();
        let (deployment, status) =
            (self.subject.deployment().await.unwrap_or_default(), self.subject.status(&self.ports).await?);
        let traces = json!([
            secrets,
            deployment["spec"],
            deployment["metadata"]["labels"],
            deployment["metadata"]["annotations"],
            status
        ]);
        Ok(serde_json::from_str(&traces.to_string().replace(&self.subject.id, "ID"))?)
    }
}
