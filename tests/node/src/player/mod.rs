//! Watches a cluster, and writes what the module `decide` says. It makes no call while nothing changes.

mod load_balancers;
mod nodes;
mod pods;
mod storage;

use std::{
    collections::HashSet,
    fmt::Debug,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{
        Controller,
        controller::{self, Action},
        events::{Event, EventType, Recorder},
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::decide::UnknownWord;

/// The name of the node with which a cluster starts.
pub const NODE: &str = "node-1";

const RETRY: Duration = Duration::from_secs(1);

/// How many objects of one kind are worked on at once. A large Deployment must not use up the open files.
const CONCURRENCY: u16 = 8;

/// Plays one cluster's nodes until it is dropped.
pub struct Player {
    _stop: oneshot::Sender<()>,
}

impl Player {
    /// Creates the node [`NODE`] and a default `StorageClass`. Warnings go to standard error, after the cluster's name.
    ///
    /// The player has a thread of its own, since tests that share a cluster each have a runtime that ends with the test.
    pub async fn start(kubeconfig: &Path, cluster: &str) -> Result<Self> {
        let (stop, stopped) = oneshot::channel::<()>();
        let (report, reported) = oneshot::channel();
        let (kubeconfig, cluster) = (kubeconfig.to_owned(), cluster.to_owned());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let play = async move {
            let stage = match Stage::set_up(&kubeconfig, cluster).await {
                Ok(stage) => Arc::new(stage),
                Err(error) => return drop(report.send(Err(error))),
            };
            drop(report.send(Ok(())));
            tokio::select! {
                _ = stopped => {}
                () = nodes::play(&stage) => {}
                () = pods::play(&stage) => {}
                () = storage::play(&stage) => {}
                () = load_balancers::play(&stage) => {}
            }
        };
        thread::spawn(move || runtime.block_on(play));
        reported.await.context("the player's thread ended")?.context("starting the played node")?;
        Ok(Self { _stop: stop })
    }
}

/// A client for a cluster on loopback, which must not go through the user's `HTTPS_PROXY`.
pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    let (kubeconfig, options) = (Kubeconfig::read_from(kubeconfig)?, KubeConfigOptions::default());
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// What the controllers of one cluster share.
struct Stage {
    client: Client,
    cluster: String,
    version: String,
    /// The warnings that have been printed, each of which is printed once.
    warned: Mutex<HashSet<String>>,
}

impl Stage {
    async fn set_up(kubeconfig: &Path, cluster: String) -> Result<Self> {
        let client = connect(kubeconfig).await?;
        let node =
            Node { metadata: ObjectMeta { name: Some(NODE.into()), ..ObjectMeta::default() }, ..Node::default() };
        Api::all(client.clone()).create(&PostParams::default(), &node).await?;
        storage::create_default_class(&client).await?;
        let version = client.apiserver_version().await?.git_version;
        Ok(Self { client, cluster, version, warned: Mutex::default() })
    }

    fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Runs a controller for ever. A write that fails is tried again.
    async fn run<K, F>(self: &Arc<Self>, controller: Controller<K>, reconcile: impl FnMut(Arc<K>, Arc<Self>) -> F)
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
        F: Future<Output = kube::Result<Action>> + Send + 'static,
    {
        let retry = |object: Arc<K>, error: &kube::Error, stage: Arc<Self>| {
            // A write that lost a race is usual, and a server that is down is for whoever started it to report.
            if let kube::Error::Api(status) = error
                && !(status.is_conflict() || status.is_not_found() || status.is_already_exists())
            {
                stage.warn(&*object, &status.message);
            }
            Action::requeue(RETRY)
        };
        let controller = controller.with_config(controller::Config::default().concurrency(CONCURRENCY));
        controller.run(reconcile, retry, self.clone()).for_each(|_| async {}).await;
    }

    /// Returns whether the warning is new.
    fn warn<K: Resource<DynamicType = ()>>(&self, object: &K, message: &str) -> bool {
        let namespace = object.namespace().map(|namespace| namespace + "/").unwrap_or_default();
        let line = format!("warning: {}: {} {namespace}{}: {message}", self.cluster, K::kind(&()), object.name_any());
        let is_new = self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(line.clone());
        if is_new {
            eprintln!("{line}");
        }
        is_new
    }

    /// Also makes an Event, since the user may be looking at `kubectl describe` in another terminal.
    async fn refuse<K: Resource<DynamicType = ()>>(&self, object: &K, word: &UnknownWord) {
        // The API server takes a note of 1 KiB at most.
        let mut note = word.to_string();
        note.truncate(note.floor_char_boundary(1_000));
        if self.warn(object, &note) {
            let (type_, reason, action) = (EventType::Warning, "UnknownWord".into(), "Play".into());
            let event = Event { type_, reason, action, note: Some(note), secondary: None };
            let recorder = Recorder::new(self.client.clone(), "podless-node".into());
            if let Err(error) = recorder.publish(&event, &object.object_ref(&())).await {
                self.warn(object, &format!("making an Event: {error}"));
            }
        }
    }
}

/// A merge patch that is refused if the object has changed since it was seen.
fn guarded(object: &impl ResourceExt, mut patch: Value) -> Patch<Value> {
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    Patch::Merge(patch)
}
