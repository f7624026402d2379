//! One step for one question of `podless plan`: what would this add-on change here?
//!
//! It observes and decides as a Package's step does. Where that would act, it notes the action, and goes on as if it
//! had been taken. It has only a `Reader`.

use std::path::Path;

use kube::ResourceExt;
use podless_core::{
    ClusterError, Condition, Failure, Key, Next, ObjectRef, Step,
    cluster::Reader,
    store::{Blobs, Table},
};
use podless_helm::{
    chart::Chart,
    registry::Registry,
    render::Renderer,
    values::{Mask, Values},
};
use podless_sets::{
    PACKAGES, ROLLOUTS,
    forecast::{Answer, Forecast, Intent, PlanId, Proposed, Question},
    package::{Package, Placement, SET_LABEL, namespace_for},
};

use super::set::{MAY_PASS, check_owner};
use crate::{
    error::Error,
    observe::{Cache, Memo, Neighbours, Observer, Proposal, Purpose, order},
    pin::{Hold, Pin, StoredCharts, Withheld, render},
    resolve::resolve,
    status::Outcome,
};

mod brief;
mod diff;
mod handed;
mod hooks;
mod objects;
mod origins;
mod pods;
mod roles;
mod schema;
mod secrecy;
mod stateful;
mod summary;
mod ties;
mod walk;

pub async fn run(helm: &Path, registry: &Registry, step: &Step) -> Result<Next, Failure> {
    let (table, plan) = (&step.ports().table, PlanId(step.key.object.namespace.clone()));
    let Some(question) = table.letter::<Question>(&plan.asker(), &step.key).await? else { return Ok(Next::Gone) };
    let forecast = Box::pin(forecast(helm, registry, step, &question, &table.blobs(&plan.folder(ROLLOUTS)))).await;
    let forecast = forecast.unwrap_or_else(|error| match error {
        Error::Set(_) | Error::Denied { .. } => Forecast { action: Intent::Stall, ..Forecast::unknown(error.detail()) },
        _ => Forecast::unknown(Outcome::from_error(&error, &Mask::default()).detail),
    });
    // The command may have ended meanwhile, and would not clear the answer away.
    if table.letter::<Question>(&plan.asker(), &step.key).await?.is_some() {
        let forecast = table.blobs(&plan.folder(PACKAGES)).put(&Blobs::encode(&forecast)?, 0).await?;
        step.send(plan.asker(), Answer { forecast }).await?;
        table.withdraw(&plan.asker(), &step.key).await?;
    }
    Ok(Next::Gone)
}

