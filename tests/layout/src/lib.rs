//! Tests that hold the workspace to the layout in `docs/internals/architecture.md`.

#![cfg(test)]

mod circles;
mod crates;
mod modules;
