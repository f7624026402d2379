//! Whether Flux or Argo CD made an object, and whether it still manages it.
//!
//! Taking over what they have not let go of is dangerous: removing their own resource later deletes the objects.

use podless_core::{ClusterError, cluster::Reader};
use podless_helm::{
    manifest::{items, text},
    object::Discovery,
    release_name::flux_release_name,
};
use serde_json::Value;

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const ARGO_INSTANCE: &str = "argocd.argoproj.io/instance";
const KUSTOMIZE_GROUP: &str = "kustomize.toolkit.fluxcd.io";
const HELM_GROUP: &str = "helm.toolkit.fluxcd.io";

/// A resource of Flux or Argo CD that still manages something. Each has a namespace and a name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Manager {
    #[error("Flux's HelmRelease {0}/{1} still manages it; run `flux suspend helmrelease {1} -n {0}`")]
    HelmRelease(String, String),
    #[error("Flux's Kustomization {0}/{1} still manages it; run `flux suspend kustomization {1} -n {0}`")]
    Kustomization(String, String),
    #[error("Argo CD's Application {0}/{1} still syncs it; run `argocd app set {0}/{1} --sync-policy none`")]
    Application(String, String),
}

/// The resources of Flux and Argo CD in a cluster that act by themselves.
#[derive(Default)]
pub struct Managers {
    /// Each with the namespace and the name of its release.
    releases: Vec<(Manager, (String, String))>,
    others: Vec<Manager>,
}

/// Whether this is the name under which Argo CD or a Flux Kustomization writes objects.
pub(crate) fn is_field_manager(manager: &str) -> bool {
    manager.starts_with("argocd-") || manager == "kustomize-controller"
}

/// Whether Argo CD or a Flux Kustomization made the object.
pub(crate) fn has_made(live: &Value) -> bool {
    application_of(live).is_some() || flux_labels(live, KUSTOMIZE_GROUP).is_some()
}

fn flux_labels(live: &Value, group: &str) -> Option<(String, String)> {
    let label = |name| Some(live["metadata"]["labels"][format!("{group}/{name}")].as_str()?.to_owned());
    label("namespace").zip(label("name"))
}

/// The Application's name, after its namespace and `_` unless it is in Argo CD's own.
fn application_of(live: &Value) -> Option<&str> {
    let metadata = &live["metadata"];
    if let Some((application, object)) = text(&metadata["annotations"][TRACKING_ID]).split_once(':') {
        // Controllers copy annotations to the objects that they make, so the id must name this very object.
        let is_own = object.contains(&format!("/{}:", text(&live["kind"])))
            && object.ends_with(&format!("/{}", text(&metadata["name"])));
        return is_own.then_some(application);
    }
    // Nearly every chart sets this label, so it counts only on an object that Argo CD has written.
    let was_written = items(&metadata["managedFields"]).any(|entry| text(&entry["manager"]).starts_with("argocd-"));
    let labels = &metadata["labels"];
    labels[ARGO_INSTANCE].as_str().or(labels["app.kubernetes.io/instance"].as_str().filter(|_| was_written))
}

impl Managers {
    pub async fn read(cluster: &Reader, discovery: &mut Discovery) -> Result<Self, ClusterError> {
        let mut managers = Self::default();
        for (group, kind) in
            [(HELM_GROUP, "HelmRelease"), (KUSTOMIZE_GROUP, "Kustomization"), ("argoproj.io", "Application")]
        {
            let Some(path) = discovery.find_kind(cluster, group, kind).await? else { continue };
            for found in cluster.list_dynamic(&path, None, |resource| Some(Self::of(kind, &resource))).await? {
                managers.releases.extend(found.releases);
                managers.others.extend(found.others);
            }
        }
        Ok(managers)
    }

    fn of(kind: &str, resource: &Value) -> Self {
        let (spec, mut found) = (&resource["spec"], Self::default());
        let [namespace, name] = ["namespace", "name"].map(|field| text(&resource["metadata"][field]).to_owned());
        let automated = &spec["syncPolicy"]["automated"];
        match kind {
            "Application" if automated.is_object() && automated["enabled"] != false => {
                found.others.push(Manager::Application(namespace, name));
            }
            // With `kubeConfig`, it works on another cluster.
            _ if spec["suspend"] == true || spec["kubeConfig"].is_object() => {}
            "Kustomization" => found.others.push(Manager::Kustomization(namespace, name)),
            "HelmRelease" => {
                let target = text(&spec["targetNamespace"]);
                let release = flux_release_name(&name, text(&spec["releaseName"]), target);
                let place = if target.is_empty() { namespace.clone() } else { target.into() };
                found.releases.push((Manager::HelmRelease(namespace, name), (place, release)));
            }
            _ => {}
        }
        found
    }

