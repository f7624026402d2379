//! Names the state of a deleted Package's release. It needs no bundle, so a Package can always be deleted.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_core::{Obstacle, util::delay};
use podless_helm::{
    manifest::{self, Object, ObjectError, all, identity, is_kept, items, owner, text},
    records::{Mark, Revision},
};
use serde_json::{Value, json};

use super::{Depth, Observed, Observer, ReleaseState, memo::Inventory, order};
use crate::error::Error;

/// Every scan reads the memo, so it stays small.
const MAX_INVENTORY: usize = 300;

/// What is left of a release that Helm has uninstalled.
#[derive(Debug, Default)]
pub struct Remains {
    /// Objects that Helm did not know of, with their UIDs.
    pub undeleted: Vec<(Object, String)>,
    /// All that still exist.
    pub objects: Vec<Obstacle>,
    /// Since the Package was deleted.
    pub waited: Duration,
}

impl Observer<'_> {
    pub(super) async fn removal(&mut self, depth: Depth, now: Timestamp) -> Result<Observed, Error> {
        let mut observed = Observed { release: ReleaseState::Unwanted, ..Observed::default() };
        if depth != Depth::Release {
            observed.release = self.deleted_release(now).await?;
        }
        let newest = self.cache.history.newest().cloned();
        if let Some(newest) =
            newest.filter(|_| depth != Depth::Release && matches!(observed.release, ReleaseState::Unwanted))
        {
            observed.preview = self.preview(None, Vec::new(), Vec::new(), Some(&newest)).await?;
        }
        Ok(observed)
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
        let Some(newest) = history.newest() else { return self.without_records(now).await };
        // Deleting the Package is how one backs out of an adoption.
        let is_adopted = history.revisions.iter().any(|revision| revision.is(Mark::Adopted));
        if newest.is_being_adopted() || is_adopted && !package.has_installed() {
            return Ok(ReleaseState::Uninstalled);
        }
        if let Some(until) = self.locked_until(newest, now)?.filter(|_| newest.status() != "uninstalling") {
            return Ok(ReleaseState::Locked(until));
        }
        self.take_inventory(newest).await?;
        if newest.status() != "uninstalled" {
            let strayed = self.with_real_namespaces().await?;
            if !strayed.is_empty() {
                return Ok(ReleaseState::Strayed(strayed));
            }
            return Ok(self
                .with_served_versions(newest)
                .await?
                .map_or(ReleaseState::Unwanted, |edit| ReleaseState::Obsolete(vec![edit])));
        }
        let mut manifests = Vec::new();
        for revision in history.revisions.iter().rev() {
            manifests.push(self.content(revision).await?.manifest.clone());
        }
        let bodies = manifest::parse(&manifests.join("\n---\n"));
        let bodies = bodies.map_err(|source| self.objects_error("reading the manifest", source))?;
        self.remains(bodies, now).await.map(ReleaseState::Remains)
    }

    /// The records go with their namespace, but the objects outside it stay.
    async fn without_records(&mut self, now: Timestamp) -> Result<ReleaseState, Error> {
        if let Some(bodies) = self.memo.inventory.clone().and_then(|inventory| inventory.objects) {
            let remains = self.remains(bodies, now).await?;
            return Ok(if remains.objects.is_empty() {
                ReleaseState::Uninstalled
            } else {
                ReleaseState::Remains(remains)
            });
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

    async fn remains(&mut self, bodies: Vec<Value>, now: Timestamp) -> Result<Remains, Error> {
        let found = async {
            let mut objects: Vec<Object> = Vec::new();
            for object in self.locate_objects(bodies).await? {
                if !objects.iter().any(|newer| newer.is(&object)) {
                    objects.push(object);
                }
            }
            let lives = all(objects.iter().map(|object| object.live(self.cluster)).collect()).await?;
            Ok::<_, ObjectError>(objects.into_iter().zip(lives))
        };
        let found = found.await.map_err(|source| self.objects_error("looking for the objects", source))?;
        let (history, mask) = (&self.cache.history, self.mask());
        let since = self.package.metadata.deletion_timestamp.as_ref().map_or(now, |time| time.0);
        let mut remains = Remains { waited: delay::until(since, now), ..Remains::default() };
        for (object, live) in found.filter_map(|(object, live)| Some((object, live?))) {
            let is_going = live["metadata"]["deletionTimestamp"].is_string();
            let stays = !is_going && (is_kept(&object.body) || is_kept(&live));
            if stays || owner(&live) != Some((&history.namespace, &history.release)) {
                continue;
            }
            let finalizers: Vec<_> = items(&live["metadata"]["finalizers"]).map(text).collect();
            let problem =
                if finalizers.is_empty() { String::new() } else { format!("held by {}", finalizers.join(", ")) };
            remains.objects.push(mask.obstacle(&object.reference, mask.name(&problem)));
            remains.undeleted.extend((!is_going).then(|| (object, text(&live["metadata"]["uid"]).into())));
        }
        Ok(remains)
    }

    /// Notes the release's objects that would outlive its namespace.
    pub(super) async fn take_inventory(&mut self, newest: &Revision) -> Result<(), Error> {
        if self.memo.inventory.as_ref().is_some_and(|inventory| inventory.record == newest.uid()) {
            return Ok(());
        }
        let (content, namespace) = (self.content(newest).await?, self.cache.history.namespace.clone());
        let outline = |body: &Value| {
            let [group, kind, place, name] = identity(body, &namespace);
            // Which other kinds have a namespace only the cluster knows.
            let is_namespaced =
                matches!(group, "" | "apps" | "batch") && !matches!(kind, "Namespace" | "PersistentVolume");
            let metadata = json!({"name": name, "namespace": place});
            (!is_kept(body) && (!is_namespaced || place != namespace))
                .then(|| json!({"apiVersion": body["apiVersion"], "kind": kind, "metadata": metadata}))
        };
        let objects = manifest::parse(&content.manifest).ok().map(|bodies| {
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
