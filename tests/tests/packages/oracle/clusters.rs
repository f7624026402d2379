//! The two clusters, and the loop that plays a story in both.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use podless_testbed::{ControlPlane, Result, Run, eventually, podless};

use super::{
    compare::{self, Both, Facts},
    helm::Helm,
    intended, order,
    package::Podless,
    snapshot::{Camera, Snapshot},
    story::{Action, Fault, Outcome, Story},
};

/// For how long the clusters may differ, since Kubernetes' controllers are still at work when an action ends.
const SETTLING: Duration = Duration::from_secs(8);

pub struct Clusters(Both<ControlPlane>);

impl Clusters {
    pub async fn start() -> Result<Self> {
        let (helm, ours) = tokio::try_join!(ControlPlane::start_played("helm"), ControlPlane::start_played("podless"))?;
        ours.apply(&podless()?.args(["crds", "packages"]).read().await?).await?;
        let wait = ["wait", "--for=condition=Established", "crd", "--all"];
        eventually("the CRDs", || async { ours.kubectl()?.args(wait).read().await }).await?;
        Ok(Self(Both { helm, podless: ours }))
    }

    /// Stops at the first action after which the clusters differ.
    pub async fn play(&self, story: &Story) -> Result<()> {
        let planes = &self.0;
        let mut players = Players {
            helm: Both {
                helm: Helm::new(&planes.helm, story).await?,
                podless: Helm::new(&planes.podless, story).await?,
            },
            podless: Podless::new(&planes.podless, story).await?,
            cameras: Both {
                helm: Camera::new(&planes.helm, story).await?,
                podless: Camera::new(&planes.podless, story).await?,
            },
        };
        let mut before = Both::<Snapshot>::default();
        for played in 1..=story.actions.len() {
            let context = || format!("after the last of these actions:{}\n", list(&story.actions[..played]));
            before = Box::pin(players.play(story, played, &before)).await.with_context(context)?;
        }
        Ok(())
    }
}

struct Players<'a> {
    /// Real Helm, pointed at each cluster.
    helm: Both<Helm<'a>>,
    podless: Podless<'a>,
    cameras: Both<Camera<'a>>,
}

impl Players<'_> {
    /// Carries out the last of the story's first `played` actions, and returns what the clusters hold afterwards.
    async fn play(&mut self, story: &Story, played: usize, before: &Both<Snapshot>) -> Result<Both<Snapshot>> {
        let actions = &story.actions[..played];
        let action = actions.last().context("no action")?;
        let outcomes = self.act(action, before).await?;
        for (who, outcome) in [("Helm's", &outcomes.helm), ("podless's", &outcomes.podless)] {
            let (failure, fault) = (&outcome.failure, action.fault());
            ensure!(failure.is_some() == fault.is_some(), "in {who} cluster, {fault:?} led to the failure {failure:?}");
        }
        // Each camera looks at whatever was written in either cluster, so nothing that only one side wrote is missed.
        let writes =
            Both { helm: order::writes(&outcomes.helm.writes), podless: order::writes(&outcomes.podless.writes) };
        for write in writes.helm.iter().chain(&writes.podless) {
            self.cameras.helm.watch(&write.path);
            self.cameras.podless.watch(&write.path);
        }
        let start = Instant::now();
        loop {
            let Both { helm, podless } = &mut self.cameras;
            let (helm, podless) = tokio::try_join!(helm.take(&before.helm), podless.take(&before.podless))?;
            let now = Both { helm, podless };
            let facts = Facts { story, actions, before, now: &now, has_more_fields: <_>::default() };
            let mut differences = compare::differences(&facts, &outcomes, &writes)?;
            differences.retain(|difference| !intended::is_intended(difference, &facts));
            if differences.is_empty() {
                return Ok(now);
            }
            if start.elapsed() > SETTLING {
                let shown: Vec<_> = differences.iter().take(20).map(ToString::to_string).collect();
                let (count, helm, podless) = (differences.len(), &outcomes.helm.failure, &outcomes.podless.failure);
                bail!(
                    "{count} differences, with Helm's failure {helm:?} and podless's {podless:?}\n{}",
                    shown.join("\n")
                );
            }
            tokio::time::sleep(start.elapsed().max(Duration::from_millis(200))).await;
        }
    }

    async fn act(&mut self, action: &Action, before: &Both<Snapshot>) -> Result<Both<Outcome>> {
        let (helm, ours) = (&self.helm, &self.podless);
        let reference = helm.helm.act(action, &before.helm);
        let (helm, podless) = match action {
            Action::Apply(apply) if apply.fault == Some(Fault::Immutable) => {
                let podless = ours.apply(apply).await?;
                let now = self.cameras.podless.take(&before.podless).await?;
                ensure!(intended::stalled_before_any_write(&before.podless, &now), "podless made a revision");
                (Outcome { failure: Some("Helm was not run".into()), ..Outcome::default() }, podless)
            }
            Action::Apply(apply) => tokio::try_join!(reference, ours.apply(apply))?,
            Action::Uninstall { .. } => tokio::try_join!(reference, ours.uninstall())?,
            Action::Edit { .. } | Action::Helm(_) => {
                tokio::try_join!(reference, helm.podless.act(action, &before.podless))?
            }
        };
        Ok(Both { helm, podless })
    }
}

fn list(actions: &[Action]) -> String {
    actions.iter().flat_map(|action| ["\n  ".into(), format!("{action:?}")]).collect()
}
