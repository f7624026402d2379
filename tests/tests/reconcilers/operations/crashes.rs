//! A Requirement with two applications, of which one needs the other. And a pool that is filled, taken from and shrunk.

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
    api::{AppDeploymentSpec, CacheSpec, OperationSpec, Requirement, RequirementPhase, RequirementSpec, Spec},
};
use podless_testbed::{
    ControlPlane, Crds, Result,
    crashes::{self, Rig, Story, Wish},
    operations::{Site, graph, job},
};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "runs with --full"]
async fn operations() -> Result<()> {
    crashes::test::<Environment>("operations", crashes::leak(ControlPlane::start(&[Crds::Ours("operations")]).await?))
        .await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn pools() -> Result<()> {
    crashes::test::<Pool>("pools", crashes::leak(ControlPlane::start(&[Crds::Ours("operations")]).await?)).await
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

struct Pool(Environment);

impl Pool {
    fn name() -> Result<String> {
        let template: OperationSpec = serde_json::from_value(graph("web"))?;
        Ok(format!("cache-{}", podless_operations::cache_key(&template.applications)))
    }

    /// Spec 1 has two members, and each later spec one less.
    async fn is_full(&self, spec: u8) -> Result<()> {
        let cache = self.0.0.get::<CacheSpec>(&Self::name()?).await?;
        let members = self.0.0.list::<OperationSpec>().await?.into_iter().filter(|member| cache.owns(member));
        let members: Vec<_> = members.map(|member| member.name_any()).collect();
        let offered = cache.status().available_caches;
        ensure!(members.len() == usize::from(3 - spec) && members == offered, "{offered:?} of {members:?} are offered");
        Ok(())
    }
}

impl Story for Pool {
    type Stage = ControlPlane;
    const AT_ONCE: usize = 8;

    async fn begin(plane: &'static ControlPlane) -> Result<(Self, Rig)> {
        Environment::begin(plane).await.map(|(environment, rig)| (Self(environment), rig))
    }

    fn owns(&self, key: &Key) -> bool {
        self.0.owns(key)
    }

    async fn ask(&self, wish: Wish) -> Result<()> {
        let (site, name) = (&self.0.0, Self::name()?);
        let exists = site.has_no::<CacheSpec>().await.is_err();
        let spec = match wish {
            // With no expiry, since the rig puts the clock forward to any timer.
            Wish::Spec(spec) => json!({"operationTemplate": graph("web"), "poolSize": 3 - spec, "expireTime": null}),
            Wish::Bad => json!({"operationTemplate": graph("web:web"), "expireTime": null}),
            Wish::Gone if exists => return site.delete::<CacheSpec>(&name).await.and(self.0.ask(wish).await),
            Wish::Gone => return self.0.ask(wish).await,
        };
        if !exists {
            return site.create::<CacheSpec>(&name, spec).await.map(drop);
        }
        site.edit::<CacheSpec>(&name, spec).await?;
        if let Wish::Spec(spec) = wish
            && self.is_full(spec).await.is_ok()
            && site.has_no::<RequirementSpec>().await.is_ok()
        {
            site.create::<RequirementSpec>("env", json!({"template": graph("web"), "enableCache": true})).await?;
        }
        Ok(())
    }

    async fn play_others(&self) -> Result<()> {
        self.0.play_others().await
    }

    async fn has(&self, wish: Wish) -> Result<()> {
        let Wish::Spec(spec) = wish else { return self.0.has(wish).await };
        let site = &self.0.0;
        ensure!(site.status::<RequirementSpec>("env").await?.phase == RequirementPhase::Ready, "it is not ready");
        ensure!(site.names::<OperationSpec>().await?.len() == usize::from(4 - spec), "an Operation is left over");
        self.is_full(spec).await
    }

    async fn traces(&self) -> Result<Value> {
        let requirements = self.0.0.list::<RequirementSpec>().await?;
        let conditions = requirements.iter().flat_map(|requirement| requirement.status().conditions);
        Ok(json!([conditions.map(|condition| condition.reason).collect::<Vec<_>>(), self.0.traces().await?]))
    }
}
