use std::collections::HashSet;

use anyhow::{Context, Result};
use podless_testbed::{Crds, Run, upgrades::Site};

use crate::{CLUSTER, Stage, say};

const NAMESPACE: &str = "openshift-managed-upgrade-operator";

pub async fn play(keep: bool) -> Result<()> {
    let parameters = [("UpgradesMinute", "2s"), ("TimerThreshold", "3s")];
    let mut stage = Stage::set_up("upgrades", &[Crds::Ours("upgrades")], &parameters, keep).await?;

    say("Starting a stand-in for OCM. The sync runs every 2 minutes, and here a minute lasts 2 seconds");
    let site = Site::new(&stage.plane, NAMESPACE).await?;
    site.use_ocm(&site.ocm.url(), 2).await?;
    site.ocm.book("4.17.3");
    stage.connect(&[]).await?;

    let mut seen = HashSet::new();
    say("An upgrade to 4.17.3 is booked. Each line is one step, run by one invocation of the upgrades function");
    stage.narrate(&mut seen, site.wait_for(Some("4.17.3"))).await?;
    say("kubectl get upgradeconfigs");
    print!("{}", stage.plane.kubectl()?.args(["get", "upgradeconfigs", "-n", NAMESPACE]).read().await?);

    say("The booking is changed to 4.17.5, so the next timer replaces the object");
    site.ocm.book("4.17.5");
    stage.narrate(&mut seen, site.wait_for(Some("4.17.5"))).await?;

    say("OCM goes down. podless upgrades refresh");
    site.ocm.set_down(true);
    print!("{}", stage.stack.podless(&["upgrades", "refresh", "--cluster", CLUSTER])?.finish("").await?.stdout);
    println!("The object still asks for {}", site.version().await?.context("the object is gone")?);

    say("OCM is back, and the booking is withdrawn");
    site.ocm.script().policies.clear();
    site.ocm.set_down(false);
    stage.narrate(&mut seen, site.wait_for(None)).await?;
    stage.show_status().await?;

    say("The last metric in the function's log");
    println!("{}", stage.stack.metrics("upgrades").await?.last().context("no metric was published")?);
    if keep {
        say("The stand-in for OCM ends with this program, so the source is now LOCAL");
        site.configure("configManager: {source: LOCAL, localConfigName: managed-upgrade-config, watchInterval: 5}")
            .await?;
    }
    stage.finish()
}
