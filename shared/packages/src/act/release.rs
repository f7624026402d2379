//! The actions that run Helm.

use std::sync::Arc;

use podless_helm::{
    command::{Apply, Call},
    manifest,
    records::{Mark, Revision},
};

use super::{Actor, prepare::replaced};
use crate::{decide::Corrections, error::Error, status::Outcome};

impl Actor<'_, '_> {
    pub(super) async fn install_or_upgrade(
        &mut self,
        is_install: bool,
        plan: &Corrections,
    ) -> Result<Option<Outcome>, Error> {
        let (package, Some(desired)) = (self.observer.package, self.observer.desired) else { return Ok(None) };
        let (chart, anywhere) = (self.observer.chart(desired).await?, self.anywhere().await?);
        let history = self.observer.cache.history.clone();
        if desired.create_namespace && history.newest().is_none() {
            self.create_namespace(&plan.rendering.objects).await?;
        }
        self.prepare(plan, history.base().filter(|_| !is_install)).await?;
        self.observer.cache.history.make_room(self.cluster).await?;

        let marks = [
            (Mark::Install, is_install),
            (Mark::Unproven, package.spec.wait),
            (Mark::SecretValues, self.observer.has_secrets()),
        ];
        let marks = marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark));
        let edited = (plan.rendering.is_edited || !plan.replacements.is_empty()).then(|| {
            let objects = plan.rendering.objects.iter();
            let objects: Vec<_> =
                objects.filter_map(|body| replaced(body, &plan.replacements, &history.namespace)).collect();
            manifest::for_post_renderer(objects)
        });
        let call = Call::Apply(Apply {
            is_install,
            replace: history.newest().is_some(),
            archive: &chart.archive,
            values: plan.rendering.values.clone(),
            labels: history.next_labels(&package.as_owner(), &desired.source.digest, marks),
            client_side: plan.client_side,
            manifest: edited.as_deref(),
        });
        let release = (&*history.namespace, &*history.release);
        if let Some(anywhere) = anywhere.as_ref().filter(|_| is_install) {
            // A release is found by its records, but an entry on the list only by the memo.
            self.step.save_memo(self.observer.memo).await?;
            anywhere.supply(release, self.step.now()).await;
        }
        let failure = self.call_helm(&call).await?;
        match (anywhere, &failure) {
            (Some(anywhere), None) => anywhere.supply(release, self.step.now()).await,
            (Some(anywhere), Some(_)) if is_install => anywhere.list(release, false).await,
            _ => {}
        }
        if failure.is_none() {
            (self.observer.memo.compared_at, self.observer.cache.compare) = (Some(self.step.now()), false);
        }
        Ok(failure)
    }

    pub(super) async fn roll_back(
        &mut self,
        number: u64,
        plan: &Corrections,
        cause: Outcome,
    ) -> Result<Outcome, Error> {
        let before = self.observer.cache.history.clone();
        let Some(good) = before.revisions.iter().find(|revision| revision.number() == number) else { return Ok(cause) };
        let version = self.observer.content(good).await?.chart.metadata.version.clone();
        self.prepare(plan, before.newest()).await?;
        self.replace_in_record(good, &plan.replacements).await?;
        if let Some(failure) =
            self.call_helm(&Call::Rollback { revision: number, client_side: plan.client_side }).await?
        {
            return Ok(Outcome { detail: format!("{}; then {}", cause.detail, failure.detail), ..cause });
        }
        let history = &mut self.observer.cache.history;
        if let [.., replaced, copy] = &mut history.revisions[..] {
            copy.add_labels(self.cluster, copy.rollback_labels(good)).await?;
            // Helm saw nothing wrong with an upgrade that only its workloads failed.
            if replaced.was_deployed() && replaced.is(Mark::Unproven) {
                replaced.set_status(self.cluster, "failed", "Its workloads did not become ready").await?;
            }
        }
        history.prune(self.cluster).await?;
        let detail = format!("{}; rolled back to revision {number}, with version {version}", cause.detail);
        self.observer.memo.rolled_back = Some(detail.clone());
        Ok(cause.rolled_back(detail, version))
    }

    pub(super) async fn test(&mut self) -> Result<Option<Outcome>, Error> {
        if let Some(failure) = self.call_helm(&Call::Test).await? {
            return Ok(Some(failure.test_failed()));
        }
        if let Some(newest) = self.observer.cache.history.revisions.last_mut() {
            newest.add_labels(self.cluster, [Mark::Tested.on(newest.number())].into()).await?;
        }
        Ok(None)
    }

    pub(super) async fn uninstall(&mut self, plan: &Corrections) -> Result<Option<Outcome>, Error> {
        let newest = self.observer.cache.history.newest().cloned();
        self.prepare(plan, newest.as_ref()).await?;
        self.call_helm(&Call::Uninstall).await
    }

    /// Returns the outcome of a call that failed. Either way the history is up to date afterwards.
    async fn call_helm(&mut self, call: &Call<'_>) -> Result<Option<Outcome>, Error> {
        let (before, helm) = (self.observer.cache.history.clone(), self.observer.helm);
        let mut target = self.observer.target(&before)?;
        if matches!(call, Call::Apply(Apply { is_install: false, .. })) && self.observer.package.rolls_back() {
            // The rollback must fit into the same step.
            target.fit_into(self.step.time_left() * 2 / 3);
        }
        let ended =
            self.observer.cache.history.changed_by(self.cluster, helm.call(self.cluster, &target, call)).await?;
        self.observer.forget_discovery();
        let newest = self.observer.cache.history.newest().cloned();
        let made = newest.filter(|newest| Some(newest.number()) > before.newest().map(Revision::number));
        let source = match ended {
            Ok(printed) => {
                let content = made.filter(Revision::is_ours).zip(serde_json::from_slice(&printed).ok());
                self.observer.cache.contents.extend(content.map(|(made, content)| (made.number(), Arc::new(content))));
                return Ok(None);
            }
            Err(source) => source,
        };

        let error = Error::Helm { doing: call.doing(), release: before.release.clone(), source };
        let mut failure = Outcome::from_error(&error, &self.observer.mask());
        // Someone else's call may have made the newest revision, and be why ours failed.
        let made = made.filter(|made| made.is_ours() || matches!(call, Call::Rollback { .. }));
        if (made.is_some() || matches!(call, Call::Uninstall | Call::Test))
            && let Some(hook) = self.observer.stuck_hook().await
        {
            failure = failure.hook_failed(hook);
        }
        let tidied = async {
            if made.is_some_and(|made| made.is_unfinished()) {
                self.mark_failed().await?;
            }
            Ok::<_, Error>(self.observer.cache.history.prune(self.cluster).await?)
        };
        if let Err(error) = tidied.await {
            tracing::warn!(error = error.detail(), "failed revisions are left to the next attempt");
        }
        Ok(Some(failure))
    }
}
