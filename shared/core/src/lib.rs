//! The logic that every podless function shares. It knows no reconciler and no AWS.
//!
//! - To write a reconciler, start at [`Reconciler`] and [`Step`].
//! - To host one, implement the [`ports`] and feed [`Message`]s to an [`Engine`].
//! - The rules that keep steps apart and wakes alive are the pure functions of [`protocol`].

pub mod checkup;
pub mod cluster;
pub mod delay;
pub mod eks;
mod engine;
mod error;
pub mod fleet;
pub mod format;
pub mod graph;
pub mod health;
pub mod history;
mod inputs;
mod key;
mod message;
pub mod metrics;
pub mod outbound;
pub mod ports;
pub mod process;
pub mod protocol;
pub mod rbac;
mod reconciler;
mod record;
mod report;
pub mod settings;
mod snapshot;
mod step;
mod sweep;
mod table;
pub mod text;
mod watch;
pub mod yaml;

pub use async_trait::async_trait;
pub use cluster::{Cluster, ClusterError};
pub use engine::Engine;
pub use error::Error;
pub use inputs::{Input, Inputs, version_of};
pub use key::{Id, Key, ObjectRef};
pub use message::{Change, Message, Notice};
pub use ports::Ports;
pub use reconciler::{Failure, Next, Reconciler, Route};
pub use record::{Outcome, Record, Request, Trigger};
pub use report::{Condition, Obstacle, Report};
pub use settings::{Setting, Settings};
pub use step::Step;
pub use sweep::{Swept, sweep};
pub use table::{Edit, Stored, Table, Versioned};
pub use watch::{Owner, Watch};
