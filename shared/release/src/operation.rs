//! The list that a plan makes. `podless plan` prints it, and a step runs it.

use podless_core::{ClusterError, Obstacle};
use podless_helm::{hook::Event, manifest::CRD, object::Object, records::Packed, values::Mask};
use serde_json::Value;

use crate::{
    attempt::{Attempt, HookSlot},
    error::Refusal,
};

#[derive(Debug)]
pub struct Plan {
    pub attempt: Attempt,
    pub operations: Vec<Operation>,
    /// If there is any, no operation may run.
    pub refusals: Vec<Refusal>,
}

#[derive(Debug)]
pub enum Operation {
    /// Creates the release's namespace if it is absent. It is marked as the release's own if the chart has it too.
    CreateNamespace {
        is_in_chart: bool,
    },
    /// Creates the pending record; or, with no new record, notes on the newest that the attempt has begun.
    Begin(Option<Packed>),
    RunHook(HookSlot),
    /// Deletes the event's hooks as their policies say, and lets the others expire.
    EndHooks(Event),
    /// Surveys and plans the rest, now that the hooks have had their effect.
    LookAgain,
    Objects(Vec<ObjectOperation>),
    MarkApplied,
    /// Marks the record as deployed or as tested; or deletes all records, for an uninstall.
    Finish,
}

#[derive(Debug)]
pub enum ObjectOperation {
    Write(Box<Write>),
    Keep(Box<Keep>),
    /// A merge patch that makes an object safe to delete.
    Patch(Object, Value),
    /// Waits until these CRDs are served. With `ends_step`, it does not look before the next step.
    AwaitCrds {
        crds: Vec<Object>,
        ends_step: bool,
    },
    /// Deletes this very live object, and no later one of the same name.
    Delete(Object, Value),
    /// The object is being deleted already.
    Deleting(Object),
    /// Waits until everything that was deleted so far is gone.
    AwaitDeletion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    Create,
    #[default]
    Change,
    /// It existed, and becomes the release's.
    TakeOver,
    /// It is deleted, and created again.
    Recreate,
    /// Only the owners of its fields change.
    HandOver,
}

#[derive(Debug, Default)]
pub struct Write {
    pub action: Action,
    /// With the body that is sent.
    pub object: Object,
    /// The body as the chart rendered it, without the marks of ownership.
    pub rendered: Value,
    pub live: Option<Value>,
    /// How earlier revisions rendered it.
    pub earlier: Vec<Value>,
    /// A merge patch with podless's own annotations, which is sent first.
    pub note: Option<Value>,
    /// A merge patch that makes the object fit for the apply.
    pub preparation: Option<Value>,
    /// The merge patch that takes the apply's place, if server-side apply refuses the object.
    pub client_side: Option<Value>,
    /// Whether a new object may be created client-side even if it does not fit its schema, as it could be before.
    pub may_be_mistyped: bool,
    /// The object as a dry run left it, or why it was refused. `None` if none was made.
    pub verdict: Option<Result<Value, ClusterError>>,
}

/// An object that stays as it is, although the chart would have it changed or deleted.
#[derive(Debug, Default)]
pub struct Keep {
    pub object: Object,
    pub live: Value,
    pub why: String,
    /// Whether nothing will ever delete it, so that people are told how to.
    pub is_abandoned: bool,
    /// A merge patch that keeps it safe from real Helm too, with its field manager.
    pub mark: Option<(&'static str, Value)>,
}

impl Keep {
    /// The object and the reason, with the command that would delete what is abandoned.
    ///
    /// The command fails until its context is filled in, since the current one may be that of another cluster.
    pub fn obstacle(&self, mask: &Mask) -> Obstacle {
        let mut kept = mask.obstacle(&self.object.reference, self.why.clone());
        if self.is_abandoned {
            let (object, namespace) = (&kept.object, &kept.object.namespace);
            let place = if namespace.is_empty() { String::new() } else { format!(" -n {namespace}") };
            let command = format!("kubectl delete {} {}{place}", object.kind.to_lowercase(), object.name);
            let more = if object.kind == CRD { ", with every resource of its kind" } else { "" };
            kept.problem = format!("{}; `{command} --context CONTEXT` deletes it{more}", self.why);
        }
        kept
    }
}
