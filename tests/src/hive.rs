//! Cluster documents, and a stand-in for Hive, which cannot run here: it writes what Hive's controllers would.

use anyhow::{Context, Result};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use podless_core::{Id, Ports, cluster::Kubeconfig};
use podless_hive::{Phase, Status};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{ControlPlane, Crds, Run, eventually};

/// Each secret that [`Subject`]'s documents name: its short name, its value, and the part that must never leak.
pub const SECRETS: [(&str, &str, &str); 7] = [
    ("client", "client-s3cr3t-41\n", "client-s3cr3t-41"),
    ("kubeconfig", "kind: Config\ntoken: admin-t0k3n-52\n", "admin-t0k3n-52"),
    ("json", r#"{"password": "j50n-pa55-63"}"#, "j50n-pa55-63"),
    ("password", "r3g-pa55-74", "r3g-pa55-74"),
    ("manifest", "kind: Secret\nvalue: man1f35t-85\n", "man1f35t-85"),
    ("key", "519n1n9-k3y-96", "519n1n9-k3y-96"),
    ("base", r#"{"auths": {"base.example": {"auth": "ba53-auth-07"}}}"#, "ba53-auth-07"),
];

pub const READY: [(&str, &str); 3] =
    [("Provisioned", "True"), ("ControlPlaneCertificateNotFound", "False"), ("Unreachable", "False")];

/// Shard 1 or 2, which all tests of this program share.
pub async fn shard(number: usize) -> Result<&'static ControlPlane> {
    static SHARDS: [OnceCell<ControlPlane>; 2] = [OnceCell::const_new(), OnceCell::const_new()];
    SHARDS[number - 1].get_or_try_init(start_shard).await
}

/// A control plane with Hive's own CRDs if they are at hand, and otherwise with two that take any field.
pub async fn start_shard() -> Result<ControlPlane> {
    if Crds::upstream("hive").is_ok() {
        return ControlPlane::start(&[Crds::Original("hive")]).await;
    }
    let plane = ControlPlane::start(&[]).await?;
    add_crds(&plane).await.map(|()| plane)
}

/// Two that take any field.
pub async fn add_crds(plane: &ControlPlane) -> Result<()> {
    for kind in ["ClusterDeployment", "ClusterProvision"] {
        let plural = resource(kind).plural;
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.hive.openshift.io")},
            "spec": {"group": "hive.openshift.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
        });
        plane.apply(&crd.to_string()).await?;
        eventually("the CRD", || async { plane.kubectl()?.args(["get", &plural]).read().await }).await?;
    }
    Ok(())
}

/// Stores [`SECRETS`] as `hive/documents/NAME`, and each kubeconfig as `hive/shards/NUMBER`, counting from 1.
pub async fn store_secrets(ports: &Ports, shards: &[&std::path::Path]) -> Result<()> {
    for (name, value, _) in SECRETS {
        ports.secrets.put(&format!("hive/documents/{name}"), value).await?;
    }
    for (number, kubeconfig) in (1..).zip(shards) {
        let text = Kubeconfig::from_files(&[kubeconfig.into()], None)?.to_secret()?;
        ports.secrets.put(&format!("hive/shards/{number}"), &text).await?;
    }
    Ok(())
}

/// One OpenShift cluster: its document, and its place on a shard.
pub struct Subject<'a> {
    pub id: String,
    pub document: Value,
    pub shard: &'a ControlPlane,
}

impl<'a> Subject<'a> {
    /// `prefix` is what the backend puts before the name of a secret.
    pub fn new(mode: &str, shard: &'a ControlPlane, prefix: &str) -> Self {
        let (hex, secret) = (Id::random().to_string(), |name| format!("{prefix}hive/documents/{name}"));
        let id = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        let mut document = json!({
            "id": id,
            "revision": 1,
            "mode": mode,
            "resourceId": "/subscriptions/AB-1/resourceGroups/Shop/providers/Microsoft.RedHatOpenShift/openShiftClusters/Prod",
            "name": "prod",
            "location": "eastus",
            "resourceGroupId": "/subscriptions/ab-1/resourceGroups/aro-prod",
            "subscriptionId": "ab-1",
            "tenantId": "tenant",
            "domain": "prod.example",
            "privateEndpointIp": "192.0.2.4",
            "servicePrincipal": {"clientId": "client", "clientSecretRef": secret("client")},
            "correlation": {"correlationId": "c-1"},
        });
        document[mode.to_lowercase()] = match mode {
            "Adopt" => json!({"infraId": "prod-x7", "kubeconfigRef": secret("kubeconfig")}),
            _ => json!({
                "installerPullspec": "images.example/installer:1",
                "openShiftPullspec": "images.example/release:1",
                "clusterJsonRef": secret("json"),
                "registries": [{"name": "images.example", "username": "puller", "passwordRef": secret("password")}],
                "manifestRefs": {"extra.yaml": secret("manifest")},
            }),
        };
        Self { id, document, shard }
    }

