//! A classic chart repository: an `index.yaml`, and the archives that it points to.

use std::{collections::BTreeSet, sync::Arc};

use podless_core::util::{digest_of, yaml};
use podless_helm::registry::{Address, LAYER_LIMIT};
use podless_outbound::{Call, Login, join};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    client::{Client, Redacted, helm_config, read_text},
    error::Error,
    index::{Index, Listed},
    range,
};

const INDEX_LIMIT: usize = 200 << 20;

pub struct Repository {
    /// Its query goes with every relative URL, as it does for Helm.
    index_url: Url,
    login: Option<Login>,
    /// The login also goes to archives on other hosts.
    passes_login: bool,
    pub listing: Listing,
}

/// What an index said of some charts, and what it takes to ask whether the index has changed since.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    index: Index,
    etag: Option<String>,
    last_modified: Option<String>,
}

/// What `helm repo add` has stored.
#[derive(Deserialize)]
struct Added {
    repositories: Option<Vec<AddedRepository>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedRepository {
    name: String,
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
        let archive = client.get(&url, login.as_ref(), |call| call.reading(LAYER_LIMIT)).await?.body;
        let is_public = login.is_none() && url.query().is_none() && !client.needs_authority(&url).await;
        Ok(Self { public: is_public.then(|| (Redacted(&url).to_string(), digest_of(&archive))), archive })
    }
}

impl Repository {
    /// It knows only the charts of these names. `earlier` is kept if the index has not changed since.
    pub async fn open(
        from: &str,
        names: BTreeSet<String>,
        earlier: Option<Listing>,
        client: &Client,
    ) -> Result<Self, Error> {
        let mut url = Url::parse(from).map_err(Error::Url)?;
        let (login, passes_login) = match Login::take_from(&mut url) {
            Some(login) => (Some(login), false),
            None => added_login(&url)?,
        };
        let index_url = join(&url, ["index.yaml"])?;
        let file = Arc::new(tempfile::tempfile()?);
        let adjust = |call: Call| {
            let call = call.reading(INDEX_LIMIT).saving_to(file.clone());
            match &earlier {
                Some(Listing { etag: Some(etag), .. }) => call.with_header("if-none-match", etag),
                Some(Listing { last_modified: Some(time), .. }) => call.with_header("if-modified-since", time),
                _ => call,
            }
        };
        let reply = client.get(&index_url, login.as_ref(), adjust).await?;
        if let Some(listing) = earlier.filter(|_| !reply.status.is_success()) {
            return Ok(Self { index_url, login, passes_login, listing });
        }
        let index =
            tokio::task::spawn_blocking(move || Index::read(&file, &names)).await.map_err(std::io::Error::other)??;
        let index = index.map_err(|source| Error::Index { url: Redacted(&index_url).to_string(), source })?;
        let [etag, last_modified] = ["etag", "last-modified"].map(|name| reply.header(name).map(String::from));
        Ok(Self { index_url, login, passes_login, listing: Listing { index, etag, last_modified } })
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
        let no_chart = || Error::NoChart { index: Redacted(&self.index_url).to_string(), name: name.into() };
        self.listing.index.entries(name).ok_or_else(no_chart)
    }

    fn lacks(&self, name: &str, version: &str) -> Error {
        let versions: Vec<_> = self.entries(name).into_iter().flatten().map(|(version, _)| version).collect();
        range::lacking(Redacted(&self.index_url).to_string(), version, &versions)
    }
}

/// The URL of the repository that `helm repo add` has under this name.
pub fn added_url(name: &str) -> Result<Option<String>, Error> {
    Ok(added()?.into_iter().find(|added| added.name == name).map(|added| added.url))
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
