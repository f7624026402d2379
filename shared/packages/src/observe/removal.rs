//! Names the state of a deleted Package's release. It needs no bundle, so a Package can always be deleted.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_helm::{
    manifest::{identity, is_kept, text},
    records::{Mark, Revision, Status},
};
use podless_release::{ObjectOperation, Options, Progress, Verb, plan_removal};
use podless_sets::Removal;
use serde_json::{Value, json};

use super::{Depth, Observed, Observer, ReleaseState, memo::Inventory, order};
use crate::{error::Error, pin::Pin};

/// Every scan reads the memo, so it stays small.
const MAX_INVENTORY: usize = 300;

impl Observer<'_> {
    pub(super) async fn removal(&mut self, depth: Depth, now: Timestamp) -> Result<Observed, Error> {
        let mut observed = Observed { release: ReleaseState::Unwanted, ..Observed::default() };
        if depth != Depth::Release {
            observed.release = self.deleted_release(now).await?;
            if let (ReleaseState::Unwanted, Some(newest)) = (&observed.release, self.cache.history.newest().cloned()) {
                observed.next = if self.returns() {
                    self.plan_rollback(now).await?
                } else {
                    Some(self.plan_on(Verb::Uninstall, &newest).await?)
                };
            }
        }
        Ok(observed)
    }

    /// How the Package's add-on leaves the cluster, if a rollout is removing it.
    pub(super) fn removal_kind(&self) -> Option<Removal> {
        self.pin.filter(|_| self.desired.is_none()).and_then(Pin::removal)
    }

    /// Whether an undo gives the release back as it was adopted.
    fn returns(&self) -> bool {
        self.removal_kind() == Some(Removal::Return)
            && self.cache.history.revisions.iter().any(|it| it.is(Mark::Adopted))
    }

    async fn returning(&mut self, newest: &Revision, now: Timestamp) -> Result<ReleaseState, Error> {
        if let Some(until) = self.locked_until(newest, now)? {
            return Ok(ReleaseState::Locked(until));
        }
        let is_as_adopted = newest.is(Mark::Adopted) && (newest.is_deployed() || !newest.is(Mark::Restored));
        let is_going_back = newest.is(Mark::Adopted) && newest.is(Mark::Restored);
        if is_as_adopted && !Progress::is_on(newest) || self.cache.history.as_adopted().is_none() {
            return Ok(ReleaseState::Returned);
        }
        Ok(match self.unfinished(newest).await? {
            Some(attempt) if is_going_back => {
                ReleaseState::Unfinished(self.plan(attempt, self.rollback_options()?).await?)
            }
            Some(attempt) => ReleaseState::Outdated(attempt.into()),
            None if is_as_adopted => ReleaseState::Returned,
            None => ReleaseState::Unwanted,
        })
    }

    async fn deleted_release(&mut self, now: Timestamp) -> Result<ReleaseState, Error> {
        let package = self.package;
        let dependants = self.dependants().await?;
        if !dependants.is_empty() {
            let by =
                dependants.iter().map(|other| order::obstacle(package, &other.name_any(), "it needs this Package"));
            return Ok(ReleaseState::Needed {
                by: by.collect(),
                staying: dependants.iter().any(|other| !other.is_deleted()),
            });
        }
        match self.locate().await? {
            Some(adoptable @ ReleaseState::Adoptable(_)) => return Ok(adoptable),
            None if self.cache.history.other_owner(&package.as_owner()).is_none() => {}
            _ => return Ok(ReleaseState::Uninstalled),
        }
        let history = self.cache.history.clone();
        let Some(newest) = history.newest() else { return self.without_records().await };
        // The release is older than the set's claim, and the set has not changed it.
        if package.is_being_taken_over(newest) {
            return Ok(ReleaseState::Uninstalled);
        }
        if self.returns() {
            return self.returning(newest, now).await;
        }
        // Deleting the Package is how one backs out of an adoption.
        let is_adopted = history.revisions.iter().any(|revision| revision.is(Mark::Adopted));
        if newest.is_being_adopted() || is_adopted && !package.has_installed() {
            return Ok(ReleaseState::Uninstalled);
        }
        if let Some(until) = self.locked_until(newest, now)?.filter(|_| newest.status() != Status::Uninstalling) {
            return Ok(ReleaseState::Locked(until));
        }
        self.take_inventory(newest).await?;
        if newest.status() == Status::Uninstalled {
            return self.remains(&[]).await.map(ReleaseState::Remains);
        }
        match self.unfinished(newest).await? {
            Some(attempt) if attempt.verb() != Verb::Uninstall => return Ok(ReleaseState::Outdated(attempt.into())),
            // An uninstall of our own that has failed is tried afresh.
            Some(attempt) if Progress::open_on(newest).is_some() || !Progress::is_on(newest) => {
                return self.plan(attempt, self.options()?).await.map(ReleaseState::Unfinished);
            }
            _ => {}
        }
        let strayed = self.with_real_namespaces().await?;
        Ok(if strayed.is_empty() { ReleaseState::Unwanted } else { ReleaseState::Strayed(strayed) })
    }

    /// The records go with their namespace, but the objects outside it stay.
    async fn without_records(&mut self) -> Result<ReleaseState, Error> {
        if let Some(bodies) = self.memo.inventory.clone().and_then(|inventory| inventory.objects) {
            let remains = self.remains(&bodies).await?;
            return Ok(if remains.is_empty() { ReleaseState::Uninstalled } else { ReleaseState::Remains(remains) });
        }
        let namespace = self.memo.release_namespace.as_ref().unwrap_or(&self.package.spec.target_namespace).clone();
        if !self.package.has_installed() || namespace.is_empty() {
            return Ok(ReleaseState::Uninstalled);
        }
        Ok(match self.cluster.get::<PartialObjectMeta<Namespace>>("", &namespace).await? {
            Some(found) if found.metadata.deletion_timestamp.is_none() => ReleaseState::Uninstalled,
            _ => ReleaseState::Lost(namespace),
        })
    }

    async fn remains(&mut self, bodies: &[Value]) -> Result<Vec<ObjectOperation>, Error> {
        let options = Options { keeps_data: self.removal_kind().is_some(), ..Options::default() };
        let survey = Box::pin(self.surveyor(&options).remains(bodies)).await;
        Ok(plan_removal(survey.map_err(|source| self.attempt_error(Verb::Uninstall, source))?, &options))
    }

    /// Notes the release's objects that would outlive its namespace.
    pub(super) async fn take_inventory(&mut self, newest: &Revision) -> Result<(), Error> {
        if self.memo.inventory.as_ref().is_some_and(|inventory| inventory.record == newest.uid()) {
            return Ok(());
        }
        let (content, namespace) = (newest.content(self.cluster).await?, self.cache.history.namespace.clone());
        let outline = |body: &Value| {
            let [group, kind, place, name] = identity(body, &namespace);
            // Which other kinds have a namespace only the cluster knows.
            let is_namespaced =
                matches!(group, "" | "apps" | "batch") && !matches!(kind, "Namespace" | "PersistentVolume");
            let metadata = json!({"name": name, "namespace": place});
            (!is_kept(body) && (!is_namespaced || place != namespace))
                .then(|| json!({"apiVersion": body["apiVersion"], "kind": kind, "metadata": metadata}))
        };
        let objects = content.objects().ok().map(|bodies| {
            let mut objects: Vec<_> = bodies.iter().filter_map(outline).collect();
            // After a failed attempt, those of the revision before are still there.
            let before = self.memo.inventory.take().filter(|_| !newest.is_deployed()).and_then(|it| it.objects);
            let more: Vec<_> = before.into_iter().flatten().filter(|object| !objects.contains(object)).collect();
            objects.extend(more);
            objects
        });
        let is_fit = |objects: &Vec<Value>| {
            let names =
                || objects.iter().flat_map(|object| ["name", "namespace"].map(|it| text(&object["metadata"][it])));
            objects.is_empty()
                || objects.len() <= MAX_INVENTORY && {
                    let mask = self.mask();
                    names().all(|name| mask.name(name) == name)
                }
        };
        let objects = objects.filter(is_fit);
        self.memo.inventory = Some(Inventory { record: newest.uid(), objects });
        Ok(())
    }
}
