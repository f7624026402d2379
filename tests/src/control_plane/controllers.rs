//! The controller manager. Each controller costs time at the start, so only a cluster with a node runs them all.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node, ServiceAccount};
use kube::Api;
use podless_node::{NODE, Player};

use super::server;
use crate::Daemon;

const BASIC: &[&str] =
    &["garbagecollector", "namespace", "job", "serviceaccount", "pvc-protection", "clusterrole-aggregation"];

/// The controllers of endpoints are left out, so that the API server has nowhere to call a chart's webhook. So is the
/// node lifecycle controller, which would need heartbeats from an idle node.
const FOR_WORKLOADS: &[&str] = &[
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "persistentvolume-binder",
    "podgc",
    "pv-protection",
    "replicaset",
    "replicationcontroller",
    "resourcequota",
    "root-ca-cert-publisher",
    "serviceaccount-token",
    "statefulset",
    "taint-eviction-controller",
    "ttl-after-finished",
];

/// `folder` is the API server's.
pub fn start(folder: &Path) -> Result<Daemon> {
    start_manager(folder, BASIC)
}

/// Returns once a pod in the namespace `default` would start.
pub async fn start_with_node(folder: &Path, cluster: &str) -> Result<(Daemon, Player)> {
    let (manager, kubeconfig) = (start_manager(folder, &[BASIC, FOR_WORKLOADS].concat())?, folder.join("kubeconfig"));
    let (player, client) = (Player::start(&kubeconfig, cluster).await?, podless_node::connect(&kubeconfig).await?);
    let is_ready = || async {
        Api::<ServiceAccount>::default_namespaced(client.clone()).get("default").await?;
        Api::<ConfigMap>::default_namespaced(client.clone()).get("kube-root-ca.crt").await?;
        let node = Api::<Node>::all(client.clone()).get(NODE).await?.spec.context("the node has no spec")?;
        ensure!(node.taints.is_none(), "the node is not ready");
        Ok(())
    };
    manager.wait_for("the controllers work", is_ready).await?;
    Ok((manager, player))
}

fn start_manager(folder: &Path, controllers: &[&str]) -> Result<Daemon> {
    let mut manager = server("kube-controller-manager")?;
    manager.current_dir(folder).arg(format!("--controllers={}", controllers.join(","))).args([
        "--kubeconfig=kubeconfig",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
        "--root-ca-file=certs/apiserver.crt",
        "--service-account-private-key-file=accounts.key",
    ]);
    Daemon::start("controller-manager", &mut manager)
}
