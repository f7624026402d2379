//! What a Package's steps remember. Losing it costs a search for the release, and restarts the clocks.

use jiff::Timestamp;
use podless_core::{Error, Step};
use serde::{Deserialize, Serialize};

use crate::api::Package;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memo {
    uid: String,
    /// Where Helm was called. It finds the release with no bundle, no chart and no search.
    pub release_namespace: Option<String>,
    /// Absent if it is the Package's own name.
    pub release_name: Option<String>,
    /// The revision whose workloads are awaited, and since when.
    pub waiting: Option<(u64, Timestamp)>,
    /// Upgrades in a row that were rolled back for their health. The engine cannot count them, since the steps
    /// between them succeed.
    pub rollbacks: u32,
    /// When the live objects were last known to be as the release has them.
    pub compared_at: Option<Timestamp>,
}

impl Memo {
    /// An earlier Package of the same name leaves nothing to this one.
    pub fn read(step: &Step, package: &Package) -> Result<Self, Error> {
        let uid = package.metadata.uid.clone().unwrap_or_default();
        Ok(step.memo::<Self>()?.filter(|memo| memo.uid == uid).unwrap_or(Self { uid, ..Self::default() }))
    }

    /// Returns the result, which is saved when the step ends.
    pub fn edit(step: &Step, package: &Package, edit: impl FnOnce(&mut Self)) -> Result<Self, Error> {
        let mut memo = Self::read(step, package)?;
        edit(&mut memo);
        step.set_memo(&memo)?;
        Ok(memo)
    }
}
