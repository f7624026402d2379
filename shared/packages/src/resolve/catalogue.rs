//! From what a Package asks for to one version in the active bundle.

use kube::ResourceExt;
use podless_bundles::{
    BundleName, ControllerState, DEFAULT_IMAGE_REGISTRY, Entry, Minor, PackageBundle, PackageBundleController,
    PackageBundleControllerSpec, Trust, Version,
};
use podless_core::{ClusterError, cluster::Reader};
use podless_sets::package::{PackageSpec, SYSTEM_NAMESPACE, Source};

use crate::error::Error;

/// One cluster's bundle controller and the bundle that it has activated.
pub struct Catalogue {
    pub controller: PackageBundleControllerSpec,
    pub name: String,
    pub entries: Vec<Entry>,
    /// The Kubernetes version that the bundle is for, if the controller has not yet found it to be its cluster's.
    pub unchecked: Option<Minor>,
}

pub struct Resolved<'a> {
    pub entry: &'a Entry,
    pub version: &'a Version,
    /// What `status.targetVersion` shows.
    pub target: String,
}

impl Catalogue {
    pub async fn read(cluster: &Reader, target: &str, trust: &Trust) -> Result<Self, Error> {
        let absent = |name: &str| format!("{name:?} not found in namespace {SYSTEM_NAMESPACE}");
        let controller = cluster.get::<PackageBundleController>(SYSTEM_NAMESPACE, target).await;
        let controller = controller.map_err(|error| Error::Controller(error.to_string()))?;
        let controller = controller.ok_or_else(|| Error::Controller(absent(target)))?;
        let has_failed = controller
            .status
            .as_ref()
            .is_some_and(|status| !status.detail.is_empty() && status.state != Some(ControllerState::UpgradeAvailable));
        let (unchecked, controller) = (unchecked_minor(&controller), controller.spec);
        // A controller that syncs will fetch a missing bundle by itself, or say why it cannot.
        let is_syncing = !controller.bundle_repository.is_empty() && !has_failed;
        let missing = |error| if is_syncing { Error::Syncing(target.into()) } else { error };
        if controller.active_bundle.is_empty() {
            return Err(missing(Error::NoActiveBundle));
        }
        let bundle = cluster.get::<PackageBundle>(SYSTEM_NAMESPACE, &controller.active_bundle).await;
        let bundle = bundle.map_err(|error| Error::Bundle(error.to_string()))?;
        let bundle = bundle.ok_or_else(|| missing(Error::Bundle(absent(&controller.active_bundle))))?;
        trust.check_usable(&bundle)?;
        Ok(Self { controller, name: bundle.name_any(), entries: bundle.spec.packages, unchecked })
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name.to_lowercase() == name.to_lowercase())
    }

    pub fn resolve(&self, spec: &PackageSpec) -> Result<Resolved<'_>, Error> {
        let missing = |package| Error::NotInBundle { package, bundle: self.name.clone() };
        let entry = self.entry(&spec.package_name).ok_or_else(|| missing(spec.package_name.clone()))?;
        let requested = first_given([&spec.package_version], "latest");
        let mut versions = entry.source.versions.iter();
        let found = match requested {
            "latest" => versions.next().map(|version| (version, format!("{} (latest)", version.name))),
            _ => versions
                .find(|version| version.name == requested || version.digest == requested)
                .map(|version| (version, requested.into())),
        };
        let (version, target) = found.ok_or_else(|| missing(format!("{}@{requested}", spec.package_name)))?;
        Ok(Resolved { entry, version, target })
    }

    pub fn chart_registry<'a>(&'a self, entry: &'a Entry) -> &'a str {
        first_given([&entry.source.registry], self.controller.registry())
    }

    pub fn image_registry(&self) -> &str {
        first_given(
            [&self.controller.private_registry, &self.controller.default_image_registry],
            DEFAULT_IMAGE_REGISTRY,
        )
    }
}

