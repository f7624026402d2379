//! How a step can end, and the words for each ending.

use std::time::Duration;

use jiff::Timestamp;
use podless_core::{Condition, Failure, Next, Obstacle, STALLING_FAILURES};
use podless_release::{Cause, Verb, Wait};
use podless_sets::package::{AwaitedDependants, Package, Reason, SYSTEM_NAMESPACE, State};

use super::{
    failure::{awaited, during, for_wait},
    list::list,
};
use crate::observe::{Dependencies, Impaired, Unhealthy};

/// For this long an attempt looks once a second, since most hooks and CRDs take only a few.
const FIRST_LOOKS: Duration = Duration::from_secs(8);
/// Most workloads are ready within this time, and their dependants should follow closely.
const CLOSE_LOOKS: Duration = Duration::from_mins(2);
/// How long a deleted Package waits for its objects to go before it is stalled.
const DELETION_TIMEOUT: Duration = Duration::from_mins(5);
/// A dependant that has gone wakes the Package through the API server's cache. This is for when that lags.
const DEPENDANTS_DELAY: Duration = Duration::from_mins(5);
/// A scan notices most recoveries sooner, but not that an object which was deleted is back.
const DEGRADED_DELAY: Duration = Duration::from_mins(2);
const SETTLING_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// `None` leaves the state as it is.
    pub state: Option<State>,
    pub condition: Condition,
    pub reason: Reason,
    pub detail: String,
    pub obstacles: Vec<Obstacle>,
    pub remedy: &'static str,
    pub then: Then,
    /// The chart version that a rollback has left installed.
    pub restored: Option<String>,
    /// The cluster has refused an object, since a field that must be text is not.
    pub lacks_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Then {
    Next(Next),
    /// The step has failed. Retries back off from this delay.
    Backoff(Duration),
    /// The step has failed, and is retried after just this delay.
    Retry(Duration),
}

impl Outcome {
    pub fn new(state: Option<State>, condition: Condition, reason: Reason, detail: String) -> Self {
        let then = Then::Next(Next::Settled);
        Self {
            state,
            condition,
            reason,
            detail,
            obstacles: Vec::new(),
            remedy: "",
            then,
            restored: None,
            lacks_text: false,
        }
    }

    /// An error that may pass.
    pub fn failed(reason: Reason, detail: String) -> Self {
        Self { then: Then::Backoff(Duration::from_mins(1)), ..Self::new(None, Condition::Working, reason, detail) }
    }

    /// Nothing is wrong, but something else must happen first.
    pub fn waiting(state: Option<State>, reason: Reason, detail: String, next: Next) -> Self {
        Self { then: Then::Next(next), ..Self::new(state, Condition::Working, reason, detail) }
    }

    /// Trying again is unlikely to help.
    pub fn stalled(self, remedy: &'static str) -> Self {
        Self { condition: Condition::Stalled, remedy, ..self }
    }

    pub fn installed() -> Self {
        Self::new(Some(State::Installed), Condition::Ready, Reason::Succeeded, String::new())
    }

    pub fn uninstalled() -> Self {
        Self::waiting(None, Reason::Uninstalling, String::new(), Next::Gone)
    }

    pub fn misplaced() -> Self {
        let detail = format!("Packages namespaces must start with: {SYSTEM_NAMESPACE}");
        Self::waiting(Some(State::Unknown), Reason::InvalidSpec, detail, Next::Settled)
            .stalled("Delete it, and create it in the namespace eksa-packages-CLUSTER.")
    }

    pub fn unknown(state: &str) -> Self {
        Self::waiting(None, Reason::InvalidSpec, format!("Unknown state: {state}"), Next::Settled)
            .stalled("Remove status.state.")
    }

    pub fn locked(until: Timestamp) -> Self {
        let detail = "Waiting for another Helm operation on the release".into();
        Self::waiting(None, Reason::Progressing, detail, Next::At(until))
    }

    pub fn no_effect(package: &Package) -> Self {
        let detail = format!("release {} is not what this step has just made it", package.release_name());
        let remedy = "Stop whatever else changes the release. `helm history` shows its revisions.";
        Self { remedy, ..Self::failed(Reason::ReleaseFailed, detail) }
    }

    pub fn upgrade_failed() -> Self {
        let remedy = "`podless history` shows why. podless tries the upgrade again by itself.";
        Self { remedy, ..Self::failed(Reason::ReleaseFailed, "the upgrade failed".into()) }
    }

