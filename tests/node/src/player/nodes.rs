use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::PatchParams,
    runtime::{Controller, controller::Action, watcher},
};

use super::{Stage, guarded};
use crate::decide::node::{self, Step};

pub async fn play(stage: &Arc<Stage>) {
    stage.run(Controller::new(stage.all(), watcher::Config::default()), reconcile).await;
}

async fn reconcile(node: Arc<Node>, stage: Arc<Stage>) -> kube::Result<Action> {
    if let Err(word) = node::is_alive(&node) {
        stage.refuse(&*node, &word).await;
    }
    let (nodes, name, params) = (stage.all::<Node>(), node.name_any(), PatchParams::default());
    match node::next_step(&node, &stage.version, Timestamp::now().as_second()) {
        Step::Leave => {}
        Step::PatchStatus(patch) => drop(nodes.patch_status(&name, &params, &guarded(&*node, patch)).await?),
        Step::Patch(patch) => drop(nodes.patch(&name, &params, &guarded(&*node, patch)).await?),
    }
    Ok(Action::await_change())
}
