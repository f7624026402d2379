//! Flux's resources. Fields that have no counterpart here gather in `rest`, so that none is dropped in silence.

use std::collections::BTreeMap;

use podless_helm::{
    health_check::HealthCheck,
    matcher::PatchTarget,
    patches::Patch,
    records::Installed,
    release_name::flux_release_name,
    values::{HelmFlag, Values, ValuesReference},
};
use podless_sets::package::DriftMode;
use serde::Deserialize;

use super::{lenient::lenient, names::Id};

lenient! {
    pub struct HelmRelease {
        pub metadata: Reference,
        pub spec: Spec,
    }

    pub struct Reference {
        pub kind: String,
        pub namespace: String,
        pub name: String,
        pub ready_expr: String,
    }

    pub struct Spec {
        pub chart: Template,
        pub chart_ref: Option<Reference>,
        pub release_name: String,
        pub target_namespace: String,
        pub storage_namespace: String,
        pub kube_config: Option<Values>,
        pub suspend: bool,
        pub depends_on: Vec<Reference>,
        pub timeout: Option<String>,
        pub install: Action,
        pub upgrade: Action,
        pub test: Test,
        pub drift_detection: Drift,
        pub health_check_exprs: Vec<HealthCheck>,
        pub values: Values,
        pub values_from: Vec<ValuesFrom>,
        pub post_renderers: Vec<PostRenderer>,
        pub post_render_strategy: String,
        pub common_metadata: Values,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct Template {
        pub spec: ChartSpec,
    }

    pub struct ChartSpec {
        pub chart: String,
        pub version: String,
        pub source_ref: Reference,
        pub values_files: Vec<String>,
        #[serde(flatten)]
        pub rest: Values,
    }

    /// An install or an upgrade.
    pub struct Action {
        pub timeout: Option<String>,
        pub disable_wait: bool,
        pub disable_hooks: bool,
        pub crds: String,
        #[serde(rename = "skipCRDs")]
        pub skip_crds: bool,
        pub strategy: Reference,
        pub remediation: Remediation,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct Remediation {
        pub retries: i64,
        pub remediate_last_failure: bool,
        pub ignore_test_failures: Option<bool>,
        pub strategy: String,
    }

    pub struct Test {
        pub enable: bool,
        pub ignore_failures: bool,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct Drift {
        pub mode: Option<DriftMode>,
        pub ignore: Vec<Ignore>,
    }

    pub struct Ignore {
        pub paths: Vec<String>,
        pub target: Option<PatchTarget>,
    }

    pub struct PostRenderer {
        pub kustomize: Kustomize,
    }

    pub struct Kustomize {
        pub patches: Vec<Patch>,
        pub images: Vec<Image>,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct Image {
        pub name: String,
        pub new_name: Option<String>,
    }

    pub struct Kustomization {
        pub metadata: Reference,
        pub spec: KustomizationSpec,
        pub status: KustomizationStatus,
    }

    pub struct KustomizationSpec {
        pub source_ref: Reference,
        pub path: String,
        pub kube_config: Option<Values>,
        pub suspend: bool,
        pub depends_on: Vec<Reference>,
        pub timeout: Option<String>,
        pub wait: bool,
        pub health_checks: Vec<Values>,
        pub health_check_exprs: Vec<HealthCheck>,
        pub target_namespace: String,
        pub name_prefix: String,
        pub name_suffix: String,
        pub common_metadata: Values,
        pub images: Vec<Values>,
        pub components: Vec<String>,
        pub patches: Vec<Patch>,
        pub post_build: PostBuild,
        #[serde(flatten)]
        pub rest: Values,
    }

    pub struct PostBuild {
        pub substitute: BTreeMap<String, String>,
        pub substitute_from: Vec<Reference>,
    }

    pub struct KustomizationStatus {
        pub inventory: Inventory,
    }

    pub struct Inventory {
        pub entries: Vec<InventoryEntry>,
    }

    pub struct InventoryEntry {
        /// `NAMESPACE_NAME_GROUP_KIND`
        pub id: String,
    }

    /// A repository, a bucket or a `HelmChart`.
    pub struct FluxSource {
        pub spec: SourceSpec,
        pub status: SourceStatus,
    }

    pub struct SourceSpec {
        pub url: String,
        pub r#ref: Revision,
        #[serde(flatten)]
        pub chart: ChartSpec,
    }

    pub struct Revision {
        pub tag: String,
        pub semver: String,
        pub digest: String,
    }

    pub struct SourceStatus {
        pub artifact: Artifact,
    }

    pub struct Artifact {
        /// `TAG@DIGEST`, or only the digest.
        pub revision: String,
    }
}

#[derive(Deserialize)]
pub struct ValuesFrom {
    #[serde(default)]
    literal: bool,
    #[serde(flatten)]
    reference: ValuesReference,
}

impl Reference {
    /// `home` is the namespace of the object that refers.
    pub fn id(&self, home: &str) -> Id {
        (or(&self.namespace, home).into(), self.name.clone())
    }
}

impl HelmRelease {
    pub fn id(&self) -> Id {
        self.metadata.id("")
    }

    pub fn namespace(&self) -> &str {
        or(&self.spec.target_namespace, &self.metadata.namespace)
    }

    pub fn storage(&self) -> &str {
        or(&self.spec.storage_namespace, &self.metadata.namespace)
    }

    pub fn release_name(&self) -> String {
        flux_release_name(&self.metadata.name, &self.spec.release_name, &self.spec.target_namespace)
    }

    pub fn makes(&self, release: &Installed) -> bool {
        self.spec.kube_config.is_none() && release.namespace == self.namespace() && release.name == self.release_name()
    }

    /// `valuesFrom`, as a Package must say it.
    pub fn references(&self) -> Vec<ValuesReference> {
        let ours = |ValuesFrom { literal, reference }: &ValuesFrom| ValuesReference {
            namespace: self.metadata.namespace.clone(),
            helm_flag: (!reference.target_path.is_empty()).then_some(if *literal {
                HelmFlag::SetLiteral
            } else {
                HelmFlag::Set
            }),
            ..reference.clone()
        };
        self.spec.values_from.iter().map(ours).collect()
    }
}

fn or<'a>(given: &'a str, default: &'a str) -> &'a str {
    if given.is_empty() { default } else { given }
}
