//! The CRDs, namespaces, roles and other objects that reconcilers need in a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    runtime::wait::{await_condition, conditions},
};
use podless_core::{ClusterError, Settings, admin, cluster::Connection, store::Registration};
use serde_json::{Value, json};

use super::webhook::{WebhookChoice, WebhookRequest};
use crate::{
    backend::Backend,
    error::Error,
    event::{Applied, Event, Observer},
    reconcilers::{ChoiceError, DEFAULT, Reconcilers},
};

const FIELD_MANAGER: &str = "podless-bootstrap";
const CRD: &str = "CustomResourceDefinition";
const CRD_TIMEOUT: Duration = Duration::from_mins(1);

/// Who decides what an object holds, once it exists.
#[derive(Clone, Copy)]
enum Ownership {
    Podless,
    User,
}

/// What a cluster is to be prepared for.
pub struct PrepareRequest<'a> {
    pub cluster: &'a str,
    pub reconcilers: BTreeSet<String>,
    /// The cluster's own settings, without the stack's.
    pub settings: Settings,
}

#[derive(Clone, Copy)]
pub struct PrepareOptions {
    /// Take over CRDs that something else installed.
    pub replace_crds: bool,
    pub webhook: WebhookChoice,
}

pub struct Preparation<'a> {
    request: PrepareRequest<'a>,
    /// The manifests, in an order in which each can be applied.
    objects: Vec<(Value, Ownership)>,
}

impl PrepareRequest<'_> {
    /// Adds what the cluster is registered for, and the default reconciler if that still leaves none.
    ///
    /// Otherwise, preparing a cluster for one more reconciler would take the webhook's rules for the others away.
    pub fn including(mut self, registered: Option<&Registration>) -> Self {
        if let Some(registered) = registered {
            self.reconcilers.extend(registered.reconcilers.iter().cloned());
            self.settings = registered.settings.with(&self.settings);
        }
        if self.reconcilers.is_empty() {
            self.reconcilers.insert(DEFAULT.into());
        }
        self
    }
}

impl<'a> Preparation<'a> {
    /// `defaults` are the stack's settings. `flags` holds the values of the bootstrap flags that reconcilers declare.
    ///
    /// Without `flags`, the objects that they would set up are left out: a bundle controller that nobody asked for would
    /// poll a public registry.
    pub fn new(
        request: PrepareRequest<'a>,
        known: &Reconcilers,
        defaults: &Settings,
        flags: Option<&BTreeMap<&str, String>>,
    ) -> Result<Self, ChoiceError> {
        let (chosen, settings) = (known.for_clusters(&request.reconcilers)?, defaults.with(&request.settings));
        let roles: Vec<_> = chosen.iter().flat_map(|one| admin::roles(*one, &settings)).collect();
        let objects = chosen.iter().flat_map(|one| one.bootstrap(request.cluster, &|flag| flags?.get(flag).cloned()));
        let (namespaces, mut objects): (Vec<_>, Vec<_>) = objects.partition(|object| object["kind"] == "Namespace");
        objects.retain(|_| flags.is_some());
        let used = roles.iter().chain(&objects).filter_map(|object| object["metadata"]["namespace"].as_str());
        let used = used
            .filter(|name| *name != "kube-system")
            .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let namespaces: BTreeMap<_, _> =
            used.chain(namespaces).map(|one| (one["metadata"]["name"].to_string(), one)).collect();
        let crds = chosen.iter().flat_map(|reconciler| reconciler.crds()).map(|crd| json!(crd)).collect();
        let groups = [
            (crds, Ownership::Podless),
            (namespaces.into_values().collect(), Ownership::User),
            (roles, Ownership::Podless),
            (objects, Ownership::User),
        ];
        let objects = groups.into_iter().flat_map(|(group, owner)| group.into_iter().map(move |one| (one, owner)));
        Ok(Self { request, objects: objects.collect() })
    }

    pub fn manifests(&self) -> Vec<&Value> {
        self.objects.iter().map(|(manifest, _)| manifest).collect()
    }

    /// Applies each manifest, and then sets up the webhook if `backend` is a stack. It is safe to repeat.
    pub async fn apply(
        self,
        backend: Option<&Backend>,
        connection: &Connection,
        options: PrepareOptions,
        observer: Observer<'_>,
    ) -> Result<(), Error> {
        for (manifest, owner) in self.objects {
            let object: DynamicObject =
                serde_json::from_value(manifest).map_err(|error| Error::Manifest(error.into()))?;
            let types = object.types.as_ref().ok_or(Error::NoKind)?;
            let kind = GroupVersionKind::try_from(types).map_err(|error| Error::Manifest(error.into()))?;
            let place = object.namespace().map(|namespace| format!("{namespace}/")).unwrap_or_default();
            let title = format!("{} {place}{}", kind.kind, object.name_any());
            match put(&connection.client, &kind, &object, owner, options.replace_crds).await {
                Ok(outcome) => observer(&Event::Applied { object: title, outcome })?,
                Err(error) => return Err(Error::Applying { object: title, source: error.into() }),
            }
        }
        let Some(backend) = backend else { return Ok(()) };
        let PrepareRequest { cluster, reconcilers, settings } = &self.request;
        let webhook = WebhookRequest { cluster, reconcilers, settings, choice: options.webhook };
        let set_up = webhook.apply(backend, async { Ok(connection.clone()) }, observer).await;
        set_up.map_err(|error| Error::Webhook(error.into()))
    }
}

async fn put(
    client: &Client,
    kind: &GroupVersionKind,
    object: &DynamicObject,
    owner: Ownership,
    replace_crds: bool,
) -> Result<Applied, Error> {
    let (resource, name) = (ApiResource::from_gvk(kind), object.name_any());
    let api = match object.namespace() {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let before = api.get_opt(&name).await.map_err(ClusterError::from)?;
    let apply = PatchParams::apply(FIELD_MANAGER);
    let written = match (owner, &before) {
        _ if kind.kind == CRD && !replace_crds => api.patch(&name, &apply, &Patch::Apply(object)).await,
        // A server-side apply would drop what an earlier run gave.
        (Ownership::User, Some(_)) => api.patch(&name, &PatchParams::default(), &Patch::Merge(object)).await,
        (Ownership::User, None) => api.create(&PostParams::default(), object).await,
        (Ownership::Podless, _) => api.patch(&name, &apply.force(), &Patch::Apply(object)).await,
    };
    let after = match written.map_err(ClusterError::from) {
        Err(error) if kind.kind == CRD && error.is_conflict() => return Ok(Applied::Kept),
        written => written?,
    };
    if kind.kind == CRD {
        let crds = Api::<CustomResourceDefinition>::all(client.clone());
        let served = tokio::time::timeout(CRD_TIMEOUT, await_condition(crds, &name, conditions::is_crd_established()));
        served.await.map_err(|_| Error::CrdNotEstablished)?.map_err(|error| Error::CrdWatch(error.into()))?;
    }
    Ok(match before {
        None => Applied::Created,
        Some(before) if before.resource_version() == after.resource_version() => Applied::Unchanged,
        Some(_) => Applied::Configured,
    })
}
