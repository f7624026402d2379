//! Adds the kinds of some CRDs to the cluster's answers, so that a chart renders as if they had been applied.

use http::{HeaderValue, StatusCode};
use podless_core::cluster::RawReply;
use serde_json::{Value, json};

use crate::{crd::served_versions, manifest::text};

const VERBS: [&str; 8] = ["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"];

/// The item of a list that fits, which is added first if there is none.
fn entry(list: &mut Value, fits: impl Fn(&Value) -> bool, new: Value) -> &mut Value {
    let mut items = list.as_array_mut().map(std::mem::take).unwrap_or_default();
    let index = items.iter().position(fits).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    *list = items.into();
    &mut list[index]
}

/// For the answer to `/apis`, in the form of aggregated discovery.
pub fn add_to_groups(reply: &mut RawReply, crds: &[Value]) {
    let parsed = (!crds.is_empty()).then(|| serde_json::from_slice::<Value>(&reply.body).ok()).flatten();
    let Some(mut list) = parsed.filter(|list| list["kind"] == "APIGroupDiscoveryList") else { return };
    for crd in crds {
        let (name, names) = (&crd["spec"]["group"], &crd["spec"]["names"]);
        for version in served_versions(crd) {
            let group =
                entry(&mut list["items"], |it| it["metadata"]["name"] == *name, json!({"metadata": {"name": name}}));
            let new = json!({"version": version, "freshness": "Current"});
            let listed = entry(&mut group["versions"], |it| it["version"] == version, new);
            let kind = json!({"group": name, "version": version, "kind": names["kind"]});
            let new = json!({"resource": names["plural"], "responseKind": kind, "scope": crd["spec"]["scope"], "verbs": VERBS});
            entry(&mut listed["resources"], |it| it["resource"] == names["plural"], new);
        }
    }
    reply.body = list.to_string().into();
}

/// For the answer to `/apis/GROUP/VERSION`, which a `lookup` asks for.
pub fn add_to_version(reply: &mut RawReply, api_version: &str, crds: &[Value]) {
    for crd in crds {
        let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
        if !served_versions(crd).any(|version| format!("{}/{version}", text(&spec["group"])) == api_version) {
            continue;
        }
        let mut list = match reply.status {
            StatusCode::NOT_FOUND => {
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version})
            }
            StatusCode::OK if let Ok(list @ Value::Object(_)) = serde_json::from_slice(&reply.body) => list,
            _ => return,
        };
        let namespaced = spec["scope"] == "Namespaced";
        let new = json!({"name": names["plural"], "kind": names["kind"], "namespaced": namespaced, "verbs": VERBS});
        entry(&mut list["resources"], |it| it["name"] == names["plural"], new);
        let content_type = Some(HeaderValue::from_static("application/json"));
        *reply = RawReply { status: StatusCode::OK, content_type, body: list.to_string().into() };
    }
}