    pub fn namespace(&self) -> String {
        format!("aro-{}", self.id)
    }

    pub async fn status(&self, ports: &Ports) -> Result<Status> {
        Ok(podless_hive::read(ports, &self.id).await?.context("it is not stored")?.status().clone())
    }

    pub async fn wait_for(&self, ports: &Ports, phase: Phase) -> Result<Status> {
        let reached = || async {
            let status = self.status(ports).await?;
            anyhow::ensure!(status.phase == phase, "its status is {status:?}");
            Ok(status)
        };
        eventually(&format!("phase {phase}"), reached).await
    }

    pub async fn api(&self, kind: &str) -> Result<Api<DynamicObject>> {
        Ok(Api::namespaced_with(self.shard.client().await?, &self.namespace(), &resource(kind)))
    }

    pub async fn deployment(&self) -> Result<Value> {
        Ok(json!(self.api("ClusterDeployment").await?.get("cluster").await?))
    }

    /// A merge patch of the `ClusterDeployment`.
    pub async fn patch(&self, patch: Value) -> Result<()> {
        self.api("ClusterDeployment").await?.patch("cluster", &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub async fn set_conditions(&self, conditions: &[(&str, &str)]) -> Result<()> {
        self.write_conditions(conditions.iter().map(|(name, status)| json!({"type": name, "status": status})).collect())
            .await
    }

    pub async fn finish_install(&self) -> Result<()> {
        let metadata =
            json!({"clusterID": "from-hive", "infraID": "prod-x7", "adminKubeconfigSecretRef": {"name": "admin"}});
        self.patch(json!({"spec": {"installed": true, "clusterMetadata": metadata}})).await
    }

    /// Leaves one `ClusterProvision` for each log, and then the condition.
    pub async fn fail_install(&self, reason: &str, logs: &[&str]) -> Result<()> {
        for (attempt, log) in logs.iter().enumerate() {
            // Named so that the last attempt is listed first.
            let name = format!("cluster-{}", 9 - attempt);
            let provision = json!({
                "apiVersion": "hive.openshift.io/v1",
                "kind": "ClusterProvision",
                "metadata": {"name": name, "labels": {"hive.openshift.io/cluster-deployment-name": "cluster"}},
                "spec": {
                    "attempt": attempt, "installLog": log, "stage": "failed",
                    "clusterDeploymentRef": {"name": "cluster"}, "podSpec": {"containers": []},
                },
            });
            self.api("ClusterProvision")
                .await?
                .patch(&name, &PatchParams::apply("hive"), &Patch::Apply(provision))
                .await?;
        }
        self.write_conditions(vec![
            json!({"type": "ProvisionFailed", "status": "True", "reason": reason, "message": "the whole log"}),
        ])
        .await
    }

    /// What Hive does a minute after a failure, when no attempt is left.
    pub async fn stop_install(&self) -> Result<()> {
        let mut conditions = self.deployment().await?["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.push(json!({"type": "ProvisionStopped", "status": "True", "reason": "InstallAttemptsLimitReached"}));
        self.write_conditions(conditions).await
    }

    /// Whether Hive would start an install after so many have failed.
    pub async fn may_install(&self, failed: u64) -> Result<bool> {
        let deployment = self.deployment().await?;
        let mut conditions = deployment["status"]["conditions"].as_array().into_iter().flatten();
        let stopped =
            conditions.any(|condition| condition["type"] == "ProvisionStopped" && condition["status"] == "True");
        Ok(!stopped && deployment["spec"]["installAttemptsLimit"].as_u64() > Some(failed))
    }

    async fn write_conditions(&self, conditions: Vec<Value>) -> Result<()> {
        let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
        self.api("ClusterDeployment").await?.patch_status("cluster", &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

/// An installer's log for a deployment that Azure had no room for.
pub fn zonal_failure_log() -> String {
    let details =
        json!([{"code": "ZonalAllocationFailed", "message": "No capacity in zone 2.", "target": "prod-master-1"}]);
    let error = json!({"code": "DeploymentFailed", "details": details});
    format!(
        "level=info msg=deploying\nlevel=error msg=400: DeploymentFailed: : Deployment failed. Details: : : {error}\n"
    )
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("hive.openshift.io", "v1", kind))
}
