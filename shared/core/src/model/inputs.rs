//! What a step read, in a form that the scan can check against a cluster without running the step.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Change, ObjectRef, Owner, Watch};

/// One read of watched objects. What it did not find is part of it too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Input {
    Object(ObjectRef),
    /// One object of a [referenced](Watch::referenced) kind.
    Reference(ObjectRef),
    /// The objects of a kind in one namespace (empty for a cluster-scoped kind), or only those of one owner.
    List {
        kind: String,
        namespace: String,
        owner: Option<Owner>,
    },
}

impl Input {
    pub(crate) fn kind(&self) -> &str {
        let (Self::Object(ObjectRef { kind, .. }) | Self::Reference(ObjectRef { kind, .. }) | Self::List { kind, .. }) =
            self;
        kind
    }

    pub(crate) fn namespace(&self) -> &str {
        let (Self::Object(ObjectRef { namespace, .. })
        | Self::Reference(ObjectRef { namespace, .. })
        | Self::List { namespace, .. }) = self;
        namespace
    }

    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Object(object) | Self::Reference(object) => Some(&object.name),
            Self::List { .. } => None,
        }
    }

    pub(crate) fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Object(_) | Self::Reference(_) => None,
            Self::List { owner, .. } => owner.as_ref(),
        }
    }

    pub(crate) fn is_reference(&self) -> bool {
        matches!(self, Self::Reference(_))
    }

    fn covers(&self, seen: &Seen) -> bool {
        self.kind() == seen.object.kind
            && self.namespace() == seen.object.namespace
            && self.name().is_none_or(|name| name == seen.object.name)
            && self.owner().is_none_or(|owner| Some(owner) == seen.owner.as_ref())
    }
}

/// The names of a step's reads, and one digest of the UIDs and versions that they found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub names: Vec<Input>,
    pub digest: String,
}

impl Inputs {
    /// Whether one of the reads would find the object that changed.
    pub(crate) fn cover(&self, change: &Change) -> bool {
        let seen = |object| Seen { object, version: String::new(), owner: change.owner.clone() };
        change.object().map(seen).is_some_and(|seen| self.names.iter().any(|input| input.covers(&seen)))
    }
}

/// All that is kept of a watched object.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub object: ObjectRef,
    pub version: String,
    pub owner: Option<Owner>,
}

impl Seen {
    pub fn new(watch: &Watch, meta: &ObjectMeta) -> Self {
        fn text(field: Option<&String>) -> &str {
            field.map_or("", String::as_str)
        }
        Self {
            object: ObjectRef::new(&watch.resource.kind, text(meta.namespace.as_ref()), text(meta.name.as_ref())),
            version: version_of(meta),
            owner: watch.owner_of(meta),
        }
    }
}

/// Tells one state of one object from every other, in any cluster.
pub fn version_of(meta: &ObjectMeta) -> String {
    format!("{}/{}", meta.uid.as_deref().unwrap_or_default(), meta.resource_version.as_deref().unwrap_or_default())
}

/// Like [`version_of`], for the state in which the object is gone.
pub fn last_version_of(meta: &ObjectMeta) -> String {
    format!("{}/gone", meta.uid.as_deref().unwrap_or_default())
}

/// Reads, each with the versions that it found by object name.
#[derive(Debug, Default)]
pub(crate) struct Reads(BTreeMap<Input, BTreeMap<String, String>>);

impl Reads {
    /// The first read of an input counts: the step may have acted on it, whatever it read later.
    pub fn note<'a>(&mut self, input: &Input, found: impl IntoIterator<Item = &'a Seen>) {
        let found = found.into_iter().filter(|seen| input.covers(seen));
        self.0
            .entry(input.clone())
            .or_insert_with(|| found.map(|seen| (seen.object.name.clone(), seen.version.clone())).collect());
    }

    /// Takes in the step's own write, so that it does not look like someone else's. `now` is `None` if the object
    /// is gone, or no longer watched.
    pub fn wrote(&mut self, object: &ObjectRef, now: Option<&Seen>) {
        for (input, found) in &mut self.0 {
            if input.kind() == object.kind && input.namespace() == object.namespace {
                match now.filter(|seen| input.covers(seen)) {
                    Some(seen) => found.insert(object.name.clone(), seen.version.clone()),
                    None => found.remove(&object.name),
                };
            }
        }
    }

    pub fn inputs(&self) -> Option<Inputs> {
        if self.0.is_empty() {
            return None;
        }
        let digest = digest(self.0.values().map(|found| found.values().map(String::as_str)));
        Some(Inputs { names: self.0.keys().cloned().collect(), digest })
    }
}

/// Of the versions that each read found, in order of the objects' names.
pub(crate) fn digest<'a>(reads: impl Iterator<Item = impl IntoIterator<Item = &'a str>>) -> String {
    let mut digest = Sha256::new();
    for found in reads {
        for version in found {
            digest.update(version);
            digest.update(" ");
        }
        digest.update("\n");
    }
    hex::encode(&digest.finalize()[..16])
}
