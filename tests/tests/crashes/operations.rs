//! A Requirement, its Operation, and two applications of which one needs the other.

use std::time::Duration;

use anyhow::ensure;
use k8s_openapi::api::batch::v1::Job;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use podless_core::Key;
use podless_operations::{
    Operations,
    api::{AppDeploymentSpec, OperationSpec, Requirement, RequirementPhase, RequirementSpec, Spec},
};
use podless_testbed::{
    ControlPlane, Crds, Result,
    operations::{Site, graph, job},
};
use serde_json::{Value, json};

use crate::{Rig, Story, Wish};

#[tokio::test]
async fn operations() -> Result<()> {
    crate::test::<Environment>("operations", crate::leak(ControlPlane::start(&[Crds::Ours("operations")]).await?)).await
}

struct Environment(Site);

impl Environment {
    async fn jobs(&self) -> Result<Vec<Job>> {
        Ok(self.0.api::<Job>().list(&ListParams::default()).await?.items)
    }

    async fn states<S: Spec>(&self) -> Result<Vec<Value>> {
        let objects = self.0.list::<S>().await?;
        Ok(objects.iter().map(|object| json!([json!(object.status)["phase"], object.finalizers()])).collect())
    }
}

impl Story for Environment {
    type Stage = ControlPlane;
    const AT_ONCE: usize = 8;

    async fn begin(plane: &'static ControlPlane) -> Result<(Self, Rig)> {
        Ok((Self(Site::new(plane).await?), Rig::new(Operations::default, plane, "c", &[]).await?))
    }

    fn owns(&self, key: &Key) -> bool {
        key.object.namespace == self.0.namespace
    }

    async fn ask(&self, wish: Wish) -> Result<()> {
        let mut template = graph(if wish == Wish::Bad { "web:db db:web" } else { "web:db db" });
        match wish {
            Wish::Spec(spec) => template["applications"][0]["provision"] = job(&format!("web:{spec}")),
            Wish::Bad => {}
            Wish::Gone if self.0.has_no::<RequirementSpec>().await.is_ok() => return Ok(()),
            Wish::Gone => return self.0.delete::<RequirementSpec>("env").await,
        }
        let object = Requirement::new(
            &self.0.namespace,
            "env",
            serde_json::from_value(json!({"template": template, "enableCache": false}))?,
        );
        self.0.api::<Requirement>().patch("env", &PatchParams::apply("test").force(), &Patch::Apply(object)).await?;
        Ok(())
    }

    /// Until Kubernetes has nothing left to do about a Job, so that every run meets the same steps.
    async fn play_others(&self) -> Result<()> {
        let is_over = |job: &Job| {
            let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
            job.metadata.deletion_timestamp.is_none() && conditions.any(|condition| condition.type_ == "Complete")
        };
        for _ in 0..100 {
            if self.jobs().await?.iter().all(is_over) {
                break;
            }
            self.0.kubelet.succeed_all().await?;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        Ok(())
    }

    async fn has(&self, wish: Wish) -> Result<()> {
        let Wish::Spec(spec) = wish else {
            ensure!(self.jobs().await?.is_empty(), "a Job is left");
            return self.0.has_no::<OperationSpec>().await.and(self.0.has_no::<AppDeploymentSpec>().await);
        };
        let last = self.0.kubelet.images_run().into_iter().rfind(|image| image.starts_with("web:"));
        ensure!(last == Some(format!("web:{spec}")), "the last Job of web was {last:?}");
        ensure!(self.0.status::<RequirementSpec>("env").await?.phase == RequirementPhase::Ready, "it is not ready");
        Ok(())
    }

    async fn traces(&self) -> Result<Value> {
        let mut ran = self.0.kubelet.images_run();
        ran.sort();
        let states = [
            self.states::<RequirementSpec>().await?,
            self.states::<OperationSpec>().await?,
            self.states::<AppDeploymentSpec>().await?,
        ];
        Ok(json!({"jobsRun": ran, "jobsLeft": self.jobs().await?.len(), "states": states}))
    }
}
