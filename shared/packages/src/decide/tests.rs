use jiff::Timestamp;
use podless_core::{ObjectRef, Obstacle};
use podless_sets::package::{DriftDetection, Reason};

use super::*;
use crate::{
    error::Conflict,
    observe::{Change, Dependencies, ReleaseState::*, Remains as Left, Unhealthy},
};

/// `so_far` lists the step's actions and its other facts. The answer is an action, or `stop` and the reason.
fn next(release: ReleaseState, so_far: &str) -> String {
    let (has, name) = (|word| so_far.contains(word), |action: &Action| format!("{action:?}"));
    let (mut package, mut dependencies) = (Package::default(), Dependencies::default());
    let mode = has("repair mode").then_some(DriftMode::Enabled);
    package.spec.drift_detection = Some(DriftDetection { mode, ..DriftDetection::default() });
    dependencies.unmet.extend(has("unmet dependency").then(|| "db".into()));
    let crds = Vec::from_iter(has("has crds").then(Change::default));

    let (failure, plan) = (Outcome::upgrade_failed(), Box::default);
    let mut done = vec![Action::Begin, Action::Install(plan()), Action::Upgrade(plan()), Action::Uninstall(plan())];
    done.extend([Action::MarkFailed, Action::RepairDrift(vec![]), Action::DeleteObjects(vec![])]);
    done.extend([Action::AwaitDependencies(vec![], failure.clone()), Action::RollBack(1, plan(), failure.clone())]);
    let kind = |action: &Action| name(action).split('(').next().unwrap().to_owned();
    let done = done.iter().filter(|action| so_far.contains(&kind(action))).map(discriminant).collect();
    let outcome = has("it failed").then_some(Outcome { reason: Reason::HookFailed, ..failure });
    match decide(
        &package,
        Observed { release, dependencies, crds, ..Observed::default() },
        &Progress { requested: has("wake"), done, outcome },
    ) {
        Decision::Act(action) => kind(&action),
        Decision::Stop(outcome) => format!("stop: {:?}", outcome.reason),
    }
}

#[test]
fn each_situation_has_one_decision() {
    let rolled_back = || RolledBack { cause: String::new(), version: String::new() };
    let unhealthy =
        |has_failed, rollback| ReleaseState::Unhealthy(Unhealthy { has_failed, rollback, ..<_>::default() });
    let obstacle = Obstacle { object: ObjectRef::new("Service", "ns", "web"), problem: String::new() };
    let drifted = |repair| Drifted(vec![Drift { obstacle: obstacle.clone(), repair }]);
    let remains = |objects, undeleted| {
        Remains(Left {
            objects: vec![obstacle.clone(); objects],
            undeleted: vec![<_>::default(); undeleted],
            ..Left::default()
        })
    };
    for (release, so_far, expected) in [
        // Installing and upgrading. The status is saved before Helm runs.
        (Absent, "", "Begin"),
        (Absent, "Begin", "Install"),
        (OutOfSync, "", "Begin"),
        (OutOfSync, "Begin", "Upgrade"),
        (OutOfSync, "Begin, has crds", "ApplyCrds"),
        (Obsolete(Vec::new()), "Begin", "RecordVersions"),
        (InSync, "", "stop: Succeeded"),
        (Untested, "", "Test"),
        (Untested, "it failed", "stop: HookFailed"),
        (Unconfirmed, "", "Confirm"),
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
        // Other people's releases, and other people's Helm calls.
        (Foreign(Conflict::NotAdoptable(String::new())), "", "stop: ReleaseRefused"),
        (Adoptable(Adoption::default()), "", "Adopt"),
        (Locked(Timestamp::MAX), "", "stop: Progressing"),
        (Interrupted, "", "MarkFailed"),
        (Strayed(Vec::new()), "", "RecordNamespaces"),
        (ByHand(2), "", "stop: ChangedByHand"),
        (ByHand(2), "wake, Begin", "Upgrade"),
        // With `strategy: rollback`, an upgrade that failed is tried again only on request.
        (Failed(Some(Box::default())), "Begin, Upgrade, it failed", "RollBack"),
        (Failed(Some(Box::default())), "", "RollBack"),
        (Failed(Some(Box::default())), "MarkFailed, Begin", "Upgrade"),
        (Failed(Some(Box::default())), "RollBack, it failed", "stop: HookFailed"),
        (rolled_back(), "", "stop: RolledBack"),
        (rolled_back(), "wake, Begin", "Upgrade"),
        // Health and drift.
        (unhealthy(false, None), "", "stop: WorkloadsNotReady"),
        (unhealthy(true, None), "", "stop: HealthCheckFailed"),
        (unhealthy(true, Some(Box::default())), "", "RollBack"),
        (drifted(Some(Object::default())), "", "stop: Drifted"),
        (drifted(Some(Object::default())), "repair mode", "RepairDrift"),
        (drifted(Some(Object::default())), "repair mode, RepairDrift", "stop: Drifted"),
        (drifted(None), "repair mode", "stop: Drifted"),
        // Deleting.
        (Unwanted, "", "Begin"),
        (Needed { by: Vec::new(), staying: true }, "Begin", "stop: StillNeeded"),
        (Unwanted, "Begin", "Uninstall"),
        (Unwanted, "Begin, Uninstall", "stop: ReleaseFailed"),
        (remains(1, 1), "Begin, Uninstall", "DeleteObjects"),
        (remains(1, 0), "Begin, Uninstall", "stop: Uninstalling"),
        (remains(0, 0), "Begin, Uninstall", "DeleteRecords"),
        (Lost(String::new()), "Begin", "stop: ObjectsRemain"),
        (Uninstalled, "Begin, Uninstall", "stop: Uninstalling"),
    ] {
        let case = format!("{release:?} after [{so_far}]");
        assert_eq!(next(release, so_far), expected, "{case}");
    }
}
