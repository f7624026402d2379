//! What a chart's roles let its pods do.

use serde_json::Value;

use crate::manifest::{items, text};

pub const GROUP: &str = "rbac.authorization.k8s.io";

/// Whether the object is a role that allows this, or a binding to the role that allows everything.
pub fn grants(body: &Value, verb: &str, group: &str, plural: &str) -> bool {
    let has = |list: &Value, name: &str| items(list).any(|it| it == name || it == "*");
    let allows =
        |rule: &Value| has(&rule["apiGroups"], group) && has(&rule["resources"], plural) && has(&rule["verbs"], verb);
    match text(&body["kind"]) {
        "Role" | "ClusterRole" => items(&body["rules"]).any(allows),
        "RoleBinding" | "ClusterRoleBinding" => body["roleRef"]["name"] == "cluster-admin",
        _ => false,
    }
}
