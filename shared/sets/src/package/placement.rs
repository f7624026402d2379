//! A Package's namespace says which cluster it is for.

/// Holds the bundles and the bundle controllers.
pub const SYSTEM_NAMESPACE: &str = "eksa-packages";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement<'a> {
    /// The cluster to install on, and the name of its bundle controller.
    pub cluster: &'a str,
    /// The Package is in the plain system namespace, which names no cluster.
    pub deprecated: bool,
}

impl<'a> Placement<'a> {
    /// `own` is the cluster that holds the Package. `None` means that Packages do not belong in `namespace`.
    pub fn of(namespace: &'a str, own: &'a str) -> Option<Self> {
        match namespace.strip_prefix(SYSTEM_NAMESPACE)? {
            "" => Some(Self { cluster: own, deprecated: true }),
            rest => rest
                .strip_prefix('-')
                .filter(|name| !name.is_empty())
                .map(|cluster| Self { cluster, deprecated: false }),
        }
    }

    /// What the Package shows as its detail when all is well.
    pub fn notice(self) -> String {
        if self.deprecated {
            format!("Deprecated package namespace. Move to {}", namespace_for(self.cluster))
        } else {
            String::new()
        }
    }
}

pub fn namespace_for(cluster: &str) -> String {
    format!("{SYSTEM_NAMESPACE}-{cluster}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_namespace_names_the_cluster() {
        for (namespace, cluster) in [
            ("eksa-packages", Some("mgmt")),
            ("eksa-packages-mgmt", Some("mgmt")),
            ("eksa-packages-eu-1", Some("eu-1")),
            ("eksa-packages-", None),
            ("eksa-packagesx", None),
            ("default", None),
        ] {
            assert_eq!(Placement::of(namespace, "mgmt").map(|placement| placement.cluster), cluster, "{namespace}");
        }
    }
}
