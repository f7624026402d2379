//! From a branch's head to a rollout.

use std::{io, sync::Arc, time::Duration};

use gix_hash::ObjectId;
use podless_addons::{Cache, Client, Loaded, Programs, charts};
use podless_core::{
    Step, Trigger,
    ports::SecretError,
    util::{digest_of, text::describe},
};
use podless_outbound::{EcrLogins, Http};
use podless_rollouts::{
    Fleet,
    admin::{self, Set},
};

use crate::{
    git::{Checkout, FetchError, Head, Objects, Remote},
    offer::Offer,
    source::{Invalid, Kept, Memo, Outcome, Retry, Source, blobs},
};

/// Every sync reads this much from the table.
const KEPT_LIMIT: usize = 16 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Fetch(#[from] FetchError),
    /// What is wrong with the commit.
    #[error("{0}")]
    Commit(String),
    #[error(transparent)]
    Charts(#[from] charts::Error),
    #[error(transparent)]
    Set(#[from] admin::Error),
    #[error(transparent)]
    Table(#[from] podless_core::Error),
    #[error("its files cannot be written")]
    Disk(#[from] io::Error),
}

pub struct Tools<'a> {
    pub http: &'a Http,
    pub ecr: &'a Arc<dyn EcrLogins>,
    pub programs: &'a Programs,
}

pub struct Sync<'a> {
    pub step: &'a Step,
    pub tools: &'a Tools<'a>,
    pub source: &'a Source,
    pub set: &'a str,
    pub retry: Option<&'a Retry>,
}

impl Sync<'_> {
    pub async fn run(&self, memo: &mut Memo) -> Result<Outcome, Error> {
        let url = self.source.check()?;
        let token = match &self.source.secret {
            Some(reference) => Some(self.step.secret(reference).await?),
            None => None,
        };
        let remote = Remote::new(self.tools.http, url, token.as_deref())?;
        let head = remote.head(self.source.branch.as_deref(), self.request_timeout()).await?;
        if memo.commit.replace(head.commit.to_string()) != memo.commit {
            memo.heard = None;
        }

        let (objects, scratch) = (self.objects(&remote, &head, memo).await?, self.step.scratch_dir()?);
        let checkout = Checkout::new(objects, head.commit, &self.source.path, &scratch.path().canonicalize()?);
        let mut client = Client::new(None, self.request_timeout(), self.tools.ecr.clone())?;
        let fleet = admin::fleet(self.step.ports()).await?;
        let cache = self.cache(memo).await?;
        let (loaded, committed_at) = (self.load(&checkout, &fleet, &client, &cache).await, checkout.committed_at());
        if memo.kept.is_none() {
            self.keep(head.commit, checkout.used()?, memo).await?;
        } else if checkout.lacks_objects() {
            // Another version of podless may need more of the commit than the one that kept it.
            memo.kept = None;
        }
        drop(checkout);
        self.keep_fetched(cache, memo).await?;
        let mut loaded = loaded.map_err(Error::Commit)?;
        loaded.proposal.commit.clone_from(&memo.commit);
        loaded.proposal.subscription.repository = Some(self.source.git.clone());
        let offer = Offer {
            proposal: &loaded.proposal,
            committed_at,
            clusters: &fleet.clusters,
            prune: self.source.prune,
            retry: self.retry,
            is_asked: self.step.trigger == Trigger::Request,
        };
        self.apply(&loaded, offer, &mut client, memo).await
    }

    /// One slow server must leave the step the time to say so.
    fn request_timeout(&self) -> Duration {
        Duration::from_secs(self.step.time_left().as_secs() / 2).min(REQUEST_TIMEOUT)
    }

    /// Those that were kept of this commit, or else all of them, in which case `memo.kept` is cleared.
    async fn objects(&self, remote: &Remote<'_>, head: &Head, memo: &mut Memo) -> Result<Objects, Error> {
        let is_current = |kept: &&Kept| Some(&kept.commit) == memo.commit.as_ref() && kept.path == self.source.path;
        if let Some(kept) = memo.kept.as_ref().filter(is_current).filter(|_| self.retry.is_none()) {
            let digest = kept.pack.clone().map_err(Error::Commit)?;
            match blobs(self.step.ports(), self.set).get(&digest).await {
                Ok(pack) => return Ok(unpack(pack).await?),
                Err(podless_core::Error::Row { .. }) => tracing::warn!("what was kept is damaged; fetching it again"),
                Err(error) => return Err(error.into()),
            }
        }
        memo.kept = None;
        let timeout = Duration::from_secs(self.step.time_left().as_secs() * 2 / 3);
        match async { unpack(remote.fetch(head, timeout).await?).await }.await {
            Err(error) if error.is_past_limit() => Err(self.refuse(head.commit, error.to_string(), memo)),
            objects => Ok(objects?),
        }
    }

    /// Remembers that a commit is past a limit, so that it is not fetched again.
    fn refuse(&self, commit: ObjectId, why: String, memo: &mut Memo) -> Error {
        memo.kept = Some(Kept {
            commit: commit.to_string(),
            path: self.source.path.clone(),
            pack: Err(why.clone()),
            fetched: None,
        });
        Error::Commit(why)
    }

    async fn keep(&self, commit: ObjectId, pack: Vec<u8>, memo: &mut Memo) -> Result<(), Error> {
        if pack.len() > KEPT_LIMIT {
            let why = format!("what {} names has more than {} MiB packed", self.source.path, KEPT_LIMIT >> 20);
            return Err(self.refuse(commit, why, memo));
        }
        let blobs = blobs(self.step.ports(), self.set);
        let digest = blobs.put(&pack, 0).await?;
        blobs.sweep(u64::MAX, |other| other == digest).await?;
        memo.kept =
            Some(Kept { commit: commit.to_string(), path: self.source.path.clone(), pack: Ok(digest), fetched: None });
        Ok(())
    }

    /// What earlier syncs of this commit have fetched. A person who asks for a sync has everything fetched afresh.
    async fn cache(&self, memo: &Memo) -> Result<Cache, Error> {
        let fetched = memo.kept.as_ref().and_then(|kept| kept.fetched.as_ref());
        let Some(digest) = fetched.filter(|_| self.step.trigger != Trigger::Request) else {
            return Ok(Cache::default());
        };
        match blobs(self.step.ports(), self.set).get(digest).await {
            Err(podless_core::Error::Row { .. }) => Ok(Cache::default()),
            bytes => Ok(Cache::decode(&bytes?)),
        }
    }

    async fn keep_fetched(&self, cache: Cache, memo: &mut Memo) -> Result<(), Error> {
        let Some(Kept { pack: Ok(pack), fetched, .. }) = &mut memo.kept else { return Ok(()) };
        let Some(bytes) = cache.encode().filter(|bytes| bytes.len() <= KEPT_LIMIT) else { return Ok(()) };
        if *fetched != Some(digest_of(&bytes)) {
            let blobs = blobs(self.step.ports(), self.set);
            let digest = blobs.put(&bytes, 0).await?;
            blobs.sweep(u64::MAX, |other| other == digest || other == pack).await?;
            *fetched = Some(digest);
        }
        Ok(())
    }

    async fn load(&self, checkout: &Checkout, fleet: &Fleet, client: &Client, cache: &Cache) -> Result<Loaded, String> {
        let (file, path) = (checkout.file().map_err(|error| describe(&error))?, &self.source.path);
        let tools =
            podless_addons::Tools { client, programs: self.tools.programs, values: &*self.step.ports().values, cache };
        let loaded = podless_addons::load_confined(&file, checkout, fleet, tools).await;
        let loaded = loaded.map_err(|problems| checkout.relative(&problems.to_string().replace('\n', "; ")))?;
        for warning in &loaded.warnings {
            tracing::info!(warning = checkout.relative(&warning.to_string()), "the file has a warning");
        }
        match &loaded.proposal.name {
            name if name == self.set => Ok(loaded),
            name => Err(format!("{path}: its name is {name}, and this is the source of {}", self.set)),
        }
    }

    async fn apply(
        &self,
        loaded: &Loaded,
        offer: Offer<'_>,
        client: &mut Client,
        memo: &mut Memo,
    ) -> Result<Outcome, Error> {
        let (ports, set) = (self.step.ports(), Set::read(self.step.ports(), self.set).await?);
        if let Some(outcome) = offer.held(ports, set.as_ref(), memo).await? {
            loaded.proposal.subscription.store(ports, self.set).await?;
            return Ok(outcome);
        }
        loaded.mirror(client).await?;
        Ok(offer.apply(ports, set).await?)
    }
}

/// It takes seconds for a large repository, and other steps share the thread.
async fn unpack(pack: Vec<u8>) -> Result<Objects, FetchError> {
    Ok(tokio::task::spawn_blocking(move || Objects::read(&pack)).await??)
}
