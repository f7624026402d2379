//! Lets a test decide when a pod ends or becomes ready. The status is the played node's, and the real controllers do the
//! rest.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{ControlPlane, eventually};

/// Serves one namespace.
pub struct Kubelet {
    pods: Api<Pod>,
    deployments: Api<Deployment>,
    ran: Mutex<Vec<Pod>>,
}

impl Kubelet {
    pub async fn new(plane: &ControlPlane, namespace: &str) -> Result<Self> {
        let client = plane.client().await?;
        Ok(Self {
            pods: Api::namespaced(client.clone(), namespace),
            deployments: Api::namespaced(client, namespace),
            ran: Mutex::default(),
        })
    }

    /// The pods that have not ended and are not being deleted.
    pub async fn waiting(&self) -> Result<Vec<Pod>> {
        self.live(ListParams::default()).await
    }

    async fn live(&self, params: ListParams) -> Result<Vec<Pod>> {
        let live = self.pods.list(&params.fields("status.phase!=Succeeded,status.phase!=Failed")).await?;
        Ok(live.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect())
    }

    /// Reports that the pod's containers exited with `code`. Any but 0 fails the pod, whatever its restart policy.
    ///
    /// A played node would end a Job's pod by itself. To keep that for the test, give the pod the word `unready`.
    pub async fn exit(&self, pod: &Pod, code: i32) -> Result<()> {
        let status = json!({"status": podless_node::ended(pod, code, Timestamp::now().as_second())});
        let ended = self.pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(status)).await?;
        self.ran.lock().unwrap_or_else(PoisonError::into_inner).push(ended);
        Ok(())
    }

    /// Annotates the pod with one of the played node's words.
    pub async fn play(&self, pod: &Pod, word: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {podless_node::ANNOTATION: word}}}));
        Ok(self.pods.patch(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)?)
    }

    /// Waits for a pod of the Job, and ends it.
    pub async fn exit_job(&self, job: &str, code: i32) -> Result<()> {
        let started = || async {
            let is_its = |pod: &Pod| pod.owner_references().iter().any(|owner| owner.name == job);
            self.waiting().await?.into_iter().find(is_its).context("it has none")
        };
        self.exit(&eventually(&format!("a pod of {job}"), started).await?, code).await
    }

    /// Waits for the Deployment's pods, has the played node make `count` of them ready and the others unready, and waits
    /// until the Deployment's controller has counted them.
    pub async fn make_available(&self, deployment: &str, count: usize) -> Result<()> {
        let counted = || async {
            let Deployment { metadata, spec, status } = self.deployments.get(deployment).await?;
            let (spec, status) = spec.zip(status).context("it has no status")?;
            let pods = self.live(ListParams::default().labels_from(&spec.selector.try_into()?)).await?;
            for (index, pod) in pods.iter().enumerate() {
                self.play(pod, if index < count { "run" } else { "unready" }).await?;
            }
            let seen = (status.observed_generation, status.replicas, status.updated_replicas);
            ensure!(seen == (metadata.generation, spec.replicas, spec.replicas), "it is rolling: {status:?}");
            ensure!(status.available_replicas.unwrap_or_default() == i32::try_from(count)?, "it is {status:?}");
            Ok(())
        };
        eventually(&format!("{count} available pods of {deployment}"), counted).await
    }

    /// Lets every waiting pod succeed, and returns their names.
    pub async fn succeed_all(&self) -> Result<Vec<String>> {
        let waiting = self.waiting().await?;
        for pod in &waiting {
            self.exit(pod, 0).await?;
        }
        Ok(waiting.iter().map(ResourceExt::name_any).collect())
    }

    /// Lets every pod succeed until `work` ends.
    pub async fn succeed_during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let serve = async {
            loop {
                self.succeed_all().await?;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            result = work => result,
            failed = serve => failed,
        }
    }

    /// The images of the pods that it has ended, in order.
    pub fn images_run(&self) -> Vec<String> {
        self.ran.lock().unwrap_or_else(PoisonError::into_inner).iter().map(Self::image).collect()
    }

    pub fn image(pod: &Pod) -> String {
        pod.spec
            .iter()
            .flat_map(|spec| &spec.containers)
            .find_map(|container| container.image.clone())
            .unwrap_or_default()
    }
}

impl ControlPlane {
    /// Reports that the namespace's waiting pods ran and succeeded. Returns their names.
    pub async fn finish_pods(&self, namespace: &str) -> Result<Vec<String>> {
        Kubelet::new(self, namespace).await?.succeed_all().await
    }
}
