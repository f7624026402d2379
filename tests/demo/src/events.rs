use std::collections::HashSet;

use anyhow::{Result, ensure};
use podless_testbed::{Chart, Crds, Run, Stack, packages::Site};
use serde_json::json;

use crate::{CLUSTER, Stage, packages::PACKAGE, say};

pub async fn play(keep: bool) -> Result<()> {
    let parameters = [Stack::WEBHOOK, ("ScanInterval", "off")];
    let stage = Stage::set_up("packages", &[Crds::Ours("packages")], &parameters, keep).await?;
    let (stack, plane) = (&stage.stack, &stage.plane);

    say("podless cluster add. Scans are off, and nothing forwards. The emulator's function URL has TLS in front of it");
    let mut add = stack.podless(&["cluster", "add", CLUSTER])?;
    print!("{}", add.env("KUBECONFIG", plane.confined("packages", &[]).await?).read().await?);
    let site = Site::new(plane, CLUSTER, &[Chart::new("web", "1.0.0")]).await?;
    site.set_controller(json!({"createNamespace": true})).await?;
    site.wait_quiet().await?;
    stack.drained("packages").await?;
    let mut seen: HashSet<_> = stack.steps("packages", "").await?.into_iter().map(|step| step.span.id).collect();

    say(&format!("kubectl apply, at {}", jiff::Timestamp::now().strftime("%H:%M:%S%.3f")));
    print!("{PACKAGE}");
    plane.apply(PACKAGE).await?;

    say("The API server calls the ingest function, which wakes the packages function");
    stage.narrate(&mut seen, async { site.wait_installed("web").await.map(drop) }).await?;

    say("helm list --all-namespaces");
    let listed = plane.helm()?.args(["list", "--all-namespaces"]).read().await?;
    print!("{listed}");
    ensure!(listed.contains("deployed"), "Helm does not list the release as deployed");

    for line in ["cluster list", "doctor"] {
        say(&format!("podless {line}"));
        let printed = stack.podless(&line.split(' ').collect::<Vec<_>>())?.read().await?;
        printed.lines().filter(|it| line != "doctor" || it.contains(" on demo")).for_each(|it| println!("{it}"));
    }
    stage.finish()
}
