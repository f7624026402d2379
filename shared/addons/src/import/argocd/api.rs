//! Argo CD's resources, and reading them from its cluster. Fields that have no counterpart here gather in `rest`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use podless_core::Cluster;
use podless_helm::{patches::Patch, values::Values};
use serde::Deserialize;
use serde_json::json;

use crate::import::{
    lenient::lenient,
    survey::{SurveyError, list},
};

const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";

/// What the cluster of Argo CD knows. Applications may hold secret values, and so it has no `Debug`.
#[derive(Default)]
pub struct Hub {
    pub(in crate::import) context: String,
    pub(in crate::import) applications: Vec<Application>,
    pub(in crate::import) clusters: Vec<Destination>,
    pub(in crate::import) unreadable: Vec<String>,
}

lenient! {
    pub struct Application {
        pub metadata: Metadata,
        pub spec: Spec,
        pub status: Status,
    }

    pub struct Metadata {
        pub name: String,
        pub annotations: BTreeMap<String, String>,
        pub labels: BTreeMap<String, String>,
    }

    pub struct Spec {
        pub source: Option<Source>,
        pub sources: Vec<Source>,
        pub destination: Destination,
        pub sync_policy: SyncPolicy,
        pub ignore_differences: Vec<IgnoreDifferences>,
    }

    /// An Application's destination, or a cluster that Argo CD has registered.
    pub struct Destination {
        pub name: String,
        pub server: String,
        pub namespace: String,
        pub labels: BTreeMap<String, String>,
    }

    pub struct Source {
        #[serde(rename = "repoURL")]
        pub repo_url: String,
        pub path: String,
        pub chart: String,
        pub target_revision: String,
        pub r#ref: String,
        pub helm: Option<Helm>,
        pub kustomize: Option<Kustomize>,
        pub directory: Option<Directory>,
        pub plugin: Option<Values>,
    }

    pub struct Helm {
        pub release_name: String,
        pub namespace: String,
        pub value_files: Vec<String>,
        pub ignore_missing_value_files: bool,
        pub values: String,
        pub values_object: Option<Values>,
        pub parameters: Vec<Parameter>,
        pub skip_crds: bool,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct Parameter {
        pub name: String,
        pub value: String,
        pub force_string: bool,
    }

    pub struct Kustomize {
        pub namespace: String,
        pub name_prefix: String,
        pub name_suffix: String,
        pub images: Vec<String>,
        pub replicas: Vec<Values>,
        pub common_labels: Values,
        pub label_without_selector: bool,
        pub label_include_templates: bool,
        pub common_annotations: Values,
        pub components: Vec<String>,
        pub patches: Vec<Patch>,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct Directory {
        pub recurse: bool,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct SyncPolicy {
        pub automated: Option<Automated>,
        pub managed_namespace_metadata: Metadata,
    }

    pub struct Automated {
        pub self_heal: bool,
    }

    pub struct IgnoreDifferences {
        pub kind: String,
        pub name: String,
        pub namespace: String,
        pub json_pointers: Vec<String>,
        pub jq_path_expressions: Vec<String>,
        pub managed_fields_managers: Vec<String>,
    }

    pub struct Status {
        pub source_type: String,
        pub source_types: Vec<String>,
        pub sync: SyncStatus,
        pub resources: Vec<Resource>,
        pub history: Vec<SyncStatus>,
        pub operation_state: OperationState,
    }

    /// It is also an entry of the history.
    pub struct SyncStatus {
        pub status: String,
        pub revision: String,
        pub revisions: Vec<String>,
    }

    pub struct OperationState {
        pub sync_result: SyncResult,
    }

    pub struct SyncResult {
        pub resources: Vec<Resource>,
    }

    pub struct Resource {
        pub group: String,
        pub kind: String,
        pub hook_type: String,
    }
}

impl Hub {
    /// The cluster's name is its context's. It writes nothing, and keeps none of the clusters' credentials.
    pub async fn read(cluster: &Cluster) -> Result<Self, SurveyError> {
        let mut hub = Self { context: cluster.name().into(), ..Self::default() };
        for ((_, name), object) in list(cluster, "argoproj.io", &["v1alpha1"], ("Application", "applications")).await? {
            let unreadable = |_| hub.unreadable.push(format!("left out: Application {name} cannot be understood"));
            hub.applications.extend(serde_json::from_value(json!(object)).map_err(unreadable));
        }
        for secret in cluster.search::<Secret>(None, SECRET_TYPE, "cluster").await? {
            let field = |key| {
                secret
                    .data
                    .as_ref()
                    .and_then(|data| data.get(key))
                    .map(|it| String::from_utf8_lossy(&it.0).into_owned())
            };
            let (name, server) = (field("name").unwrap_or_default(), field("server").unwrap_or_default());
            let mut labels = secret.labels().clone();
            labels.retain(|key, _| !key.starts_with("argocd.argoproj.io/") && key != "name");
            hub.clusters.push(Destination { name, server, labels, ..Destination::default() });
        }
        Ok(hub)
    }
}
