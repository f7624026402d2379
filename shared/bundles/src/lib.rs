//! Bundles: signed catalogues of charts, in the format of EKS Anywhere's package controller.
//!
//! A Package that a person writes names an entry of a bundle. The add-ons of a set need none.

mod bundle;
mod canonical;
mod controller;
mod name;
mod schema;
mod signature;
mod text;
mod trust;
#[cfg(test)]
mod upstream;

pub use bundle::*;
pub use canonical::{EXCLUDES, RELOCATABLE, canonical_form};
pub use controller::*;
pub use name::{BundleName, Minor};
pub use schema::ConfigSchema;
pub use signature::{KeyError, PrivateKey, SignatureError, verify};
pub use text::to_yaml;
pub use trust::{CONTROLLER_VERSION, PUBLIC_KEY, Refusal, Trust, check};