    pub fn of_release(&self, namespace: &str, release: &str) -> Option<Manager> {
        let found = self.releases.iter().find(|(_, made)| (&*made.0, &*made.1) == (namespace, release));
        found.map(|(manager, _)| manager.clone())
    }

    pub(crate) fn of_object(&self, live: &Value) -> Option<Manager> {
        let has_labels = |group, namespace: &String, name: &String| {
            flux_labels(live, group) == Some((namespace.clone(), name.clone()))
        };
        let manages = |manager: &&Manager| match manager {
            Manager::HelmRelease(namespace, name) => has_labels(HELM_GROUP, namespace, name),
            Manager::Kustomization(namespace, name) => has_labels(KUSTOMIZE_GROUP, namespace, name),
            Manager::Application(namespace, name) => {
                application_of(live).is_some_and(|it| it == name || it == format!("{namespace}_{name}"))
            }
        };
        self.releases.iter().map(|(manager, _)| manager).chain(&self.others).find(manages).cloned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn managers(kind: &str, spec: &Value) -> Managers {
        Managers::of(kind, &json!({"metadata": {"namespace": "ops", "name": "web"}, "spec": spec}))
    }

    #[test]
    fn a_helm_release_holds_its_release_until_it_is_suspended() {
        for (spec, release, holds) in [
            (json!({}), ("ops", "web"), true),
            (json!({"targetNamespace": "apps"}), ("apps", "apps-web"), true),
            (json!({"targetNamespace": "apps", "releaseName": "shop"}), ("apps", "shop"), true),
            (json!({"targetNamespace": "apps"}), ("apps", "web"), false),
            (json!({"suspend": true}), ("ops", "web"), false),
            (json!({"kubeConfig": {"secretRef": {}}}), ("ops", "web"), false),
        ] {
            assert_eq!(managers("HelmRelease", &spec).of_release(release.0, release.1).is_some(), holds, "{spec}");
        }
    }

    #[test]
    fn an_object_is_held_only_by_the_resource_that_its_marks_name() {
        let (syncs, tracked) =
            (json!({"syncPolicy": {"automated": {}}}), |id: &str| json!({"annotations": {TRACKING_ID: id}}));
        let instance = |manager: &str| json!({"labels": {"app.kubernetes.io/instance": "web"}, "managedFields": [{"manager": manager}]});
        let flux = json!({"labels": {format!("{KUSTOMIZE_GROUP}/name"): "web", format!("{KUSTOMIZE_GROUP}/namespace"): "ops"}});
        for (kind, spec, mut metadata, is_made, is_held) in [
            ("Application", &syncs, tracked("web:/ConfigMap:apps/a"), true, true),
            ("Application", &syncs, tracked("ops_web:/ConfigMap:apps/a"), true, true),
            ("Application", &syncs, tracked("other:/ConfigMap:apps/a"), true, false),
            ("Application", &syncs, tracked("web:apps/Deployment:apps/a"), false, false),
            ("Application", &syncs, instance("argocd-controller"), true, true),
            ("Application", &syncs, instance("kubectl-create"), false, false),
            ("Application", &json!({}), instance("argocd-controller"), true, false),
            (
                "Application",
                &json!({"syncPolicy": {"automated": {"enabled": false}}}),
                instance("argocd-controller"),
                true,
                false,
            ),
            ("Kustomization", &json!({}), flux.clone(), true, true),
            ("Kustomization", &json!({"suspend": true}), flux, true, false),
        ] {
            metadata["name"] = "a".into();
            let live = json!({"kind": "ConfigMap", "metadata": metadata});
            assert_eq!(
                (has_made(&live), managers(kind, spec).of_object(&live).is_some()),
                (is_made, is_held),
                "{spec} {live}"
            );
        }
    }
}
