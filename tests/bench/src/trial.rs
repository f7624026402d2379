//! One set of releases on a control plane of its own, installed first by podless and then by bare Helm.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use podless_core::Ports;
use podless_helm::render::HELM_TUNING;
use podless_sets::package::{Package, PackageSpec};
use podless_testbed::{Chart, ControlPlane, Run, packages::Site};
use serde_json::json;

use crate::{
    charts,
    profile::{Timed, time},
};

pub const CLUSTER: &str = "bench";
/// The default of `podless run`.
pub const CONCURRENCY: usize = 4;
const RELEASES_PER_NAMESPACE: usize = 10;
/// The longest wait for the next Package.
const PATIENCE: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub enum Shape {
    Independent(usize),
    /// Independent too, from a chart of 100 objects and 5 MB of CRDs.
    Large(usize),
    /// Independent too, from four charts that are shaped like real add-ons.
    Addons(usize),
    /// All are applied at once, and each names the one before in `dependsOn`.
    Chain(usize),
    /// A chain in the bundle. Only the top is applied, and podless creates each dependency.
    Cascade(usize),
}

pub struct Trial<'a> {
    pub site: Site<'a>,
    shape: Shape,
    archives: Vec<PathBuf>,
}

impl Shape {
    pub fn releases(self) -> usize {
        let (Self::Independent(count)
        | Self::Large(count)
        | Self::Addons(count)
        | Self::Chain(count)
        | Self::Cascade(count)) = self;
        count
    }

    fn charts(self) -> Vec<Chart> {
        match self {
            Self::Large(_) => return vec![charts::large(&name(0))],
            Self::Addons(_) => return charts::addons(name),
            _ => {}
        }
        let link = |level: usize| {
            let chart = Chart::new(&name(level), "1.0.0");
            if level == 0 { chart } else { chart.needs(&name(level - 1)) }
        };
        (0..if let Self::Cascade(count) = self { count } else { 1 }).map(link).collect()
    }
}

impl<'a> Trial<'a> {
    pub async fn prepare(plane: &'a ControlPlane, shape: Shape) -> Result<Self> {
        let charts = shape.charts();
        let archives = futures::future::try_join_all(charts.iter().map(Chart::package)).await?;
        let trial = Self { site: Site::new(plane, CLUSTER, &charts).await?, shape, archives };
        for number in (0..shape.releases()).step_by(RELEASES_PER_NAMESPACE) {
            for side in ["ours", "bare", "tuned"] {
                plane.create_namespace(&namespace(side, number)).await?;
            }
        }
        // The API server builds its OpenAPI documents when they are first asked for.
        let archive = trial.archives[0].to_string_lossy();
        trial.site.helm(&["install", "warm-up", &archive]).await?;
        trial.site.helm(&["uninstall", "warm-up"]).await?;
        Ok(trial)
    }

    /// From before the first Package is created until a watch has shown the last as `installed`.
    pub async fn with_podless(&self) -> Result<Timed> {
        self.site.wait_quiet().await?;
        let (packages, count) = (&self.site.packages(), self.shape.releases());
        let first = if let Shape::Cascade(_) = self.shape { count - 1 } else { 0 };
        let apply = stream::iter(first..count).map(Ok).try_for_each_concurrent(CONCURRENCY, |number| async move {
            let before = number.checked_sub(1).filter(|_| matches!(self.shape, Shape::Chain(_)));
            let spec: PackageSpec = serde_json::from_value(json!({
                "packageName": name(number % self.archives.len()),
                "targetNamespace": namespace("ours", number),
                "dependsOn": Vec::from_iter(before.map(|before| json!({"name": name(before)}))),
            }))?;
            packages.create(&PostParams::default(), &Package::new(&name(number), spec)).await?;
            anyhow::Ok(())
        });
        let timed = time(async { tokio::try_join!(apply, self.installed(1)).map(drop) }).await?;
        self.check_deployed("ours", count, 1).await?;
        Ok(timed)
    }

    /// Gives each Package a new value, and ends once a watch has shown each to have it.
    pub async fn upgrade_with_podless(&self) -> Result<Timed> {
        let (packages, patch) = (&self.site.packages(), &Patch::Merge(json!({"spec": {"config": "size: 2"}})));
        let edit =
            stream::iter(0..self.shape.releases()).map(Ok).try_for_each_concurrent(CONCURRENCY, |number| async move {
                packages.patch(&name(number), &PatchParams::default(), patch).await?;
                anyhow::Ok(())
            });
        let timed = time(async { tokio::try_join!(edit, self.installed(2)).map(drop) }).await?;
        self.check_deployed("ours", self.shape.releases(), 2).await.map(|()| timed)
    }

