use std::collections::HashSet;

use anyhow::{Result, ensure};
use podless_testbed::{Chart, Crds, Run, packages::Site};
use serde_json::json;

use crate::{CLUSTER, Stage, say};

pub const PACKAGE: &str = "\
apiVersion: packages.eks.amazonaws.com/v1alpha1
kind: Package
metadata:
  name: web
  namespace: eksa-packages-demo
spec:
  packageName: web
  targetNamespace: shop
  config: |
    title: Hello from a Lambda function
";

pub async fn play(keep: bool) -> Result<()> {
    let mut stage = Stage::set_up("packages", &[Crds::Ours("packages")], &[], keep).await?;
    stage.connect(&[]).await?;

    say("Pushing two charts to a registry, and listing them in a signed bundle: web depends on database");
    let charts = [Chart::new("web", "1.0.0").needs("database"), Chart::new("database", "2.3.0")];
    let site = Site::new(&stage.plane, CLUSTER, &charts).await?;
    site.set_controller(json!({"createNamespace": true})).await?;
    site.wait_quiet().await?;

    say("kubectl apply");
    print!("{PACKAGE}");
    stage.plane.apply(PACKAGE).await?;

    say("Each line is one step, run by one invocation of the packages function");
    stage.narrate(&mut HashSet::new(), async { site.wait_installed("web").await.map(drop) }).await?;
    stage.show_status().await?;

    say("helm list --all-namespaces");
    let listed = stage.plane.helm()?.args(["list", "--all-namespaces"]).read().await?;
    print!("{listed}");
    ensure!(listed.matches("deployed").count() == charts.len(), "Helm does not list both releases as deployed");
    stage.finish()
}
