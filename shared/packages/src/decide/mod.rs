//! Chooses what a step does next, from facts alone. The table in `tests.rs` is the specification.

use podless_helm::records::Labels;
use podless_release::{Attempt, ObjectOperation, Verb};
use podless_sets::package::Package;

use crate::{
    observe::{Adoption, Depth, Drift, NamespaceMarks, Observed, Planned, RecordEdit, ReleaseState},
    status::Outcome,
};

#[cfg(test)]
mod tests;

#[derive(Debug)]
pub enum Decision {
    Act(Action),
    Stop(Outcome),
}

#[derive(Debug)]
pub enum Action {
    Adopt(Adoption),
    /// Writes into the original controller's records where its objects are.
    RecordNamespaces(Vec<RecordEdit>),
    /// Ends an attempt that the Package no longer asks for.
    Abandon(Box<Attempt>),
    /// Creates these Packages, and saves the waiting state, so that a change to a dependency wakes this Package.
    AwaitDependencies(Vec<Package>, Outcome),
    /// Saves the state in which the release is changed. The order of deletion goes by it.
    Begin,
    MarkNamespace(NamespaceMarks),
    ApplyCrds(Vec<ObjectOperation>),
    /// Begins or resumes an attempt. A rollback that begins has the failure that is its cause.
    Run(Box<Planned>, Option<Outcome>),
    /// Notes in the records that the newest revision is good, and is the only one deployed.
    Confirm,
    RepairDrift(Vec<Drift>),
    /// Deletes what is left of a release that is uninstalled already, and then its records.
    Remove(Vec<ObjectOperation>),
    /// Adds these labels to the newest record.
    Relabel(Labels),
    /// Deletes the objects that the newest revision has dropped.
    DeleteDropped(Vec<ObjectOperation>),
    /// Takes podless's labels off the records, and leaves the release as it is.
    LetGo,
}

/// What an action is, without its details.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Adopt,
    RecordNamespaces,
    Abandon,
    AwaitDependencies,
    Begin,
    MarkNamespace,
    ApplyCrds,
    Run(Verb),
    Confirm,
    RepairDrift,
    Remove,
    Relabel,
    DeleteDropped,
    LetGo,
}

impl Action {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Adopt(_) => Kind::Adopt,
            Self::RecordNamespaces(_) => Kind::RecordNamespaces,
            Self::Abandon(_) => Kind::Abandon,
            Self::AwaitDependencies(..) => Kind::AwaitDependencies,
            Self::Begin => Kind::Begin,
            Self::MarkNamespace(_) => Kind::MarkNamespace,
            Self::ApplyCrds(_) => Kind::ApplyCrds,
            Self::Run(planned, _) => Kind::Run(planned.verb()),
            Self::Confirm => Kind::Confirm,
            Self::RepairDrift(_) => Kind::RepairDrift,
            Self::Remove(_) => Kind::Remove,
            Self::Relabel(_) => Kind::Relabel,
            Self::DeleteDropped(_) => Kind::DeleteDropped,
            Self::LetGo => Kind::LetGo,
        }
    }
}

/// What the step has done so far.
#[derive(Default)]
pub struct Progress {
    /// A person asked for the step, as with `podless wake`.
    pub requested: bool,
    /// That request was `podless wake --repair`.
    pub must_repair: bool,
    pub done: Vec<Kind>,
    /// Set by an action that failed, or must be waited for.
    pub outcome: Option<Outcome>,
}

impl Progress {
    fn has_applied(&self) -> bool {
        self.done.iter().any(|kind| matches!(kind, Kind::Run(Verb::Install | Verb::Upgrade)))
    }

    /// How far the next observation must look.
    pub fn depth(&self) -> Depth {
        if !self.done.contains(&Kind::Begin) || self.has_applied() || self.outcome.is_some() {
            Depth::Release
        } else if self.done.contains(&Kind::ApplyCrds) {
            Depth::Plan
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
    let Observed { release, dependencies, namespace, crds, next } = observed;
    let once =
        |action: Action, otherwise| if progress.done.contains(&action.kind()) { Stop(otherwise) } else { Act(action) };
    let act = |action| once(action, Outcome::no_effect(package));
    let undo = |rollback, cause: Outcome| once(A::Run(rollback, Some(cause.clone())), cause);
    // A person may have removed the cause of a failure.
    let retries = progress.requested && !progress.has_applied();
    let repairs = progress.must_repair || package.repairs_drift();

    match (release, progress.outcome.clone()) {
        (R::Failed(Some(rollback)), failure) if !retries => {
            undo(rollback, failure.unwrap_or_else(Outcome::upgrade_failed))
        }
        (_, Some(outcome)) => Stop(outcome),
        (R::RolledBack { cause, version }, _) if !retries => {
            Stop(Outcome::upgrade_failed().rolled_back(cause, version))
        }
        (R::ByHand(revision), _) if !progress.requested => Stop(Outcome::by_hand(revision)),

        (R::Foreign(conflict), _) => Stop(Outcome::foreign(package, conflict)),
        (R::Adoptable(adoption), _) => act(A::Adopt(adoption)),
        (R::Locked(until), _) => Stop(Outcome::locked(until)),
        (R::Unfinished(planned), _) => act(A::Run(planned, None)),
        (R::Outdated(attempt), _) => act(A::Abandon(attempt)),
        (R::Strayed(edits), _) => act(A::RecordNamespaces(edits)),
        (R::Renamed(labels), _) => act(A::Relabel(labels)),
        (R::Dropping(operations), _) => act(A::DeleteDropped(operations)),

        _ if !dependencies.unmet.is_empty() => {
            let waiting = Outcome::waiting_for(&dependencies);
            once(A::AwaitDependencies(dependencies.create, waiting.clone()), waiting)
        }
        _ if let Some(marks) = namespace.filter(|_| !progress.done.contains(&Kind::MarkNamespace)) => {
            Act(A::MarkNamespace(marks))
        }
        _ if !crds.is_empty() => act(A::ApplyCrds(crds)),
        (R::Absent | R::OutOfSync | R::Failed(_) | R::RolledBack { .. } | R::ByHand(_) | R::Unwanted, _) => {
            act(next.map_or(A::Begin, |planned| A::Run(planned, None)))
        }

        (R::Unhealthy(mut unhealthy), _) => match unhealthy.rollback.take() {
            Some(rollback) => undo(rollback, Outcome::unhealthy(unhealthy)),
            None => Stop(Outcome::unhealthy(unhealthy)),
        },
        (R::Untested(planned), _) => act(A::Run(planned, None)),
        (R::Unconfirmed, _) => act(A::Confirm),
        (R::Impaired(impaired), _) if repairs && impaired.drift.iter().any(|drift| drift.repair.is_some()) => {
            once(A::RepairDrift(impaired.drift.clone()), Outcome::impaired(impaired))
        }
        (R::Impaired(impaired), _) => Stop(Outcome::impaired(impaired)),
        (R::InSync, _) => Stop(Outcome::installed()),

        (R::Needed { by, staying }, _) => Stop(Outcome::still_needed(by, staying)),
        (R::Remains(operations), _) => act(A::Remove(operations)),
        (R::Returned, _) => act(A::LetGo),
        (R::Lost(namespace), _) => Stop(Outcome::lost(&namespace)),
        (R::Uninstalled, _) => Stop(Outcome::uninstalled()),
    }
}