impl Resolved<'_> {
    pub fn source(&self) -> Source {
        Source {
            registry: self.entry.source.registry.clone(),
            repository: self.entry.source.repository.clone(),
            version: self.version.name.clone(),
            digest: self.version.digest.clone(),
        }
    }
}

/// The Kubernetes version that the active bundle is for, unless that has been checked against the cluster's before.
///
/// It is not checked again, so that upgrading a cluster does not stop its Packages.
pub fn unchecked_minor(controller: &PackageBundleController) -> Option<Minor> {
    let accepted = controller.status.as_ref().and_then(|status| status.spec.as_ref()).map(|spec| &spec.active_bundle);
    let active = Some(&controller.spec.active_bundle).filter(|active| Some(*active) != accepted)?;
    Some(BundleName::parse(active)?.minor)
}

pub fn check_minor(bundle: &str, of_bundle: Minor, of_cluster: Minor) -> Result<(), Error> {
    if of_bundle == of_cluster { Ok(()) } else { Err(Error::WrongMinor { cluster: of_cluster, bundle: bundle.into() }) }
}

pub async fn cluster_minor(cluster: &Reader) -> Result<Minor, ClusterError> {
    let version = cluster.version().await?;
    let malformed =
        || ClusterError::Malformed { kind: "the API server's version".into(), reason: "it is not a number".into() };
    Minor::from_server(&version.major, &version.minor).ok_or_else(malformed)
}

fn first_given<'a, const N: usize>(choices: [&'a String; N], fallback: &'a str) -> &'a str {
    choices.into_iter().map(String::as_str).find(|choice| !choice.is_empty()).unwrap_or(fallback)
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Catalogue {
        pub fn of(entries: &[(&str, &[&str])]) -> Self {
            let (controller, entries) = (<_>::default(), crate::fixtures::entries(entries));
            Self { controller, name: "v1-34-1".into(), unchecked: None, entries }
        }
    }

    #[test]
    fn requests_resolve_in_listed_order() {
        let catalogue = Catalogue::of(&[("flux", &[])]);
        for (name, version, expected) in [
            ("flux", "", Ok(("0.1.0", "0.1.0 (latest)"))),
            ("Flux", "latest", Ok(("0.1.0", "0.1.0 (latest)"))),
            ("flux", "0.1.1", Ok(("0.1.1", "0.1.1"))),
            ("flux", "sha256:flux-0.1.1", Ok(("0.1.1", "sha256:flux-0.1.1"))),
            ("fluxx", "", Err("Package fluxx is not in the active bundle (v1-34-1).")),
            ("Flux", "0.1", Err("Package Flux@0.1 is not in the active bundle (v1-34-1).")),
        ] {
            let spec =
                PackageSpec { package_name: name.into(), package_version: version.into(), ..PackageSpec::default() };
            let resolved = catalogue.resolve(&spec).map_err(|error| error.detail());
            let resolved = resolved.as_ref().map(|found| (found.version.name.as_str(), found.target.as_str()));
            assert_eq!(resolved.map_err(String::as_str), expected);
        }
    }

    #[test]
    fn the_default_chart_registry_is_used_but_not_recorded() {
        let mut catalogue = Catalogue::of(&[("flux", &[])]);
        catalogue.controller.default_registry = "mirror.example/charts".into();
        let resolved =
            catalogue.resolve(&PackageSpec { package_name: "flux".into(), ..PackageSpec::default() }).unwrap();
        assert_eq!(
            (catalogue.chart_registry(resolved.entry), &*resolved.source().registry),
            ("mirror.example/charts", "")
        );

        catalogue.controller.default_registry.clear();
        assert_eq!(catalogue.chart_registry(&catalogue.entries[0]), "public.ecr.aws/eks-anywhere");
        catalogue.entries[0].source.registry = "own.example".into();
        assert_eq!(catalogue.chart_registry(&catalogue.entries[0]), "own.example");
    }
}
