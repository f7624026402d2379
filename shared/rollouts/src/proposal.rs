//! What a set's file asks for, and what it is checked against.

use std::collections::{BTreeMap, BTreeSet};

use podless_sets::{Addon, Interned, Profile, notification::Subscription};

use crate::policy::Policy;

/// A file that has been read and checked, with every chart found. Nothing of it is stored yet.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub name: String,
    pub addons: Vec<Addon>,
    /// The archives that are to be kept in the table.
    pub charts: Vec<Vec<u8>>,
    pub policy: Policy,
    /// The Git commit that a source read it from.
    pub commit: Option<String>,
    /// It is no part of a rollout, so that changing it starts none, and an undo leaves it alone.
    pub subscription: Subscription,
}

/// How much of a file is applied. The default is all of it, with nothing uninstalled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// Whether the add-ons that are left over are uninstalled.
    pub prune: bool,
    /// The add-ons of a hot fix.
    pub only: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// The registered clusters that have `packages`.
    pub clusters: Vec<Profile>,
    /// What every set has on each of them, or is about to get, by the cluster's name.
    pub claims: BTreeMap<String, Interned<BTreeSet<Claim>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claim {
    pub addon: String,
    pub set: String,
    /// It has left that set's file, so another set may adopt it.
    pub is_left_over: bool,
}
