//! The exact text that a bundle's signature covers.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use super::text::to_yaml;
use crate::bundle::PackageBundle;

/// The annotation that lists, in base64, what the signature leaves out.
pub const EXCLUDES: &str = "eksa.aws.com/excludes";
const INCLUDES: &str = "eksa.aws.com/includes";
/// Leaving these out lets a bundle be pointed at a mirror. The digests stay signed, so the charts cannot differ.
pub const RELOCATABLE: [&str; 2] = [".spec.packages[].source.registry", ".spec.packages[].source.repository"];
const MIN_VERSION: &str = ".spec.minControllerVersion";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("invalid selector(s) provided")]
pub struct InvalidSelectors;

pub fn canonical_form(bundle: &PackageBundle) -> Result<String, InvalidSelectors> {
    let listed = BASE64_STANDARD.decode(bundle.annotations().get(EXCLUDES).map_or("", String::as_str)).ok();
    let listed = listed.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or(InvalidSelectors)?;
    let excluded: Vec<_> = listed.lines().map(str::trim).filter(|path| !path.is_empty()).collect();
    // Any other path could hide added content, or the list itself.
    if !excluded.iter().all(|path| RELOCATABLE.contains(path) || *path == MIN_VERSION) {
        return Err(InvalidSelectors);
    }

    let mut signed = bundle.clone();
    signed.status = None;
    signed.spec.min_controller_version.clear();
    signed.annotations_mut().retain(|name, _| name == EXCLUDES || name == INCLUDES);
    let metadata = signed.metadata;
    signed.metadata = ObjectMeta {
        creation_timestamp: None,
        generation: None,
        managed_fields: None,
        uid: None,
        resource_version: None,
        namespace: metadata.namespace.filter(|namespace| !namespace.is_empty()),
        labels: metadata.labels.filter(|labels| !labels.is_empty()),
        finalizers: metadata.finalizers.filter(|finalizers| !finalizers.is_empty()),
        owner_references: metadata.owner_references.filter(|owners| !owners.is_empty()),
        ..metadata
    };

    let mut signed = json!(signed);
    for entry in signed["spec"]["packages"].as_array_mut().into_iter().flatten() {
        if let Some(source) = entry["source"].as_object_mut() {
            source.retain(|field, _| !excluded.contains(&format!(".spec.packages[].source.{field}").as_str()));
        }
    }
    Ok(to_yaml(&signed))
}
