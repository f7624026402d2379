//! How a person reaches a cluster.

use std::path::PathBuf;

use podless_aws::eks::AwsEks;
use podless_core::{
    ClusterError,
    cluster::{Connection, Kubeconfig},
    ports::eks::EksCluster,
    store::Access,
};

use crate::error::Error;

pub enum Login {
    /// EKS, with the caller's AWS credentials.
    Eks(EksCluster),
    /// One context of the kubeconfig that these files make up.
    Kubeconfig { kubeconfig: Box<Kubeconfig>, paths: Vec<PathBuf> },
}

impl Login {
    /// Reads kubeconfig files, whose paths must be absolute. Without a `context`, the current one is used.
    pub(super) fn from_files(paths: Vec<PathBuf>, context: Option<&str>) -> Result<Self, ClusterError> {
        Ok(Self::Kubeconfig { kubeconfig: Kubeconfig::from_files(&paths, context)?.into(), paths })
    }

    /// Builds a client. It makes no call to the API server.
    pub async fn connect(&self) -> Result<Connection, Error> {
        Ok(match self {
            Self::Eks(cluster) => Connection::to_eks(cluster, &AwsEks::default()).await?,
            Self::Kubeconfig { kubeconfig, .. } => Connection::new((**kubeconfig).clone()).await?,
        })
    }

    /// How an engine on this machine finds the same cluster again.
    pub fn access(&self) -> Access {
        match self {
            Self::Eks(cluster) => Access::Eks(cluster.clone()),
            // The context is named, or a later `kubectl config use-context` would move the engine to another cluster.
            Self::Kubeconfig { kubeconfig, paths } => {
                Access::Files { paths: paths.clone(), context: Some(kubeconfig.context().into()) }
            }
        }
    }
}
