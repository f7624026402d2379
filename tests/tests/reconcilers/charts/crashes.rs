//! A chart is added, gets another version, and is deleted. Its neighbour must keep its packages.

use anyhow::ensure;
use kube::{ResourceExt, api::ListParams};
use podless_charts::{Charts, api::Phase};
use podless_core::Key;
use podless_testbed::{
    ControlPlane, Crds, Proxy, Result,
    charts::{Group, Museum},
    crashes::{self, Rig, Story, Wish},
};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "runs with --full"]
async fn charts() -> Result<()> {
    crashes::test::<Shelf>("charts", crashes::leak(ControlPlane::start(&[Crds::Ours("charts")]).await?)).await
}

struct Shelf {
    group: Group,
    museum: Museum,
}

impl Shelf {
    fn packages(&self) -> Vec<String> {
        self.museum.shelf().packages.iter().map(|[_, name, version]| format!("{name} {version}")).collect()
    }
}

impl Story for Shelf {
    type Stage = ControlPlane;
    const AT_ONCE: usize = 2;

    async fn begin(plane: &'static ControlPlane) -> Result<(Self, Rig)> {
        let group = Group::new(plane, &format!("shop{}", fastrand::u32(..)), json!({"visibility": "Project"})).await?;
        let museum = Museum::start().await;
        museum.stock(&group.name, "other", &["1.0.0"]);
        let proxy = Proxy::before(&museum.url()).await?;
        let rig = Rig::new(Charts::default, plane, "c", &[("CHARTS_URL", &proxy.url)]).await?;
        Ok((Self { group, museum }, rig.with_outside(proxy)))
    }

    fn owns(&self, key: &Key) -> bool {
        key.object.namespace == self.group.namespace
    }

    async fn ask(&self, wish: Wish) -> Result<()> {
        let (group, stored) = (&self.group, self.group.charts().get_opt("web").await?);
        match (wish, stored) {
            (_, Some(chart)) if chart.metadata.deletion_timestamp.is_some() => Ok(()),
            (Wish::Spec(_), None) => group.add("web", json!({"visibility": "Private"}), &[]).await,
            // As a registry does, it lists a package once the chart is available, and never takes one off the list.
            (Wish::Spec(spec), Some(chart)) if chart.phase() == Phase::Available => {
                let version = format!("{spec}.0.0");
                if self.packages().contains(&format!("web {version}")) {
                    return Ok(());
                }
                self.museum.stock(&group.name, "web", &[&version]);
                let held =
                    self.packages().into_iter().filter_map(|name| Some(json!({"version": name.strip_prefix("web ")?})));
                group.set_status("web", json!({"versions": held.collect::<Vec<_>>()})).await?;
                group.patch("web", json!({"spec": {"visibility": "Private"}})).await
            }
            (Wish::Bad, Some(_)) => group.set_status("web", json!({"phase": null})).await,
            (Wish::Gone, Some(_)) => group.delete("web").await,
            _ => Ok(()),
        }
    }

    async fn has(&self, wish: Wish) -> Result<()> {
        let (chart, count, packages) =
            (self.group.charts().get_opt("web").await?, self.group.count().await?, self.packages());
        let is_so = match (wish, &chart) {
            (Wish::Spec(spec), Some(chart)) => {
                json!(chart.spec.visibility) == "Project" && count == 1 && packages.contains(&format!("web {spec}.0.0"))
            }
            (Wish::Gone, None) => count == 0 && packages == ["other 1.0.0"],
            _ => false,
        };
        ensure!(is_so, "the count is {count}, the registry has {packages:?}, and the chart is {chart:?}");
        Ok(())
    }

    async fn traces(&self) -> Result<Value> {
        let charts = self.group.charts().list(&ListParams::default()).await?.into_iter().map(|chart| {
            let status = json!(chart.status);
            json!([chart.finalizers(), chart.spec.visibility, status["phase"], status["reason"], status["versions"]])
        });
        Ok(
            json!({"charts": charts.collect::<Vec<_>>(), "count": self.group.count().await?, "packages": self.packages()}),
        )
    }
}
