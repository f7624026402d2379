//! The reconcilers through `podless run`, and on the emulated stack.

mod hive;
mod operations;
mod roles;
mod sync;
