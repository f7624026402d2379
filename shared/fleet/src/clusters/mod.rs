//! Registers, prepares and removes clusters.
//!
//! A [`ClusterRequest`] is checked into a [`ClusterSpec`], and [`register`] stores that. A file of clusters, the
//! `register` function and `podless run` take the same steps, each with checks of its own before them.

mod file;
mod finalizers;
mod login;
mod own;
mod prepare;
mod registry;
mod remove;
mod roles;
mod spec;
mod webhook;

pub(crate) use file::ClusterEntry;
pub use file::{ApplyError, FileError, apply_file, parse_file};
pub use finalizers::{ReleaseError, release_finalizers};
pub use login::Login;
pub use own::{OwnCluster, OwnClusterError};
pub use prepare::{Preparation, PrepareOptions, PrepareRequest};
pub use registry::{Rebinding, register};
pub(crate) use registry::{announce, claim};
pub use remove::remove;
pub(crate) use remove::unregister;
pub(crate) use roles::check_roles;
pub use roles::parse_roles;
pub use spec::{CheckedRequest, ClusterRequest, ClusterSpec, Credentials, InvalidCluster, parse_variable};
pub use webhook::{WebhookChoice, WebhookRequest};
