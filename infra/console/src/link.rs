//! The console's addresses. A name is always a query parameter, so that it can never change the path.
//!
//! They are relative, since every page lies under a path that the guard has chosen.

use askama::filters::urlencode_strict;
use podless_core::Key;
use podless_sets::{ROLLOUTS, SOURCES};

pub const FLEET: &str = "./";

/// Parameters that are empty are left out.
pub fn to(path: &str, params: &[(&str, impl AsRef<str>)]) -> String {
    let mut link = format!(".{path}");
    for (name, value) in params.iter().filter(|(_, value)| !value.as_ref().is_empty()) {
        let Ok(value) = urlencode_strict(value.as_ref());
        link.extend([if link.contains('?') { "&" } else { "?" }, name, "=", &value.to_string()]);
    }
    link
}

pub fn rollout(set: &str) -> String {
    to("/rollout", &[("set", set)])
}

/// The empty name leads to the objects that belong to no cluster.
pub fn cluster(name: &str) -> String {
    to("/cluster", &[("name", name)])
}

pub fn object(key: &Key) -> String {
    to("/object", &key_params(key))
}

/// The page above an object's.
pub fn owner(key: &Key) -> String {
    if [ROLLOUTS, SOURCES].contains(&&*key.reconciler) { rollout(&key.object.name) } else { cluster(&key.cluster) }
}

pub fn key_params(Key { reconciler, cluster, object }: &Key) -> [(&'static str, &str); 5] {
    [
        ("reconciler", reconciler),
        ("cluster", cluster),
        ("kind", &object.kind),
        ("namespace", &object.namespace),
        ("name", &object.name),
    ]
}