async fn forecast(
    helm: &Path,
    registry: &Registry,
    step: &Step,
    question: &Question,
    blobs: &Blobs,
) -> Result<Forecast, Error> {
    let (cluster, table, name) = (step.cluster().await?, &step.ports().table, &step.key.object.name);
    step.ports().check_cluster(cluster.name(), cluster.connection()).await?;
    let (namespace, uid) = (namespace_for(cluster.name()), cluster.uid().await?);
    let live = cluster.get::<Package>(&namespace, name).await?.filter(|live| !live.is_deleted());
    let pin = Pin::read(table, cluster.name(), name).await?.filter(|pin| pin.uid == uid);
    let (ours, theirs) =
        if pin.as_ref().is_some_and(|pin| pin.set == question.set) { (pin, None) } else { (None, pin) };

    let mut package = live.clone().unwrap_or_else(|| Package::new(name, <_>::default()));
    package.metadata.namespace = Some(namespace.clone());
    // A release's records name their Package by its UID, which a new one has yet to get.
    package.metadata.uid.get_or_insert_with(|| "planned".into());
    package.labels_mut().insert(SET_LABEL.into(), question.set.clone());
    let (mut withheld, mut quoting_hint) = (Values::new(), String::new());
    if let Some(addon) = &question.addon {
        let rendered = render(blobs, addon, &question.cluster).await?;
        // The plan does not know the next rollout's number, and any new one shows that the spec would change.
        package.spec = Withheld::spec(&rendered, Withheld::of(&rendered, ours.as_ref(), 0).as_ref());
        (quoting_hint, withheld) = (rendered.quoting_hint(), rendered.withheld);
        check_owner(cluster, name, (&package.spec, &withheld), ours.as_ref(), theirs.as_ref(), live.as_ref()).await?;
    } else if ours.is_none() || live.is_none() {
        return Ok(Forecast::default());
    }
    let is_edited = live.as_ref().is_none_or(|live| live.spec != package.spec);
    package.metadata.generation = Some(package.metadata.generation.unwrap_or_default() + i64::from(is_edited));

    let record = table.record(&Key { object: ObjectRef::new("Package", &namespace, name), ..step.key.clone() }).await?;
    let is_paused = record.as_ref().is_some_and(|record| record.paused);
    if is_paused && !is_edited && question.addon.is_some() && package.has_been_ready() {
        return Ok(Forecast { notes: vec!["it is paused, and stays as it is".into()], ..Forecast::default() });
    }
    let mut memo = Memo::of(record.and_then(|record| serde_json::from_value(record.memo).ok()), &package);
    let placement = Placement { cluster: cluster.name(), deprecated: false };
    let desired = match question.addon {
        Some(_) => Some(resolve(&package, placement, cluster, Some(cluster), step, None).await?.with(withheld)),
        None => None,
    };
    let proposal = question.proposed.as_deref().map(|digest| Proposal { blobs, digest, cluster: &question.cluster });
    let pin = match (ours, &desired) {
        (ours, None) => ours.map(|pin| Pin { hold: Hold::Removing, removal: None, ..pin }),
        (None, Some(_)) if package.spec.adopt => as_successor(table, &package, proposal).await?,
        (ours, Some(_)) => ours,
    };
    let mut cache = Cache::default();
    let profiles = pin.iter().map(|pin| &pin.cluster).chain([&question.cluster]);
    cache.variables = profiles.map(|profile| (*profile.vars).clone().into_iter().collect()).collect();
    (cache.purpose, cache.neighbours) = (Purpose::Plan, Neighbours::none());
    let observer = Observer {
        hub: cluster,
        cluster,
        package: &package,
        desired: desired.as_ref(),
        pin: pin.as_ref(),
        proposal,
        renderer: Renderer { program: helm, step, cluster },
        registry,
        stored_charts: StoredCharts::new(table),
        settings: step.settings(),
        memo: &mut memo,
        cache,
    };
    let archive = desired.as_ref().and_then(|desired| question.archives.get(&desired.source.digest));
    let mut walk = walk::Walk {
        observer,
        forecast: Forecast::default(),
        quoting_hint,
        marked_namespace: None,
        selected: Vec::new(),
    };
    if let Some(archive) = archive {
        let chart = Chart::read(blobs.get(archive).await?)
            .map_err(|source| Error::Loading { release: name.clone(), source })?;
        walk.observer.cache.chart = Some(chart.into());
    }
    // A rollout wakes a Package that is stuck on the spec that it gets again.
    let walked = Box::pin(walk.walk(step.now(), !is_edited && !package.is_ready())).await;
    let is_own_fault = matches!(&walked, Err(Error::Helm { source, .. })
        if source.says("meet the specifications") || source.says("parse error at"));
    let ending = match walked {
        Err(Error::Cluster(error)) if error.is_unanswered() => return Err(error.into()),
        walked => walked.unwrap_or_else(|error| Some(Outcome::from_error(&error, &walk.observer.mask()))),
    };
    let mut forecast = Forecast { to: desired.as_ref().map(|it| it.source.version.clone()), ..walk.forecast };
    if let Some(outcome) = ending {
        let absent = first_absent(cluster, &package).await?.filter(|_| !is_own_fault);
        conclude(&mut forecast, &outcome, absent.as_deref());
    }
    if forecast.action == Intent::Unchanged && is_edited {
        forecast.action = Intent::Configure;
    }
    if forecast.action == Intent::Uninstall {
        forecast.errors.extend(still_needed(cluster, &package).await?);
    }
    if is_paused && forecast.has_changes() {
        forecast.errors.push("the Package is paused, so the rollout would wait for it".into());
    }
    Ok(forecast)
}

