//! Sets of add-ons: what the reconciler `rollouts` tells `packages` to install, and what it hears back.
//!
//! An [`Addon`] is rendered for a cluster's [`Profile`], which gives the spec of a [`package::Package`]. A rollout sends
//! each cluster an [`Assignment`] and gets a [`Receipt`]. `podless plan` asks for a [`forecast`] instead.
//! Both sides tell people what happens with a [`notification`].

mod addon;
mod assignment;
mod difference;
pub mod forecast;
pub mod notification;
mod order;
mod origin;
pub mod package;
mod profile;
mod reconcilers;
mod render;
mod repair;
mod selector;
mod variables;

pub use addon::{Addon, ChartSource, Choice, Content, Layer, Listed};
pub use assignment::{
    Assignment, Evidence, Held, Receipt, Soak, Task, Verdict, cluster_key, folder, is_stored, set_key, stored_address,
};
pub use difference::Manifests;
pub use order::{Given, Lineup, Order, Removal, Stamp, Terms};
pub use origin::{Kustomization, Origin, Paths};
pub use profile::{Interned, Profile};
pub use reconcilers::{NOTIFY, PACKAGES, ROLLOUTS, SOURCES};
pub use render::{RenderError, Rendered, Specs};
pub use repair::Repair;
pub use selector::Selector;
pub use variables::{EksField, Name, Piece, Scope, Variable, parse_variable, pieces, variables};
