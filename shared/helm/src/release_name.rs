//! The names that Helm takes for a release.

use podless_core::cluster::is_dns_label;

/// Charts add a suffix to the name, and the result must still fit a label's 63 characters.
pub const MAX_RELEASE_NAME: usize = 53;

pub fn is_release_name(name: &str) -> bool {
    name.len() <= MAX_RELEASE_NAME && name.split('.').all(is_dns_label)
}
