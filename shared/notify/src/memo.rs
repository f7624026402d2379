//! A notifier's memo: the little that commands read, and the digest of the rest.

use std::collections::BTreeMap;

use jiff::Timestamp;
use podless_core::{Error, Id, store::Record};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memo {
    /// The digest of the blob that holds the ledger.
    pub(crate) ledger: Option<String>,
    /// When the next notification is sent, unless all that are left wait for a retry.
    pub sends_at: Option<Timestamp>,
    pub tested: Option<Tested>,
}

/// How the last `podless notify test` went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tested {
    pub id: Id,
    /// For each receiver, why it has not taken the sample. It is `None` if it has.
    pub errors: BTreeMap<String, Option<String>>,
}

impl Memo {
    pub fn of(record: &Record) -> Result<Self, Error> {
        Ok(Option::deserialize(&record.memo).map_err(|error| Error::Memo(error.to_string()))?.unwrap_or_default())
    }
}
