use std::collections::HashSet;

use anyhow::{Result, ensure};
use podless_testbed::{Chart, Crds, Registry, Run, charts::Group};
use serde_json::json;

use crate::{Stage, say};

const PROJECT: &str = "t-chart-shop";
const PACKAGES: [(&str, &[&str]); 2] = [("web", &["1.0.0", "1.1.0"]), ("database", &["2.3.0"])];

pub async fn play(keep: bool) -> Result<()> {
    let mut stage = Stage::set_up("charts", &[Crds::Ours("charts")], &[], keep).await?;
    let registry = Registry::start().await?;
    stage.connect(&["--set", "CHARTS_BACKEND=oci", "--set", &format!("CHARTS_URL=http://{}", registry.host)]).await?;

    say("Pushing two charts to an OCI registry with Helm, and creating their objects. Both are `Private`");
    let group = Group::new(&stage.plane, "shop", json!({"visibility": "Project"})).await?;
    for (name, versions) in PACKAGES {
        for version in versions {
            registry.push(PROJECT, &Chart::new(name, version)).await?;
        }
        group.add(name, json!({"visibility": "Private"}), versions).await?;
    }

    let mut seen = HashSet::new();
    say("Each line is one step, run by one invocation of the charts function");
    stage.narrate(&mut seen, group.wait_for(2)).await?;
    show(&stage).await?;

    say("kubectl delete chart web");
    group.delete("web").await?;
    stage.narrate(&mut seen, group.wait_for(1)).await?;
    show(&stage).await?;
    stage.show_status().await?;

    say("What the registry holds");
    for (name, versions) in PACKAGES {
        for version in versions {
            let held = registry.has(&format!("{PROJECT}/{name}:{version}")).await?;
            println!("{name} {version}: {}", if held { "present" } else { "deleted" });
            ensure!(held == (name != "web"), "that is not what should have happened");
        }
    }
    stage.finish()
}

async fn show(stage: &Stage) -> Result<()> {
    say("kubectl get chartgroups,charts --all-namespaces");
    print!("{}", stage.plane.kubectl()?.args(["get", "chartgroups,charts", "--all-namespaces"]).read().await?);
    Ok(())
}
