//! Whether an object is healthy. Waiting for a release, soaking it and watching it all go by [`judge`].
//!
//! That is a pure function of what was [`Seen`], and the table in `tests.rs` is its specification. An [`Examiner`] does
//! the reading.

use podless_helm::{
    health_check::HealthCheck,
    kinds::is_custom_group,
    manifest::{identity, text},
    values::Mask,
};
use serde_json::Value;

mod conditions;
mod daemon_set;
mod examiner;
mod pod;
mod seen;
#[cfg(test)]
mod tests;
mod trouble;
mod weight;
mod workload;

pub use examiner::{Examined, Examiner, Reading};
pub use pod::restarts_of;
pub use seen::{Restarts, Seen};
pub use trouble::{Grade, Trouble};
pub use weight::{Occasion, Vigil, Weight};
pub use workload::updated_and_ready;

/// Whether objects of this kind are judged at all.
pub fn has_health(body: &Value, checks: &[HealthCheck]) -> bool {
    seen::is_workload(body)
        || is_custom_group(identity(body, "")[0])
        || matches!(text(&body["kind"]), "APIService" | "PersistentVolumeClaim")
        || checks.iter().any(|check| check.is_for(body))
}

/// `None` if the object is healthy.
pub fn judge(seen: &Seen<'_>, mask: &Mask) -> Option<Trouble> {
    match seen.check {
        Some(check) => conditions::by_rule(seen.live, check),
        None if seen::is_workload(seen.live) => workload::judge(seen, mask),
        None => conditions::judge(seen),
    }
}
