//! How the release of a ready Package is now, for a rollout that must not go by an old status.

use podless_core::{ObjectRef, Obstacle, cluster::Reader, ports::values::ValueStore};
use podless_helm::{
    manifest::{ObjectError, identity},
    object::{Discovery, Object},
    records::History,
    values::{Mask, Secrets, Values},
};
use podless_release::health::{Examined, Examiner, Grade, Reading, Restarts, Trouble, has_health, updated_and_ready};
use podless_sets::package::{DriftMode, Package};
use serde_json::Value;

use super::{
    drift::{Comparison, Drift, Ignore},
    health::fail_absent,
    watched::{DriftFound, Watched},
};
use crate::{config::Config, error::Error};

#[derive(Default)]
pub struct Sample {
    pub history: History,
    pub symptoms: Vec<Symptom>,
    pub restarts: Restarts,
    /// A workload whose pod template has changed, and that someone keeps from running a pod of it.
    pub idle: Option<Obstacle>,
    /// A workload whose pod template someone has edited.
    pub edited: Option<Obstacle>,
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

/// Without `wait`, only the release's records are read. With `watched`, which tells what the Package's own steps last
/// saw, the objects are also compared with the release.
pub async fn sample(
    cluster: &Reader,
    aws: &dyn ValueStore,
    package: &Package,
    reading: Reading<'_>,
    watched: Option<&Watched>,
) -> Result<Sample, Error> {
    let (namespace, release) = (&package.spec.target_namespace, package.release_name());
    let history = History::read(cluster, namespace, release).await?;
    let Some(newest) = history.newest().filter(|newest| newest.is_deployed() && package.spec.wait) else {
        let symptom =
            package.spec.wait.then(|| Symptom::of_release(&history, Trouble::settling(None, "it is not deployed")));
        return Ok(Sample { symptoms: Vec::from_iter(symptom), history, ..Sample::default() });
    };
    let failed = |source: ObjectError| Error::Objects { doing: "checking the health", release: release.into(), source };
    let (content, checks) = (newest.content(cluster).await?, &package.spec.health_checks);
    let is_read = |body: &&Value| watched.is_some() || has_health(body, checks);
    let bodies = content.objects().map_err(failed)?.iter().filter(is_read).cloned().collect();
    let all = Discovery::default().locate(cluster, bodies, namespace).await?;
    let objects: Vec<_> = all.iter().filter(|it| has_health(&it.body, checks)).cloned().collect();
    // Without the values there is no telling which words are secret, so the mask hides all that it does not know.
    let mask = Config::read(cluster, aws, package).await.map_or_else(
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
    let (mut symptoms, mut edited) = (examined.into_iter().filter_map(symptom).collect::<Vec<_>>(), None);
    for Drift { obstacle, is_deletion, has_other_pods, .. } in drift(cluster, package, &all, &mask, watched).await? {
        if has_other_pods {
            edited = Some(obstacle);
        } else if is_deletion && symptoms.iter().all(|it| it.obstacle.object != obstacle.object) {
            let trouble = Trouble::new(Grade::Failing, &obstacle.problem);
            symptoms.push(Symptom { obstacle, trouble, has_ready_pods: false });
        }
    }
    Ok(Sample { symptoms, restarts: judge.restarts, idle, edited, history })
}

async fn drift(
    cluster: &Reader,
    package: &Package,
    objects: &[Object],
    mask: &Mask,
    watched: Option<&Watched>,
) -> Result<Vec<Drift>, Error> {
    let detection = package.spec.drift_detection.clone().unwrap_or_default();
    let Some(watched) = watched.filter(|_| detection.mode != Some(DriftMode::Disabled)) else { return Ok(Vec::new()) };
    let ignore = &detection.ignore.iter().map(Ignore::new).collect::<Result<Vec<_>, _>>()?;
    let unchanged = watched.compared.as_ref().filter(|_| watched.drift == DriftFound::None).map(|it| &it.states);
    let release = (package.spec.target_namespace.as_str(), package.release_name());
    Ok(Comparison { cluster, release, ignore, mask, unchanged }.run(objects).await?)
}

/// `before` are the objects of the revision before.
fn why_idle(Examined { object, live, .. }: &Examined<'_>, before: &[Value]) -> Option<&'static str> {
    let (chart, live) = (&object.body["spec"], live.as_ref().filter(|live| live["apiVersion"] == "apps/v1")?);
    let is_same =
        |old: &Value| identity(old, "") == identity(&object.body, "") && old["spec"]["template"] == chart["template"];
    let count = |fields: [&str; 2]| fields.iter().filter_map(|it| live["status"][it].as_i64()).sum::<i64>();
    let has_updated_pods = count(["updatedReplicas", "updatedNumberScheduled"]) > 0;
    if live["spec"]["replicas"] == 0 {
        (chart["replicas"] != 0 && !before.iter().any(is_same)).then_some("someone has scaled it to zero")
    } else if live["spec"]["updateStrategy"]["type"] == "OnDelete" {
        let is_old = !has_updated_pods && count(["replicas", "currentNumberScheduled"]) > 0;
        (is_old && !before.iter().any(is_same)).then_some("it is updated OnDelete, and nobody has deleted a pod")
    } else {
        let is_paused = live["spec"]["paused"] == true && chart["paused"] != true;
        (is_paused && !has_updated_pods).then_some("someone has paused it")
    }
}
