//! The stores that hold a chart's packages.

use std::{fmt, time::Duration};

use http::StatusCode;
use podless_core::{Settings, cluster::is_dns_label, ports::SecretError, settings::SettingError};
use podless_outbound::{Authorization, Call, Http, HttpError, Reply, join};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::{CHARTS_BACKEND, CHARTS_CA, CHARTS_CREDENTIALS, CHARTS_TIMEOUT, CHARTS_URL, api::Chart};

mod oci;

const REPLY_LIMIT: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ChartMuseum,
    /// The ChartMuseum inside `TKEStack`, which takes the tenant from the host name.
    TkeStack,
    Harbor,
    Oci,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// These go into a chart's status, so none quotes a reply or a secret.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error("setting CHARTS_URL is empty, so there is nowhere to delete the packages from")]
    NoUrl,
    #[error(r#"the secret of CHARTS_CREDENTIALS is neither USER:PASSWORD nor {{"username": ..., "password": ...}}"#)]
    Credentials,
    #[error("the registry answered {0}")]
    Status(StatusCode),
    #[error("the registry answered {0}, but {1} when asked for the package; check CHARTS_URL and the registry's log")]
    StillThere(StatusCode, StatusCode),
    #[error("the server does not answer as {0} does, at {1}: it sent {2}; check CHARTS_URL and CHARTS_BACKEND")]
    Unconfirmed(Kind, String, String),
    #[error("tenant {0:?} cannot be put before the host name of CHARTS_URL")]
    Tenant(String),
    #[error("the registry sent no {0}; check CHARTS_URL")]
    Missing(&'static str),
    #[error("tag {0} has the same manifest, and the registry will not delete a tag alone; remove or list that tag")]
    Shared(String),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Engine(#[from] podless_core::Error),
}

pub struct Backend {
    pub kind: Kind,
    base: Url,
    http: Http,
    credentials: Option<Authorization>,
    /// For one request.
    pub timeout: Duration,
}

/// Deletes the packages of one chart.
pub enum Deleter<'a> {
    ChartMuseum(&'a Backend, &'a Chart),
    Harbor(&'a Backend, &'a Chart),
    Oci(oci::Repository<'a>),
}

impl Backend {
    /// `secret` reads the secret of a reference.
    pub async fn open<F: Future<Output = Result<Vec<u8>, SecretError>>>(
        settings: &Settings,
        secret: impl Fn(String) -> F,
    ) -> Result<Self, BackendError> {
        let base = settings.get(&CHARTS_URL)?.ok_or(BackendError::NoUrl)?;
        let http = match settings.get(&CHARTS_CA)? {
            Some(reference) => Http::trusting(&secret(reference).await?)?,
            None => Http::default(),
        };
        let credentials = match settings.get(&CHARTS_CREDENTIALS)? {
            Some(reference) => {
                let login = Login::parse(&secret(reference).await?).ok_or(BackendError::Credentials)?;
                Some(Authorization::basic(&login.username, &login.password)?)
            }
            None => None,
        };
        Ok(Self {
            kind: settings.get(&CHARTS_BACKEND)?,
            base,
            http,
            credentials,
            timeout: settings.get(&CHARTS_TIMEOUT)?,
        })
    }

    pub fn deleter<'a>(&'a self, chart: &'a Chart) -> Deleter<'a> {
        match self.kind {
            Kind::ChartMuseum | Kind::TkeStack => Deleter::ChartMuseum(self, chart),
            Kind::Harbor => Deleter::Harbor(self, chart),
            Kind::Oci => Deleter::Oci(oci::Repository::new(self, chart)),
        }
    }

    /// Fails unless the server is a backend of this kind. A 404 from any other server says nothing about a package.
    pub async fn confirm(&self, tenant: &str, group: &str) -> Result<(), BackendError> {
        let (url, reply) = match self.kind {
            Kind::ChartMuseum | Kind::TkeStack => self.get(self.museum(&[], tenant, &[group, "index.yaml"])?).await?,
            Kind::Harbor => match self.get(self.harbor(&[&project(tenant, group), "charts"])?).await? {
                // The project may be gone.
                (_, reply) if reply.status == StatusCode::NOT_FOUND => self.get(self.harbor(&["health"])?).await?,
                found => found,
            },
            Kind::Oci => oci::ping(self, &project(tenant, group)).await?,
        };
        self.judge(&url, &reply)
    }

    fn judge(&self, url: &Url, reply: &Reply) -> Result<(), BackendError> {
        let sent = match reply.status {
            StatusCode::NOT_FOUND => reply.status.to_string(),
            status if !status.is_success() => return Err(BackendError::Status(status)),
            _ if reply.header("content-type").is_some_and(|kind| kind.starts_with("text/html")) => "a web page".into(),
            _ => return Ok(()),
        };
        Err(BackendError::Unconfirmed(self.kind, url.path().into(), sent))
    }

    /// A URL of ChartMuseum, where the tenant stands between `before` and `after`.
    fn museum(&self, before: &[&str], tenant: &str, after: &[&str]) -> Result<Url, BackendError> {
        match self.kind {
            Kind::TkeStack => Ok(join(&tenant_url(&self.base, tenant)?, [before, after].concat())?),
            _ => Ok(join(&self.base, [before, &[tenant], after].concat())?),
        }
    }

    fn harbor(&self, path: &[&str]) -> Result<Url, HttpError> {
        join(&self.base, [&["api", "chartrepo"], path].concat())
    }

    async fn get(&self, url: Url) -> Result<(Url, Reply), HttpError> {
        Ok((url.clone(), self.send(Call::get(url, self.timeout)).await?))
    }

    async fn send(&self, call: Call) -> Result<Reply, HttpError> {
        self.http.send(call.authorized(self.credentials.as_ref())).await
    }
}

impl Deleter<'_> {
    /// Succeeds if the version is gone afterwards, whoever deleted it. Harbor deletes every version at once.
    pub async fn delete(&mut self, version: &str) -> Result<(), BackendError> {
        match self {
            Self::ChartMuseum(backend, chart) => {
                let (tenant, group, name) = (&*chart.spec.tenant_id, &*chart.spec.chart_group_name, &*chart.spec.name);
                let url = backend.museum(&["api"], tenant, &[group, "charts", name, version])?;
                let Reply { status, body, .. } =
                    backend.send(Call::delete(url, backend.timeout).reading(REPLY_LIMIT)).await?;
                if serde_json::from_slice::<Value>(&body).is_ok_and(|reply| reply["deleted"] == true) {
                    return Ok(());
                }
                gone(status)?;
                // ChartMuseum answers 404 for every storage error.
                let package = backend.museum(&[], tenant, &[group, "charts", &format!("{name}-{version}.tgz")])?;
                match backend.get(package).await?.1.status {
                    StatusCode::NOT_FOUND => backend.confirm(tenant, group).await,
                    other => Err(BackendError::StillThere(status, other)),
                }
            }
            Self::Harbor(backend, chart) => {
                let (tenant, group) = (&chart.spec.tenant_id, &chart.spec.chart_group_name);
                let url = backend.harbor(&[&project(tenant, group), "charts", &chart.spec.name])?;
                match backend.send(Call::delete(url.clone(), backend.timeout)).await? {
                    reply if reply.status == StatusCode::NOT_FOUND => backend.confirm(tenant, group).await,
                    reply => backend.judge(&url, &reply),
                }
            }
            Self::Oci(repository) => repository.delete(version).await,
        }
    }
}

