//! Tests of the ingest function's logic with what the reconcilers watch. They span five crates and need no server.
//!
//! The end-to-end tests of audit logs use the public functions too.

use podless_aws::ingest::{Interest, Watched};
use podless_core::{Message, Reconciler, Settings};
use serde_json::{Value, json};

#[cfg(test)]
mod audit;
#[cfg(test)]
mod batches;
#[cfg(test)]
mod reviews;

const PACKAGES: &str = "packages.eks.amazonaws.com";

fn reconcilers() -> [Box<dyn Reconciler>; 4] {
    [
        Box::new(podless_packages::Packages::new(std::path::PathBuf::new())),
        Box::new(podless_operations::Operations::default()),
        Box::new(podless_upgrades::Upgrades::default()),
        Box::new(podless_charts::Charts::default()),
    ]
}

/// What the lines amount to with every reconciler enabled: `KIND NAMESPACE/NAME [of OWNER]`, or `scan RECONCILER`.
pub fn translated(lines: &[String]) -> Vec<String> {
    let interests = reconcilers()
        .map(|reconciler| Interest::new(reconciler.name(), &Watched::by(&*reconciler), &Settings::default()));
    let (messages, _) = podless_aws::ingest::translate("c1", lines, &interests, jiff::Timestamp::UNIX_EPOCH);
    let describe = |message| match message {
        Message::Change(change) => {
            let owner = change.owner.map(|owner| format!(" of {}", owner.name)).unwrap_or_default();
            format!("{} {}/{}{owner}", change.kind, change.namespace, change.name.unwrap_or_default())
        }
        Message::Scan { reconciler, .. } => format!("scan {reconciler}"),
        other => format!("{other:?}"),
    };
    messages.into_iter().map(describe).collect()
}

/// A person's accepted patch of a Package, with these fields replaced.
pub fn line(fields: &Value) -> String {
    let mut event = json!({
        "stage": "ResponseComplete",
        "verb": "patch",
        "requestURI": "/",
        "user": {"username": "ada", "groups": ["system:authenticated"]},
        "objectRef": target(PACKAGES, "packages", "ns", Some("web")),
        "responseStatus": {"code": 200},
    });
    for (field, value) in fields.as_object().into_iter().flatten() {
        event[field] = value.clone();
    }
    event.to_string()
}

/// An audit event's `objectRef`.
pub fn target(group: &str, resource: &str, namespace: &str, name: Option<&str>) -> Value {
    json!({"apiGroup": group, "resource": resource, "namespace": namespace, "name": name})
}
