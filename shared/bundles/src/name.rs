//! The names of bundles, which give a Kubernetes version and a build.

use std::fmt;

/// A Kubernetes version, which shows as `v1-34`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(u64, u64);

/// `v<major>-<minor>-<build>`. A greater one is newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BundleName {
    pub minor: Minor,
    pub build: u64,
}

impl Minor {
    /// As an API server reports it: EKS says `27+`.
    pub fn from_server(major: &str, minor: &str) -> Option<Self> {
        let leading = |text: &str| number(text.split(|one: char| !one.is_ascii_digit()).next()?);
        Some(Self(leading(major)?, leading(minor)?))
    }

    /// As people write it: `1.34`.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.strip_prefix('v').unwrap_or(text).split_once('.')?;
        Some(Self(number(major)?, number(minor)?))
    }

    /// The tag of the newest bundle for this version.
    pub fn latest_tag(self) -> String {
        format!("{self}-latest")
    }
}

impl BundleName {
    /// The `v` may be missing, and more parts may follow.
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix('v').unwrap_or(name).split('-').map(number);
        Some(Self { minor: Minor(parts.next()??, parts.next()??), build: parts.next()?? })
    }
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}-{}", self.0, self.1)
    }
}

impl fmt::Display for BundleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.minor, self.build)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_three_numbers() {
        assert_eq!(BundleName::parse("1-21-7-hotfix").map(|name| name.to_string()).as_deref(), Some("v1-21-7"));
        assert!(
            ["v1-21-x", "not-a-bundle", "v1-21", "v1-21-latest", ""]
                .iter()
                .all(|name| BundleName::parse(name).is_none())
        );
        assert!(BundleName::parse("v1-21-1004") > BundleName::parse("v1-21-999"));
        assert!(BundleName::parse("v1-22-1") > BundleName::parse("v1-21-999"));
    }

    #[test]
    fn the_tag_comes_from_the_servers_version() {
        for (minor, tag) in [("21", Some("v1-21-latest")), ("27+", Some("v1-27-latest")), ("", None)] {
            assert_eq!(Minor::from_server("1", minor).map(Minor::latest_tag).as_deref(), tag);
        }
    }

    proptest::proptest! {
        #[test]
        fn a_name_that_parses_comes_back_the_same(text in "v?([0-9+é]{0,2}[-.]?){1,5}[0-9]{0,22}") {
            if let Some(name) = BundleName::parse(&text) {
                assert_eq!(BundleName::parse(&name.to_string()), Some(name));
            }
            if let Some(minor) = Minor::parse(&text) {
                assert_eq!(BundleName::parse(&format!("{minor}-1")).map(|name| name.minor), Some(minor));
            }
        }
    }
}
