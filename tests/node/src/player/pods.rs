use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, PartialObjectMeta, PatchParams, PostParams, Preconditions},
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{RETRY, Stage, guarded};
use crate::decide::{
    self, Step, Surroundings,
    needs::{self, Kind, Need},
};

pub async fn play(stage: &Arc<Stage>) {
    let (nodes, writer) = reflector::store();
    let node_events = watcher(stage.all::<Node>(), watcher::Config::default()).default_backoff().reflect(writer);
    let pods = Controller::new(stage.all(), watcher::Config::default()).reconcile_all_on(node_events.map(drop));
    let pods = wake_on::<ConfigMap>(pods, stage, Kind::ConfigMap);
    let pods = wake_on::<Secret>(pods, stage, Kind::Secret);
    let pods = wake_on::<PersistentVolumeClaim>(pods, stage, Kind::PersistentVolumeClaim);
    stage.run(pods, |pod, stage| reconcile(pod, stage, nodes.clone())).await;
}

/// Has a change to an object of the kind wake the pods that need the object.
fn wake_on<K>(controller: Controller<Pod>, stage: &Stage, kind: Kind) -> Controller<Pod>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let pods = controller.store();
    controller.watches(stage.all::<PartialObjectMeta<K>>(), watcher::Config::default(), move |object| {
        let is_object = |need: &Need| need.kind == kind && Some(&need.name) == object.metadata.name.as_ref();
        let needs_it = |pod: &Pod| pod.namespace() == object.namespace() && needs::of(pod).iter().any(is_object);
        pods.state_filter(needs_it).iter().map(|pod| ObjectRef::from_obj(&**pod)).collect::<Vec<_>>()
    })
}

async fn reconcile(pod: Arc<Pod>, stage: Arc<Stage>, nodes: Store<Node>) -> kube::Result<Action> {
    if nodes.wait_until_ready().await.is_err() {
        return Ok(Action::requeue(RETRY));
    }
    if let Some(word) = decide::unknown_word(&pod) {
        stage.refuse(&*pod, &word).await;
    }
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let mut missing = Vec::new();
    for need in if decide::is_starting(&pod) { needs::of(&pod) } else { Vec::new() } {
        if !is_met(&stage.client, &namespace, &need).await? {
            missing.push(need);
        }
    }
    let (pods, now) = (Api::<Pod>::namespaced(stage.client.clone(), &namespace), Timestamp::now());
    match decide::next_step(&pod, &Surroundings { nodes: &nodes.state(), missing: &missing }, now.as_second()) {
        Step::Leave => {}
        Step::WaitUntil(second) => {
            let wait = u64::try_from(second * 1_000 - now.as_millisecond()).unwrap_or_default();
            return Ok(Action::requeue(Duration::from_millis(wait)));
        }
        Step::Bind(node) => {
            let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name, "uid": pod.uid()},
                "target": {"kind": "Node", "name": node}});
            pods.create_subresource::<_, Value>("binding", &name, &PostParams::default(), &binding).await?;
        }
        Step::Report(status) => {
            pods.patch_status(&name, &PatchParams::default(), &guarded(&*pod, json!({"status": status}))).await?;
        }
        Step::Delete => {
            // A StatefulSet gives its next pod the same name.
            let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
            pods.delete(&name, &DeleteParams::default().grace_period(0).preconditions(this_pod)).await?;
        }
    }
    Ok(Action::await_change())
}

async fn is_met(client: &Client, namespace: &str, need: &Need) -> kube::Result<bool> {
    fn has<T>(data: Option<&BTreeMap<String, T>>, need: &Need) -> bool {
        need.key.as_ref().is_none_or(|key| data.is_some_and(|data| data.contains_key(key)))
    }
    // A volume may name anything, and the name goes into a URL.
    let is_name = |name: &str| name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if !is_name(&need.name) || !need.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
        return Ok(false);
    }
    Ok(match need.kind {
        Kind::ConfigMap => {
            let found = Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(&need.name).await?;
            found.is_some_and(|found| has(found.data.as_ref(), need) || has(found.binary_data.as_ref(), need))
        }
        Kind::Secret => {
            let found = Api::<Secret>::namespaced(client.clone(), namespace).get_opt(&need.name).await?;
            found.is_some_and(|found| has(found.data.as_ref(), need))
        }
        Kind::PersistentVolumeClaim => {
            let found = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace).get_opt(&need.name).await?;
            found.and_then(|claim| claim.status?.phase).is_some_and(|phase| phase == "Bound")
        }
    })
}