    /// Deletes all Packages at once, and ends when the last has gone.
    pub async fn delete_with_podless(&self) -> Result<Timed> {
        let (packages, began) = (self.site.packages(), Instant::now());
        let timed = time(async {
            packages.delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
            // By name, so that none of the lists that are counted is ours.
            for number in (0..self.shape.releases()).rev() {
                while packages.get_metadata_opt(&name(number)).await?.is_some() {
                    ensure!(began.elapsed() < 2 * PATIENCE, "podless stalls");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
            Ok(())
        });
        let timed = timed.await?;
        self.check_deployed("ours", 0, 1).await.map(|()| timed)
    }

    async fn installed(&self, generation: i64) -> Result<()> {
        let config = watcher::Config::default().fields("status.state=installed");
        let (mut installed, mut seen) =
            (watcher(self.site.packages(), config).applied_objects().boxed(), BTreeSet::new());
        while seen.len() < self.shape.releases() {
            let next = tokio::time::timeout(PATIENCE, installed.try_next()).await.context("podless stalls")?;
            let package = next?.context("the watch ended")?;
            if package.status.as_ref().is_some_and(|status| status.observed_generation == Some(generation)) {
                seen.insert(package.name_any());
            }
        }
        Ok(())
    }

    pub async fn upgrade_with_bare_helm(&self) -> Result<Timed> {
        let count = self.shape.releases();
        let upgrades = stream::iter(0..count).map(Ok).try_for_each_concurrent(CONCURRENCY, |number| async move {
            let mut helm = self.site.plane.helm()?;
            helm.args(["upgrade", &name(number), "--namespace", &namespace("bare", number), "--set=size=2"]);
            helm.arg(&self.archives[number % self.archives.len()]).read().await.map(drop)
        });
        let timed = time(upgrades).await?;
        self.check_deployed("bare", count, 2).await.map(|()| timed)
    }

    /// From a local archive, with a warm cache.
    pub async fn with_bare_helm(&self) -> Result<Timed> {
        self.with_helm("bare", |_| ()).await
    }

    /// With the options by which podless makes Helm quicker, to show what podless itself adds.
    pub async fn with_tuned_helm(&self) -> Result<Timed> {
        self.with_helm("tuned", |helm| _ = helm.envs(HELM_TUNING).arg("--disable-openapi-validation")).await
    }

    async fn with_helm(&self, side: &str, tune: fn(&mut Command)) -> Result<Timed> {
        let (count, at_once) = match self.shape {
            Shape::Independent(count) | Shape::Large(count) | Shape::Addons(count) => (count, CONCURRENCY),
            Shape::Chain(count) | Shape::Cascade(count) => (count, 1),
        };
        let installs = stream::iter(0..count).map(Ok).try_for_each_concurrent(at_once, |number| async move {
            let mut helm = self.site.plane.helm()?;
            helm.args(["install", &name(number), "--namespace", &namespace(side, number)]);
            tune(&mut helm);
            helm.arg(&self.archives[number % self.archives.len()]).read().await.map(drop)
        });
        let timed = time(installs).await?;
        self.check_deployed(side, count, 1).await?;
        Ok(timed)
    }

    /// Waits until every Package's record has been settled for a second.
    pub async fn quiet(&self, ports: &Ports) -> Result<()> {
        let began = Instant::now();
        loop {
            let mut records = ports.table.records("packages", CLUSTER).await?;
            records.retain(|record| record.key.object.kind == "Package");
            let rested = ports.now() - Duration::from_secs(1);
            if records.iter().all(|record| record.settled && record.last.as_ref().is_some_and(|last| last.at < rested))
            {
                return Ok(());
            }
            ensure!(began.elapsed() < PATIENCE, "the Packages do not settle");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn check_deployed(&self, side: &str, expected: usize, revision: u32) -> Result<()> {
        let secrets = Api::<Secret>::all(self.site.plane.client().await?);
        let deployed = ListParams::default().labels(&format!("owner=helm,status=deployed,version={revision}"));
        let records = secrets.list_metadata(&deployed).await?.items;
        let found = records.iter().filter(|record| record.namespace().is_some_and(|it| it.starts_with(side))).count();
        ensure!(found == expected, "{found} releases are deployed, and not {expected}");
        Ok(())
    }
}

fn name(number: usize) -> String {
    format!("app-{number}")
}

fn namespace(side: &str, number: usize) -> String {
    format!("{side}-{}", number / RELEASES_PER_NAMESPACE)
}
