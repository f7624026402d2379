//! An upgrade is booked, moved and cancelled.

use anyhow::ensure;
use podless_core::Key;
use podless_testbed::{
    ControlPlane, Crds, Result,
    crashes::{self, Rig, Story, Wish},
    upgrades::Site,
};
use podless_upgrades::Upgrades;
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "runs with --full"]
async fn upgrades() -> Result<()> {
    crashes::test::<Booking>("upgrades", crashes::leak(ControlPlane::start(&[Crds::Ours("upgrades")]).await?)).await
}

struct Booking(Site);

impl Story for Booking {
    type Stage = ControlPlane;
    const AT_ONCE: usize = 2;

    async fn begin(plane: &'static ControlPlane) -> Result<(Self, Rig)> {
        let site = Site::new(plane, &format!("operator-{}", fastrand::u32(..))).await?;
        site.use_ocm(&site.ocm.url(), 60).await?;
        let rig = Rig::new(Upgrades::default, plane, "c", &[("OPERATOR_NAMESPACE", &site.namespace)]).await?;
        Ok((Self(site), rig))
    }

    fn owns(&self, _: &Key) -> bool {
        true
    }

    async fn ask(&self, wish: Wish) -> Result<()> {
        match wish {
            Wish::Spec(spec) => self.0.ocm.book(&format!("4.17.{spec}")),
            Wish::Bad => self.0.ocm.book("no version"),
            Wish::Gone => self.0.ocm.script().policies.clear(),
        }
        Ok(())
    }

    async fn has(&self, wish: Wish) -> Result<()> {
        let (found, wanted) =
            (self.0.version().await?, if let Wish::Spec(spec) = wish { Some(format!("4.17.{spec}")) } else { None });
        ensure!(found == wanted, "it asks for {found:?}");
        Ok(())
    }

    async fn traces(&self) -> Result<Value> {
        Ok(json!(self.0.object().await?.map(|object| object.spec)))
    }
}
