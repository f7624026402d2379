//! An object of a manifest together with its place in a cluster.

use std::collections::{BTreeMap, btree_map::Entry};

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::PropagationPolicy;
use podless_core::{
    Cluster, ClusterError, ObjectRef,
    cluster::{ApiResources, Collection, Fingerprint, ObjectPath, Reader, Write},
};
use serde_json::Value;

use crate::manifest::{HELM_MANAGER, ObjectError, identity, text};

const CONCURRENT_CALLS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Object {
    pub reference: ObjectRef,
    pub body: Value,
    /// The field manager that writes it, if that is not Helm's.
    pub manager: Option<String>,
    /// Where it can be read and deleted. `None` if the cluster serves its kind in no version.
    path: Option<ObjectPath>,
    /// Whether the cluster serves the very API version that `body` names, so that it can be written.
    is_served: bool,
}

/// The kinds that a cluster serves, as far as they have been asked about.
#[derive(Default)]
pub struct Discovery {
    /// The API server's own answer for each API version.
    asked: BTreeMap<String, ApiResources>,
    /// The answer of aggregated discovery. It may lag behind a new CRD.
    listed: Option<Vec<ApiResources>>,
}

impl Discovery {
    /// Takes over what Helm has just been told, which saves asking again.
    pub fn learn(&mut self, listed: Vec<ApiResources>) {
        self.listed = Some(listed).filter(|listed| !listed.is_empty());
    }

    /// Finds out where each object belongs. `namespace` is for objects that name none.
    pub async fn locate(
        &mut self,
        cluster: &Reader,
        bodies: Vec<Value>,
        namespace: &str,
    ) -> Result<Vec<Object>, ClusterError> {
        let mut objects = Vec::new();
        for body in bodies {
            objects.push(self.locate_one(cluster, body, namespace).await?);
        }
        Ok(objects)
    }

    pub async fn locate_one(&mut self, cluster: &Reader, body: Value, namespace: &str) -> Result<Object, ClusterError> {
        let (api_version, [group, kind, namespace, name]) = (text(&body["apiVersion"]), identity(&body, namespace));
        let locate = |resources: &ApiResources| resources.locate(kind, namespace, name);
        let mut path = self.listed.iter().flatten().find(|it| it.group_version == api_version).and_then(locate);
        if path.is_none() && !api_version.is_empty() {
            path = locate(self.ask(cluster, api_version).await?);
        }
        let is_served = path.is_some();
        if !is_served && !group.is_empty() {
            path =
                self.versions_of(cluster, group).await?.filter(|it| it.group_version != api_version).find_map(locate);
        }
        let reference = ObjectRef::new(kind, path.as_ref().map_or(namespace, |path| &path.namespace), name);
        Ok(Object { reference, body, manager: None, path, is_served })
    }

    pub async fn serves(&mut self, cluster: &Reader, api_version: &str, kind: &str) -> Result<bool, ClusterError> {
        Ok(self.ask(cluster, api_version).await?.locate(kind, "", "").is_some())
    }

    async fn ask(&mut self, cluster: &Reader, api_version: &str) -> Result<&ApiResources, ClusterError> {
        Ok(match self.asked.entry(api_version.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(cluster.discover(api_version).await?),
        })
    }

    /// Where all objects of a kind are, in its preferred version. `None` if the cluster does not serve the kind.
    pub async fn find_kind(
        &mut self,
        cluster: &Reader,
        group: &str,
        kind: &str,
    ) -> Result<Option<ObjectPath>, ClusterError> {
        Ok(self.versions_of(cluster, group).await?.find_map(|resources| resources.locate(kind, "", "")))
    }

    async fn versions_of(
        &mut self,
        cluster: &Reader,
        group: &str,
    ) -> Result<impl Iterator<Item = &ApiResources>, ClusterError> {
        if self.listed.is_none() {
            self.listed = Some(cluster.served_kinds().await?.into_versions().collect());
        }
        let start = format!("{group}/");
        Ok(self.listed.iter().flatten().filter(move |resources| resources.group_version.starts_with(&start)))
    }
}

impl Object {
    /// For an object that need not be looked at.
    pub fn unlocated(body: Value, namespace: &str) -> Self {
        let [_, kind, namespace, name] = identity(&body, namespace);
        Self { reference: ObjectRef::new(kind, namespace, name), body, manager: None, path: None, is_served: true }
    }

