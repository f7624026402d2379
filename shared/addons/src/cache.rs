//! What one reading of a file has fetched, so that the next reading of the same file need not fetch it again.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use podless_core::util::digest_of;
use podless_sets::ChartSource;
use serde::{Deserialize, Serialize};

use crate::charts::{Download, Listing};

/// It keeps only what the present reading has used.
#[derive(Default)]
pub struct Cache {
    earlier: BTreeMap<String, Entry>,
    used: Mutex<BTreeMap<String, Entry>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Entry {
    /// A chart that the clusters pull themselves, so that its archive is not needed.
    Source(Box<ChartSource>),
    /// In base64.
    Download {
        content: String,
        public: Option<(String, String)>,
    },
    Listing(Listing),
}

impl Cache {
    /// What cannot be read is simply fetched again.
    pub fn decode(bytes: &[u8]) -> Self {
        Self { earlier: serde_json::from_slice(bytes).unwrap_or_default(), used: Mutex::default() }
    }

    /// `None` if nothing was fetched.
    pub fn encode(self) -> Option<Vec<u8>> {
        let used = self.used.into_inner().unwrap_or_else(PoisonError::into_inner);
        serde_json::to_vec(&used).ok().filter(|_| !used.is_empty())
    }

    pub(crate) fn source(&self, key: &str) -> Option<ChartSource> {
        if let Entry::Source(source) = self.get("source", key)? { Some(*source) } else { None }
    }

    pub(crate) fn keep_source(&self, key: &str, source: &ChartSource) {
        self.put("source", key, Entry::Source(source.clone().into()));
    }

    pub(crate) fn download(&self, key: &str) -> Option<Download> {
        let Entry::Download { content, public } = self.get("download", key)? else { return None };
        Some(Download { archive: BASE64_STANDARD.decode(content).ok()?, public })
    }

    pub(crate) fn keep_download(&self, key: &str, content: &[u8], public: Option<(String, String)>) {
        self.put("download", key, Entry::Download { content: BASE64_STANDARD.encode(content), public });
    }

    pub(crate) fn listing(&self, key: &str) -> Option<Listing> {
        if let Entry::Listing(listing) = self.get("listing", key)? { Some(listing) } else { None }
    }

    pub(crate) fn keep_listing(&self, key: &str, listing: Listing) {
        self.put("listing", key, Entry::Listing(listing));
    }

    fn get(&self, kind: &str, key: &str) -> Option<Entry> {
        let entry = self.earlier.get(&name(kind, key))?;
        self.put(kind, key, entry.clone());
        Some(entry.clone())
    }

    fn put(&self, kind: &str, key: &str, entry: Entry) {
        self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(name(kind, key), entry);
    }
}

/// A key may hold a URL with a password in it.
fn name(kind: &str, key: &str) -> String {
    digest_of(format!("{kind} {key}").as_bytes())
}
