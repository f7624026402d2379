//! What a step read, in a form that the scan can check against a cluster without running the step.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{ObjectRef, Owner, Watch};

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

/// All that is kept of a watched object.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub object: ObjectRef,
    version: String,
    owner: Option<Owner>,
}

impl Seen {
    pub fn new(watch: &Watch, meta: &ObjectMeta) -> Self {
        fn text(field: Option<&String>) -> &str {
            field.map_or("", String::as_str)
        }
        Self {
            object: ObjectRef::new(&watch.resource.kind, text(meta.namespace.as_ref()), text(meta.name.as_ref())),
            version: format!("{}/{}", text(meta.uid.as_ref()), text(meta.resource_version.as_ref())),
            owner: watch.owner_of(meta),
        }
    }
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

    pub fn forget(&mut self, kind: &str) {
        self.0.retain(|input, _| input.kind() != kind || input.is_reference());
    }

    pub fn inputs(&self) -> Option<Inputs> {
        if self.0.is_empty() {
            return None;
        }
        let mut digest = Sha256::new();
        for found in self.0.values() {
            for version in found.values() {
                digest.update(version);
                digest.update(" ");
            }
            digest.update("\n");
        }
        Some(Inputs { names: self.0.keys().cloned().collect(), digest: hex::encode(&digest.finalize()[..16]) })
    }
}

/// Every watched object of one cluster, as a scan saw it.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    watched: BTreeMap<ObjectRef, Seen>,
    /// Kept apart, so that they do not count among the objects that another watch of their kind selects.
    referenced: BTreeMap<ObjectRef, Seen>,
}

impl Snapshot {
    pub fn insert(&mut self, seen: Seen, referenced: bool) {
        if referenced { &mut self.referenced } else { &mut self.watched }.insert(seen.object.clone(), seen);
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectRef> {
        self.watched.keys()
    }

    /// Whether repeating the reads would find what they found then.
    pub fn agrees_with(&self, inputs: &Inputs) -> bool {
        let mut reads = Reads::default();
        for input in &inputs.names {
            let first = ObjectRef::new(input.kind(), input.namespace(), input.name().unwrap_or_default());
            let among = if input.is_reference() { &self.referenced } else { &self.watched };
            let candidates = among.range(&first..).map(|(_, seen)| seen).take_while(|Seen { object, .. }| {
                (&object.kind, &object.namespace) == (&first.kind, &first.namespace)
                    && input.name().is_none_or(|name| name == object.name)
            });
            reads.note(input, candidates);
        }
        reads.inputs().as_ref() == Some(inputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(namespace: &str, name: &str, version: &str, owner: &str) -> Seen {
        let object = ObjectRef::new("Job", namespace, name);
        Seen { object, version: version.into(), owner: Some(Owner::new("App", owner)) }
    }

    fn agrees(reads: &Reads, cluster: &[Seen]) -> bool {
        let mut snapshot = Snapshot::default();
        for seen in cluster {
            snapshot.insert(seen.clone(), false);
        }
        snapshot.agrees_with(&reads.inputs().unwrap())
    }

    fn object(name: &str) -> Input {
        Input::Object(ObjectRef::new("Job", "ns", name))
    }

    fn jobs_of(owner: &str) -> Input {
        Input::List { kind: "Job".into(), namespace: "ns".into(), owner: Some(Owner::new("App", owner)) }
    }

    #[test]
    fn only_what_was_read_counts() {
        let (a, b) = (job("ns", "a", "a/1", "x"), job("ns", "b", "b/1", "y"));
        let mut reads = Reads::default();
        reads.note(&object("a"), [&a]);
        reads.note(&object("absent"), []);
        reads.note(&jobs_of("y"), [&a, &b]);
        for (case, cluster, expected) in [
            ("nothing changed", vec![a.clone(), b.clone()], true),
            ("another's object appeared", vec![a.clone(), b.clone(), job("ns", "c", "c/1", "x")], true),
            ("another namespace", vec![a.clone(), b.clone(), job("nt", "absent", "c/1", "y")], true),
            ("edited", vec![job("ns", "a", "a/2", "x"), b.clone()], false),
            ("deleted", vec![b.clone()], false),
            ("the absent one appeared", vec![a.clone(), b.clone(), job("ns", "absent", "c/1", "x")], false),
            ("the list grew", vec![a.clone(), b.clone(), job("ns", "c", "c/1", "y")], false),
            ("the list shrank", vec![a.clone()], false),
        ] {
            assert_eq!(agrees(&reads, &cluster), expected, "{case}");
        }
    }

    #[test]
    fn our_own_writes_are_no_change() {
        let (old, created) = (job("ns", "old", "o/1", "x"), job("ns", "new", "n/1", "x"));
        let mut reads = Reads::default();
        reads.note(&jobs_of("x"), [&old]);
        reads.note(&object("new"), []);
        reads.wrote(&created.object, Some(&created));
        reads.wrote(&old.object, None);
        assert!(agrees(&reads, &[created]));
    }

    #[test]
    fn a_second_read_does_not_hide_a_change() {
        let (first, second) = (job("ns", "a", "a/1", "x"), job("ns", "a", "a/2", "x"));
        let mut reads = Reads::default();
        reads.note(&object("a"), [&first]);
        reads.note(&object("a"), [&second]);
        assert!(!agrees(&reads, &[second]));
    }
}
