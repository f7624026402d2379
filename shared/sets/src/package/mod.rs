//! A Package is the Kubernetes object that stands for one Helm release. An add-on becomes one on each of its clusters.

mod options;
mod placement;
mod resource;
mod state;

pub use options::*;
pub use placement::*;
pub use resource::*;
pub use state::*;
