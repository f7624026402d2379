//! What follows a failure: finding its cause, rolling back, and keeping the history short.

use super::Installer;
use crate::{
    error::Error,
    machine::Finding,
    mask::Mask,
    objects::health,
    problem::{Problem, Reason, list},
    release::{History, Revision},
};

const HOOK_REMEDY: &str =
    "Make the hook able to finish, or raise spec.timeout; on a cluster without nodes, set spec.disableHooks.";
const ROLLBACK_REMEDY: &str = "The last good revision is running; mend the upgrade, or put the spec back.";

impl Installer<'_> {
    /// Only this key's steps call Helm for this release, and they never overlap, so an unfinished call is dead.
    pub(super) async fn close_dead_call(&self, history: &History) -> Result<(), Error> {
        let Some(newest) = history.newest().filter(|newest| newest.is_unfinished()) else { return Ok(()) };
        newest.mark_failed(self.cluster, "Interrupted").await.map_err(|source| self.release_error(source))
    }

    /// After an install or an upgrade that failed with `error`.
    pub(super) async fn recover(&self, error: &Error, before: &History, after: History, mask: &Mask) -> Finding {
        let number = |history: &History| history.newest().map(Revision::number);
        let attempt = after.newest().filter(|_| number(&after) != number(before));
        let problem = self.diagnose(error, attempt, mask).await;
        let is_broken = after.newest().is_some_and(|newest| !newest.is_deployed()) && !before.is_absent();
        if let Some(good) = after.last_good().filter(|_| is_broken && self.package.rolls_back()) {
            return self.roll_back(&after, good, problem, mask).await;
        }
        self.tidy(&after).await;
        Finding::InstallFailed(problem)
    }

    /// Adds to Helm's error the hook that it stopped at, if it did, and why that got no further.
    pub(super) async fn diagnose(&self, error: &Error, attempt: Option<&Revision>, mask: &Mask) -> Problem {
        let problem = Problem::from(error);
        let stuck = async {
            let content = attempt?.content(self.cluster).await.ok()?;
            let hooks = self.objects(&content.stuck_hook?, &content.namespace, health::is_workload).await.ok()?;
            let unhealthy = health::unhealthy(self.cluster, &hooks).await.ok()?;
            Some(unhealthy.first()?.explained(self.cluster, mask).await)
        };
        let Some(hook) = stuck.await else { return problem };
        let obstacles = vec![hook];
        let detail = format!("{}; hook {}", problem.detail, list(&obstacles));
        Problem { reason: Reason::HookFailed, detail, lasting: true, obstacles, remedy: HOOK_REMEDY, ..problem }
    }

    /// `problem` is why.
    pub(super) async fn roll_back(&self, history: &History, good: &Revision, problem: Problem, mask: &Mask) -> Finding {
        let restored = self.restore(history, good, mask).await;
        self.tidy(history).await;
        match restored {
            Ok(version) => {
                let detail =
                    format!("{}; rolled back to revision {}, with version {version}", problem.detail, good.number());
                let remedy = if problem.remedy.is_empty() { ROLLBACK_REMEDY } else { problem.remedy };
                Finding::RolledBack(
                    Problem { reason: Reason::RolledBack, detail, lasting: true, remedy, ..problem },
                    version,
                )
            }
            Err(error) => Finding::InstallFailed(Problem {
                detail: format!("{}; then {}", problem.detail, error.detail()),
                ..problem
            }),
        }
    }

    /// Returns the chart's version.
    async fn restore(&self, history: &History, good: &Revision, mask: &Mask) -> Result<String, Error> {
        let version = self.content(good).await?.chart.version;
        self.close_dead_call(history).await?;
        let rolled = self.helm(history, self.helm_timeout()?).roll_back(good.number()).await;
        rolled.map_err(|source| self.helm_error("rolling back", source, mask))?;
        let after = self.reread(history).await?;
        if let Some(copy) = after.newest() {
            copy.mark_restored(self.cluster, good).await?;
        }
        // Helm saw nothing wrong with an upgrade that only its workloads failed.
        let unhealthy =
            history.newest().filter(|newest| newest.is_deployed()).and_then(|newest| after.revision(newest.number()));
        if let Some(unhealthy) = unhealthy {
            unhealthy
                .mark_failed(self.cluster, "Its workloads did not become ready")
                .await
                .map_err(|source| self.release_error(source))?;
        }
        Ok(version)
    }

    /// What it cannot do, the next attempt does.
    async fn tidy(&self, history: &History) {
        let tidied = async {
            self.close_dead_call(&self.reread(history).await?).await?;
            self.reread(history).await?.drop_repeats(self.cluster).await?;
            Ok::<_, Error>(self.reread(history).await?.trim(self.cluster).await?)
        };
        if let Err(error) = tidied.await {
            tracing::warn!(error = error.detail(), "failed revisions not tidied");
        }
    }
}
