//! Registers, prepares and removes clusters.
//!
//! A file of clusters and the `register` function declare a whole registration: a [`ClusterSpec`], which [`register`]
//! stores. A person gives only an [`Amendment`], which an [`Addition`] or [`amend()`] lays over what is stored.

mod amend;
mod amendment;
mod file;
mod finalizers;
mod identity;
mod login;
mod own;
mod prepare;
mod registry;
mod remove;
mod roles;
mod spec;
mod webhook;

pub use amend::{Addition, AmendError, amend, eks_access};
pub use amendment::{Amendment, Edits};
pub(crate) use file::ClusterEntry;
pub use file::{ApplyError, FileError, apply_file, parse_file};
pub use finalizers::{ReleaseError, release_finalizers};
pub(crate) use identity::eks_place;
pub use login::Login;
pub use own::{OwnCluster, OwnClusterError};
pub use prepare::{Preparation, PrepareOptions, PrepareRequest};
pub use registry::{Rebinding, register};
pub(crate) use registry::{announce, claim};
pub use remove::remove;
pub(crate) use remove::unregister;
pub(crate) use roles::check_roles;
pub use roles::parse_roles;
pub use spec::{ClusterSpec, Credentials, InvalidCluster};
pub use webhook::{WebhookChoice, WebhookRequest};
