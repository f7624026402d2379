//! A classic chart repository: an `index.yaml`, and the archives that it points to.

use std::collections::HashMap;

use podless_core::util::{digest_of, text::decode_lossy, yaml};
use podless_helm::registry::{Address, LAYER_LIMIT};
use podless_outbound::{Login, join};
use serde::Deserialize;
use url::Url;

use super::{
    client::{Client, Redacted, helm_config, read_text},
    error::Error,
    range,
};

const INDEX_LIMIT: usize = 200 << 20;

pub struct Repository {
    /// Its query goes with every relative URL, as it does for Helm.
    index_url: Url,
    login: Option<Login>,
    /// The login also goes to archives on other hosts.
    passes_login: bool,
    index: Index,
}

/// Anything may be missing or null. Helm passes over such an entry, which is usually another chart's.
#[derive(Deserialize)]
struct Index {
    entries: Option<HashMap<String, Option<Vec<Option<Listed>>>>>,
}

#[derive(Deserialize)]
struct Listed {
    version: Option<String>,
    urls: Option<Vec<Option<String>>>,
    digest: Option<String>,
}

/// What `helm repo add` has stored.
#[derive(Deserialize)]
struct Added {
    repositories: Option<Vec<AddedRepository>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedRepository {
    url: String,
    username: String,
    password: String,
    pass_credentials_all: bool,
}

/// A chart's archive, and where others can get it.
pub struct Download {
    pub archive: Vec<u8>,
    /// Its address and digest. `None` if it takes a login, a signed query or a CA of ours.
    pub public: Option<(String, String)>,
}

impl Download {
    pub async fn from_registry(address: &Address, tag: &str, client: &Client) -> Result<Self, Error> {
        // A tag cannot hold a plus sign, so Helm writes an underscore.
        let (digest, archive) = client.find_chart(address, &tag.replace('+', "_")).await?;
        Ok(Self { archive, public: Some((format!("oci://{address}"), digest)) })
    }

    /// A login in the URL wins over the one that is given.
    pub async fn from_url(mut url: Url, login: Option<Login>, client: &Client) -> Result<Self, Error> {
        let login = Login::take_from(&mut url).or(login);
        let archive = client.get(&url, login.as_ref(), LAYER_LIMIT).await?;
        let is_public = login.is_none() && url.query().is_none() && !client.needs_authority(&url).await;
        Ok(Self { public: is_public.then(|| (Redacted(&url).to_string(), digest_of(&archive))), archive })
    }
}

impl Repository {
    pub async fn open(from: &str, client: &Client) -> Result<Self, Error> {
        let mut url = Url::parse(from).map_err(Error::Url)?;
        let (login, passes_login) = match Login::take_from(&mut url) {
            Some(login) => (Some(login), false),
            None => added_login(&url)?,
        };
        let index_url = join(&url, ["index.yaml"])?;
        let bytes = client.get(&index_url, login.as_ref(), INDEX_LIMIT).await?;
        let index = parse(&decode_lossy(&bytes));
        let index = index.map_err(|source| Error::Index { url: Redacted(&index_url).to_string(), source })?;
        Ok(Self { index_url, login, passes_login, index })
    }

    /// The version that Helm would take for `wanted`, which may be a range.
    pub fn choose(&self, name: &str, wanted: &str) -> Result<&str, Error> {
        let versions: Vec<_> = self.entries(name)?.map(|(version, _)| version).collect();
        range::choose(&versions, wanted)?.ok_or_else(|| self.lacks(name, wanted))
    }

    pub async fn download(&self, name: &str, version: &str, client: &Client) -> Result<Download, Error> {
        let found = self
            .entries(name)?
            .filter(|(listed, _)| listed.trim_start_matches('v') == version.trim_start_matches('v'))
            .min_by_key(|(name, listed)| (listed.url().is_none(), *name != version));
        let (_, listed) = found.ok_or_else(|| self.lacks(name, version))?;
        let reference = listed.url().ok_or(Error::NoArchive)?;
        let mut url = self.index_url.join(reference).map_err(Error::ArchiveUrl)?;
        if url.scheme() == "oci" {
            let (repository, tag) = url.path().rsplit_once(':').unwrap_or((url.path(), version));
            let address = Address::parse(&url[url::Position::BeforeHost..url::Position::BeforePath], repository)?;
            return Download::from_registry(&address, tag, client).await;
        }
        if Url::parse(reference).is_err() && url.origin() == self.index_url.origin() {
            url.set_query(self.index_url.query().or(url.clone().query()));
        }
        let ours = self.login.clone().filter(|_| self.passes_login || url.origin() == self.index_url.origin());
        let download = Download::from_url(url.clone(), ours, client).await?;
        let is_listed =
            digest_of(&download.archive).ends_with(&listed.digest.as_deref().unwrap_or_default().to_lowercase());
        if is_listed { Ok(download) } else { Err(Error::Mismatch(Redacted(&url).to_string())) }
    }

    /// Each with its version.
    fn entries(&self, name: &str) -> Result<impl Iterator<Item = (&str, &Listed)> + use<'_>, Error> {
        let all = self.index.entries.as_ref().and_then(|entries| entries.get(name)?.as_ref());
        let all =
            all.ok_or_else(|| Error::NoChart { index: Redacted(&self.index_url).to_string(), name: name.into() })?;
        Ok(all.iter().flatten().filter_map(|listed| Some((listed.version.as_deref()?, listed))))
    }

    fn lacks(&self, name: &str, version: &str) -> Error {
        let versions: Vec<_> = self.entries(name).into_iter().flatten().map(|(version, _)| version).collect();
        range::lacking(Redacted(&self.index_url).to_string(), version, &versions)
    }
}

impl Listed {
    fn url(&self) -> Option<&str> {
        self.urls.iter().flatten().flatten().next().map(String::as_str)
    }
}

/// `helm repo index --json` writes JSON, whose escapes YAML does not all share.
fn parse(text: &str) -> Result<Index, yaml::YamlError> {
    // The fields of one version of one chart are at the fourth level, and most of an index is their descriptions.
    let is_needed = |depth, key: &str| depth != 4 || matches!(key, "version" | "urls" | "digest");
    serde_json::from_str(text).or_else(|_| yaml::parse_large(text, is_needed))
}

/// The repositories of `helm repo add`.
pub fn added_urls() -> Result<Vec<String>, Error> {
    Ok(added()?.into_iter().map(|added| added.url).collect())
}

fn added() -> Result<Vec<AddedRepository>, Error> {
    let path = helm_config("HELM_REPOSITORY_CONFIG", "repositories.yaml");
    if !path.exists() {
        return Ok(Vec::new());
    }
    // The parser's own error could quote a password.
    let added: Option<Added> = yaml::parse_lenient(&read_text(&path)?)
        .map_err(|error| Error::Config { path, cause: format!("it cannot be read at line {}", error.line) })?;
    Ok(added.and_then(|added| added.repositories).unwrap_or_default())
}

/// The login that Helm has for this repository, and whether it may go to other hosts.
fn added_login(url: &Url) -> Result<(Option<Login>, bool), Error> {
    let place = |url: &Url| Redacted(url).to_string().trim_end_matches('/').to_owned();
    let mut all = added()?.into_iter();
    let found = all
        .find(|added| !added.username.is_empty() && Url::parse(&added.url).is_ok_and(|its| place(&its) == place(url)));
    Ok(found.map_or((None, false), |added| {
        (Some(Login { user: added.username, password: added.password }), added.pass_credentials_all)
    }))
}
