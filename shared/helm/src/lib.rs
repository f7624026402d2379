//! Helm's formats and its program. This crate knows no Package, set or bundle.
//!
//! - [`registry`] pulls a [`chart`], and [`values`] are what the chart is given.
//! - [`render`] runs Helm, which turns them into a [`manifest`] and its [`hook`]s. [`patches`] edit those.
//! - An [`object`] of a manifest can be read, written and deleted in a cluster.
//! - [`records`] are the Secrets in which Helm keeps the revisions of a release.

pub mod chart;
pub mod crd;
pub mod health_check;
pub mod hook;
pub mod kinds;
pub mod manifest;
pub mod matcher;
pub mod object;
pub mod packed;
pub mod patches;
pub mod rbac;
pub mod records;
pub mod registry;
pub mod release_name;
pub mod render;
pub mod selector;
pub mod values;
