//! The names that Helm takes for a release.

use podless_core::{cluster::is_dns_label, util::digest_of};

/// Charts add a suffix to the name, and the result must still fit a label's 63 characters.
pub const MAX_RELEASE_NAME: usize = 53;

pub fn is_release_name(name: &str) -> bool {
    name.len() <= MAX_RELEASE_NAME && name.split('.').all(is_dns_label)
}

/// The name that Flux gives the release of a `HelmRelease`. The last two arguments are fields of its spec.
pub fn flux_release_name(object: &str, release_name: &str, target_namespace: &str) -> String {
    let name = match (release_name, target_namespace) {
        ("", "") => object.into(),
        ("", namespace) => format!("{namespace}-{object}"),
        (name, _) => name.into(),
    };
    if name.len() <= MAX_RELEASE_NAME {
        return name;
    }
    format!("{name:.40}-{:.12}", digest_of(name.as_bytes()).trim_start_matches("sha256:"))
}
