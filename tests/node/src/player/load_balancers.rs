//! Gives each Service of the type `LoadBalancer` an address, which `helm --wait` waits for. Nothing listens there.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, ResourceExt,
    api::PatchParams,
    runtime::{Controller, controller::Action, watcher},
};
use serde_json::json;

use super::{Stage, guarded};
use crate::ADDRESS;

pub async fn play(stage: &Arc<Stage>) {
    let balanced = watcher::Config::default().fields("spec.type=LoadBalancer");
    stage.run(Controller::new(stage.all(), balanced), reconcile).await;
}

async fn reconcile(service: Arc<Service>, stage: Arc<Stage>) -> kube::Result<Action> {
    let ingress = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    if ingress.is_none_or(Vec::is_empty) {
        let services = Api::<Service>::namespaced(stage.client.clone(), &service.namespace().unwrap_or_default());
        let patch = guarded(&*service, json!({"status": {"loadBalancer": {"ingress": [{"ip": ADDRESS}]}}}));
        services.patch_status(&service.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(Action::await_change())
}
