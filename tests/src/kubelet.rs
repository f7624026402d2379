//! A stand-in for the kubelet. It runs nothing: it reports that a pod ended as the test says, and the real Job
//! controller and garbage collector do the rest.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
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

    /// The pods that a real kubelet would be running.
    pub async fn waiting(&self) -> Result<Vec<Pod>> {
        let pending = self.pods.list(&ListParams::default().fields("status.phase=Pending")).await?;
        Ok(pending.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect())
    }

    /// Reports that the pod's containers exited with `code`. Any but 0 fails the pod, whatever its restart policy.
    pub async fn exit(&self, pod: &Pod, code: i32) -> Result<()> {
        let (phase, reason) = if code == 0 { ("Succeeded", "Completed") } else { ("Failed", "Error") };
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
            let state = json!({"terminated": {"exitCode": code, "reason": reason}});
            json!({"name": container.name, "image": container.image, "state": state})
        });
        let status = json!({"status": {"phase": phase, "containerStatuses": containers.collect::<Vec<_>>()}});
        let ended = self.pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(status)).await?;
        self.ran.lock().unwrap_or_else(PoisonError::into_inner).push(ended);
        Ok(())
    }

    /// Waits for a pod of the Job, and ends it.
    pub async fn exit_job(&self, job: &str, code: i32) -> Result<()> {
        let started = || async {
            let is_its = |pod: &Pod| pod.owner_references().iter().any(|owner| owner.name == job);
            self.waiting().await?.into_iter().find(is_its).context("it has none")
        };
        self.exit(&eventually(&format!("a pod of {job}"), started).await?, code).await
    }

    /// Plays the Deployment controller too: reports that every pod is up to date, and this many are available.
    pub async fn roll_out(&self, deployment: &str, available: i32) -> Result<()> {
        let Deployment { metadata, spec, .. } = self.deployments.get(deployment).await?;
        let all = spec.and_then(|spec| spec.replicas);
        let status = json!({"observedGeneration": metadata.generation, "replicas": all, "updatedReplicas": all,
            "readyReplicas": available, "availableReplicas": available});
        self.deployments
            .patch_status(deployment, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await?;
        Ok(())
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
