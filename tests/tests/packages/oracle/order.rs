//! The order in which an action created and deleted objects, from the calls that a proxy saw.

use std::collections::BTreeSet;

use podless_testbed::{Call, packages::SYSTEM};
use serde_json::Value;

use super::{compare::Both, intended, snapshot::Snapshot};

#[derive(Clone, PartialEq)]
pub struct Write {
    /// The object's own path, even if the call went to its collection.
    pub path: String,
    deletes: bool,
    is_hook: bool,
}

/// The writes to objects of the release. Its records are left out, and so is what podless writes about the Package.
pub fn writes(calls: &[Call]) -> Vec<Write> {
    let write = |call: &Call| {
        let body: Value = serde_json::from_str(&call.body).unwrap_or_default();
        let path = match &*call.method {
            "POST" => format!("{}/{}", call.path, body["metadata"]["name"].as_str()?),
            _ => call.path.clone(),
        };
        let others = ["/secrets/sh.helm.release.v1.", &format!("/namespaces/{SYSTEM}"), "/kube-system/leases/podless"];
        let is_other = others.iter().any(|part| path.contains(part));
        (!is_other).then(|| Write { path, deletes: call.method == "DELETE", is_hook: is_hook(&body) })
    };
    calls.iter().filter_map(write).collect()
}

pub fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}

/// A line for each hook that was created or deleted, and between them a line for each run of other objects.
///
/// Another object counts only if both sides created or deleted it, since the comparison of objects covers the rest.
pub fn lines(writes: &Both<Vec<Write>>, before: &Both<Snapshot>) -> Both<Vec<String>> {
    let (helm, podless) = (effective(&writes.helm, &before.helm), effective(&writes.podless, &before.podless));
    let lines = |own: &[Write], other: &[Write]| {
        let line = |write: &Write| {
            let mut parts = write.path.rsplit('/');
            let (name, plural) = (parts.next()?, parts.next()?);
            match (write.is_hook, write.deletes) {
                (true, false) => Some(format!("create hook {plural}/{name}")),
                (true, true) => Some(format!("delete hook {plural}/{name}")),
                _ if !other.contains(write) || intended::is_out_of_order(plural) => None,
                // Helm creates the objects of one kind side by side.
                (false, false) => Some(format!("create {plural}")),
                (false, true) => Some(intended::ANY_DELETIONS.into()),
            }
        };
        let mut lines: Vec<_> = own.iter().filter_map(line).collect();
        lines.dedup();
        lines
    };
    Both { helm: lines(&helm, &podless), podless: lines(&podless, &helm) }
}

/// The writes that created or deleted something. Helm also deletes hooks that are not there, to no effect.
fn effective(writes: &[Write], before: &Snapshot) -> Vec<Write> {
    let mut existing: BTreeSet<_> = before.objects.keys().collect();
    let hooks: BTreeSet<_> = (before.objects.iter().filter(|(_, object)| is_hook(object)).map(|(path, _)| path))
        .chain(writes.iter().filter(|write| write.is_hook).map(|write| &write.path))
        .collect();
    let mut effective = Vec::new();
    for write in writes {
        if if write.deletes { existing.remove(&write.path) } else { existing.insert(&write.path) } {
            effective.push(Write { is_hook: hooks.contains(&write.path), ..write.clone() });
        }
    }
    effective
}
