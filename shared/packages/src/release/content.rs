//! The inside of a release record.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};
use podless_core::Cluster;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{Labels, ReleaseError, Revision, STATUS_LABEL};
use crate::{
    chart::Identity,
    packed::{pack, unpack},
    schema::Schema,
    values::Values,
};

const RELEASE_LIMIT: u64 = 64 << 20;
const DATA_KEY: &str = "release";

/// What a revision was made from, and what it rendered.
pub struct Content {
    pub namespace: String,
    pub values: Values,
    pub schema: Schema,
    pub chart: Identity,
    pub manifest: String,
    /// The manifest of the hook at which Helm stopped, if it did.
    pub stuck_hook: Option<String>,
}

impl Revision {
    pub async fn content(&self, cluster: &Cluster) -> Result<Content, ReleaseError> {
        #[derive(Deserialize)]
        struct Release {
            #[serde(default)]
            namespace: String,
            config: Option<Values>,
            chart: Chart,
            #[serde(default)]
            manifest: String,
            hooks: Option<Vec<Value>>,
        }
        #[derive(Deserialize)]
        struct Chart {
            schema: Option<String>,
            metadata: Option<Identity>,
        }
        let release: Release = decode(&self.secret(cluster).await?)?;
        let schema = release.chart.schema.and_then(|schema| BASE64_STANDARD.decode(schema).ok()).unwrap_or_default();
        let is_stuck =
            |hook: &&Value| matches!(hook["last_run"]["phase"].as_str(), Some("Running" | "Failed" | "Unknown"));
        Ok(Content {
            stuck_hook: release
                .hooks
                .iter()
                .flatten()
                .find(is_stuck)
                .and_then(|hook| hook["manifest"].as_str())
                .map(str::to_owned),
            chart: release.chart.metadata.unwrap_or_default(),
            manifest: release.manifest,
            namespace: release.namespace,
            values: release.config.unwrap_or_default(),
            schema: Schema::from_json(&schema),
        })
    }

    /// Does what Helm would have done, had it seen the failure.
    pub async fn mark_failed(&self, cluster: &Cluster, why: &str) -> Result<(), ReleaseError> {
        self.set_status(cluster, "failed", Some(format!("{why}; marked as failed by podless"))).await
    }

    pub(super) async fn set_status(
        &self,
        cluster: &Cluster,
        status: &str,
        description: Option<String>,
    ) -> Result<(), ReleaseError> {
        let mut secret = self.secret(cluster).await?;
        if secret.metadata.resource_version != self.0.metadata.resource_version {
            return Err(ReleaseError::Vanished);
        }
        let unreadable = || ReleaseError::Unreadable(self.0.name_any());
        let mut release: Map<String, Value> = decode(&secret)?;
        let info = release.get_mut("info").and_then(Value::as_object_mut).ok_or_else(unreadable)?;
        info.insert("status".into(), json!(status));
        info.extend(description.map(|text| ("description".into(), json!(text))));
        let packed = pack(Value::Object(release).to_string().as_bytes()).map_err(|_| unreadable())?;
        let edit = |secret: &mut Secret| {
            secret.labels_mut().insert(STATUS_LABEL.into(), status.into());
            secret.data.get_or_insert_default().insert(DATA_KEY.into(), ByteString(packed.into_bytes()));
        };
        Ok(cluster.update(&mut secret, edit).await?)
    }

    /// Leaves a record of the same name as it is.
    pub(super) async fn copy_to(&self, cluster: &Cluster, namespace: &str, added: Labels) -> Result<(), ReleaseError> {
        let secret = self.secret(cluster).await?;
        let labels = Some(secret.labels().clone().into_iter().chain(added).collect());
        let metadata = ObjectMeta {
            name: Some(secret.name_any()),
            namespace: Some(namespace.into()),
            labels,
            ..ObjectMeta::default()
        };
        Ok(cluster.ensure(&Secret { metadata, ..secret }).await?)
    }

    pub(super) async fn secret(&self, cluster: &Cluster) -> Result<Secret, ReleaseError> {
        cluster.get(&self.0.namespace().unwrap_or_default(), &self.0.name_any()).await?.ok_or(ReleaseError::Vanished)
    }
}

fn decode<T: DeserializeOwned>(secret: &Secret) -> Result<T, ReleaseError> {
    let packed = secret.data.as_ref().and_then(|data| data.get(DATA_KEY));
    let release = packed.and_then(|packed| serde_json::from_slice(&unpack(&packed.0, RELEASE_LIMIT).ok()?).ok());
    release.ok_or_else(|| ReleaseError::Unreadable(secret.name_any()))
}
