//! Our CRDs beside those of EKS Anywhere.

use anyhow::{Context, Result};
use podless_bundles::PackageBundle;
use podless_core::{Reconciler, util::yaml};
use serde_json::Value;

use crate::Packages;

/// Every field's path and type, with its default and its allowed values.
fn fields(schema: &Value, path: &str, found: &mut Vec<String>) {
    let mut allowed: Vec<_> = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    allowed.sort_unstable();
    found.push(format!("{path}: {} {} {allowed:?}", schema["type"], schema["default"]));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if !path.is_empty() || ["spec", "status"].contains(&name.as_str()) {
            fields(field, &format!("{path}.{name}"), found);
        }
    }
    if let Some(items) = schema.get("items") {
        fields(items, &format!("{path}[]"), found);
    }
}

#[test]
fn our_crds_have_every_field_of_those_upstream() -> Result<()> {
    let upstream = xtask::upstream().context("PODLESS_UPSTREAM is not set")?.join("packages");
    for crd in Packages::new("helm".into()).crds() {
        let file = upstream.join(format!("crds/{}_{}.yaml", crd.spec.group, crd.spec.names.plural));
        let [ours, theirs] =
            [serde_json::to_value(&crd)?, yaml::parse(&std::fs::read_to_string(file)?)?].map(|crd: Value| {
                let mut found = Vec::new();
                fields(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "", &mut found);
                found
            });
        let missing: Vec<_> = theirs.iter().filter(|field| !ours.contains(field)).collect();
        assert!(missing.is_empty(), "{} lacks {missing:#?}", crd.spec.names.kind);
    }
    let released: PackageBundle =
        yaml::parse(&std::fs::read_to_string(upstream.join("samples/bundle-v1-24-116.yaml"))?)?;
    assert!(!released.spec.packages.first().context("no entries")?.source.versions.is_empty());
    Ok(())
}
