//! The names of the reconcilers that work on a set.

/// The reconciler that has a key for each set.
pub const ROLLOUTS: &str = "rollouts";
/// The reconciler that installs a set's add-ons.
pub const PACKAGES: &str = "packages";
/// The reconciler that has a set follow a file in Git.
pub const SOURCES: &str = "sources";
/// The reconciler that tells people what happens to a set.
pub const NOTIFY: &str = "notify";