/// For an add-on that takes the release of one which has left its file: a pin that says so.
async fn as_successor(table: &Table, package: &Package, proposal: Option<Proposal<'_>>) -> Result<Option<Pin>, Error> {
    let Some(Proposal { blobs, digest, cluster }) = proposal else { return Ok(None) };
    let Proposed { content, only, .. } = blobs.read(digest).await?;
    for old in Pin::all(table, &cluster.name).await? {
        let is_given = content.addons.get(&old.name).is_some_and(|listed| listed.clusters.matches(cluster));
        let is_dropped = package.set() == Some(&old.set) && only.as_ref().is_none_or(|it| it.contains(&old.name));
        let is_leaving = if is_dropped { !is_given && old.keeps() } else { old.hold == Hold::LeftOver };
        if is_leaving && old.name != package.name_any() && old.spec(table).await?.0.release() == package.spec.release()
        {
            return Ok(Some(Pin { predecessor: Some(old.name.clone()), hold: Hold::Wanted, ..old }));
        }
    }
    Ok(None)
}

/// The file cannot show that a Package outside the set depends on an add-on.
async fn still_needed(cluster: &Reader, package: &Package) -> Result<Vec<String>, ClusterError> {
    let all = cluster.list::<Package>(&package.namespace().unwrap_or_default()).await?;
    let staying =
        order::dependants(package, &all).into_iter().filter(|it| !it.is_deleted() && it.set() != package.set());
    Ok(staying
        .map(|it| format!("the Package {} needs it, so the rollout would wait for that to go", it.name_any()))
        .collect())
}

/// A dependency that is not installed yet.
async fn first_absent(cluster: &Reader, package: &Package) -> Result<Option<String>, ClusterError> {
    for needed in &package.spec.depends_on {
        let found = cluster.get::<Package>(&package.namespace().unwrap_or_default(), &needed.name).await?;
        if !found.is_some_and(|found| found.has_installed()) {
            return Ok(Some(needed.name.clone()));
        }
    }
    Ok(None)
}

/// For a step that would end with this outcome before it changes the release.
fn conclude(forecast: &mut Forecast, outcome: &Outcome, absent: Option<&str>) {
    use podless_sets::package::Reason::{ReleaseFailed, ValuesNotAvailable};
    let is_trouble = outcome.condition == Condition::Stalled || outcome.result().is_err();
    match absent.filter(|_| [ReleaseFailed, ValuesNotAvailable].contains(&outcome.reason)) {
        _ if !is_trouble => forecast.notes.extend(
            (outcome.condition != Condition::Ready && !outcome.detail.is_empty()).then(|| outcome.detail.clone()),
        ),
        // Its dependency may bring the Secret, or the object, that it lacks.
        Some(needed) => {
            forecast.action = if forecast.from.is_some() { Intent::Upgrade } else { Intent::Install };
            let ties = forecast.ties.get_or_insert_default();
            (ties.may_create_namespaces, ties.may_create_crds) = (true, true);
            forecast
                .notes
                .push(format!("its objects cannot be shown before {needed} is installed: {}", outcome.detail));
        }
        None => {
            let may_pass = MAY_PASS.contains(&outcome.reason) && outcome.reason != ValuesNotAvailable;
            forecast.action = if may_pass { Intent::Unknown } else { Intent::Stall };
            forecast.errors.push(format!("{}. {}", outcome.detail, outcome.remedy).trim_end().into());
        }
    }
}
