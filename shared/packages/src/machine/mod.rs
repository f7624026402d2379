//! The Package state machine: what to do in each state, and what each finding makes of the status.

use std::time::Duration;

use podless_core::{Failure, Next, Obstacle};

use crate::{
    api::{Package, PackageStatus, State},
    placement::SYSTEM_NAMESPACE,
    problem::{Problem, Reason, list},
    resolve::Resolved,
};

#[cfg(test)]
mod tests;

#[derive(Debug, PartialEq)]
pub enum Task {
    /// Nothing needs looking at.
    Conclude(Finding),
    CheckDependencies,
    Install,
    Compare,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Misplaced,
    New,
    UpdateBegun,
    Waiting(Wait),
    DependenciesReady,
    Installed,
    InstallFailed(Problem),
    /// An upgrade failed, and the release is back at this version.
    RolledBack(Problem, String),
    SourceChanged,
    ReleaseDiffers,
    Unchanged {
        drift: Vec<Obstacle>,
        /// For a release that no watch can see: when to look at it again.
        again: Option<Duration>,
    },
    Deleted,
    Uninstalled,
    Unrecognised,
    /// Leaves the state as it is.
    Failed(Problem),
}

/// Nothing is wrong, but something else must happen first.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: Reason,
    pub detail: String,
    pub obstacles: Vec<Obstacle>,
    pub next: Next,
}

/// What to do for a Package that is not being deleted and resolves.
pub fn task(package: &Package, resolved: &Resolved) -> Task {
    let stored = package.status.as_ref().map(|status| &status.source);
    let moved_on = stored != Some(&resolved.source());
    let acted_on = package.status.as_ref().and_then(|status| status.spec.as_ref());
    let needs_others = acted_on.map_or(&[][..], |spec| &spec.depends_on) != package.spec.depends_on;
    match package.state() {
        None | Some(State::Initializing) => Task::Conclude(Finding::New),
        Some(State::Updating) => Task::Conclude(Finding::UpdateBegun),
        Some(State::InstallingDependencies) => Task::CheckDependencies,
        // The dependencies that were checked are another version's.
        Some(State::Installing) if moved_on && !resolved.version.dependencies.is_empty() => {
            Task::Conclude(Finding::SourceChanged)
        }
        Some(State::Installed) if moved_on => Task::Conclude(Finding::SourceChanged),
        Some(State::Installing | State::Installed) if needs_others => Task::Conclude(Finding::ReleaseDiffers),
        Some(State::Installing) => Task::Install,
        Some(State::Installed) => Task::Compare,
        Some(State::Uninstalling | State::Unknown | State::Other(_)) => Task::Conclude(Finding::Unrecognised),
    }
}

/// The status to save, and what follows. `notice` is the detail of a Package with nothing else to say.
pub fn advance(
    package: &Package,
    resolved: Option<&Resolved>,
    notice: &str,
    finding: Finding,
) -> (PackageStatus, Result<Next, Failure>) {
    let mut status = package.status.clone().unwrap_or_default();
    if let Some(resolved) = resolved {
        status.target_version.clone_from(&resolved.target);
        if finding.stores_source() {
            status.source = resolved.source();
        }
    }
    if finding.takes_snapshot() {
        status.spec = Some(package.spec.clone());
    }
    match &finding {
        Finding::Installed => status.current_version.clone_from(&status.source.version),
        Finding::RolledBack(_, version) => status.current_version.clone_from(version),
        _ => {}
    }

    // An old error goes as soon as a step succeeds.
    let kept = if status.detail == notice { notice } else { "" };
    let fail = |state, problem: Problem| {
        let failure = problem.failure();
        (state, failure.to_string(), Err(failure))
    };
    let (state, detail, result) = match finding {
        Finding::Misplaced => (
            Some(State::Unknown),
            format!("Packages namespaces must start with: {SYSTEM_NAMESPACE}"),
            Ok(Next::Settled),
        ),
        Finding::New | Finding::UpdateBegun => (Some(State::InstallingDependencies), kept.into(), Ok(Next::Now)),
        Finding::Waiting(wait) => (None, wait.detail, Ok(wait.next)),
        Finding::DependenciesReady => (Some(State::Installing), String::new(), Ok(Next::Now)),
        Finding::Installed => (Some(State::Installed), notice.into(), Ok(Next::Now)),
        Finding::SourceChanged | Finding::ReleaseDiffers => (Some(State::Updating), kept.into(), Ok(Next::Now)),
        Finding::Unchanged { drift, again } => {
            let detail = if drift.is_empty() { notice.into() } else { format!("Drifted: {}", list(&drift)) };
            (None, detail, Ok(again.map_or(Next::Settled, Next::After)))
        }
        Finding::Deleted => (Some(State::Uninstalling), String::new(), Ok(Next::Now)),
        Finding::Uninstalled => (None, String::new(), Ok(Next::Settled)),
        Finding::Unrecognised => {
            (None, format!("Unknown state: {}", package.state().map_or("", State::as_str)), Ok(Next::Settled))
        }
        Finding::InstallFailed(problem) | Finding::Failed(problem) => fail(None, problem),
        Finding::RolledBack(problem, _) => fail(Some(State::Installing), problem),
    };
    status.state = state.or(status.state);
    status.detail = detail;
    (status, result)
}

impl Finding {
    fn stores_source(&self) -> bool {
        matches!(
            self,
            Self::New
                | Self::DependenciesReady
                | Self::Installed
                | Self::InstallFailed(_)
                | Self::RolledBack(..)
                | Self::SourceChanged
        )
    }

    fn takes_snapshot(&self) -> bool {
        matches!(self, Self::New | Self::Installed | Self::ReleaseDiffers | Self::Unrecognised)
    }
}
