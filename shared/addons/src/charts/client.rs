//! Registries, with the logins of the person at the keyboard.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use docker_credential::{DockerCredential, get_credential_from_reader};
use oci_client::{
    Reference, RegistryOperation,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    secrets::RegistryAuth,
};
use podless_core::util::{digest_of, text};
use podless_helm::registry::{Access, Address, Registry, RegistryError};
use podless_outbound::{Authorization, Call, EcrLogins, HttpError, Login, Reply};
use url::Url;

use super::{
    artifact::{Artifact, MANIFEST},
    error::Error,
    tags,
};

/// A URL without its credentials and its query, which may be one.
pub struct Redacted<'a>(pub &'a Url);

impl fmt::Display for Redacted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.0;
        write!(f, "{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
    }
}

pub struct Client {
    registry: Registry,
    pub(crate) access: Access,
    /// The Docker configs, for their credential helpers.
    configs: Vec<String>,
    /// What the helpers said, by host.
    helped: Mutex<BTreeMap<String, Option<Login>>>,
}

impl Client {
    /// `timeout` is for one request. Logins come from `docker login` and `helm registry login`.
    pub fn new(ca_file: Option<&Path>, timeout: Duration, ecr: Arc<dyn EcrLogins>) -> Result<Self, Error> {
        let authority = ca_file.map(read_text).transpose()?.map(String::into_bytes);
        let (mut access, mut configs) = (Access { authority, timeout, ..Access::default() }, Vec::new());
        for path in config_files() {
            let config = match read_text(&path) {
                Err(Error::Read { .. }) => continue,
                read => read?,
            };
            access.add_docker_config(config.as_bytes()).map_err(|cause| Error::Config { path, cause: cause.into() })?;
            configs.push(config);
        }
        Ok(Self { registry: Registry::with_ecr(ecr), access, configs, helped: Mutex::default() })
    }

    pub(super) async fn get(
        &self,
        url: &Url,
        login: Option<&Login>,
        adjust: impl FnOnce(Call) -> Call,
    ) -> Result<Reply, Error> {
        let login = login.map(|login| Authorization::basic(&login.user, &login.password)).transpose()?;
        let call = adjust(Call::get(url.clone(), self.access.timeout).authorized(login.as_ref()));
        let reply = self.registry.client(&self.access)?.send(call).await.map_err(|error| match error {
            HttpError::TimedOut(waited) => RegistryError::TimedOut(waited),
            other => other.into(),
        });
        let url = Redacted(url).to_string();
        match reply {
            Ok(reply) if reply.status.is_success() || reply.status == http::StatusCode::NOT_MODIFIED => Ok(reply),
            Ok(reply) => Err(Error::Answer { url, status: reply.status }),
            Err(source) => Err(Error::Fetch { url, source }),
        }
    }

    /// Whether someone who lacks our CA is turned away at this URL.
    pub(super) async fn needs_authority(&self, url: &Url) -> bool {
        if self.access.authority.is_none() {
            return false;
        }
        let Ok(plain) = self.registry.client(&Access::default()) else { return true };
        plain.send(Call::get(url.clone(), self.access.timeout)).await.is_err()
    }

    /// The digest that a tag stands for, and the chart's archive.
    pub async fn find_chart(&self, address: &Address, tag: &str) -> Result<(String, Vec<u8>), Error> {
        Ok(self.registry.find_chart(address, tag, &self.access_to(address)).await?)
    }

    pub async fn tags(&self, address: &Address) -> Result<Vec<String>, Error> {
        let tags = tags::list(&self.registry, address, &self.access_to(address)).await;
        tags.map_err(|source| Error::Tags { address: address.to_string(), source })
    }

    /// The digest and the content that pushing to this tag would replace.
    pub async fn published(&self, address: &Address, tag: &str) -> Result<Option<(String, Vec<u8>)>, Error> {
        check_tag(tag)?;
        let found = self.registry.published(address, tag, &self.access_to(address)).await;
        found.map_err(|source| Error::Look { address: address.to_string(), tag: tag.into(), source })
    }

    pub async fn push(&self, address: &Address, tags: &[String], artifact: &Artifact) -> Result<(), Error> {
        tags.iter().try_for_each(|tag| check_tag(tag))?;
        let access = self.access_to(address);
        let attempt = |login| Box::pin(self.push_as(login, address, tags, artifact));
        let push = || self.registry.with_login(address, &access, attempt, |error| refusal(error) == Refusal::Denied);
        match push().await {
            Err(error)
                if refusal(&error) == Refusal::NoRepository
                    && self.registry.create_repository(address, &access).await? =>
            {
                push().await
            }
            Err(error) if refusal(&error) == Refusal::Immutable => Err(Error::Immutable(address.to_string())),
            pushed => pushed,
        }
    }

