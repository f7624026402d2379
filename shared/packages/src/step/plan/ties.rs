//! What an add-on's objects mean to the other add-ons of its cluster.

use podless_helm::{
    crd,
    kinds::is_custom_group,
    manifest::{CRD, identity, text},
    rbac::grants,
};
use podless_sets::forecast::{Api, Need, Ties};
use serde_json::Value;

pub fn api_of(body: &Value) -> Api {
    Api { api_version: text(&body["apiVersion"]).into(), kind: text(&body["kind"]).into() }
}

pub fn served_by(crd: &Value) -> impl Iterator<Item = Api> {
    let (group, kind) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
    crd::served_versions(crd).map(move |version| Api { api_version: format!("{group}/{version}"), kind: kind.into() })
}

pub fn add_uses(ties: &mut Ties, objects: &[Value]) {
    ties.uses.extend(objects.iter().filter(|body| is_custom_group(identity(body, "")[0])).map(api_of));
}

/// For the objects of a release that is about to be installed or upgraded.
pub fn add_provisions<'a>(ties: &mut Ties, objects: impl Iterator<Item = &'a Value>) {
    for body in objects {
        match text(&body["kind"]) {
            "Namespace" => drop(ties.provides.insert(Need::Namespace(text(&body["metadata"]["name"]).into()))),
            CRD => ties.provides.extend(served_by(body).map(Need::Kind)),
            "ClusterRole" | "ClusterRoleBinding" => {
                ties.may_create_namespaces |= grants(body, "create", "", "namespaces");
                ties.may_create_crds |= grants(body, "create", "apiextensions.k8s.io", "customresourcedefinitions");
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_right_to_create_crds_makes_their_kinds_unknown() {
        let role = |resource: &str, verb: &str| json!({"kind": "ClusterRole", "rules": [{"apiGroups": ["*"], "resources": [resource], "verbs": [verb]}]});
        for (body, expected) in [
            (role("customresourcedefinitions", "create"), true),
            (role("*", "*"), true),
            (role("customresourcedefinitions", "list"), false),
            (role("pods", "create"), false),
            (json!({"kind": "ClusterRoleBinding", "roleRef": {"name": "cluster-admin"}}), true),
        ] {
            let mut ties = Ties::default();
            add_provisions(&mut ties, [&body].into_iter());
            assert_eq!(ties.may_create_crds, expected, "{body}");
        }
    }
}
