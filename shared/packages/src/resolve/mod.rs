//! From a Package and the active bundle to the release that is desired. Nothing after this knows of bundles.

use podless_bundles::Trust;
use podless_core::{Step, cluster::Reader};
use podless_helm::values::Values;
use podless_sets::package::{ChartReference, Package, Placement, Source};

use crate::{
    anywhere::Injection,
    config::{Config, ConfigError},
    error::{DependencyError, Error},
};

mod admission;
mod catalogue;
mod dependencies;

use catalogue::Catalogue;
pub use catalogue::{check_minor, cluster_minor, unchecked_minor};

pub struct Desired {
    pub source: Source,
    /// Where the chart is pulled from. `source.registry` may leave that to the controller's default.
    /// For a pinned Package it is empty, and `source.repository` is the chart's whole address.
    pub registry: String,
    /// What `status.targetVersion` shows.
    pub target_version: String,
    /// An error waits until the values are needed, since a dependency may be what creates their Secret.
    pub config: Result<Config, ConfigError>,
    pub injection: Injection,
    pub create_namespace: bool,
    /// Whether the bundle has a chart that depends on this one.
    pub is_dependency: bool,
    /// For each chart that must be installed first, the Package to create if it has none.
    pub dependencies: Result<Vec<Package>, DependencyError>,
    /// `None` for a pinned Package.
    catalogue: Option<Catalogue>,
}

impl Desired {
    /// Adds the values that a set keeps out of the Package's spec.
    pub fn with(mut self, withheld: Values) -> Self {
        if let Some(config) = self.config.as_mut().ok().filter(|_| !withheld.is_empty()) {
            config.add_secrets(withheld);
        }
        self
    }

    pub fn config(&self) -> Result<&Config, ConfigError> {
        self.config.as_ref().map_err(Clone::clone)
    }

    /// Whether another Package has the chart that it should have. After a bundle switch, it may not yet.
    pub fn is_up_to_date(&self, other: &Package) -> bool {
        let Some(catalogue) = self.catalogue.as_ref().filter(|_| other.spec.chart.is_none()) else { return true };
        let wanted = catalogue.resolve(&other.spec).ok().map(|resolved| resolved.source());
        other.status.as_ref().map(|status| &status.source) == wanted.as_ref()
    }
}

/// If the Package has `spec.chart`, the caller has checked its pin.
///
/// `target` is the cluster to install on, if it can be reached, and `release_namespace` is where the release is.
pub async fn resolve(
    package: &Package,
    placement: Placement<'_>,
    hub: &Reader,
    target: Option<&Reader>,
    step: &Step,
    release_namespace: Option<&str>,
) -> Result<Desired, Error> {
    admission::check_size(package)?;
    let config = Config::read(hub, &*step.ports().values, package);
    if let Some(chart) = &package.spec.chart {
        return Ok(pinned(package, chart, config.await));
    }
    let catalogue = Catalogue::read(hub, placement.cluster, &Trust::from_settings(step.settings())?).await?;
    let (resolved, config) = (catalogue.resolve(&package.spec)?, config.await);
    let on_workload = placement.cluster != hub.name();
    admission::check_package(package, &resolved, config.as_ref().ok(), on_workload, release_namespace)?;
    // If the cluster does not answer, observing it will say so.
    if let Some((of_bundle, target)) = catalogue.unchecked.zip(target)
        && let Ok(of_cluster) = cluster_minor(target).await
    {
        check_minor(&catalogue.name, of_bundle, of_cluster)?;
    }
    Ok(Desired {
        source: resolved.source(),
        registry: catalogue.chart_registry(resolved.entry).into(),
        config,
        injection: Injection { image_registry: Some(catalogue.image_registry().into()) },
        create_namespace: catalogue.controller.create_namespace,
        is_dependency: dependencies::is_needed(resolved.entry, &catalogue),
        dependencies: dependencies::needed(package, &resolved, &catalogue),
        target_version: resolved.target,
        catalogue: Some(catalogue),
    })
}

/// It needs no bundle, and gets nothing of EKS Anywhere's.
fn pinned(package: &Package, chart: &ChartReference, config: Result<Config, ConfigError>) -> Desired {
    let (repository, digest, version) =
        (chart.address.clone(), chart.digest.clone(), package.spec.package_version.clone());
    Desired {
        target_version: version.clone(),
        source: Source { registry: String::new(), repository, version, digest },
        registry: String::new(),
        config,
        injection: Injection { image_registry: None },
        create_namespace: true,
        is_dependency: false,
        dependencies: Ok(Vec::new()),
        catalogue: None,
    }
}
