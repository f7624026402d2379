//! The dependencies that the bundle gives a chart.

use kube::{ResourceExt, api::ObjectMeta};
use podless_bundles::{ConfigSchema, Entry};
use podless_core::util::graph::find_cycle;
use podless_sets::package::{Package, PackageSpec};
use serde_json::json;

use super::catalogue::{Catalogue, Resolved};
use crate::{
    config::{Config, SOURCE_REGISTRY},
    error::DependencyError,
};

/// A new Package for each entry that the resolved version needs directly. Those Packages see to deeper levels.
pub fn needed(package: &Package, resolved: &Resolved, catalogue: &Catalogue) -> Result<Vec<Package>, DependencyError> {
    let mut needed: Vec<Package> = Vec::new();
    for name in &resolved.version.dependencies {
        let entry = catalogue.entry(name).ok_or_else(|| DependencyError::NotInBundle {
            package: package.name_any(),
            version: resolved.version.name.clone(),
            bundle: catalogue.name.clone(),
        })?;
        if !needed.iter().any(|listed| listed.spec.package_name == entry.name) {
            needed.push(new_package(package, entry));
        }
    }

    // A dependency is created without a version, so it is the latest version's needs that count.
    let needs = |name: &&str| {
        let latest = || catalogue.entry(name)?.source.versions.first();
        let version = if *name == resolved.entry.name { Some(resolved.version) } else { latest() };
        let names = version.into_iter().flat_map(|version| &version.dependencies);
        names.filter_map(|name| Some(catalogue.entry(name)?.name.as_str())).collect()
    };
    match find_cycle([resolved.entry.name.as_str()], needs) {
        Some(path) => Err(DependencyError::BundleCycle { bundle: catalogue.name.clone(), path: path.join(" -> ") }),
        None => Ok(needed),
    }
}

pub fn is_needed(entry: &Entry, catalogue: &Catalogue) -> bool {
    let versions = catalogue.entries.iter().flat_map(|other| &other.source.versions);
    versions.flat_map(|version| &version.dependencies).any(|name| name.to_lowercase() == entry.name.to_lowercase())
}

/// Of the parent's config it gets only the image registry: the rest may be secret, or break the dependency's schema.
fn new_package(parent: &Package, entry: &Entry) -> Package {
    let schema = ConfigSchema::unpack(entry.source.versions.first().map_or("", |version| &version.schema));
    let registry = Config::parse(&parent.spec.config).ok().and_then(|config| Some(json!(config.source_registry()?)));
    let registry = registry.filter(|registry| schema.unwrap_or_default().allows(SOURCE_REGISTRY, registry));
    let (name, namespace) = (Some(entry.name.to_lowercase()), parent.namespace());
    let spec = PackageSpec {
        package_name: entry.name.clone(),
        config: registry.map(|registry| format!("{SOURCE_REGISTRY}: {registry}\n")).unwrap_or_default(),
        target_namespace: parent.spec.target_namespace.clone(),
        ..PackageSpec::default()
    };
    Package { metadata: ObjectMeta { name, namespace, ..ObjectMeta::default() }, spec, status: None }
}

#[cfg(test)]
mod tests {
    use podless_helm::packed::pack;

    use super::*;
    use crate::fixtures::package;

    fn needs(catalogue: &Catalogue, parent: &Package) -> Result<Vec<Package>, String> {
        needed(parent, &catalogue.resolve(&parent.spec).unwrap(), catalogue).map_err(|error| error.to_string())
    }

    #[test]
    fn a_broken_graph_is_named() {
        let catalogue =
            Catalogue::of(&[("a", &["B"]), ("b", &["a"]), ("top", &["a"]), ("own", &["own"]), ("lost", &["nope"])]);
        for (name, detail) in [
            ("a", "dependency cycle in bundle v1-34-1: a -> b -> a"),
            ("top", "dependency cycle in bundle v1-34-1: a -> b -> a"),
            ("own", "dependency cycle in bundle v1-34-1: own -> own"),
            ("lost", "invalid package bundle. (my-lost@0.1.0 bundle: v1-34-1)"),
        ] {
            assert_eq!(needs(&catalogue, &package(name, "")), Err(detail.into()));
        }
    }

    #[test]
    fn only_the_image_registry_is_passed_on_and_only_where_it_is_allowed() {
        let mut catalogue = Catalogue::of(&[("web", &["db", "DB", "strict"]), ("db", &[]), ("strict", &[])]);
        catalogue.entries[2].source.versions[0].schema = pack(br#"{"additionalProperties": false}"#).unwrap();
        let mut parent = package("web", "");
        parent.spec.config = "password: hunter2\nsourceRegistry: mirror.example".into();
        parent.spec.target_namespace = "apps".into();
        let created = needs(&catalogue, &parent).unwrap();
        let specs: Vec<_> = created.iter().map(|new| (&*new.spec.config, &*new.spec.target_namespace)).collect();
        assert_eq!(specs, [("sourceRegistry: \"mirror.example\"\n", "apps"), ("", "apps")]);
    }
}
