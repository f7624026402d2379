//! A module for each command or group of commands. Each has its arguments, and prints its results.

pub mod bundle;
pub mod cluster;
pub mod completions;
pub mod crds;
pub mod doctor;
pub mod forward;
pub mod generate;
pub mod objects;
pub mod rbac;
pub mod requests;
pub mod rollout;
pub mod run;
mod signal;
pub mod ui;
