//! Helm's formats and its program. This crate knows no Package, set or bundle.
//!
//! - [`registry`] pulls a [`chart`], and [`values`] are what the chart is given.
//! - [`command`] runs Helm, which renders a [`manifest`]. [`patches`] edit that manifest.
//! - [`records`] are the Secrets in which Helm keeps the revisions of a release.

pub mod chart;
pub mod command;
pub mod crd;
pub mod manifest;
pub mod matcher;
pub mod packed;
pub mod patches;
pub mod records;
pub mod registry;
pub mod release_name;
pub mod values;
