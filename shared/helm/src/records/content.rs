//! The inside of a release record.

use std::sync::OnceLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};
use podless_core::{Cluster, cluster::Reader};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    labels::{Labels, STATUS_LABEL},
    revision::{RecordError, ReleaseError, Revision},
};
use crate::{
    chart::{Identity, crds::is_crd_file},
    manifest::{self, ObjectError},
    packed::{pack, unpack},
    values::{Schema, Values, to_file},
};

const RELEASE_LIMIT: u64 = 64 << 20;
const DATA_KEY: &str = "release";

/// What a revision was made from, and what it rendered. Helm stores it, and prints it with `--output=json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Content {
    pub namespace: String,
    pub config: Values,
    pub chart: StoredChart,
    pub manifest: String,
    hooks: Vec<Value>,
    /// `ssa` if it was applied server-side.
    pub apply_method: String,
    #[serde(skip)]
    crds: OnceLock<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StoredChart {
    pub metadata: Identity,
    #[serde(deserialize_with = "schema")]
    pub schema: Schema,
    /// All but its templates, its subcharts and its defaults.
    files: Option<Vec<Value>>,
}

fn schema<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Schema, D::Error> {
    let encoded = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
    Ok(Schema::from_json(&BASE64_STANDARD.decode(encoded).unwrap_or_default()))
}

impl Content {
    /// Helm gives a post-renderer the objects and the hooks together.
    pub(crate) fn from_post_renderer(text: &str) -> Result<Self, ObjectError> {
        let mut content = Self::default();
        for mut body in manifest::parse(text)? {
            if let Some(Value::Object(annotations)) = body.pointer_mut("/metadata/annotations") {
                annotations.remove(manifest::FILE_NAME);
            }
            if manifest::hook_events(&body).next().is_some() {
                content.hooks.push(json!({"manifest": to_file(&body)}));
            } else {
                content.manifest.extend(["---\n", &to_file(&body)]);
            }
        }
        Ok(content)
    }

    pub fn hook_manifests(&self) -> String {
        self.hooks.iter().flat_map(|hook| ["\n---\n", hook["manifest"].as_str().unwrap_or_default()]).collect()
    }

    /// The CRDs of the manifest, and of the chart's own `crds/`. They are parsed once, since they may fill megabytes.
    pub fn crds(&self) -> &[Value] {
        self.crds.get_or_init(|| {
            let bodies = manifest::parse(&format!("{}\n---\n{}", self.manifest, self.crd_files())).unwrap_or_default();
            bodies.into_iter().filter(|body| body["kind"] == manifest::CRD).collect()
        })
    }

    fn crd_files(&self) -> String {
        let files = self.chart.files.iter().flatten().filter(|file| file["name"].as_str().is_some_and(is_crd_file));
        let texts =
            files.filter_map(|file| String::from_utf8(BASE64_STANDARD.decode(file["data"].as_str()?).ok()?).ok());
        texts.collect::<Vec<_>>().join("\n---\n")
    }

    /// The manifest of the hook at which Helm stopped, if it did.
    pub fn stuck_hook(&self) -> Option<&str> {
        let is_stuck =
            |hook: &&Value| matches!(hook["last_run"]["phase"].as_str(), Some("Running" | "Failed" | "Unknown"));
        self.hooks.iter().find(is_stuck)?["manifest"].as_str()
    }
}

impl Revision {
    pub async fn content(&self, cluster: &Reader) -> Result<Content, ReleaseError> {
        self.decode(&self.secret(cluster).await?)
    }

    /// For someone else's release, whose damage is not our concern.
    pub async fn content_if_readable(&self, cluster: &Reader) -> Result<Option<Content>, ReleaseError> {
        let found = cluster.get(&self.0.namespace().unwrap_or_default(), &self.0.name_any()).await;
        Ok(found.map_err(|error| self.error(error))?.and_then(|secret| self.decode(&secret).ok()))
    }

    /// Records what Helm would have, had it seen how the revision ended.
    pub async fn set_status(&mut self, cluster: &Cluster, status: &str, why: &str) -> Result<(), ReleaseError> {
        let info = json!({"status": status, "description": format!("{why}; marked as {status} by podless")});
        self.edit(cluster, &json!({"info": info}), [(STATUS_LABEL.into(), status.into())].into()).await
    }

    pub async fn set_manifest(
        &mut self,
        cluster: &Cluster,
        manifest: &str,
        labels: Labels,
    ) -> Result<(), ReleaseError> {
        self.edit(cluster, &json!({"manifest": manifest}), labels).await
    }

    async fn edit(&mut self, cluster: &Cluster, patch: &Value, labels: Labels) -> Result<(), ReleaseError> {
        let mut secret = self.secret(cluster).await?;
        if secret.metadata.resource_version != self.0.metadata.resource_version {
            return Err(self.error(RecordError::Changed));
        }
        let mut release: Value = self.decode(&secret)?;
        json_patch::merge(&mut release, patch);
        let packed = pack(release.to_string().as_bytes()).map_err(|_| self.unreadable())?;
        let edit = |secret: &mut Secret| {
            secret.labels_mut().extend(labels);
            secret.data.get_or_insert_default().insert(DATA_KEY.into(), ByteString(packed.into_bytes()));
        };
        cluster.update(&mut secret, edit).await.map_err(|error| self.error(error))?;
        self.0.metadata = secret.metadata;
        Ok(())
    }

    /// Leaves a record of the same name as it is.
    pub async fn copy_to(&self, cluster: &Cluster, namespace: &str, added: Labels) -> Result<(), ReleaseError> {
        let secret = self.secret(cluster).await?;
        let labels = Some(secret.labels().clone().into_iter().chain(added).collect());
        let (name, namespace) = (Some(secret.name_any()), Some(namespace.into()));
        let metadata = ObjectMeta { name, namespace, labels, ..ObjectMeta::default() };
        cluster.ensure(&Secret { metadata, ..secret }).await.map_err(|error| self.error(error))
    }

    pub async fn secret(&self, cluster: &Reader) -> Result<Secret, ReleaseError> {
        let found = cluster.get(&self.0.namespace().unwrap_or_default(), &self.0.name_any()).await;
        found.map_err(|error| self.error(error))?.ok_or_else(|| self.error(RecordError::Changed))
    }

    fn decode<T: DeserializeOwned>(&self, secret: &Secret) -> Result<T, ReleaseError> {
        let packed = secret.data.as_ref().and_then(|data| data.get(DATA_KEY));
        let release = packed.and_then(|packed| serde_json::from_slice(&unpack(&packed.0, RELEASE_LIMIT).ok()?).ok());
        release.ok_or_else(|| self.unreadable())
    }

    pub fn unreadable(&self) -> ReleaseError {
        self.error(RecordError::Unreadable(self.record_name()))
    }

    fn error(&self, source: impl Into<RecordError>) -> ReleaseError {
        ReleaseError::new(self.release(), source)
    }
}
