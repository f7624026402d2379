//! The inside of a release record: the JSON that Helm stores, and prints with `--output=json`.

use std::sync::OnceLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::status::Status;
use crate::{
    chart::{Chart, ChartError, Identity, crds::is_crd_file},
    hook::{Hook, is_hook},
    kinds::install_rank,
    manifest::{self, CRD, ObjectError, items, text},
    values::{Schema, Values},
};

/// What a revision was made from, and what it rendered. Whatever podless does not read is kept as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    pub name: String,
    pub namespace: String,
    pub version: u64,
    pub info: Map<String, Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub config: Values,
    chart: Value,
    #[serde(skip_serializing_if = "String::is_empty")]
    manifest: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
    /// `ssa` for server-side apply and `csa` for client-side. Helm 3 wrote neither.
    #[serde(skip_serializing_if = "String::is_empty")]
    apply_method: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
    /// The manifest is parsed once, since it may fill megabytes.
    #[serde(skip)]
    objects: OnceLock<Vec<Value>>,
}

impl Content {
    /// The first revision of a release that has a chart of this metadata, and nothing else yet.
    pub fn new(name: &str, namespace: &str, metadata: &Value, config: Values) -> Self {
        let chart = json!({"metadata": metadata});
        Self { name: name.into(), namespace: namespace.into(), version: 1, config, chart, ..Self::default() }
    }

    pub fn chart(&self) -> Identity {
        Identity::deserialize(&self.chart["metadata"]).unwrap_or_default()
    }

    /// Whether it was made from other templates, files or defaults, whatever version it names. Helm stores no subchart.
    pub fn is_of_other_files(&self, chart: &Chart) -> Result<bool, ChartError> {
        let file =
            |it: &Value| (text(&it["name"]).into(), BASE64_STANDARD.decode(text(&it["data"])).unwrap_or_default());
        let files = ["templates", "files"].map(|list| items(&self.chart[list]).map(file).collect());
        chart.differs(&files, self.chart["values"].as_object().unwrap_or(&Values::new()))
    }

    /// Shows `see` each text that the revision was made from: its chart's templates, files, metadata and defaults, and its
    /// values. Helm stores no subchart.
    pub fn each_source(&self, mut see: impl FnMut(&str)) {
        for file in ["templates", "files"].iter().flat_map(|list| items(&self.chart[list])) {
            see(&String::from_utf8_lossy(&BASE64_STANDARD.decode(text(&file["data"])).unwrap_or_default()));
        }
        let mut pending: Vec<_> =
            self.config.values().chain([&self.chart["values"], &self.chart["metadata"]]).collect();
        while let Some(value) = pending.pop() {
            match value {
                Value::Object(fields) => pending.extend(fields.values()),
                Value::Array(items) => pending.extend(items),
                Value::String(text) => see(text),
                other => see(&other.to_string()),
            }
        }
    }

    /// Whether the chart declares a subchart, or an object comes from one that it has only packed.
    pub fn has_subcharts(&self) -> bool {
        items(&self.chart["metadata"]["dependencies"]).next().is_some()
            || self.manifest.contains(&format!("# Source: {}/charts/", self.chart().name))
    }

    pub fn schema(&self) -> Schema {
        Schema::from_json(&BASE64_STANDARD.decode(text(&self.chart["schema"])).unwrap_or_default())
    }

    pub fn manifest(&self) -> &str {
        &self.manifest
    }

    pub fn set_manifest(&mut self, manifest: String) {
        (self.manifest, self.objects) = (manifest, OnceLock::new());
    }

    /// The objects of the manifest, without the hooks.
    pub fn objects(&self) -> Result<&[Value], ObjectError> {
        if let Some(objects) = self.objects.get() {
            return Ok(objects);
        }
        let objects = manifest::parse(&self.manifest)?;
        Ok(self.objects.get_or_init(|| objects))
    }

    pub fn hook_objects(&self) -> Result<Vec<Value>, ObjectError> {
        Ok(self.hooks.iter().map(|hook| manifest::parse(&hook.manifest)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The objects of the manifest, and then the hooks.
    pub fn all_objects(&self) -> Result<Vec<Value>, ObjectError> {
        Ok([self.objects()?, &self.hook_objects()?].concat())
    }

    /// Replaces both the manifest and the hooks. Each object's annotations say which of the two it belongs to.
    pub fn set_all_objects(&mut self, mut bodies: Vec<Value>) {
        bodies.sort_by_cached_key(|body| install_rank(text(&body["kind"])));
        let (hooks, objects): (Vec<_>, Vec<_>) = bodies.into_iter().partition(is_hook);
        self.hooks = hooks.iter().map(Hook::of).collect();
        (self.manifest, self.objects) = (manifest::print(&objects), objects.into());
    }

    /// The CRDs of the manifest, and of the chart's own `crds/`.
    pub fn crds(&self) -> Vec<Value> {
        let files = items(&self.chart["files"]).filter(|file| is_crd_file(text(&file["name"])));
        let texts = files.filter_map(|file| String::from_utf8(BASE64_STANDARD.decode(text(&file["data"])).ok()?).ok());
        let in_files = texts.flat_map(|text| manifest::parse(&text).unwrap_or_default());
        let in_manifest = self.objects().unwrap_or_default().iter().filter(|body| body["kind"] == CRD).cloned();
        in_manifest.chain(in_files.filter(|body| body["kind"] == CRD)).collect()
    }

    pub fn is_server_side(&self) -> bool {
        self.apply_method == "ssa"
    }

    pub fn set_server_side(&mut self, is_server_side: bool) {
        self.apply_method = if is_server_side { "ssa" } else { "csa" }.into();
    }

    pub fn set_status(&mut self, status: Status, description: &str) {
        self.info.extend([("status".into(), json!(status)), ("description".into(), json!(description))]);
    }

    /// Changes the status, and leaves the description as it is.
    pub fn set_status_only(&mut self, status: Status) {
        self.info.insert("status".into(), json!(status));
    }

    /// Makes it the revision of this number. `before` is the revision that it follows, unless it is an install.
    pub fn follow(&mut self, number: u64, before: Option<&Self>, now: Timestamp) {
        let first = before.and_then(|before| before.info.get("first_deployed").cloned()).unwrap_or(json!(now));
        self.info.extend([("first_deployed".into(), first), ("last_deployed".into(), json!(now))]);
        self.info.remove("deleted");
        self.version = number;
    }
}
