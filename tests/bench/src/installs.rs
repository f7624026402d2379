//! Packages to `installed`, against bare Helm.

use std::time::Duration;

use anyhow::Result;
use podless_local::StateDir;
use podless_testbed::{ControlPlane, Crds, Embedded, Process, Stack, StepLog};

use crate::{
    profile::{Timed, compare},
    report::{Report, megabytes},
    scans,
    trial::{CLUSTER, CONCURRENCY, Shape, Trial},
};

const CHAIN: Shape = Shape::Chain(10);

struct Round {
    ours: Timed,
    bare: Timed,
    tuned: Option<Timed>,
    steps: Vec<StepLog>,
}

pub async fn chain(report: &mut Report, rounds: usize) -> Result<()> {
    embedded(report, "chain of 10", CHAIN, rounds, 1.5).await?;
    embedded(report, "chain of 10 from a bundle", Shape::Cascade(10), rounds, 1.5).await
}

pub async fn many(report: &mut Report, count: usize, rounds: usize) -> Result<()> {
    embedded(report, &format!("{count} Packages"), Shape::Independent(count), rounds, 0.55).await?;
    let growth =
        |side| Some(report.find(&format!("1000 Packages: {side}"))? / report.find(&format!("100 Packages: {side}"))?);
    if let Some((ours, bare)) = growth("podless").zip(growth("bare Helm")) {
        report.hold("1000 against 100 Packages: podless", "times", [ours], 11.0);
        report.add("1000 against 100 Packages: bare Helm", "times", [bare]);
    }
    Ok(())
}

async fn embedded(report: &mut Report, title: &str, shape: Shape, rounds: usize, at_most: f64) -> Result<()> {
    let mut measured = Vec::new();
    for round in 0..rounds {
        let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
        let trial = Trial::prepare(&plane, shape).await?;
        let podless = Embedded::start(CLUSTER, plane.kubeconfig(), &[&format!("--concurrency={CONCURRENCY}")]).await?;
        let (ours, ports) = (trial.with_podless().await?, StateDir::open(&podless.state)?.ports(None));
        trial.quiet(&ports).await?;
        podless.kill().await?;
        if round == 0 && matches!(shape, Shape::Chain(_) | Shape::Independent(1_000)) {
            scans::idle(report, &plane, &ports, &shape.releases().to_string()).await?;
        }
        let bare = trial.with_bare_helm().await?;
        let tuned = if shape.releases() <= 100 { Some(trial.with_tuned_helm().await?) } else { None };
        measured.push(Round { ours, bare, tuned, steps: podless.steps("") });
    }
    let ratio = summarise(report, title, shape, &measured);
    report.hold(&format!("{title}: podless against bare Helm"), "times", [ratio], at_most);
    let tuned = measured.iter().filter_map(|round| Some(round.ours.took.div_duration_f64(round.tuned.as_ref()?.took)));
    if tuned.clone().next().is_some() {
        report.add(&format!("{title}: podless against Helm with podless's options"), "times", tuned);
    }
    Ok(())
}

/// `targets` are the greatest ratios for the installs, and for the upgrades.
pub async fn upgrades(report: &mut Report, title: &str, shape: Shape, rounds: usize, targets: [f64; 2]) -> Result<()> {
    let (mut installs, mut upgrades, mut helm) = (Vec::new(), Vec::new(), 0);
    for _ in 0..rounds {
        let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
        let trial = Trial::prepare(&plane, shape).await?;
        let podless = Embedded::start(CLUSTER, plane.kubeconfig(), &[&format!("--concurrency={CONCURRENCY}")]).await?;
        let ports = StateDir::open(&podless.state)?.ports(None);
        let installed = trial.with_podless().await?;
        trial.quiet(&ports).await?;

        let first = podless.steps("");
        let watch_helm = async {
            loop {
                let children = podless.daemon.process().children();
                helm = children.into_iter().filter_map(Process::peak_memory).fold(helm, u64::max);
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        let ours = tokio::select! {
            ours = trial.upgrade_with_podless() => ours?,
            never = watch_helm => never,
        };
        trial.quiet(&ports).await?;
        podless.kill().await?;
        let steps = podless.steps("").split_off(first.len());
        // Bare Helm comes last, since its install would rewrite the CRDs that both sides share.
        installs.push(Round { ours: installed, bare: trial.with_bare_helm().await?, tuned: None, steps: first });
        upgrades.push(Round { ours, bare: trial.upgrade_with_bare_helm().await?, tuned: None, steps });
    }
    let parts = [(format!("{title}, installed"), installs), (format!("{title}, upgraded"), upgrades)];
    for ((title, measured), at_most) in parts.into_iter().zip(targets) {
        let ratio = summarise(report, &title, shape, &measured);
        report.hold(&format!("{title}: podless against bare Helm"), "times", [ratio], at_most);
    }
    report.add(&format!("{title}: Helm's peak memory in an upgrade"), "MB", [megabytes(helm)]);
    Ok(())
}

pub async fn on_the_stack(report: &mut Report, rounds: usize) -> Result<()> {
    for (title, shape) in [("chain of 10, stack", CHAIN), ("100 Packages, stack", Shape::Independent(100))] {
        let mut measured = Vec::new();
        for _ in 0..rounds {
            let (crds, concurrency) = ([Crds::Ours("packages")], CONCURRENCY.to_string());
            let parameters = [("Concurrency", &*concurrency), Stack::WEBHOOK];
            let (plane, stack) = tokio::try_join!(ControlPlane::start(&crds), Stack::deploy(&parameters))?;
            let trial = Trial::prepare(&plane, shape).await?;
            stack.register(CLUSTER, &plane, &[]).await?;
            let ours = trial.with_podless().await?;
            trial.quiet(&stack.ports().await).await?;
            let steps = stack.steps("packages", "").await?;
            drop(stack);
            measured.push(Round { ours, bare: trial.with_bare_helm().await?, tuned: None, steps });
        }
        let ratio = summarise(report, title, shape, &measured);
        report.add(&format!("{title}: podless against bare Helm"), "times", [ratio]);
    }
    Ok(())
}

/// Returns the ratio of the two sides' times.
fn summarise(report: &mut Report, title: &str, shape: Shape, rounds: &[Round]) -> f64 {
    let (count, sides) = (shape.releases() as f64, rounds.iter().map(|round| (&round.ours, &round.bare)));
    let ratio = compare(report, title, shape.releases(), sides.unzip());
    let of_packages = |round: &'_ Round| -> Vec<StepLog> {
        round.steps.iter().filter(|step| step.span.key.contains("/Package/")).cloned().collect()
    };
    let steps = rounds.iter().map(|round| of_packages(round).len() as f64 / count);
    report.add(&format!("{title}: steps per Package"), "", steps);
    let busy = rounds.iter().map(of_packages).filter_map(|steps| {
        Some(steps.iter().map(StepLog::ended).max()?.duration_since(steps.first()?.started).as_secs_f64())
    });
    report.add(&format!("{title}: from the first step to the last"), "s", busy);
    ratio
}
