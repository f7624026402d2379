//! Packages, bundle syncs and rollouts, with a mishap at each of their writes.

mod bundles;
mod packages;
mod rollouts;
