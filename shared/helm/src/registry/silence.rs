//! When a registry hangs, one request waits out the whole timeout. The others give up early and free their workers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use podless_outbound::HttpError;
use tokio::time::Instant;

use super::{Address, RegistryError};

/// Host names come from clusters.
const MAX_HOSTS: usize = 256;

#[derive(Default)]
pub struct Silences(Mutex<HashMap<String, Host>>);

#[derive(Default)]
struct Host {
    /// Alive while the request that waits for all the others is under way.
    scout: Weak<()>,
    /// When the last answer came, and how long it took.
    answer: Option<(Instant, Duration)>,
    /// The repositories that it has kept waiting since.
    unanswered: BTreeSet<String>,
    last_miss: Option<Instant>,
}

impl Silences {
    pub async fn watch<T>(
        &self,
        address: &Address,
        timeout: Duration,
        request: impl Future<Output = Result<T, HttpError>>,
    ) -> Result<T, RegistryError> {
        let (me, began, mut request) = (Arc::new(()), Instant::now(), std::pin::pin!(request));
        let silent = || RegistryError::Silent(address.host.clone());
        let patience = self.with(address, |host| {
            // A registry that is only slow is given twice what it last took.
            let patience = host.answer.map_or(Duration::ZERO, |(_, took)| took * 2).max(timeout / 5);
            if host.is_silent(&address.repository, patience * 2) {
                return Err(silent());
            }
            host.enlist(&me);
            Ok(patience)
        })?;
        loop {
            let since = Instant::now();
            match tokio::time::timeout(patience, &mut request).await {
                Ok(Err(HttpError::TimedOut(waited))) => {
                    self.with(address, |host| host.miss(&address.repository));
                    return Err(RegistryError::TimedOut(waited));
                }
                Ok(reply) => {
                    self.with(address, |host| {
                        host.answer = Some((Instant::now(), began.elapsed()));
                        host.unanswered.clear();
                    });
                    return Ok(reply?);
                }
                Err(_) => self.with(address, |host| {
                    if host.answer.is_some_and(|(at, _)| at >= since) {
                        return Ok(());
                    }
                    host.miss(&address.repository);
                    if host.enlist(&me) { Ok(()) } else { Err(silent()) }
                })?,
            }
        }
    }

    fn with<T>(&self, address: &Address, edit: impl FnOnce(&mut Host) -> T) -> T {
        let mut hosts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if hosts.len() > MAX_HOSTS {
            hosts.clear();
        }
        edit(hosts.entry(address.host.clone()).or_default())
    }
}

impl Host {
    /// One repository that hangs, as in a pull-through cache, says nothing about the others. Two do.
    fn is_silent(&self, repository: &str, memory: Duration) -> bool {
        self.last_miss.is_some_and(|at| at.elapsed() < memory)
            && (self.unanswered.len() > 1 || self.unanswered.contains(repository))
    }

    fn miss(&mut self, repository: &str) {
        self.unanswered.insert(repository.into());
        self.last_miss = Some(Instant::now());
    }

    /// Makes `request` the scout if there is none, and returns whether it is the scout.
    fn enlist(&mut self, request: &Arc<()>) -> bool {
        if self.scout.strong_count() == 0 {
            self.scout = Arc::downgrade(request);
        }
        self.scout.ptr_eq(&Arc::downgrade(request))
    }
}
