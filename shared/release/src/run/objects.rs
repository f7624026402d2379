//! Writes and deletes the release's objects.

use kube::api::PropagationPolicy;
use podless_core::{Cluster, ClusterError, Obstacle, cluster::Write as Request};
use podless_helm::{
    crd,
    manifest::{CRD, ObjectError, condition, items, owner, set_owner, text},
    object::{Discovery, Object, all},
};
use serde_json::{Value, json};

use super::{
    Runner,
    ending::{Cause, Failure, Stop},
};
use crate::{
    operation::{Action, Keep, ObjectOperation, Write},
    rules::{
        claim::OWN_MANAGER,
        kinds::{TTL, is_deleting},
        managers::{Predecessor, handed_over},
        refusals::{may_pass, needs_client_side},
    },
};

/// How one write went, if the cluster could be reached.
enum Written {
    Done { is_client_side: bool },
    Stopped(Stop),
}

impl Runner<'_> {
    /// Sets `is_client_side` if an object could only be created client-side.
    pub(super) async fn objects(
        &mut self,
        operations: Vec<ObjectOperation>,
        is_client_side: &mut bool,
    ) -> Result<(), Stop> {
        let (mut operations, mut held) = (operations.into_iter().peekable(), Vec::new());
        // A write that must wait holds up no other write, since a later object may be what it waits for.
        let mut postponed = None;
        while let Some(operation) = operations.next() {
            if !matches!(operation, ObjectOperation::Write(_)) {
                postponed.take().map_or(Ok(()), Err)?;
            }
            match operation {
                ObjectOperation::Write(first) => {
                    // As in Helm, the objects of one kind are written together.
                    let mut batch = vec![first];
                    let kind = batch[0].object.reference.kind.clone();
                    let is_same_kind = |next: &ObjectOperation| matches!(next, ObjectOperation::Write(it) if it.object.reference.kind == kind);
                    while let Some(ObjectOperation::Write(next)) = operations.next_if(is_same_kind) {
                        batch.push(next);
                    }
                    for written in all(batch.iter().map(|write| self.write_one(write)).collect()).await? {
                        match written {
                            Written::Done { is_client_side: was } => *is_client_side |= was,
                            Written::Stopped(wait @ Stop::Wait(_)) => postponed = postponed.or(Some(wait)),
                            Written::Stopped(stop) => return Err(stop),
                        }
                    }
                }
                ObjectOperation::Keep(keep) => self.keep(*keep).await?,
                ObjectOperation::Patch(object, patch) => {
                    object.write(self.cluster, Request::Merge(&patch)).await.map_err(|it| self.refused(&object, it))?;
                }
                ObjectOperation::AwaitCrds { crds, ends_step } => self.await_crds(&crds, ends_step).await?,
                ObjectOperation::Delete(object, live) => {
                    let left = object
                        .delete(self.cluster, text(&live["metadata"]["uid"]), PropagationPolicy::Background)
                        .await;
                    // No later operation could clear the way for a deletion, so one that may pass is left to the backoff.
                    let stop = |error| match &error {
                        ObjectError::Cluster(cause) if may_pass(cause) => error.into(),
                        _ => self.refused(&object, error),
                    };
                    held.extend(left.map_err(stop)?.map(|_| object));
                }
                ObjectOperation::Deleting(object) => held.push(object),
                ObjectOperation::AwaitDeletion => self.await_deletion(&std::mem::take(&mut held)).await?,
            }
        }
        postponed.map_or(Ok(()), Err)
    }

    /// Lets the other writes of a batch go on, unless the cluster is out of reach.
    async fn write_one(&self, write: &Write) -> Result<Written, Stop> {
        match self.write(write).await {
            Ok(is_client_side) => Ok(Written::Done { is_client_side }),
            Err(error @ Stop::Error(_)) => Err(error),
            Err(stop) => Ok(Written::Stopped(stop)),
        }
    }

    /// Returns whether the object was written client-side.
    async fn write(&self, write: &Write) -> Result<bool, Stop> {
        let Write { action, object, live, note, preparation, client_side, .. } = write;
        let (cluster, refused) = (self.cluster, |error| self.refused(object, error));
        match (action, live) {
            (Action::Recreate, Some(live)) => {
                // A StatefulSet leaves its pods and its claims to its replacement.
                let dependents = if live["kind"] == "StatefulSet" {
                    PropagationPolicy::Orphan
                } else {
                    PropagationPolicy::Background
                };
                if is_deleting(live)
                    || object
                        .delete(cluster, text(&live["metadata"]["uid"]), dependents)
                        .await
                        .map_err(refused)?
                        .is_some()
                {
                    self.await_deletion(std::slice::from_ref(object)).await?;
                }
            }
            (Action::Create, _) if object.reference.kind == "Namespace" => self.claim_namespace(object).await?,
            (Action::Create, _) => {
                if let Some(is_client_side) = self.create_first(write).await? {
                    return Ok(is_client_side);
                }
            }
            _ => {
                if let Some(preparation) = preparation {
                    object.write(cluster, Request::Merge(preparation)).await.map_err(refused)?;
                }
                if let Some(note) = note {
                    object.write_as(cluster, OWN_MANAGER, Request::Merge(note)).await.map_err(refused)?;
                }
                if let Some(patch) = client_side {
                    return object.write(cluster, Request::Merge(patch)).await.map(|_| true).map_err(refused);
                }
                return object.write(cluster, Request::Apply(&object.body)).await.map(|_| false).map_err(refused);
            }
        }
        create(cluster, object, write.may_be_mistyped).await.map(|(_, is_client_side)| is_client_side).map_err(refused)
    }

    /// Creates an object unless it has appeared since the survey, and returns whether that was done client-side.
    ///
    /// A plain apply would take the object from another release that has made it just now.
    async fn create_first(&self, Write { object, may_be_mistyped, .. }: &Write) -> Result<Option<bool>, Stop> {
        // An apply ignores the version if it creates the object, and no existing object has this one.
        let mut first = object.clone();
        first.body["metadata"]["resourceVersion"] = "1".into();
        match first.write(self.cluster, Request::Apply(&first.body)).await {
            Ok(_) => Ok(Some(false)),
            Err(ObjectError::Cluster(error)) if error.is_conflict() => {
                let live = object.live(self.cluster).await?.unwrap_or_default();
                match owner(&live).filter(|it| *it != (&*self.history.namespace, &*self.history.release)) {
                    // Another release's CRD is no failure, and the next survey leaves it out.
                    Some(_) if object.reference.kind == CRD => Err(self.refused(object, error.into())),
                    Some((namespace, release)) => {
                        Err(self.refused(object, ObjectError::OtherOwner(format!("{namespace}/{release}"))))
                    }
                    None => Ok(None),
                }
            }
            Err(ObjectError::Cluster(error)) if needs_client_side(&error, *may_be_mistyped) => {
                let created = object.write(self.cluster, Request::Create(&object.body)).await;
                created.map(|_| Some(true)).map_err(|error| self.refused(object, error))
            }
            Err(error) => Err(self.refused(object, error)),
        }
    }

    /// What a write's error means for the attempt.
    pub(super) fn refused(&self, object: &Object, error: ObjectError) -> Stop {
        match &error {
            ObjectError::Cluster(cause) if cause.is_unreachable() || cause.code() == Some(401) => error.into(),
            ObjectError::Cluster(cause) if may_pass(cause) => Stop::wait(
                Cause::ApiServer,
                vec![self.mask.obstacle(&object.reference, self.mask.message(&cause.to_string()))],
            ),
            _ => Stop::Fail(Failure::Object(object.reference.clone(), error)),
        }
    }

    async fn keep(&mut self, keep: Keep) -> Result<(), Stop> {
        let (kept, Keep { object, mark, .. }) = (keep.obstacle(self.mask), keep);
        if let Some((manager, patch)) = mark {
            object
                .write_as(self.cluster, manager, Request::Merge(&patch))
                .await
                .map_err(|it| self.refused(&object, it))?;
        }
        if !self.kept.contains(&kept) {
            self.kept.push(kept);
        }
        Ok(())
    }

    async fn await_crds(&mut self, crds: &[Object], ends_step: bool) -> Result<(), Stop> {
        let mut waiting = Vec::new();
        let lives = if ends_step {
            vec![None; crds.len()]
        } else {
            all(crds.iter().map(|crd| crd.live(self.cluster)).collect()).await?
        };
        *self.discovery = Discovery::default();
        for (crd, live) in crds.iter().zip(lives.into_iter().map(Option::unwrap_or_default)) {
            if condition(&live, "NamesAccepted", "False").is_some() {
                return Err(Stop::Fail(Failure::Object(
                    crd.reference.clone(),
                    ObjectError::NamesTaken(crd.reference.name.clone()),
                )));
            }
            let mut is_served = condition(&live, "Established", "True").is_some();
            let (group, kind) = (text(&live["spec"]["group"]), text(&live["spec"]["names"]["kind"]));
            for version in crd::served_versions(&live).collect::<Vec<_>>() {
                is_served =
                    is_served && self.discovery.serves(self.cluster, &format!("{group}/{version}"), kind).await?;
            }
            waiting.extend((!is_served).then(|| self.mask.obstacle(&crd.reference, "it is not served yet".into())));
        }
        if waiting.is_empty() && !ends_step { Ok(()) } else { Err(Stop::wait(Cause::Crds, waiting)) }
    }

    pub(super) async fn await_deletion(&self, objects: &[Object]) -> Result<(), Stop> {
        let lives = all(objects.iter().map(|object| object.live(self.cluster)).collect()).await?;
        let obstacle = |(object, live): (&Object, Option<Value>)| {
            let finalizers = items(&live?["metadata"]["finalizers"]).map(text).collect::<Vec<_>>().join(", ");
            let problem = if finalizers.is_empty() { finalizers } else { format!("held by {finalizers}") };
            Some(self.mask.obstacle(&object.reference, self.mask.name(&problem)))
        };
        let remaining: Vec<Obstacle> = objects.iter().zip(lives).filter_map(obstacle).collect();
        if remaining.is_empty() { Ok(()) } else { Err(Stop::wait(Cause::Deletion, remaining)) }
    }

    /// An apply would go through if another release had made the Namespace just now, and would take it from that one.
    async fn claim_namespace(&self, namespace: &Object) -> Result<(), Stop> {
        let release = (&*self.history.namespace, &*self.history.release);
        let mut bare = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace.reference.name}});
        set_owner(&mut bare, release);
        let created = async {
            let metadata = namespace.write(self.cluster, Request::Create(&bare)).await?["metadata"].take();
            // A create holds its fields as an update, which no later apply would take away.
            let entries = handed_over(&metadata["managedFields"], Predecessor::Nobody, &[]);
            namespace.write(self.cluster, Request::Merge(&json!({"metadata": {"managedFields": entries}}))).await
        };
        match created.await {
            Err(ObjectError::Cluster(error))
                if error.is_already_exists()
                    && namespace.live(self.cluster).await?.as_ref().and_then(owner) == Some(release) =>
            {
                Ok(())
            }
            created => created.map(drop).map_err(|error| self.refused(namespace, error)),
        }
    }

    /// Helm's `--create-namespace` would apply one over a namespace that exists, and strip its labels.
    pub(super) async fn create_namespace(&self, is_in_chart: bool) -> Result<(), ClusterError> {
        let name = &self.history.namespace;
        let mut namespace = json!({"metadata": {"name": name, "labels": {"name": name}}});
        if is_in_chart {
            set_owner(&mut namespace, (name, &self.history.release));
        }
        let metadata = serde_json::from_value(namespace["metadata"].take()).unwrap_or_default();
        self.cluster.ensure(&k8s_openapi::api::core::v1::Namespace { metadata, ..<_>::default() }).await
    }
}

/// Returns the new object, and whether only a plain create would take it.
pub(super) async fn create(
    cluster: &Cluster,
    object: &Object,
    may_be_mistyped: bool,
) -> Result<(Value, bool), ObjectError> {
    if object.reference.name.is_empty() {
        return Ok((object.write(cluster, Request::Create(&object.body)).await?, false));
    }
    match object.write(cluster, Request::Apply(&object.body)).await {
        Err(ObjectError::Cluster(error)) if needs_client_side(&error, may_be_mistyped) => {
            Ok((object.write(cluster, Request::Create(&object.body)).await?, true))
        }
        applied => Ok((applied?, false)),
    }
}

/// Gives Jobs the TTL that was withheld from them. Call it once their outcome has been seen.
pub async fn let_jobs_expire(cluster: &Cluster, jobs: &[Object]) -> Result<(), ObjectError> {
    for job in jobs.iter().filter(|job| job.expires()) {
        if job.live(cluster).await?.is_some_and(|live| live["spec"][TTL].is_null()) {
            job.write(cluster, Request::Merge(&json!({"spec": {TTL: job.body["spec"][TTL]}}))).await?;
        }
    }
    Ok(())
}