    pub fn rolled_back(self, detail: String, version: String) -> Self {
        let remedy = "The last good revision is running. Mend the change or take it back. `podless wake` tries it again as it is.";
        let stalled = Self::waiting(Some(State::Installing), Reason::RolledBack, detail, Next::Settled).stalled(remedy);
        Self { obstacles: self.obstacles, restored: Some(version), ..stalled }
    }

    pub fn by_hand(revision: u64) -> Self {
        let detail =
            format!("revision {revision} was made by hand, and podless has no record of whether it should stay");
        Self::waiting(None, Reason::ChangedByHand, detail, Next::Settled)
            .stalled("Run `podless wake` to upgrade to the spec again, or `podless pause` to keep the revision.")
    }

    /// The objects are not watched, so they are looked at like workloads.
    pub fn remaining(obstacles: Vec<Obstacle>, waited: Duration) -> Self {
        let detail = format!("Waiting for objects to be deleted: {}", list(&obstacles));
        let waiting =
            Self::waiting(None, Reason::Uninstalling, detail, Next::After(next_look(waited, DELETION_TIMEOUT)));
        if waited < DELETION_TIMEOUT {
            return Self { obstacles, ..waiting };
        }
        Self { reason: Reason::ObjectsRemain, obstacles, ..waiting }.stalled(
            "Run the controller that holds the finalizer, or remove the finalizer. To leave the objects, set deletionPolicy: Orphan.",
        )
    }

    pub fn lost(namespace: &str) -> Self {
        let detail = format!("namespace {namespace} went with the release's records, so objects outside it may remain");
        Self::failed(Reason::ObjectsRemain, detail).stalled(
            "Delete the objects whose annotation meta.helm.sh/release-name is the release's. Then set deletionPolicy: Orphan.",
        )
    }

    /// The attempt is saved. What it waits for is not watched, so it is looked at like workloads, but sooner.
    pub fn attempt_waits(wait: Wait, verb: Verb, release: &str, timeout: Duration) -> Self {
        let (look, awaited) = (next_look(wait.waited, timeout), awaited(&wait));
        if wait.cause == Cause::Hook && wait.waited >= timeout {
            let detail = format!("{awaited} has run for over {} s, and may still succeed", timeout.as_secs());
            let detail = during(verb, release, detail);
            let failed = Self::failed(Reason::HookFailed, detail).stalled(for_wait(&wait));
            return Self { obstacles: wait.obstacles, then: Then::Retry(look), ..failed };
        }
        let next = Next::After(if wait.waited < FIRST_LOOKS { Duration::from_secs(1) } else { look });
        Self {
            obstacles: wait.obstacles,
            ..Self::waiting(None, Reason::Progressing, format!("Waiting for {awaited}"), next)
        }
    }

    pub fn test_failed(self) -> Self {
        Self { state: Some(State::Installed), reason: Reason::TestFailed, ..self }
            .stalled("Read the test pod's log, and mend what it found; or take `test` out.")
    }

    pub fn not_pinned() -> Self {
        let detail = "spec.chart is honoured only for a spec that a rollout has given to this cluster".into();
        Self::waiting(None, Reason::NotPinned, detail, Next::Settled)
            .stalled("Undo the edit. Or put the add-on into a set's file with adopt: true, and apply that file.")
    }

    pub fn waiting_for(dependencies: &Dependencies) -> Self {
        let detail = format!("Waiting for dependencies: {}", dependencies.unmet.join(", "));
        let remedy = dependencies.is_incomplete.then_some("Create the missing Package, or take it out of dependsOn.");
        let waiting = Self::blocked(Reason::DependencyNotReady, detail, dependencies.obstacles.clone(), remedy);
        Self { state: Some(State::InstallingDependencies), ..waiting }
    }

    pub fn still_needed(by: Vec<Obstacle>, staying: bool) -> Self {
        let names: Vec<_> = by.iter().map(|dependant| dependant.object.name.as_str()).collect();
        let remedy = staying
            .then_some("Delete the Packages that need it or edit their dependsOn, or give it deletionPolicy: Orphan.");
        let blocked = Self::blocked(Reason::StillNeeded, AwaitedDependants(names).to_string(), by, remedy);
        if staying { blocked } else { Self { then: Then::Next(Next::After(DEPENDANTS_DELAY)), ..blocked } }
    }

    /// A wait with a remedy needs a person, so it counts as a failure. It stalls only after a few retries, which gives
    /// the rest of their `kubectl apply` or `kubectl delete` time to end it.
    fn blocked(reason: Reason, detail: String, obstacles: Vec<Obstacle>, remedy: Option<&'static str>) -> Self {
        match remedy {
            Some(remedy) => Self { obstacles, remedy, ..Self::failed(reason, detail) },
            None => Self { obstacles, ..Self::waiting(None, reason, detail, Next::Settled) },
        }
    }

