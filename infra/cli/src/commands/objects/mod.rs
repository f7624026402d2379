//! The commands that show or steer the objects that podless works on.

mod condition;
#[cfg(test)]
mod fixtures;
pub mod history;
pub mod pause;
pub mod status;
pub mod wake;
pub mod why;
