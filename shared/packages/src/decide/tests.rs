use jiff::Timestamp;
use podless_core::{ObjectRef, Obstacle};
use podless_helm::object::Object;
use podless_release::Plan;
use podless_sets::package::{DriftDetection, DriftMode, Reason};

use super::*;
use crate::{
    error::Conflict,
    observe::{Dependencies, Impaired, ReleaseState::*, Unhealthy},
};

fn planned(verb: Verb) -> Box<Planned> {
    let plan = Plan { attempt: Attempt::new(verb, <_>::default()), operations: Vec::new(), refusals: Vec::new() };
    Planned { plan, options: <_>::default() }.into()
}

fn name(kind: Kind) -> String {
    match kind {
        Kind::Run(verb) => format!("{verb:?}"),
        other => format!("{other:?}"),
    }
}

/// `so_far` lists the step's actions and its other facts. The answer is an action, or `stop` and the reason.
fn next(release: ReleaseState, so_far: &str) -> String {
    let has = |word: &str| so_far.contains(word);
    let (mut package, mut dependencies) = (Package::default(), Dependencies::default());
    let mode = has("repair mode").then_some(DriftMode::Enabled);
    package.spec.drift_detection = Some(DriftDetection { mode, ..DriftDetection::default() });
    dependencies.unmet.extend(has("unmet dependency").then(|| "db".into()));
    let crds = Vec::from_iter(has("has crds").then_some(ObjectOperation::AwaitDeletion));

    let kinds = [Verb::Install, Verb::Upgrade, Verb::Rollback, Verb::Uninstall].map(Kind::Run).into_iter();
    let kinds = kinds.chain([
        Kind::Begin,
        Kind::Abandon,
        Kind::RepairDrift,
        Kind::Remove,
        Kind::AwaitDependencies,
        Kind::MarkNamespace,
    ]);
    let outcome = has("it failed").then_some(Outcome { reason: Reason::HookFailed, ..Outcome::upgrade_failed() });
    let progress = Progress {
        requested: has("wake"),
        must_repair: has("--repair"),
        done: kinds.filter(|kind| has(&name(*kind))).collect(),
        outcome,
    };
    let verb = match release {
        Absent => Verb::Install,
        Unwanted => Verb::Uninstall,
        _ => Verb::Upgrade,
    };
    let next = (progress.depth() != Depth::Release).then(|| planned(verb));
    let namespace = has("lacks labels").then(<_>::default);
    match decide(&package, Observed { release, dependencies, namespace, crds, next }, &progress) {
        Decision::Act(action) => name(action.kind()),
        Decision::Stop(outcome) => format!("stop: {:?}", outcome.reason),
    }
}

