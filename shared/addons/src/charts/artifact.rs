//! What is pushed to a registry.

use podless_core::util::{digest_of, text, yaml};
use podless_helm::{chart::Chart, registry::CHART_LAYER};
use serde_json::{Value, json};

use super::error::Error;

pub(super) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// A manifest with one layer. It has no date, so its digest never changes.
pub struct Artifact {
    pub(super) manifest: String,
    pub(super) blobs: [Vec<u8>; 2],
}

/// A media type, and the content.
type Blob = (&'static str, Vec<u8>);

impl Artifact {
    /// As `helm push` would make it.
    pub fn chart(chart: &Chart) -> Result<Self, Error> {
        let metadata: Value = yaml::parse_lenient(&text::decode_lossy(&chart.metadata)).map_err(Error::Metadata)?;
        if !metadata.is_object() {
            return Err(Error::NoMetadata);
        }
        let config = ("application/vnd.cncf.helm.config.v1+json", metadata.to_string().into());
        Ok(Self::new(config, (CHART_LAYER, chart.archive.clone()), "chart.tgz"))
    }

    pub fn bundle(text: String) -> Self {
        let config = ("application/vnd.unknown.config.v1+json", "{}".into());
        Self::new(config, ("application/vnd.oci.image.layer.v1.tar", text.into()), "bundle.yaml")
    }

    fn new(config: Blob, layer: Blob, title: &str) -> Self {
        let describe = |(media_type, content): &Blob| json!({"mediaType": media_type, "digest": digest_of(content), "size": content.len()});
        let mut manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": describe(&config), "layers": [describe(&layer)]});
        manifest["layers"][0]["annotations"] = json!({"org.opencontainers.image.title": title});
        Self { manifest: manifest.to_string(), blobs: [config.1, layer.1] }
    }

    pub(crate) fn layer(&self) -> &[u8] {
        &self.blobs[1]
    }

    pub fn digest(&self) -> String {
        digest_of(self.manifest.as_bytes())
    }
}
