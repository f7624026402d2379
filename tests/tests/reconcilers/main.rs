//! The four ported reconcilers: one step at a time on a real API server, and through the real programs.

mod charts;
mod hive;
mod operations;
mod programs;
mod upgrades;
