use std::time::Instant;

use anyhow::{Result, ensure};
use podless_testbed::{
    Chart, Stack,
    fleet::{Fleet, plane},
};

use crate::{finish, say};

const FILE: &str = "\
name: platform
addons:
  web:
    chart: ./charts/web
    namespace: shop
    values: {title: 'Hello from ${cluster.name}'}
waves:
  - {name: canary, clusters: {env: dev}, soak: 3s}
  - {name: prod}
onFailure: rollback
";
/// The API server refuses the port, but only after the chart's `ConfigMap` has changed.
const BAD_SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 99999}]}}";
const CLUSTERS: [(&str, &str); 3] = [("dev", "dev"), ("prod-1", "prod"), ("prod-2", "prod")];

pub async fn play(keep: bool) -> Result<()> {
    let began = Instant::now();
    say("Starting three Kubernetes control planes, and deploying infra/template.yaml to an AWS emulator");
    let (stack, ..) = tokio::try_join!(Box::pin(Stack::deploy(&[])), plane(0), plane(1), plane(2))?;
    let mut fleet = Fleet::new(Some(&stack))?;
    fleet.namespace = "shop".into();
    for (name, env) in CLUSTERS {
        say(&format!("podless cluster add {name} --label env={env}"));
        fleet.add(name, &format!("--label env={env}")).await?;
    }
    say("addons.yaml");
    print!("{FILE}");
    fleet.write("addons.yaml", FILE)?;
    fleet.put(&Chart::new("web", "1.0.0"))?;
    show(&fleet, "apply -f addons.yaml", 0).await?;

    say("Version 2.0.0 of the chart has a mistake");
    fleet.put(&Chart::new("web", "2.0.0").file("templates/service.yaml", BAD_SERVICE))?;
    show(&fleet, "apply -f addons.yaml", 1).await?;
    show(&fleet, "rollout list", 0).await?;

    say("What the clusters run");
    for (name, _) in CLUSTERS {
        let (live, revisions) = (fleet.live(name, "web").await?, fleet.revisions(name, "web").await?);
        println!("{name:<7} {live}  Helm's revisions: {}", revisions.join(", "));
        ensure!(live[0] == "1.0.0", "{name} is not on the good version");
    }
    finish(&stack, plane(0).await?, began, keep)
}

/// Runs `podless LINE` on this terminal, and checks the exit code.
pub async fn show(fleet: &Fleet<'_>, line: &str, code: i32) -> Result<()> {
    say(&format!("podless {line}"));
    let mut command = tokio::process::Command::from(fleet.podless(line)?);
    let ended = command.stdout(std::io::stdout()).stderr(std::io::stdout()).status().await?;
    ensure!(ended.code() == Some(code), "podless {line} ended with {ended}");
    Ok(())
}
