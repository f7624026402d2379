//! The other objects without which a pod cannot start.

use std::fmt;

use k8s_openapi::api::core::v1::{Container, KeyToPath, Pod, Volume};
use kube::ResourceExt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConfigMap,
    Secret,
    /// The claim must also be bound.
    PersistentVolumeClaim,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub kind: Kind,
    pub name: String,
    pub key: Option<String>,
    /// The container whose environment needs the object. A volume is needed by the whole pod.
    pub container: Option<String>,
}

/// Says what is wrong when the need is not met.
impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, name, key, .. } = self;
        match (kind, key) {
            (_, Some(key)) => write!(out, "couldn't find key {key} in {kind:?} {name}"),
            (Kind::ConfigMap, None) => write!(out, "configmap {name:?} not found"),
            (Kind::Secret, None) => write!(out, "secret {name:?} not found"),
            (Kind::PersistentVolumeClaim, None) => write!(out, "persistentvolumeclaim {name:?} is missing or unbound"),
        }
    }
}

/// Claims hold up scheduling, and the other kinds hold up containers. So which of them count depends on whether the pod
/// has a node.
pub fn of(pod: &Pod) -> Vec<Need> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let volumes = spec.volumes.iter().flatten();
    if spec.node_name.is_none() {
        let claim = |volume: &Volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name)),
        };
        let need = |name| Need { kind: Kind::PersistentVolumeClaim, name, key: None, container: None };
        return volumes.filter_map(claim).map(need).collect();
    }
    let environments = super::containers(pod).flat_map(|(container, _)| of_environment(container));
    volumes.flat_map(of_volume).chain(environments).collect()
}

fn of_volume(volume: &Volume) -> Vec<Need> {
    let mut needs = Vec::new();
    let mut add = |kind, name: &str, items: &Option<Vec<KeyToPath>>, optional| {
        if optional != Some(true) {
            let keys = [None].into_iter().chain(items.iter().flatten().map(|item| Some(item.key.clone())));
            needs.extend(keys.map(|key| Need { kind, name: name.into(), key, container: None }));
        }
    };
    if let Some(source) = &volume.config_map {
        add(Kind::ConfigMap, &source.name, &source.items, source.optional);
    }
    if let Some(source) = &volume.secret {
        add(Kind::Secret, source.secret_name.as_deref().unwrap_or_default(), &source.items, source.optional);
    }
    for projection in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
        if let Some(source) = &projection.config_map {
            add(Kind::ConfigMap, &source.name, &source.items, source.optional);
        }
        if let Some(source) = &projection.secret {
            add(Kind::Secret, &source.name, &source.items, source.optional);
        }
    }
    needs
}

fn of_environment(container: &Container) -> Vec<Need> {
    let mut needs = Vec::new();
    let mut add = |kind, name: &str, key: Option<&String>, optional| {
        if optional != Some(true) {
            needs.push(Need { kind, name: name.into(), key: key.cloned(), container: Some(container.name.clone()) });
        }
    };
    for from in container.env_from.iter().flatten() {
        if let Some(source) = &from.config_map_ref {
            add(Kind::ConfigMap, &source.name, None, source.optional);
        }
        if let Some(source) = &from.secret_ref {
            add(Kind::Secret, &source.name, None, source.optional);
        }
    }
    for from in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
        if let Some(source) = &from.config_map_key_ref {
            add(Kind::ConfigMap, &source.name, Some(&source.key), source.optional);
        }
        if let Some(source) = &from.secret_key_ref {
            add(Kind::Secret, &source.name, Some(&source.key), source.optional);
        }
    }
    needs
}
