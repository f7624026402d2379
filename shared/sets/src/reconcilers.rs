//! The names of the two reconcilers that work on a set.

/// The reconciler that has a key for each set.
pub const ROLLOUTS: &str = "rollouts";
/// The reconciler that installs a set's add-ons.
pub const PACKAGES: &str = "packages";
