use std::collections::HashSet;

use anyhow::{Result, ensure};
use podless_operations::api::{OperationPhase, OperationSpec};
use podless_testbed::{
    Crds, Run, eventually,
    operations::{Site, graph, in_seconds},
};
use serde_json::json;

use crate::{Stage, say};

const NAME: &str = "shop";

pub async fn play(keep: bool) -> Result<()> {
    let parameters = [("TimerThreshold", "3s")];
    let mut stage = Box::pin(Stage::set_up("operations", &[Crds::Ours("operations")], &parameters, keep)).await?;
    stage.connect(&[]).await?;
    let (site, mut seen) = (Site::named(&stage.plane, "preview").await?, HashSet::new());

    say("Creating an Operation of three applications: web depends on db and on queue");
    println!("The cluster has no nodes, so a stand-in for the kubelet reports that each pod succeeded.");
    let mut spec = graph("web:db,queue db queue");
    spec["teardownOrder"] = json!("ReverseDependencies");
    site.create::<OperationSpec>(NAME, spec).await?;

    say("Each line is one step, run by one invocation of the operations function");
    let reconciled = eventually("the Operation", || async {
        let phase = site.status::<OperationSpec>(NAME).await?.phase;
        ensure!(phase == OperationPhase::Reconciled, "it is {phase:?}");
        Ok(())
    });
    stage.narrate(&mut seen, Box::pin(site.kubelet.succeed_during(reconciled))).await?;

    say("kubectl get operations,appdeployments");
    print!(
        "{}",
        stage.plane.kubectl()?.args(["get", "operations,appdeployments", "-n", &site.namespace]).read().await?
    );
    stage.show_status().await?;

    say("Setting expireAt five seconds ahead. A timer deletes the Operation, and web is torn down first");
    site.edit::<OperationSpec>(NAME, json!({"expireAt": in_seconds(5)})).await?;
    let gone = eventually("the Operation to go", || site.has_no::<OperationSpec>());
    stage.narrate(&mut seen, Box::pin(site.kubelet.succeed_during(gone))).await?;

    say("The pods, in the order in which they ended");
    let ran = site.kubelet.images_run();
    println!("{}", ran.join(", "));
    ensure!(ran.len() == 6 && ran[2..4] == ["web:up", "web:down"], "web was not last in and first out");
    stage.finish()
}
