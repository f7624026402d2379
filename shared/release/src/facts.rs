//! What a plan is made from: the caller's options, and what a survey has found.

use std::time::Duration;

use jiff::Timestamp;
use podless_core::ClusterError;
use podless_helm::{chart::Identity, manifest::owner, matcher::Matcher, object::Object};
use serde_json::Value;

use crate::{
    gitops::Manager,
    progress::{HookId, Key},
};

/// On an object that an uninstall has kept for the sake of its data. A later install takes it, whatever its name is.
pub const KEPT: &str = "packages.eks.amazonaws.com/kept";

#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent switches")]
pub struct Options {
    pub skips_hooks: bool,
    /// Whether objects that no release owns may be taken over.
    pub adopts: bool,
    /// Whether the caller looks at the outcome of the manifest's Jobs, and then lets them expire itself.
    pub awaits_jobs: bool,
    pub creates_namespace: bool,
    /// The objects that may be deleted and created again if an immutable field changes.
    pub recreate: Vec<Matcher>,
    /// For one hook, and for anything else that an attempt waits for.
    pub timeout: Duration,
    /// The objects of the chart's `crds/`.
    pub crds: Vec<Value>,
    /// Whether this very chart has been deployed before, as after an undo. Its CRDs are then not the newest.
    pub is_return: bool,
    /// For `podless plan`: every write is tried as a dry run, even where the outcome would change no decision.
    pub tries_all: bool,
    /// Whether an uninstall leaves the claims, volumes, Namespaces and CRDs, as an upgrade does.
    pub keeps_data: bool,
    /// Whether the objects that a revision drops are only noted on its record, since another release may yet take them.
    pub defers_deletions: bool,
    pub moving: Moving,
}

/// The objects that another release is to take later. If this one drops them, they are kept.
#[derive(Default)]
pub enum Moving {
    #[default]
    None,
    These(Vec<Key>),
    /// That release's chart cannot be rendered, so it may have any of them.
    Unknown,
}

/// What is the same for all objects of a release.
#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct Context {
    pub namespace: String,
    pub release: String,
    /// The chart that the release would have afterwards; `None` for an uninstall.
    pub chart: Option<Identity>,
    /// Another program made the revision that is replaced, and may hold its objects' fields under its own name.
    pub is_adopted: bool,
    /// That revision was applied client-side, which lets through some objects that server-side apply refuses.
    pub was_client_side: bool,
    /// An attempt has failed since that revision. It may have written fields that no record names any more.
    pub has_failures: bool,
    /// That revision's Jobs have not been allowed to expire, so one that is gone has not done its work.
    pub holds_jobs: bool,
    /// When the attempt's record was made, if an earlier step made it.
    pub began: Option<Timestamp>,
    /// Whether the release has no record yet.
    pub is_new: bool,
    /// The objects that other releases have let go of, and that this one may take.
    pub yielded: Vec<Key>,
}

/// An object that the release is to have, and that another release owns.
pub struct Contested {
    pub key: Key,
    /// The namespace and the name of that release.
    pub owner: (String, String),
    /// An uninstall of that release has kept it.
    pub was_kept: bool,
}

impl Context {
    pub fn owner(&self) -> (&str, &str) {
        (&self.namespace, &self.release)
    }

    pub fn owns(&self, live: &Value) -> bool {
        owner(live) == Some(self.owner())
    }

    /// `NAMESPACE/NAME` of the other release that owns the object.
    pub fn other_owner(&self, live: &Value) -> Option<String> {
        owner(live).filter(|owner| *owner != self.owner()).map(|(namespace, release)| format!("{namespace}/{release}"))
    }
}

/// All that is known of one object.
#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    /// As it is rendered; or as it was last rendered, if the release no longer has it.
    pub object: Object,
    pub live: Option<Value>,
    /// How the revision that is deployed rendered it.
    pub deployed: Option<Value>,
    /// How the attempts since then rendered it.
    pub attempted: Vec<Value>,
    pub trial: Option<Trial>,
    /// For a CRD: the chart that last wrote it, if that is known.
    pub written_by: Option<Identity>,
    /// For a CRD: something in use that the new copy lacks.
    pub in_use: Option<String>,
    /// For a Namespace: whether another release is installed in it.
    pub is_shared: bool,
    /// For an object that is to be taken over: the controller that has not let go of it.
    pub manager: Option<Manager>,
    /// Whether an earlier revision had it as a hook.
    pub was_hook: bool,
    /// For a hook: whether an earlier revision has run it, so that what has its name is the chart's own.
    pub has_run: bool,
    /// For an object that is dropped: how the release that it was taken from renders it, if that still has it.
    pub heir: Option<Value>,
    /// For a `StatefulSet` that is uninstalled: its claims, each with its live metadata.
    pub claims: Vec<(Object, Value)>,
}

impl Found {
    pub fn earlier(&self) -> impl Iterator<Item = &Value> {
        self.deployed.iter().chain(&self.attempted)
    }

    pub fn kind(&self) -> &str {
        &self.object.reference.kind
    }
}

/// What the API server says to a write, as a dry run.
#[derive(Clone, Debug)]
pub(crate) struct Trial {
    /// Of a server-side apply.
    pub applied: Result<Value, ClusterError>,
    /// Of the other way to the same end, where that apply was refused and there is one.
    pub otherwise: Option<Result<Value, ClusterError>>,
}

#[derive(Default)]
pub struct Survey {
    pub(crate) context: Context,
    /// Whether the objects were read. They are not while hooks run, since a hook may change them.
    pub(crate) has_objects: bool,
    pub(crate) wanted: Vec<Found>,
    /// The objects of earlier revisions that the release no longer has.
    pub(crate) unwanted: Vec<Found>,
    /// The hooks that a safeguard may leave alone.
    pub(crate) hooks: Vec<(HookId, Found)>,
}

impl Survey {
    pub fn contested(&self) -> Vec<Contested> {
        let contested = |found: &Found| {
            let live = found.live.as_ref().filter(|_| found.kind() != "Namespace")?;
            let (namespace, release) = owner(live).filter(|owner| *owner != self.context.owner())?;
            let was_kept = live["metadata"]["annotations"][KEPT] == "true";
            Some(Contested { key: found.object.key(), owner: (namespace.into(), release.into()), was_kept })
        };
        self.wanted.iter().filter_map(contested).collect()
    }

    /// Whether the attempt may delete an object. One that is still in its hooks has not read its objects yet.
    pub fn may_delete(&self) -> bool {
        !self.has_objects || self.unwanted.iter().any(|found| found.live.is_some())
    }
}
