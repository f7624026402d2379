//! Decides where the clusters get each chart from: where it was found, the mirror, or the table.

use std::collections::BTreeMap;

use podless_core::util::digest_of;
use podless_sets::{ChartSource, stored_address};

use super::{fetch::Found, mirror::Unmirrored};
use crate::{charts::Error, file::Set, tools::Tools};

/// For one chart in the table, packed.
pub const STORED_LIMIT: usize = 4 << 20;

/// The charts that are not pulled from where they were found.
#[derive(Default)]
pub struct Kept {
    /// For the table, by digest.
    pub stored: BTreeMap<String, Vec<u8>>,
    pub unmirrored: Unmirrored,
}

impl Kept {
    pub(super) async fn keep(&mut self, found: Found, set: &Set, tools: Tools<'_>) -> Result<ChartSource, Error> {
        let source = |(address, digest)| ChartSource {
            address,
            digest,
            version: found.metadata.version.clone(),
            ..ChartSource::default()
        };
        let source = match (&set.mirror, &found.public) {
            (Some(mirror), _) => source(self.unmirrored.place(mirror, &found, tools.client).await?),
            (None, Some(public)) => source(public.clone()),
            (None, None) if found.chart.archive.len() > STORED_LIMIT => {
                return Err(Error::TooLargeToStore(STORED_LIMIT));
            }
            (None, None) => {
                let source =
                    source((stored_address(set.name.as_deref().unwrap_or_default()), digest_of(&found.chart.archive)));
                if let Some(key) = &found.key {
                    tools.cache.keep_download(key, &found.chart.archive, None);
                }
                self.stored.insert(source.digest.clone(), found.chart.archive);
                return Ok(source);
            }
        };
        if let Some(key) = found.key.filter(|_| !self.unmirrored.lacks(&source.digest)) {
            tools.cache.keep_source(&key, &source);
        }
        Ok(source)
    }
}
