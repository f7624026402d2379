//! Chooses what a step does next, from facts alone. The table in `tests.rs` is the specification.

use std::mem::{Discriminant, discriminant};

use podless_core::Obstacle;
use podless_helm::manifest::Object;
use podless_sets::package::{DriftMode, Package};

use crate::{
    observe::{Adoption, Change, Depth, Drift, Observed, RecordEdit, ReleaseState, Rendering, Rollback},
    status::Outcome,
};

mod managers;
mod safeguards;
#[cfg(test)]
mod tests;

pub use safeguards::Corrections;
use safeguards::{plan, plan_crds};

#[derive(Debug)]
pub enum Decision {
    Act(Action),
    Stop(Outcome),
}

#[derive(Debug)]
pub enum Action {
    Adopt(Adoption),
    /// Marks the revision that a dead Helm call left pending as failed.
    MarkFailed,
    /// These two put stored manifests right.
    RecordNamespaces(Vec<RecordEdit>),
    RecordVersions(Vec<RecordEdit>),
    /// Creates these Packages, and saves the waiting state, so that a change to a dependency wakes this Package.
    AwaitDependencies(Vec<Package>, Outcome),
    /// Saves the state in which Helm is called. The order of deletion goes by it.
    Begin,
    /// Applies these, and warns of those that stay as they are.
    ApplyCrds(Vec<Change>, Vec<Obstacle>),
    Install(Box<Corrections>),
    Upgrade(Box<Corrections>),
    /// To this revision, for this cause.
    RollBack(u64, Box<Corrections>, Outcome),
    Test,
    /// Notes in the records that the newest revision is good, and is the only one deployed.
    Confirm,
    RepairDrift(Vec<Drift>),
    Uninstall(Box<Corrections>),
    /// Deletes what an uninstall has left, by UID.
    DeleteObjects(Vec<(Object, String)>),
    DeleteRecords,
}

/// What the step has done so far.
#[derive(Default)]
pub struct Progress {
    /// A person asked for the step, as with `podless wake`.
    pub requested: bool,
    pub done: Vec<Discriminant<Action>>,
    /// Set by an action that failed, or must be waited for.
    pub outcome: Option<Outcome>,
}

impl Progress {
    fn has_done(&self, action: &Action) -> bool {
        self.done.contains(&discriminant(action))
    }

    fn has_applied(&self) -> bool {
        self.has_done(&Action::Install(Box::default())) || self.has_done(&Action::Upgrade(Box::default()))
    }

    /// How far the next observation must look.
    pub fn depth(&self) -> Depth {
        if !self.has_done(&Action::Begin) || self.has_applied() || self.outcome.is_some() {
            Depth::Release
        } else if self.has_done(&Action::ApplyCrds(Vec::new(), Vec::new())) {
            Depth::Preview
        } else {
            Depth::Crds
        }
    }
}

/// Each kind of action runs at most once in a step, so every step ends.
pub fn decide(package: &Package, observed: Observed, progress: &Progress) -> Decision {
    use Action as A;
    use Decision::{Act, Stop};
    use ReleaseState as R;
    let Observed { release, dependencies, crds, preview, rendering } = observed;
    let once = |action, otherwise| if progress.has_done(&action) { Stop(otherwise) } else { Act(action) };
    let act = |action| once(action, Outcome::no_effect(package));
    let call_helm = |action: fn(Box<Corrections>) -> Action, preview, rendering| match plan(&preview, rendering) {
        _ if !progress.has_done(&A::Begin) => Act(A::Begin),
        Ok(plan) => act(action(plan.into())),
        Err(conflict) => Stop(Outcome::foreign(package, conflict)),
    };
    let undo = |Rollback(revision, preview), cause: Outcome| match plan(&preview, Rendering::default()) {
        Ok(plan) => once(A::RollBack(revision, plan.into(), cause.clone()), cause),
        Err(conflict) => Stop(Outcome::foreign(package, conflict)),
    };
    // A call that was killed says nothing about the upgrade, and a person may have removed the cause of a failure.
    let retries = (progress.requested || progress.has_done(&A::MarkFailed)) && !progress.has_applied();
    let repairs = package.spec.drift_detection.as_ref().is_some_and(|it| it.mode == Some(DriftMode::Enabled));

    match (release, progress.outcome.clone()) {
        (R::Failed(Some(rollback)), failure) if !retries => {
            undo(*rollback, failure.unwrap_or_else(Outcome::upgrade_failed))
        }
        (_, Some(outcome)) => Stop(outcome),
        (R::RolledBack { cause, version }, _) if !retries => {
            Stop(Outcome::upgrade_failed().rolled_back(cause, version))
        }
        (R::ByHand(revision), _) if !progress.requested => Stop(Outcome::by_hand(revision)),

        (R::Foreign(conflict), _) => Stop(Outcome::foreign(package, conflict)),
        (R::Adoptable(adoption), _) => act(A::Adopt(adoption)),
        (R::Locked(until), _) => Stop(Outcome::locked(until)),
        (R::Interrupted, _) => act(A::MarkFailed),
        (R::Strayed(edits), _) => act(A::RecordNamespaces(edits)),
        (R::Obsolete(edits), _) => act(A::RecordVersions(edits)),

        _ if !dependencies.unmet.is_empty() => {
            let waiting = Outcome::waiting_for(&dependencies);
            once(A::AwaitDependencies(dependencies.create, waiting.clone()), waiting)
        }
        _ if !crds.is_empty() => {
            let (changes, kept) = plan_crds(&preview, crds);
            act(A::ApplyCrds(changes, kept))
        }
        (R::Absent, _) => call_helm(A::Install, preview, rendering),
        (R::OutOfSync | R::Failed(_) | R::RolledBack { .. } | R::ByHand(_), _) => {
            call_helm(A::Upgrade, preview, rendering)
        }

        (R::Unhealthy(mut unhealthy), _) => match unhealthy.rollback.take() {
            Some(rollback) => undo(*rollback, Outcome::unhealthy(unhealthy)),
            None => Stop(Outcome::unhealthy(unhealthy)),
        },
        (R::Untested, _) => act(A::Test),
        (R::Unconfirmed, _) => act(A::Confirm),
        (R::Drifted(drift), _) if repairs && drift.iter().any(|drift| drift.repair.is_some()) => {
            once(A::RepairDrift(drift.clone()), Outcome::drifted(drift))
        }
        (R::Drifted(drift), _) => Stop(Outcome::drifted(drift)),
        (R::InSync, _) => Stop(Outcome::installed()),

        (R::Needed { by, staying }, _) => Stop(Outcome::still_needed(by, staying)),
        (R::Unwanted, _) => call_helm(A::Uninstall, preview, rendering),
        (R::Remains(remains), _) if remains.objects.is_empty() => act(A::DeleteRecords),
        (R::Remains(remains), _) if remains.undeleted.is_empty() => {
            Stop(Outcome::remaining(remains.objects, remains.waited))
        }
        (R::Remains(remains), _) => {
            once(A::DeleteObjects(remains.undeleted), Outcome::remaining(remains.objects, remains.waited))
        }
        (R::Lost(namespace), _) => Stop(Outcome::lost(&namespace)),
        (R::Uninstalled, _) => Stop(Outcome::uninstalled()),
    }
}