#[test]
fn each_situation_has_one_decision() {
    let rolled_back = || RolledBack { cause: String::new(), version: String::new() };
    let unhealthy =
        |has_failed, rollback| ReleaseState::Unhealthy(Unhealthy { has_failed, rollback, ..<_>::default() });
    let obstacle = Obstacle { object: ObjectRef::new("Service", "ns", "web"), problem: String::new() };
    let impaired = |drift, failing| ReleaseState::Impaired(Impaired { drift, failing, is_settling: false });
    let drift =
        |repair, is_deletion| vec![Drift { obstacle: obstacle.clone(), repair, is_deletion, has_other_pods: false }];
    let drifted = |repair| impaired(drift(repair, false), Vec::new());
    let deleted = || impaired(drift(Some(Object::default()), true), Vec::new());
    let (rollback, outdated) =
        (|| Some(planned(Verb::Rollback)), || Outdated(planned(Verb::Upgrade).plan.attempt.into()));
    for (release, so_far, expected) in [
        // Installing and upgrading. The status is saved before the first write.
        (Absent, "", "Begin"),
        (Absent, "Begin", "Install"),
        (OutOfSync, "", "Begin"),
        (OutOfSync, "Begin", "Upgrade"),
        (OutOfSync, "Begin, has crds", "ApplyCrds"),
        (InSync, "", "stop: Succeeded"),
        (Untested(planned(Verb::Test)), "", "Test"),
        (Untested(planned(Verb::Test)), "it failed", "stop: HookFailed"),
        (Unconfirmed, "", "Confirm"),
        // The namespace gets its labels before any object, and only for a release that is ours.
        (Absent, "Begin, lacks labels, has crds", "MarkNamespace"),
        (Absent, "Begin, lacks labels, MarkNamespace", "Install"),
        (InSync, "lacks labels", "MarkNamespace"),
        (Foreign(Conflict::NotAdoptable(String::new())), "lacks labels", "stop: ReleaseRefused"),
        // Dependencies come first, and are looked at again once the wait is saved.
        (Absent, "unmet dependency", "AwaitDependencies"),
        (Absent, "unmet dependency, AwaitDependencies", "stop: DependencyNotReady"),
        (Absent, "AwaitDependencies", "Begin"),
        (InSync, "unmet dependency", "AwaitDependencies"),
        // Nothing is tried twice in one step.
        (Absent, "Begin, Install, it failed", "stop: HookFailed"),
        (OutOfSync, "Begin, Upgrade", "stop: ReleaseFailed"),
        (Failed(None), "Begin, Upgrade, it failed", "stop: HookFailed"),
        (Failed(None), "Begin", "Upgrade"),
        // An attempt that has begun goes on, whatever its dependencies do, unless the Package asks for another.
        (Unfinished(planned(Verb::Upgrade)), "unmet dependency", "Upgrade"),
        (Unfinished(planned(Verb::Rollback)), "", "Rollback"),
        (Unfinished(planned(Verb::Upgrade)), "Upgrade, it failed", "stop: HookFailed"),
        (outdated(), "", "Abandon"),
        (Failed(None), "Abandon", "Begin"),
        // Other people's releases, and other people's Helm calls.
        (Foreign(Conflict::NotAdoptable(String::new())), "", "stop: ReleaseRefused"),
        (Adoptable(Adoption::default()), "", "Adopt"),
        (Locked(Timestamp::MAX), "", "stop: Progressing"),
        (Strayed(Vec::new()), "", "RecordNamespaces"),
        (ByHand(2), "", "stop: ChangedByHand"),
        (ByHand(2), "wake, Begin", "Upgrade"),
        // With `strategy: rollback`, an upgrade that failed is tried again only on request.
        (Failed(rollback()), "Begin, Upgrade, it failed", "Rollback"),
        (Failed(rollback()), "", "Rollback"),
        (Failed(rollback()), "wake, Begin", "Upgrade"),
        (Failed(rollback()), "Rollback, it failed", "stop: HookFailed"),
        (rolled_back(), "", "stop: RolledBack"),
        (rolled_back(), "wake, Begin", "Upgrade"),
        // Health and drift.
        (unhealthy(false, None), "", "stop: WorkloadsNotReady"),
        (unhealthy(true, None), "", "stop: HealthCheckFailed"),
        (unhealthy(true, rollback()), "", "Rollback"),
        (drifted(Some(Object::default())), "", "stop: Drifted"),
        (drifted(Some(Object::default())), "repair mode", "RepairDrift"),
        (drifted(Some(Object::default())), "repair mode, RepairDrift", "stop: Drifted"),
        (drifted(None), "repair mode", "stop: Drifted"),
        (drifted(Some(Object::default())), "wake --repair", "RepairDrift"),
        (deleted(), "", "stop: Degraded"),
        (deleted(), "repair mode", "RepairDrift"),
        (impaired(drift(None, false), vec![obstacle.clone()]), "", "stop: Degraded"),
        (impaired(Vec::new(), Vec::new()), "", "stop: Succeeded"),
        // Deleting.
        (Unwanted, "", "Begin"),
        (Needed { by: Vec::new(), staying: true }, "Begin", "stop: StillNeeded"),
        (Unwanted, "Begin", "Uninstall"),
        (Unwanted, "Begin, Uninstall", "stop: ReleaseFailed"),
        (Unfinished(planned(Verb::Uninstall)), "Begin", "Uninstall"),
        (Remains(Vec::new()), "Begin", "Remove"),
        (Remains(Vec::new()), "Begin, Remove", "stop: ReleaseFailed"),
        (Lost(String::new()), "Begin", "stop: ObjectsRemain"),
        (Uninstalled, "Begin, Uninstall", "stop: Uninstalling"),
    ] {
        let case = format!("{release:?} after [{so_far}]");
        assert_eq!(next(release, so_far), expected, "{case}");
    }
}