    async fn push_as(
        &self,
        login: Option<Login>,
        address: &Address,
        tags: &[String],
        artifact: &Artifact,
    ) -> Result<(), Error> {
        let auth = login.map_or(RegistryAuth::Anonymous, |login| RegistryAuth::Basic(login.user, login.password));
        let at = |tag: &str| Reference::with_tag(address.host.clone(), address.repository.clone(), tag.into());
        let pushed = async {
            let (client, repository) = (self.pusher(address)?, at(tags.first().map_or("", String::as_str)));
            client.auth(&repository, &auth, RegistryOperation::Push).await?;
            for content in &artifact.blobs {
                let digest = digest_of(content);
                match client.push_blob(&repository, content.clone(), &digest).await {
                    // Some registries store the blob and do not say where.
                    Err(OciDistributionError::RegistryNoLocationError)
                        if client.blob_exists(&repository, &digest).await? => {}
                    pushed => drop(pushed?),
                }
            }
            for tag in tags {
                let media_type = http::HeaderValue::from_static(MANIFEST);
                client.push_manifest_raw(&at(tag), artifact.manifest.clone(), media_type).await?;
            }
            Ok(())
        };
        pushed.await.map_err(|source| Error::Push { address: address.to_string(), source: Box::new(source) })
    }

    fn pusher(&self, address: &Address) -> Result<oci_client::Client, OciDistributionError> {
        let authority = self
            .access
            .authority
            .iter()
            .map(|pem| Certificate { encoding: CertificateEncoding::Pem, data: pem.clone() });
        oci_client::Client::try_from(ClientConfig {
            protocol: if address.is_plain(self.access.authority.is_some()) {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            extra_root_certificates: authority.collect(),
            use_monolithic_push: true,
            connect_timeout: Some(Duration::from_secs(10)),
            read_timeout: Some(self.access.timeout),
            ..ClientConfig::default()
        })
    }

    fn access_to(&self, Address { host, .. }: &Address) -> Access {
        let (mut access, mut helped) =
            (self.access.clone(), self.helped.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(login) = helped.entry(host.clone()).or_insert_with(|| self.ask_helper(host)) {
            access.logins.entry(host.clone()).or_insert_with(|| login.clone());
        }
        access
    }

    /// Docker Desktop and the cloud CLIs keep logins behind a helper program. One that has none is no error.
    fn ask_helper(&self, host: &str) -> Option<Login> {
        // Docker keeps Docker Hub's login under this URL.
        let mut servers = (host == "docker.io").then_some("https://index.docker.io/v1/").into_iter().chain([host]);
        let ask =
            |server| self.configs.iter().find_map(|config| get_credential_from_reader(config.as_bytes(), server).ok());
        Some(match servers.find_map(ask)? {
            DockerCredential::UsernamePassword(user, password) => Login { user, password },
            DockerCredential::IdentityToken(password) => Login { user: "<token>".into(), password },
        })
    }
}

#[derive(PartialEq)]
enum Refusal {
    Denied,
    NoRepository,
    Immutable,
    Other,
}

/// The client gives a registry's answer to a push as its status and its text.
fn refusal(error: &Error) -> Refusal {
    let Error::Push { source, .. } = error else { return Refusal::Other };
    match &**source {
        OciDistributionError::ServerError { code: 401 | 403, .. }
        | OciDistributionError::UnauthorizedError { .. }
        | OciDistributionError::AuthenticationFailure(_) => Refusal::Denied,
        OciDistributionError::ServerError { code: 404, .. } => Refusal::NoRepository,
        OciDistributionError::ServerError { message, .. } if message.contains("immutable") => Refusal::Immutable,
        _ => Refusal::Other,
    }
}

fn check_tag(tag: &str) -> Result<(), Error> {
    let is_tag = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if is_tag { Ok(()) } else { Err(Error::Tag(tag.into())) }
}

pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|source| Error::Read { path: path.into(), source })?;
    text::decode(&bytes).map(String::from).ok_or_else(|| Error::NotText(path.into()))
}

/// Docker's, and then Helm's, which wins.
fn config_files() -> [PathBuf; 2] {
    let docker = path_in("DOCKER_CONFIG").unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".docker"));
    [docker.join("config.json"), helm_config("HELM_REGISTRY_CONFIG", "registry/config.json")]
}

/// One of Helm's files: where `variable` says, or else in Helm's own folder.
pub(super) fn helm_config(variable: &str, name: &str) -> PathBuf {
    let home = std::env::home_dir().unwrap_or_default();
    let config = path_in("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    path_in(variable).unwrap_or_else(|| path_in("HELM_CONFIG_HOME").unwrap_or_else(|| config.join("helm")).join(name))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
