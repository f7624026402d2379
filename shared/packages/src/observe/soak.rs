//! How the release of a ready Package is now, for a rollout that must not go by an old status.

use podless_core::{ObjectRef, Obstacle, cluster::Reader};
use podless_helm::{
    manifest::{ObjectError, identity},
    object::Discovery,
    records::History,
    values::{Mask, Secrets, Values},
};
use podless_release::health::{Examined, Examiner, Reading, Restarts, Trouble, has_health, updated_and_ready};
use podless_sets::package::Package;
use serde_json::Value;

use super::health::fail_absent;
use crate::{config::Config, error::Error};

#[derive(Default)]
pub struct Sample {
    pub history: History,
    pub symptoms: Vec<Symptom>,
    pub restarts: Restarts,
    /// A workload whose pod template has changed, and that someone keeps from running a pod of it.
    pub idle: Option<Obstacle>,
}

/// An object that is not healthy.
pub struct Symptom {
    pub obstacle: Obstacle,
    pub trouble: Trouble,
    pub has_ready_pods: bool,
}

impl Symptom {
    pub fn of_release(history: &History, trouble: Trouble) -> Self {
        let object = ObjectRef::new("Release", &history.namespace, &history.release);
        Self { obstacle: Obstacle { object, problem: trouble.problem.clone() }, trouble, has_ready_pods: false }
    }
}

/// Without `wait`, only the release's records are read.
pub async fn sample(cluster: &Reader, package: &Package, reading: Reading<'_>) -> Result<Sample, Error> {
    let (namespace, release) = (&package.spec.target_namespace, package.release_name());
    let history = History::read(cluster, namespace, release).await?;
    let Some(newest) = history.newest().filter(|newest| newest.is_deployed() && package.spec.wait) else {
        let symptom =
            package.spec.wait.then(|| Symptom::of_release(&history, Trouble::settling(None, "it is not deployed")));
        return Ok(Sample { symptoms: Vec::from_iter(symptom), history, ..Sample::default() });
    };
    let failed = |source: ObjectError| Error::Objects { doing: "checking the health", release: release.into(), source };
    let (content, checks) = (newest.content(cluster).await?, &package.spec.health_checks);
    let bodies = content.objects().map_err(failed)?.iter().filter(|body| has_health(body, checks)).cloned().collect();
    let objects = Discovery::default().locate(cluster, bodies, namespace).await?;
    // Without the values there is no telling which words are secret, so the mask hides all that it does not know.
    let mask = Config::read(cluster, package).await.map_or_else(
        |_| Mask::new(Some(Secrets::default()), &Values::new()),
        |config| Mask::new(config.secrets.clone(), config.as_given()),
    );
    let mut judge = Examiner::new(cluster, &mask, reading);
    let mut examined = judge.examine(&objects, checks).await?;
    fail_absent(&mut examined);

    let mut idle = None;
    if matches!(reading, Reading::Soaking(_)) && examined.iter().any(|it| why_idle(it, &[]).is_some()) {
        let before = match history.revisions.iter().rev().skip(1).find(|revision| revision.was_deployed()) {
            Some(before) => before.content(cluster).await?.objects().map_err(failed)?.to_vec(),
            None => Vec::new(),
        };
        idle = examined.iter().find_map(|it| Some(mask.obstacle(&it.object.reference, why_idle(it, &before)?.into())));
    }
    let symptom = |it: Examined| {
        let has_ready_pods = it.live.as_ref().is_some_and(|live| updated_and_ready(live) > 0);
        Some(Symptom { obstacle: it.obstacle(&mask)?, trouble: it.trouble?, has_ready_pods })
    };
    Ok(Sample { symptoms: examined.into_iter().filter_map(symptom).collect(), restarts: judge.restarts, idle, history })
}

/// `before` are the objects of the revision before.
fn why_idle(Examined { object, live, .. }: &Examined<'_>, before: &[Value]) -> Option<&'static str> {
    let (chart, live) = (&object.body["spec"], live.as_ref().filter(|live| live["apiVersion"] == "apps/v1")?);
    let is_same =
        |old: &Value| identity(old, "") == identity(&object.body, "") && old["spec"]["template"] == chart["template"];
    if live["spec"]["replicas"] == 0 {
        (chart["replicas"] != 0 && !before.iter().any(is_same)).then_some("someone has scaled it to zero")
    } else {
        let is_paused = live["spec"]["paused"] == true && chart["paused"] != true;
        (is_paused && live["status"]["updatedReplicas"].is_null()).then_some("someone has paused it")
    }
}
