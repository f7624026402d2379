use kube::api::ObjectMeta;
use podless_bundles::{Entry, EntrySource, Version};
use podless_sets::package::{Package, PackageSpec, PackageStatus, Source};

/// A bundle's entries, from names and their dependencies. Each has versions `0.1.0` and `0.1.1`.
pub fn entries(names: &[(&str, &[&str])]) -> Vec<Entry> {
    let entry = |(name, needs): &(&str, &[&str])| {
        let version = |version: &str| Version {
            name: version.into(),
            digest: format!("sha256:{name}-{version}"),
            dependencies: needs.iter().map(ToString::to_string).collect(),
            ..Version::default()
        };
        let versions = vec![version("0.1.0"), version("0.1.1")];
        let source = EntrySource { repository: (*name).into(), versions, ..EntrySource::default() };
        Entry { name: (*name).into(), source, ..Entry::default() }
    };
    names.iter().map(entry).collect()
}

/// A Package `my-NAME` in `eksa-packages-c1`. Unless its state is empty, it has stored version `0.1.0` as its source.
pub fn package(name: &str, state: &str) -> Package {
    let (repository, version) = (name.to_lowercase(), "0.1.0".to_owned());
    let source = Source { digest: format!("sha256:{repository}-{version}"), repository, version, ..Source::default() };
    let status = PackageStatus { state: Some(state.to_owned().into()), source, ..PackageStatus::default() };
    let (own, namespace) = (Some(format!("my-{name}")), Some("eksa-packages-c1".into()));
    Package {
        metadata: ObjectMeta { name: own, namespace, ..ObjectMeta::default() },
        spec: PackageSpec { package_name: name.into(), ..PackageSpec::default() },
        status: (!state.is_empty()).then_some(status),
    }
}
