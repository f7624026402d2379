//! The custom resources of `packages.eks.amazonaws.com/v1alpha1`. Field comments become the CRDs' descriptions.

mod bundle;
mod controller;
mod options;
mod package;

pub use bundle::*;
pub use controller::*;
pub use options::*;
pub use package::*;
