//! The CRDs of `packages.eks.amazonaws.com/v1alpha1`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use podless_bundles::{PackageBundle, PackageBundleController};
use podless_sets::package::Package;

pub fn all() -> Vec<CustomResourceDefinition> {
    vec![Package::crd(), PackageBundle::crd(), PackageBundleController::crd()]
}
