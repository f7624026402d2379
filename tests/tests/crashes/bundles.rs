//! A bundle controller pulls and activates a bundle, is offered a newer one, and is deleted.

use anyhow::ensure;
use kube::{ResourceExt, api::DeleteParams};
use podless_bundles::{ControllerState, PackageBundle};
use podless_core::{Cluster, Key};
use podless_packages::Packages;
use podless_testbed::{
    ControlPlane, Crds, Result, Run,
    crashes::{self, Rig, Story, Wish},
    packages::{SYSTEM, Site, public_key},
    podless,
};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "runs with --full"]
async fn bundles() -> Result<()> {
    let plane = crashes::leak(ControlPlane::start(&[Crds::Ours("packages")]).await?);
    let site = Site::new(plane, "c", &[]).await?;
    // A repository's latest bundle never goes back, so each spec has a repository of its own.
    for spec in 1..=3 {
        let bundle = json!(site.make_bundle(&format!("v1-34-{spec}"), &[]).await?).to_string();
        let target = [format!("--registry={}/charts", site.registry.host), format!("--repository=bundles{spec}")];
        podless()?.args(["bundle", "push", "-"]).args(target).feed(&bundle).await?;
    }
    crashes::test::<Follower>("bundles", Box::leak(Box::new(site))).await
}

/// All runs use the one site, since each ends by deleting what it made.
struct Follower(&'static Site<'static>, Cluster);

impl Follower {
    async fn bundles(&self) -> Result<Vec<PackageBundle>> {
        Ok(self.1.list(SYSTEM).await?)
    }
}

impl Story for Follower {
    type Stage = Site<'static>;
    const AT_ONCE: usize = 1;

    async fn begin(site: &'static Site<'static>) -> Result<(Self, Rig)> {
        let (story, helm) = (Self(site, site.plane.cluster().await?), xtask::KUBERNETES.bin()?.join("helm"));
        story.ask(Wish::Gone).await?;
        let settings = [("EKSA_PUBLIC_KEY", public_key())];
        Ok((story, Rig::new(|| Packages::new(helm.clone()), site.plane, "c", &settings).await?))
    }

    fn owns(&self, _: &Key) -> bool {
        true
    }

    async fn ask(&self, wish: Wish) -> Result<()> {
        let controller = self.0.controller().await.ok();
        let repository = match wish {
            Wish::Spec(spec) => format!("bundles{spec}"),
            Wish::Bad => "absent".into(),
            Wish::Gone => {
                if let Some(controller) = &controller {
                    self.1.delete(controller, DeleteParams::default()).await?;
                }
                for bundle in self.bundles().await? {
                    self.1.delete(&bundle, DeleteParams::default()).await?;
                }
                return Ok(());
            }
        };
        let active = controller.map(|controller| controller.spec.active_bundle).unwrap_or_default();
        self.0.set_controller(json!({"activeBundle": active, "bundleRepository": repository})).await
    }

    async fn has(&self, wish: Wish) -> Result<()> {
        let names: Vec<_> = self.bundles().await?.iter().map(ResourceExt::name_any).collect();
        let Wish::Spec(spec) = wish else {
            ensure!(names.is_empty(), "left: {names:?}");
            return Ok(());
        };
        let (controller, latest) = (self.0.controller().await?, format!("v1-34-{spec}"));
        let (active, state) = (controller.spec.active_bundle, controller.status.and_then(|status| status.state));
        let expected = if active < latest { ControllerState::UpgradeAvailable } else { ControllerState::Active };
        let stored = names.contains(&active) && names.contains(&latest.max(active.clone()));
        ensure!(stored && state == Some(expected), "it is {state:?}, with {active:?} of {names:?}");
        Ok(())
    }

    async fn traces(&self) -> Result<Value> {
        let bundles = self.bundles().await?.into_iter();
        let bundles = bundles.map(|bundle| json!([bundle.name_any(), bundle.spec, json!(bundle.status)["state"]]));
        let controller = json!(self.0.controller().await.ok());
        let status = &controller["status"];
        Ok(json!([bundles.collect::<Vec<_>>(), controller["spec"], status["state"], status["detail"]]))
    }
}
