use std::fmt;

use podless_core::util::guard::is_loopback;
use url::Url;

use super::RegistryError;

/// A repository in an OCI registry.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub repository: String,
}

impl Address {
    /// `registry` may have a path of its own. Both go into a URL, so each must be no more than what it claims to be.
    pub fn parse(registry: &str, repository: &str) -> Result<Self, RegistryError> {
        let address = format!("{}/{repository}", registry.strip_prefix("oci://").unwrap_or(registry));
        let made_of =
            |part: &str, extra: &[u8]| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || extra.contains(&byte));
        match address.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().as_slice() {
            [host, path @ ..]
                if made_of(host, b"-.:[]")
                    && !host.ends_with(':')
                    && !path.is_empty()
                    && path.iter().all(|part| made_of(part, b"-._") && !part.starts_with('.')) =>
            {
                Ok(Self { host: (*host).into(), repository: path.join("/") })
            }
            _ => Err(RegistryError::Address(without_credentials(address.trim_end_matches('/')))),
        }
    }

    /// As with Docker, a registry on loopback speaks plain HTTP, unless there is a CA to check it against.
    pub fn is_plain(&self, has_authority: bool) -> bool {
        !has_authority && Url::parse(&format!("http://{}", self.host)).is_ok_and(|url| is_loopback(&url))
    }

    pub(super) fn origin(&self, has_authority: bool) -> Result<Url, url::ParseError> {
        let scheme = if self.is_plain(has_authority) { "http" } else { "https" };
        let host = if self.host == "docker.io" { "registry-1.docker.io" } else { &self.host };
        Url::parse(&format!("{scheme}://{host}"))
    }
}

fn without_credentials(address: &str) -> String {
    let address = match address.rsplit_once('@') {
        Some((_, rest)) if !rest.starts_with("sha256:") => format!("***@{rest}"),
        _ => address.into(),
    };
    address.split_once('?').map(|(before, _)| format!("{before}?***")).unwrap_or(address)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.repository)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_path() {
        for (registry, repository, expected) in [
            ("r.example", "web", Some("r.example/web")),
            ("oci://r.example:5000/team/", "/charts//web", Some("r.example:5000/team/charts/web")),
            ("r.example", "", None),
            ("https://r.example", "web", None),
            ("user@r.example", "web", None),
            ("r.example", "../web", None),
            ("r.example", "web?x=", None),
        ] {
            let found = Address::parse(registry, repository).ok().map(|address| address.to_string());
            assert_eq!(found.as_deref(), expected, "{registry} {repository}");
        }
    }

    #[test]
    fn only_loopback_goes_without_tls() {
        let origin = |host, has_authority| Address::parse(host, "web").unwrap().origin(has_authority).unwrap();
        for host in ["localhost", "localhost:5000", "127.0.0.1:5000", "[::1]:5000"] {
            assert_eq!((origin(host, false).scheme(), origin(host, true).scheme()), ("http", "https"), "{host}");
        }
        for host in ["r.example", "localhost.example", "127.0.0.1.example:5000", "192.0.2.1"] {
            assert_eq!(origin(host, false).scheme(), "https", "{host}");
        }
    }

    proptest::proptest! {
        #[test]
        fn an_address_is_no_more_than_a_host_and_a_path(registry in "[a1.:/@?#%é]{0,8}", repository in "[a./_?#%]{0,6}") {
            if let Ok(address) = Address::parse(&registry, &repository)
                && let Ok(url) = Url::parse(&format!("https://{address}"))
            {
                assert_eq!((url.username(), url.query(), url.fragment()), ("", None, None));
                assert_eq!(url.path(), format!("/{}", address.repository));
            }
        }
    }
}
