//! Gives a cluster the CRDs and the namespace that a set's Packages need.

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{CustomResourceExt, ResourceExt, api::ObjectMeta};
use podless_core::Cluster;
use podless_helm::{crd, manifest::condition};
use podless_sets::package::Package;
use serde_json::json;

use super::hindrance::Hindrance;
use crate::error::{Error, SetError};

/// Returns why Packages cannot be written yet, if that will pass.
pub async fn prepare(cluster: &Cluster, namespace: &str) -> Result<Option<Hindrance>, Error> {
    let mut waiting = None;
    for ours in crate::crds::all() {
        let is_package = ours.name_any() == Package::crd_name();
        match cluster.get::<CustomResourceDefinition>("", &ours.name_any()).await? {
            None => cluster.ensure(&ours).await?,
            Some(live) if live.metadata.deletion_timestamp.is_some() => {
                waiting = Some(Hindrance::CrdDeleting(ours.name_any()));
            }
            Some(mut live) if is_package && crd::loses(&json!(ours), &json!(live)) => {
                // Only an older copy of our own is brought up to date. The original's has no conditions.
                let path = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/conditions";
                if json!(live).pointer(path).is_none() || crd::loses(&json!(live), &json!(ours)) {
                    return Err(SetError::ForeignCrd(cluster.name().into()).into());
                }
                cluster.update(&mut live, |live| live.spec.versions = ours.spec.versions).await?;
                waiting = Some(Hindrance::CrdNotServed);
            }
            Some(live) if condition(&json!(live), "Established", "True").is_none() => {
                waiting = Some(Hindrance::CrdNotServed);
            }
            Some(_) => {}
        }
    }
    match cluster.get::<Namespace>("", namespace).await? {
        None => {
            let metadata = ObjectMeta { name: Some(namespace.into()), ..ObjectMeta::default() };
            cluster.ensure(&Namespace { metadata, ..Namespace::default() }).await?;
        }
        Some(live) if live.metadata.deletion_timestamp.is_some() => {
            waiting = Some(Hindrance::NamespaceDeleting(namespace.into()));
        }
        Some(_) => {}
    }
    Ok(waiting)
}
