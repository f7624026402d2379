//! Charts that were pulled by digest, kept while a function stays warm. Registries limit pulls, and Lambda's addresses
//! are shared.

use std::{
    collections::VecDeque,
    sync::{Mutex, PoisonError},
};

use podless_core::util::digest_of;

use super::{Access, Address};

const LIMIT: usize = 8 << 20;

/// The most recently used come first.
#[derive(Default)]
pub struct Cache(Mutex<VecDeque<(Key, Vec<u8>)>>);

/// The place and the login are part of it, or one cluster could get another's private chart by naming its digest.
#[derive(PartialEq)]
pub struct Key(String);

impl Key {
    pub fn new(place: &str, address: Option<&Address>, digest: &str, access: &Access) -> Self {
        let login = address.and_then(|address| access.login(address)).map(|login| (&login.user, &login.password));
        let region = address.and_then(|address| access.ecr_region(&address.host));
        Self(digest_of(serde_json::json!([place, digest, login, region, access.authority]).to_string().as_bytes()))
    }
}

impl Cache {
    pub async fn get_or_pull<E>(&self, key: Key, pull: impl Future<Output = Result<Vec<u8>, E>>) -> Result<Vec<u8>, E> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = entries().iter().find(|(kept, _)| *kept == key).map(|(_, archive)| archive.clone());
        let archive = match kept {
            Some(archive) => archive,
            None => pull.await?,
        };
        if archive.len() <= LIMIT {
            let (mut entries, mut size) = (entries(), 0);
            entries.retain(|(other, _)| *other != key);
            entries.push_front((key, archive.clone()));
            entries.retain(|(_, archive)| {
                size += archive.len();
                size <= LIMIT
            });
        }
        Ok(archive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_chart_is_kept_for_its_own_login_until_others_crowd_it_out() {
        let (cache, address, stranger) =
            (Cache::default(), Address::parse("r.example", "web").unwrap(), Access::default());
        let mut member = Access::default();
        member.add_docker_config(br#"{"auths": {"r.example": {"username": "a", "password": "b"}}}"#).unwrap();
        let get = async |digest: &str, access: &Access, pulled: Result<usize, ()>| {
            let key = Key::new("r.example/web", Some(&address), digest, access);
            cache.get_or_pull(key, async { pulled.map(|size| vec![0; size]) }).await.is_ok()
        };
        assert!(get("a", &member, Ok(LIMIT / 2)).await && get("b", &member, Ok(LIMIT / 2)).await);
        assert!(get("a", &member, Err(())).await && !get("a", &stranger, Err(())).await);
        assert!(get("c", &member, Ok(1)).await);
        assert!(get("a", &member, Err(())).await && !get("b", &member, Err(())).await);
    }
}
