//! What is stored of a set.
//!
//! People write the [`Head`] and the frozen [`Rollout`]s. Steps write the [`Progress`] and the [`Member`]s.

mod head;
mod member;
mod past;
mod progress;
mod remember;
mod rollout;

pub use head::{Action, Head, Log, Summary, Verb};
pub use member::{ClusterState, Member};
pub use past::{Good, Past};
pub use progress::{Coverage, Flight, Halt, Phase, Progress, Stage, State};
pub use rollout::{Entry, HotFix, KEPT, PAGE_SIZE, Page, Placed, Reference, Rollout, Roster, Undo};
