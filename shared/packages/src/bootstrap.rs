//! What `podless cluster bootstrap` creates.

use kube::Resource;
use podless_bundles::PackageBundleController;
use podless_core::Flag;
use podless_sets::package::{SYSTEM_NAMESPACE, namespace_for};
use serde_json::{Map, Value, json};

pub const FLAGS: &[Flag] = &[
    Flag { name: "bundle", value_name: "NAME", help: "Pin the bundle controller to this bundle" },
    Flag { name: "registry", value_name: "HOST/PATH", help: "The registry of bundles and charts" },
    Flag {
        name: "bundle-repository",
        value_name: "NAME",
        help: "The repository of bundles in that registry; empty if bundles are applied by hand",
    },
];

/// The controller holds only the fields that were given, so that applying it again undoes nobody's edits.
pub fn objects(cluster: &str, flag: &dyn Fn(&str) -> Option<String>) -> Vec<Value> {
    let fields =
        [("activeBundle", "bundle"), ("defaultRegistry", "registry"), ("bundleRepository", "bundle-repository")];
    let spec: Map<_, _> =
        fields.into_iter().filter_map(|(field, name)| Some((field.into(), flag(name)?.into()))).collect();
    vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace_for(cluster)}}),
        json!({
            "apiVersion": PackageBundleController::api_version(&()),
            "kind": PackageBundleController::kind(&()),
            "metadata": {"name": cluster, "namespace": SYSTEM_NAMESPACE},
            "spec": spec,
        }),
    ]
}
