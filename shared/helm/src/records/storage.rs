//! Reading and writing the Secret that holds a revision.

use std::sync::{Arc, OnceLock};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    ResourceExt,
    api::{ObjectMeta, PartialObjectMeta},
};
use podless_core::{Cluster, cluster::Reader};

use super::{
    content::Content,
    history::{History, record_name},
    labels::{Labels, NAME_LABEL, STATUS_LABEL, VERSION_LABEL},
    revision::{RecordError, ReleaseError, Revision},
    status::Status,
};
use crate::{
    manifest::text,
    packed::{pack, pack_quickly, unpack},
};

const UNPACKED_LIMIT: u64 = 64 << 20;
const DATA_KEY: &str = "release";
/// The most that Kubernetes lets a Secret hold.
pub const RECORD_LIMIT: usize = 1 << 20;
/// A new record leaves this much room, for the results of its hooks and the description of a failure.
pub const RECORD_SLACK: usize = 8 << 10;

/// A record's content together with the text that stores it.
#[derive(Clone, Debug)]
pub struct Packed {
    pub content: Arc<Content>,
    text: String,
}

impl Packed {
    pub fn new(content: Content) -> Result<Self, RecordError> {
        let json = serde_json::to_vec(&content).map_err(std::io::Error::from)?;
        // The best compression takes several times as long, so it is only for a record that needs it.
        let text = match pack_quickly(&json)? {
            text if text.len() <= RECORD_LIMIT - RECORD_SLACK => text,
            _ => pack(&json)?,
        };
        Ok(Self { content: content.into(), text })
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    fn status_label(&self) -> (String, String) {
        (STATUS_LABEL.into(), self.content.info.get("status").map_or("", text).into())
    }

    fn data(&self) -> std::collections::BTreeMap<String, ByteString> {
        [(DATA_KEY.into(), ByteString(self.text.clone().into_bytes()))].into()
    }
}

impl History {
    /// Adds a revision. It fails if that revision exists, which is Helm's only lock on a release.
    pub async fn create(
        &mut self,
        cluster: &Cluster,
        packed: Packed,
        mut metadata: ObjectMeta,
    ) -> Result<(), ReleaseError> {
        let number = packed.content.version;
        metadata.labels.get_or_insert_default().extend([
            ("owner".into(), "helm".into()),
            (NAME_LABEL.into(), self.release.clone()),
            (VERSION_LABEL.into(), number.to_string()),
            packed.status_label(),
        ]);
        (metadata.name, metadata.namespace) = (Some(record_name(&self.release, number)), Some(self.namespace.clone()));
        let type_ = Some("helm.sh/release.v1".into());
        let created = cluster.create(&Secret { metadata, type_, data: Some(packed.data()), ..Secret::default() }).await;
        let metadata = created.map_err(|error| ReleaseError::new(&self.release, error))?.metadata;
        let record = PartialObjectMeta { metadata, ..PartialObjectMeta::default() };
        self.revisions.push(Revision { record, content: OnceLock::from(packed.content).into() });
        Ok(())
    }

    /// Makes the newest revision the only one that is deployed or pending.
    pub async fn supersede(&mut self, cluster: &Cluster) -> Result<(), ReleaseError> {
        for revision in self.revisions.iter_mut().rev().skip(1) {
            match revision.status() {
                Status::Deployed | Status::Uninstalled => {
                    revision.set_status(cluster, Status::Superseded, None).await?;
                }
                status if status.is_pending() => {
                    revision.set_status(cluster, Status::Failed, Some("A later revision took its place")).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Revision {
    /// It is read once, and shared with every copy of this revision.
    pub async fn content(&self, cluster: &Reader) -> Result<Arc<Content>, ReleaseError> {
        if let Some(content) = self.content.get() {
            return Ok(content.clone());
        }
        let content = self.decode(&self.secret(cluster).await?)?;
        Ok(self.content.get_or_init(|| content.into()).clone())
    }

    /// For someone else's release, whose damage is not our concern.
    pub async fn content_if_readable(&self, cluster: &Reader) -> Result<Option<Content>, ReleaseError> {
        let found = cluster.get(&self.record.namespace().unwrap_or_default(), &self.record_name()).await;
        Ok(found.map_err(|error| self.error(error))?.and_then(|secret| self.decode(&secret).ok()))
    }

    /// For a plan: the content counts from here on, and nothing is written.
    pub fn assume_content(&mut self, content: Content) {
        self.content = OnceLock::from(Arc::new(content)).into();
    }

    pub async fn set_status(
        &mut self,
        cluster: &Cluster,
        status: Status,
        description: Option<&str>,
    ) -> Result<(), ReleaseError> {
        let mut content = Arc::unwrap_or_clone(self.content(cluster).await?);
        match description {
            Some(description) => content.set_status(status, description),
            None => content.set_status_only(status),
        }
        self.replace(cluster, content, |_| {}).await
    }

    /// Stores other content, and edits the metadata in the same write. It fails if the record has changed meanwhile.
    pub async fn replace(
        &mut self,
        cluster: &Cluster,
        content: Content,
        edit: impl FnOnce(&mut ObjectMeta) + Send,
    ) -> Result<(), ReleaseError> {
        let packed = Packed::new(content).map_err(|error| self.error(error))?;
        let mut secret = Secret { metadata: self.record.metadata.clone(), ..Secret::default() };
        let edit = |secret: &mut Secret| {
            secret.labels_mut().extend([packed.status_label()]);
            secret.data = Some(packed.data());
            edit(&mut secret.metadata);
        };
        cluster.update(&mut secret, edit).await.map_err(|error| self.error(error))?;
        (self.record.metadata, self.content) = (secret.metadata, OnceLock::from(packed.content).into());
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
        let found = cluster.get(&self.record.namespace().unwrap_or_default(), &self.record_name()).await;
        found.map_err(|error| self.error(error))?.ok_or_else(|| self.error(RecordError::Changed))
    }

    fn decode(&self, secret: &Secret) -> Result<Content, ReleaseError> {
        let packed = secret.data.as_ref().and_then(|data| data.get(DATA_KEY));
        let release = packed.and_then(|packed| serde_json::from_slice(&unpack(&packed.0, UNPACKED_LIMIT).ok()?).ok());
        release.ok_or_else(|| self.unreadable())
    }

    pub fn unreadable(&self) -> ReleaseError {
        self.error(RecordError::Unreadable(self.record_name()))
    }

    fn error(&self, source: impl Into<RecordError>) -> ReleaseError {
        ReleaseError::new(self.release(), source)
    }
}