    pub fn unhealthy(Unhealthy { workloads, waited, timeout, has_failed, .. }: Unhealthy) -> Self {
        let (state, look) = (Some(State::Installed), next_look(waited, timeout));
        if has_failed {
            let detail = format!("workloads did not become ready: {}", list(&workloads));
            let failed = Self::failed(Reason::HealthCheckFailed, detail);
            return Self { state, obstacles: workloads, then: Then::Retry(look), ..failed }.stalled(
                "Mend what the workload's message names, or raise the timeout if it is only slow. If a pod crashes, \
                     `kubectl logs POD -n NAMESPACE --previous` shows why.",
            );
        }
        // Without the counts, or the status would be written at each look.
        let names: Vec<_> = workloads.iter().map(|it| Obstacle { problem: String::new(), ..it.clone() }).collect();
        let detail = format!("Waiting for workloads: {}", list(&names));
        Self { obstacles: workloads, ..Self::waiting(state, Reason::WorkloadsNotReady, detail, Next::After(look)) }
    }

    /// A degraded Package's step has not failed, so it causes no backoff, and a new spec is acted on at once.
    pub fn impaired(Impaired { drift, mut failing, is_settling }: Impaired) -> Self {
        let (deleted, edited): (Vec<_>, Vec<_>) = drift.into_iter().partition(|drift| drift.is_deletion);
        let [deleted, edited] = [deleted, edited].map(|all| all.into_iter().map(|it| it.obstacle).collect::<Vec<_>>());
        failing.retain(|failing| deleted.iter().all(|deleted| deleted.object != failing.object));
        let remedy = match (deleted.is_empty(), failing.is_empty()) {
            (false, _) => "Run `podless wake --repair` to put back what was deleted.",
            (true, false) => {
                "Mend what the object's message names, and the Package recovers by itself. If a pod crashes, \
                 `kubectl logs POD -n NAMESPACE --previous` shows why."
            }
            (true, true) => "Undo the change, or run `podless wake --repair`.",
        };
        let (causes, installed) = ([deleted, failing].concat(), Self::installed());
        let then = if is_settling { Then::Next(Next::After(SETTLING_DELAY)) } else { installed.then };
        if !causes.is_empty() {
            let next = Next::After(if is_settling { SETTLING_DELAY } else { DEGRADED_DELAY });
            let degraded =
                Self::waiting(installed.state, Reason::Degraded, format!("Degraded: {}", list(&causes)), next);
            Self { obstacles: [causes, edited].concat(), ..degraded }.stalled(remedy)
        } else if edited.is_empty() {
            Self { then, ..installed }
        } else {
            let detail = format!("Drifted: {}", list(&edited));
            Self { reason: Reason::Drifted, detail, obstacles: edited, remedy, then, ..installed }
        }
    }

    /// Any error stalls once it has come often enough. `failures` are those before this step.
    pub fn condition_after(&self, failures: u32) -> Condition {
        if self.result().is_err() && failures >= STALLING_FAILURES - 1 { Condition::Stalled } else { self.condition }
    }

    /// Whether its detail deserves a Warning Event.
    pub fn is_warning(&self) -> bool {
        self.result().is_err()
            || matches!(
                self.reason,
                Reason::Drifted | Reason::Degraded | Reason::RolledBack | Reason::ChangedByHand | Reason::ObjectsRemain
            )
    }

    pub fn result(&self) -> Result<Next, Failure> {
        match self.then {
            Then::Next(next) => Ok(next),
            Then::Backoff(first) => Err(Failure::new(&self.detail).retry_in(first)),
            Then::Retry(delay) => Err(Failure::new(&self.detail).retry_every(delay)),
        }
    }
}

/// A stack does not watch workloads, so they are looked at: often at first, at the deadline, and rarely long after it.
fn next_look(waited: Duration, timeout: Duration) -> Duration {
    let between = |least, most| (waited / 4).clamp(Duration::from_secs(least), Duration::from_secs(most));
    match timeout.checked_sub(waited).filter(|left| !left.is_zero()) {
        Some(left) if waited < CLOSE_LOOKS => Duration::from_secs(2).min(left),
        Some(left) => between(2, 30).min(left),
        None => between(30, 300),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_grow_rarer_and_one_falls_on_the_deadline() {
        for (waited, expected) in [(0, 2), (119, 2), (120, 30), (200, 30), (299, 1), (300, 75), (86_400, 300)] {
            assert_eq!(next_look(Duration::from_secs(waited), Duration::from_mins(5)).as_secs(), expected, "{waited}");
        }
    }
}
