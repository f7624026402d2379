//! Plays a storage driver. It makes and deletes volumes, and the real controller binds them to their claims.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams},
    runtime::{Controller, WatchStreamExt, controller::Action, watcher},
};

use super::Stage;

const DRIVER: &str = "played.podless";

/// The real controller leaves the deletion of a volume with this annotation to the driver that it names.
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub async fn create_default_class(client: &Client) -> kube::Result<()> {
    let class = StorageClass {
        metadata: annotated("standard".into(), "storageclass.kubernetes.io/is-default-class", "true"),
        provisioner: DRIVER.into(),
        ..StorageClass::default()
    };
    Api::all(client.clone()).create(&PostParams::default(), &class).await.map(drop)
}

pub async fn play(stage: &Arc<Stage>) {
    let classes = watcher(stage.all::<StorageClass>(), watcher::Config::default()).default_backoff();
    let claims = Controller::new(stage.all(), watcher::Config::default()).reconcile_all_on(classes.map(drop));
    let volumes = Controller::new(stage.all(), watcher::Config::default());
    tokio::join!(stage.run(claims, provision), stage.run(volumes, reclaim));
}

/// Serves every class that exists, whatever its driver, so that a chart's own class works too.
async fn provision(claim: Arc<PersistentVolumeClaim>, stage: Arc<Stage>) -> kube::Result<Action> {
    let spec = claim.spec.clone().unwrap_or_default();
    let wants_volume =
        spec.volume_name.is_none() && spec.selector.is_none() && claim.meta().deletion_timestamp.is_none();
    let Some(class) = spec.storage_class_name.filter(|class| wants_volume && !class.is_empty()) else {
        return Ok(Action::await_change());
    };
    let class = stage.all::<StorageClass>().get_opt(&class).await?;
    if let Some(class) = class.filter(|class| class.provisioner != "kubernetes.io/no-provisioner") {
        let name = format!("pvc-{}", claim.uid().unwrap_or_default());
        let spec = PersistentVolumeSpec {
            access_modes: spec.access_modes,
            capacity: spec.resources.and_then(|resources| resources.requests),
            claim_ref: Some(claim.object_ref(&())),
            csi: Some(CSIPersistentVolumeSource {
                driver: DRIVER.into(),
                volume_handle: name.clone(),
                ..<_>::default()
            }),
            persistent_volume_reclaim_policy: class.reclaim_policy,
            storage_class_name: class.metadata.name,
            volume_mode: spec.volume_mode,
            ..PersistentVolumeSpec::default()
        };
        let volume =
            PersistentVolume { metadata: annotated(name, PROVISIONED_BY, DRIVER), spec: Some(spec), status: None };
        stage.all().create(&PostParams::default(), &volume).await?;
    }
    Ok(Action::await_change())
}

async fn reclaim(volume: Arc<PersistentVolume>, stage: Arc<Stage>) -> kube::Result<Action> {
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    let driver = volume.annotations().get(PROVISIONED_BY).map(String::as_str);
    if (phase, policy, driver) == (Some("Released"), Some("Delete"), Some(DRIVER)) {
        stage.all::<PersistentVolume>().delete(&volume.name_any(), &DeleteParams::default()).await?;
    }
    Ok(Action::await_change())
}

fn annotated(name: String, annotation: &str, value: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name), annotations: Some([(annotation.into(), value.into())].into()), ..<_>::default() }
}
