//! The chart lifecycle one step at a time, with a real API server, a real OCI registry, and a stand-in for ChartMuseum
//! and Harbor.

use std::time::Duration;

use podless_charts::{Charts, api::Chart};
use podless_core::{Key, Next};
use podless_testbed::{
    ControlPlane, Crds, Result, Stepped, Stepper,
    charts::{Group, Museum},
};
use serde_json::{Value, json};

mod aggregated;
mod backends;
mod crashes;
mod crowd;
mod deletion;
mod lifecycle;
mod removal;
mod safeguards;

const VERSIONS: &[&str] = &["1.0.0", "1.1.0"];

async fn plane() -> Result<&'static ControlPlane> {
    ControlPlane::shared(&[Crds::Ours("charts")]).await
}

/// A group and a backend of its own, and an engine that steps only when told to.
struct Bench {
    group: Group,
    museum: Museum,
    stepper: Stepper,
}

impl Bench {
    async fn new() -> Result<Self> {
        Self::with(json!({}), &[]).await
    }

    async fn with(group: Value, settings: &[(&str, &str)]) -> Result<Self> {
        Self::on(plane().await?, group, settings).await
    }

    async fn on(plane: &ControlPlane, group: Value, settings: &[(&str, &str)]) -> Result<Self> {
        let museum = Museum::start().await;
        let group = Group::new(plane, &format!("g{}", fastrand::u32(..)), group).await?;
        let url = museum.url();
        let settings = [&[("CHARTS_URL", url.as_str())], settings].concat();
        Ok(Self { group, museum, stepper: Stepper::new(Charts::default(), plane, "c1", &settings).await? })
    }

    /// With three available charts, of which `web` has [`VERSIONS`].
    async fn three() -> Result<Self> {
        let bench = Self::new().await?;
        for (name, versions) in [("web", VERSIONS), ("api", &["2.0.0"]), ("db", &[])] {
            bench.publish(name, versions).await?;
        }
        assert_eq!(bench.group.count().await?, 3);
        Ok(bench)
    }

    async fn publish(&self, name: &str, versions: &[&str]) -> Result<()> {
        self.museum.stock(&self.group.name, name, versions);
        self.group.add(name, json!({}), versions).await?;
        assert_eq!(self.settle(name).await?.next, Ok(Next::Settled));
        Ok(())
    }

    /// Deletes a chart, and lets the wait for a late push go by.
    async fn delete(&self, name: &str) -> Result<()> {
        self.group.delete(name).await?;
        self.stepper.advance(Duration::from_secs(5));
        Ok(())
    }

    fn key(&self, name: &str) -> Key {
        self.stepper.key("Chart", &self.group.namespace, name)
    }

    async fn step(&self, name: &str) -> Result<Stepped> {
        self.stepper.step(&self.key(name)).await
    }

    async fn settle(&self, name: &str) -> Result<Stepped> {
        self.stepper.settle(&self.key(name)).await
    }

    async fn chart(&self, name: &str) -> Result<Chart> {
        Ok(self.group.charts().get(name).await?)
    }

    async fn status(&self, name: &str) -> Result<Value> {
        Ok(json!(self.chart(name).await?.status))
    }

    /// Steps a deleting chart until it is gone.
    async fn finish(&self, name: &str) -> Result<()> {
        assert_eq!(self.settle(name).await?.next, Ok(Next::Gone));
        assert_eq!(self.group.charts().get_opt(name).await?, None);
        Ok(())
    }

    /// What ChartMuseum is sent to delete these versions of `web`.
    fn deletes(&self, versions: &[&str]) -> Vec<String> {
        versions.iter().map(|version| format!("DELETE /api/t/{}/charts/web/{version}", self.group.name)).collect()
    }

    /// The packages that are left, as `NAME VERSION`.
    fn packages(&self) -> Vec<String> {
        self.museum.shelf().packages.iter().map(|[_, name, version]| format!("{name} {version}")).collect()
    }
}
