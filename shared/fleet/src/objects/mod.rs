//! Finds, pauses and wakes the objects that the reconcilers work on.

mod name;
pub mod pause;
mod select;
pub mod wake;

pub use name::ObjectName;
pub use select::{Ambiguous, Selector, one, records_of};
pub(crate) use select::{READS_AT_ONCE, UNREADABLE};