/// `TKEStack` serves a tenant's charts at `TENANT.DOMAIN/chart`. At a bare address it serves those of `default`.
fn tenant_url(base: &Url, tenant: &str) -> Result<Url, BackendError> {
    let (mut url, unfit) = (base.clone(), || BackendError::Tenant(tenant.into()));
    url.set_path("/chart");
    match base.domain().filter(|domain| *domain != "localhost") {
        Some(domain) if is_dns_label(tenant) => {
            url.set_host(Some(&format!("{tenant}.{domain}"))).map_err(|_| unfit())?;
        }
        None if tenant == "default" => {}
        _ => return Err(unfit()),
    }
    Ok(url)
}

/// The Harbor project that holds a group's charts.
pub fn project(tenant: &str, group: &str) -> String {
    format!("{tenant}-chart-{group}")
}

/// Judges the answer to a DELETE.
fn gone(status: StatusCode) -> Result<(), BackendError> {
    if status.is_success() || status == StatusCode::NOT_FOUND { Ok(()) } else { Err(BackendError::Status(status)) }
}

#[derive(Deserialize)]
struct Login {
    username: String,
    password: String,
}

impl Login {
    fn parse(secret: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(secret).ok()?.trim_end_matches(['\r', '\n']);
        if text.trim_start().starts_with('{') {
            return serde_json::from_str(text).ok();
        }
        text.split_once(':').map(|(username, password)| Self { username: username.into(), password: password.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_a_pair_or_a_json_object() {
        for (secret, expected) in [
            ("robot:a:b \n", Some("robot|a:b ")),
            (r#"{"username": "robot", "password": "a:b"}"#, Some("robot|a:b")),
            (r#"{"user": "robot"}"#, None),
            ("robot", None),
        ] {
            let found = Login::parse(secret.as_bytes()).map(|login| format!("{}|{}", login.username, login.password));
            assert_eq!(found.as_deref(), expected, "{secret}");
        }
    }

    #[test]
    fn tkestack_gets_the_tenant_in_the_host_name() {
        for (base, tenant, expected) in [
            ("https://registry.example:8443", "acme", Some("https://acme.registry.example:8443/chart")),
            ("https://registry.example/chart/", "default", Some("https://default.registry.example/chart")),
            ("https://192.0.2.1", "default", Some("https://192.0.2.1/chart")),
            ("https://192.0.2.1", "acme", None),
            ("https://registry.example", "other.example#", None),
        ] {
            assert_eq!(tenant_url(&base.parse().unwrap(), tenant).ok().map(String::from).as_deref(), expected);
        }
    }

    proptest::proptest! {
        #[test]
        fn both_forms_give_any_password_back(user in "[a-z$]{1,8}", password in "\\PC{0,12}") {
            let object = serde_json::json!({"username": user, "password": password}).to_string();
            for secret in [object, format!("{user}:{password}\r\n")] {
                let login = Login::parse(secret.as_bytes()).unwrap();
                assert_eq!((&login.username, &login.password), (&user, &password));
            }
        }
    }
}
