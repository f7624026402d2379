//! The commands about add-ons: `apply`, `plan`, `rollout`, `source`, `notify`, `import` and `schema`.

mod apply;
mod engine;
mod file;
mod follow;
mod import;
mod live;
mod notify;
mod only;
mod plan;
mod recheck;
mod schema;
mod source;
mod start;
mod steer;
mod text;

pub use apply::ApplyArgs;
pub use import::ImportCommand;
pub use notify::NotifyCommand;
pub use plan::{HasChanges, PlanArgs};
pub use schema::SchemaCommand;
pub use source::SourceCommand;
pub use steer::RolloutCommand;
