//! The logic that every podless function shares. It knows no reconciler and no AWS.
//!
//! - To write a reconciler, start at [`Reconciler`] and [`Step`].
//! - To host one, implement the [`ports`] and feed [`Message`]s to an [`engine::Engine`].
//! - The rules that keep steps apart and wakes alive are the pure functions of [`engine::protocol`].
//!
//! A module imports only from those before it: `util`, `model`, `ports`, `cluster`, `error`, `store`, `sdk`, `engine`,
//! `admin`.

pub mod admin;
pub mod cluster;
pub mod engine;
mod error;
mod model;
pub mod ports;
mod sdk;
pub mod store;
pub mod util;

pub use async_trait::async_trait;
pub use cluster::{Cluster, ClusterError};
pub use engine::protocol::STALLING_FAILURES;
pub use error::{BindingError, Error};
pub use model::{
    Change, Condition, Id, Input, Inputs, Key, Lead, Message, Next, Notice, ObjectRef, Obstacle, Owner, Pending,
    Report, Setting, Settings, Trigger, Watch, format, last_version_of, settings, version_of,
};
pub use sdk::{Claimant, Failure, Flag, Inspection, Ports, Reconciler, Route, Step, Summary, rbac};
