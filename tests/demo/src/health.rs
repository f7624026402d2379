//! An add-on crashes after its rollout, and recovers. No command is needed for people to hear of either.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use podless_testbed::{
    Chart, ControlPlane, Run, Stack,
    fleet::{Fleet, Receiver},
};

use crate::{finish, rollouts::show, say};

const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, \
    selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, \
    spec: {containers: [{name: app, image: web}]}}}}";
/// The stack's own schedule prompts each scan, and that runs once a minute.
const PATIENCE: Duration = Duration::from_mins(3);

pub async fn play(keep: bool) -> Result<()> {
    let began = Instant::now();
    say("Starting a Kubernetes control plane with a played node, and deploying infra/template.yaml to an AWS emulator");
    let deploy = Box::pin(Stack::deploy(&[("NotifyDelay", "5s")]));
    let (stack, plane, chat) = tokio::try_join!(deploy, ControlPlane::shared_played(), Receiver::start())?;
    let mut fleet = Fleet::new(Some(&stack))?;
    fleet.namespace = "shop".into();
    fleet.add_played("prod", "").await?;

    say("addons.yaml, whose secret holds the URL of a receiver on loopback");
    let secret = fleet.put_secret("ops-hook", &chat.url).await?;
    let file = format!(
        "name: platform\naddons:\n  web: {{chart: ./charts/web, namespace: shop}}\nnotify:\n  - slack: {secret}\n"
    );
    print!("{file}");
    fleet.write("addons.yaml", &file)?;
    fleet.put(&Chart::new("web", "1.0.0").file("templates/deployment.yaml", DEPLOYMENT))?;
    show(&fleet, "apply -f addons.yaml", 0).await?;

    for (word, story, expected) in [("crash", "crash", "is degraded"), ("run", "run again", "is no longer degraded")] {
        say(&format!("The pods {story}. Nobody runs a command, and the next scan comes within a minute"));
        let (annotation, since) = (format!("podless/play={word}"), Instant::now());
        plane.kubectl()?.args(["annotate", "pods", "-n", "shop", "--all", "--overwrite", &annotation]).read().await?;
        let text = tokio::time::timeout(PATIENCE, next_message(&chat)).await.context("no message has come")??;
        println!("After {} s, Slack gets:\n\n{text}", since.elapsed().as_secs());
        ensure!(text.contains(expected), "the message does not say that the add-on {expected}");
        show(&fleet, "status --addons", 0).await?;
    }
    ensure!(chat.bodies()?.len() == 2, "Slack has got other messages too: {:?}", chat.bodies()?);
    finish(&stack, plane, began, keep)
}

async fn next_message(chat: &Receiver) -> Result<String> {
    let before = chat.bodies()?.len();
    loop {
        if let Some(body) = chat.bodies()?.get(before) {
            return Ok(body["text"].as_str().unwrap_or_default().into());
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
