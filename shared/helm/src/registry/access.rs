//! Credentials and CAs for private registries.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use podless_core::{Setting, Settings, settings, util::text::decode};
use podless_outbound::Login;
use serde::Deserialize;

use super::Address;

pub const REGISTRY_TIMEOUT: Setting<Duration> =
    Setting::new("REGISTRY_TIMEOUT", "45s", settings::duration, "How long one request to a registry may take");

/// Holds passwords, and so has no `Debug`.
#[derive(Clone)]
pub struct Access {
    /// By host, or by host and path.
    pub logins: BTreeMap<String, Login>,
    /// In PEM. It is trusted as well as the system's.
    pub authority: Option<Vec<u8>>,
    /// The regions of hosts that stand in front of ECR.
    pub ecr_aliases: BTreeMap<String, String>,
    /// For one request.
    pub timeout: Duration,
}

impl Default for Access {
    fn default() -> Self {
        let timeout = Settings::default().get(&REGISTRY_TIMEOUT).unwrap_or_default();
        Self { logins: BTreeMap::new(), authority: None, ecr_aliases: BTreeMap::new(), timeout }
    }
}

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(default)]
    auths: BTreeMap<String, DockerAuth>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerAuth {
    auth: String,
    username: String,
    password: String,
}

impl Access {
    /// The parser's own error is dropped, since it could quote a password.
    pub fn add_docker_config(&mut self, json: &[u8]) -> Result<(), &'static str> {
        let config = decode(json).and_then(|json| serde_json::from_str::<DockerConfig>(&json).ok());
        let config = config.ok_or("its Docker config is not JSON with `auths`")?;
        for (place, DockerAuth { auth, username, password }) in config.auths {
            let decoded = BASE64_STANDARD.decode(auth.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let login = match decoded.as_deref().and_then(|pair| pair.split_once(':')) {
                Some((user, password)) => Login { user: user.into(), password: password.into() },
                None if !auth.is_empty() => {
                    return Err("an `auth` in its Docker config is not USER:PASSWORD in base64");
                }
                None if username.is_empty() => continue,
                None => Login { user: username, password },
            };
            self.logins.insert(normalised(&place), login);
        }
        Ok(())
    }

    /// The login for the longest path that leads to the repository.
    pub(super) fn login(&self, address: &Address) -> Option<&Login> {
        let whole = address.to_string();
        std::iter::successors(Some(&*whole), |place| Some(place.rsplit_once('/')?.0))
            .find_map(|place| self.logins.get(place))
    }

    pub(super) fn ecr_region<'a>(&'a self, host: &'a str) -> Option<&'a str> {
        let own = || {
            let (_, rest) = host.split_once('.').filter(|(account, _)| account.len() == 12)?;
            let region = match rest.split('.').collect::<Vec<_>>()[..] {
                ["dkr", "ecr" | "ecr-fips", region, ref domain @ ..] => {
                    matches!(domain, ["amazonaws", "com"] | ["amazonaws", "com", "cn"]).then_some(region)
                }
                // These also speak IPv6.
                ["dkr-ecr" | "dkr-ecr-fips", region, "on", ref domain @ ..] => {
                    matches!(domain, ["aws"] | ["amazonwebservices", "com", "cn"]).then_some(region)
                }
                _ => None,
            };
            region.filter(|region| is_region(region))
        };
        self.ecr_aliases.get(host).map(String::as_str).or_else(own)
    }
}

/// Anyone can own an S3 bucket whose host name looks like a registry's, with `s3` or `s3-REGION` for the region.
fn is_region(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit()) && text.contains('-') && !text.starts_with("s3")
}

/// Docker writes some entries as the URL of the registry's API.
fn normalised(place: &str) -> String {
    let bare = place.split_once("://").map_or(place, |(_, rest)| rest).trim_end_matches('/');
    match bare.strip_suffix("/v1").or_else(|| bare.strip_suffix("/v2")).unwrap_or(bare) {
        "index.docker.io" => "docker.io".into(),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_login_is_used_and_only_for_its_host() {
        let mut access = Access::default();
        let config = r#"{"auths": {"https://r.example/v1/": {"auth": "YTpwOnE="}, "r.example/team": {"username": "b", "password": "x"}, "helper.example": {}}}"#;
        access.add_docker_config(config.as_bytes()).unwrap();
        for (address, expected) in [
            ("r.example/web", Some(("a", "p:q"))),
            ("r.example/team/web", Some(("b", "x"))),
            ("r.example/teams/web", Some(("a", "p:q"))),
            ("r.example.org/web", None),
            ("r.example:5000/web", None),
            ("helper.example/web", None),
        ] {
            let login = access.login(&Address::parse(address, "").unwrap());
            assert_eq!(login.map(|login| (&*login.user, &*login.password)), expected, "{address}");
        }
        assert!(access.add_docker_config(br#"{"auths": {"r": {"auth": "hunter2"}}}"#).is_err());
    }

    #[test]
    fn only_ecr_is_sent_an_ecr_token() {
        for (host, region) in [
            ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("123456789012.dkr.ecr-fips.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("123456789012.dkr-ecr.eu-west-1.on.aws", Some("eu-west-1")),
            ("123456789012.dkr-ecr-fips.us-east-1.on.aws", Some("us-east-1")),
            ("123456789012.lambda-url.eu-west-1.on.aws", None),
            ("123456789012.dkr.ecr.eu-west-1.amazonaws.com.example", None),
            ("123456789012.dkr.ecr.x.s3.amazonaws.com", None),
            ("123456789012.dkr.ecr.s3.amazonaws.com", None),
            ("ec2-192-0-2-1.compute-1.amazonaws.com", None),
            ("public.ecr.aws", None),
        ] {
            assert_eq!(Access::default().ecr_region(host), region, "{host}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_login_is_found_as_it_was_stored(user in "[a-zé@]{1,8}", password in "\\PC{0,12}") {
            let (mut access, auth) = (Access::default(), BASE64_STANDARD.encode(format!("{user}:{password}")));
            let config = serde_json::json!({"auths": {"r.example": {"auth": auth}}});
            access.add_docker_config(config.to_string().as_bytes()).unwrap();
            let login = access.login(&Address::parse("r.example", "web").unwrap()).unwrap();
            assert_eq!((&login.user, &login.password), (&user, &password));
        }
    }
}
