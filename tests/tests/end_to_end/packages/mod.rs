//! Packages from `kubectl` to Helm, through the emulated stack and through `podless run`.

use std::process::Command;

use anyhow::Context;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use podless_core::{Key, ObjectRef, Ports, store::Record};
use podless_sets::package::Package;
use podless_testbed::{Chart, ControlPlane, Process, Result, StepLog, eventually, packages::Site};
use rustix::process::Signal;
use serde_json::json;

mod aws;
mod catalogue;
mod embedded;
mod flows;
mod messages;

const CLUSTER: &str = "e2e";

/// What the flows need of whatever runs the reconciler.
trait Host {
    async fn ports(&self) -> Result<Ports>;
    /// The steps of the Package of that name.
    async fn steps(&self, name: &str) -> Result<Vec<StepLog>>;
    fn podless(&self, arguments: &[&str]) -> Result<Command>;
}

/// The tests of one host take turns on one control plane, so each begins by clearing away the last one's Packages.
async fn fresh_site<'a>(plane: &'a ControlPlane, charts: &[Chart]) -> Result<Site<'a>> {
    let packages = Api::<Package>::namespaced(plane.client().await?, &format!("eksa-packages-{CLUSTER}"));
    let cleared = || async {
        let left = packages.list(&ListParams::default()).await?.items;
        for package in &left {
            let released = Patch::Merge(json!({"metadata": {"finalizers": null}}));
            packages.patch(&package.name_any(), &PatchParams::default(), &released).await?;
            packages.delete(&package.name_any(), &DeleteParams::default()).await?;
        }
        left.is_empty().then_some(()).context("some are left")
    };
    eventually("the last test's Packages to go", cleared).await?;
    Site::new(plane, CLUSTER, charts).await
}

fn key(name: &str) -> Key {
    Key::new("packages", CLUSTER, ObjectRef::new("Package", &format!("eksa-packages-{CLUSTER}"), name))
}

/// Waits until no step is running for the Package, and its record passes `check`.
async fn wait_for_record(host: &impl Host, name: &str, check: impl Fn(&Record) -> bool) -> Result<Record> {
    let ports = host.ports().await?;
    let passes = || async {
        let record = ports.table.record(&key(name)).await?.context("it has no record")?;
        anyhow::ensure!(record.lease_until.is_none() && check(&record), "its record is {record:?}");
        Ok(record)
    };
    eventually(&format!("the record of {name}"), passes).await
}

/// A chart that keeps Helm busy for long enough to be caught at it.
fn slow_chart(name: &str) -> Chart {
    Chart::new(name, "1.0.0")
        .file("templates/slow.yaml", "{{ range until 4000 }}{{ range until 4000 }}{{ end }}{{ end }}")
}

/// Waits until Helm renders a chart, and freezes it there. Returns the process that started it, and Helm's own.
async fn freeze_helm(parents: impl Fn() -> Vec<Process>) -> Result<(Process, Process)> {
    let is_rendering = |helm: &Process| helm.variables().is_ok_and(|names| names.contains(&"HELM_DRIVER".into()));
    let found = || async {
        let mut pairs = parents().into_iter().filter_map(|parent| Some((parent, parent.child_called("helm")?)));
        pairs.find(|(_, helm)| is_rendering(helm)).context("no Helm is running")
    };
    let (parent, helm) = eventually("Helm to render", found).await?;
    helm.signal(Signal::STOP)?;
    Ok((parent, helm))
}

async fn wait_dead(process: Process) -> Result<()> {
    eventually("a process to end", || async { (!process.is_alive()).then_some(()).context("it lives") }).await
}