    /// The same object in the same place, with no body but its API version and kind.
    pub fn outline(&self) -> Self {
        let ObjectRef { kind, namespace, name } = &self.reference;
        let metadata = serde_json::json!({"name": name, "namespace": namespace});
        let body = serde_json::json!({"apiVersion": self.body["apiVersion"], "kind": kind, "metadata": metadata});
        Self { reference: self.reference.clone(), body, manager: None, path: self.path.clone(), ..*self }
    }

    /// For an object with `generateName`, once the API server has chosen its name.
    pub fn set_name(&mut self, name: &str) {
        self.reference.name = name.into();
        self.path.iter_mut().for_each(|path| path.name = name.into());
    }

    pub fn is_served(&self) -> bool {
        self.is_served
    }

    pub fn group(&self) -> &str {
        identity(&self.body, "")[0]
    }

    /// The name of its kind in URLs and roles. It is empty if the cluster does not serve the kind.
    pub fn plural(&self) -> &str {
        self.path.as_ref().map_or("", ObjectPath::plural)
    }

    /// `None` if the cluster does not serve the kind.
    pub fn collection(&self) -> Option<Collection> {
        self.path.as_ref().map(ObjectPath::collection)
    }

    /// The state in which this step has last read or written it.
    pub fn last_state(&self, cluster: &Reader) -> Option<Fingerprint> {
        cluster.last_state(self.path.as_ref()?)
    }

    /// Whether its kind has a namespace, and it names none.
    pub fn takes_default_namespace(&self) -> bool {
        self.is_served && !self.reference.namespace.is_empty() && text(&self.body["metadata"]["namespace"]).is_empty()
    }

    /// The same for all spellings of one live object.
    pub fn key(&self) -> (String, ObjectRef) {
        (self.group().into(), self.reference.clone())
    }

    /// Whether Kubernetes deletes it once it has done its work.
    pub fn expires(&self) -> bool {
        self.reference.kind == "Job" && !self.body["spec"]["ttlSecondsAfterFinished"].is_null()
    }

    /// An object that has no name yet is never found.
    pub async fn live(&self, cluster: &Reader) -> Result<Option<Value>, ClusterError> {
        match self.path.as_ref().filter(|path| !path.name.is_empty()) {
            Some(path) => cluster.get_dynamic(path).await,
            None => Ok(None),
        }
    }

    /// The first object of the same kind and namespace that has this label.
    pub async fn find_labelled(
        &self,
        cluster: &Reader,
        label: &str,
        value: &str,
    ) -> Result<Option<Value>, ObjectError> {
        Ok(cluster.list_dynamic(self.path()?, Some(&format!("{label}={value}")), Some).await?.into_iter().next())
    }

    /// What the live object would be after the write.
    pub async fn dry_run(&self, cluster: &Reader, write: Write<'_>) -> Result<Value, ObjectError> {
        Ok(cluster.dry_run(self.path()?, self.manager.as_deref().unwrap_or(HELM_MANAGER), write).await?)
    }

    pub async fn write(&self, cluster: &Cluster, write: Write<'_>) -> Result<Value, ObjectError> {
        self.write_as(cluster, self.manager.as_deref().unwrap_or(HELM_MANAGER), write).await
    }

    pub async fn write_as(&self, cluster: &Cluster, manager: &str, write: Write<'_>) -> Result<Value, ObjectError> {
        Ok(cluster.write_dynamic(self.path()?, manager, write).await?)
    }

    /// Returns the live object if something still holds it.
    pub async fn delete(
        &self,
        cluster: &Cluster,
        uid: &str,
        dependents: PropagationPolicy,
    ) -> Result<Option<Value>, ObjectError> {
        Ok(cluster.delete_dynamic(self.path()?, uid, dependents).await?)
    }

    fn path(&self) -> Result<&ObjectPath, ObjectError> {
        self.path.as_ref().ok_or_else(|| ObjectError::NotServed(self.reference.kind.clone()))
    }
}

/// Runs a few calls at a time, and keeps their order.
pub async fn all<T, E>(calls: Vec<impl Future<Output = Result<T, E>>>) -> Result<Vec<T>, E> {
    stream::iter(calls).buffered(CONCURRENT_CALLS).try_collect().await
}
