//! Whether one reconciler can reach and scan one cluster. This decides when the cluster is next scanned.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Stored, Table};
use crate::{
    error::Error,
    model::settings::{Scans, Timing},
    ports::Address,
    util::delay::{doubled, until},
};

const PARTITION: &str = "health";
/// What has not changed is stored only this often, to save writes.
pub const REFRESH: Duration = Duration::from_mins(10);
/// Likewise for the time of the last event, which people look at when they wonder if events arrive.
pub const EVENT_REFRESH: Duration = Duration::from_mins(1);
/// With a sweep each minute, every ninth scan is thorough, so the steps that it wakes still come within ten minutes.
const THOROUGH_AFTER: Duration = Duration::from_secs(510);
/// A cluster is seldom upgraded, so its version is not worth a call in every scan.
const VERSION_REFRESH: Duration = Duration::from_hours(1);
/// Beyond its interval and the lag of its record, for the sweep's own period.
const SCAN_GRACE: Duration = Duration::from_mins(5);
/// Kept short, because a probe is cheap and this is how long the end of an outage can go unnoticed.
const MAX_TRY_DELAY: Duration = Duration::from_mins(4);
/// A sweep that comes a moment too early must not put a scan off until the next one.
const MAX_EARLINESS: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub cluster: String,
    pub reconciler: String,
    /// When the last scan began. With a scan at every sweep, this lags by up to [`REFRESH`].
    pub checked_at: Timestamp,
    /// Why that scan failed.
    pub problem: Option<String>,
    /// It failed because the API server refused the credentials, or their rights.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
    pub outage: Option<Outage>,
    /// The keys that were stalled at the last scan that succeeded.
    pub stalled: u32,
    /// When the cluster last told of a change. This lags by up to [`EVENT_REFRESH`].
    pub last_event: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<KubernetesVersion>,
    /// When the last scan began that made a thorough [inspection](crate::Inspection).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspected_at: Option<Timestamp>,
}

/// What a scan last learnt of the API server's version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubernetesVersion {
    /// Such as `v1.34.1`. `None` if the API server has never told it.
    pub version: Option<String>,
    /// A question that got no answer counts too, so that it is not repeated in every scan.
    pub asked_at: Timestamp,
}

impl KubernetesVersion {
    pub(crate) fn is_fresh(&self, now: Timestamp) -> bool {
        until(self.asked_at, now) < VERSION_REFRESH
    }
}

/// While it lasts, no step runs unless someone asks, and only scans try the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub since: Timestamp,
    pub tries: u32,
    /// The cluster answers, but the name is bound to another cluster, or the cluster to another engine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
}

impl Health {
    pub fn new(cluster: &str, reconciler: &str, checked_at: Timestamp) -> Self {
        let (cluster, reconciler) = (cluster.into(), reconciler.into());
        Self {
            cluster,
            reconciler,
            checked_at,
            problem: None,
            denied: false,
            outage: None,
            stalled: 0,
            last_event: None,
            kubernetes: None,
            inspected_at: None,
        }
    }

    pub(crate) fn needs_thorough_scan(&self, now: Timestamp) -> bool {
        self.inspected_at.is_none_or(|at| until(at, now) >= THOROUGH_AFTER)
    }

    /// Whether a scan should have been recorded by now.
    pub fn is_overdue(&self, scans: Scans, now: Timestamp) -> bool {
        let allowed = match scans {
            Scans::EverySweep => REFRESH,
            Scans::Every(interval) => interval,
            Scans::Off => return false,
        };
        until(self.checked_at, now) > allowed.saturating_add(SCAN_GRACE)
    }

    pub(crate) fn locate(cluster: &str, reconciler: &str) -> Address {
        Address { partition: PARTITION.into(), name: format!("{cluster}/{reconciler}") }
    }
}

impl Stored for Health {
    fn address(&self) -> Address {
        Self::locate(&self.cluster, &self.reconciler)
    }

    fn salvage(address: &Address, _: &str) -> Option<Self> {
        address.name.split_once('/').map(|(cluster, reconciler)| Self::new(cluster, reconciler, Timestamp::UNIX_EPOCH))
    }
}

impl Table {
    pub async fn health_of(&self, cluster: &str, reconciler: &str) -> Result<Option<Health>, Error> {
        Ok(self.get(&Health::locate(cluster, reconciler)).await?.map(|row| row.value))
    }

    pub async fn health(&self) -> Result<Vec<Health>, Error> {
        self.list(PARTITION).await
    }
}

/// Whether a sweep at `now` asks for a scan.
pub(crate) fn is_scan_due(health: Option<&Health>, timing: &Timing, now: Timestamp) -> bool {
    let wait = match (health.and_then(|health| health.outage), timing.scans) {
        // Even with scans off, since nothing else would end the outage.
        (Some(outage), _) => doubled(timing.retry_first, outage.tries, timing.retry_max.min(MAX_TRY_DELAY)),
        (None, Scans::EverySweep) => return true,
        // Retry a failed scan: it may be the one that had to catch up after an outage.
        (None, _) if health.is_some_and(|health| health.problem.is_some()) => timing.retry_first,
        (None, Scans::Off) => return false,
        (None, Scans::Every(interval)) => interval,
    };
    health.is_none_or(|health| until(health.checked_at, now) + MAX_EARLINESS.min(wait / 4) >= wait)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Settings;

    #[test]
    fn scans_follow_the_interval_and_back_off_during_an_outage() {
        let start = Timestamp::UNIX_EPOCH;
        for (interval, tries, first_due) in [
            ("sweep", None, Some(0)),
            ("10m", None, Some(570)),
            ("8s", None, Some(6)),
            ("off", None, None),
            ("sweep", Some(1), Some(45)),
            ("off", Some(2), Some(90)),
            ("10h", Some(900), Some(210)),
        ] {
            let timing = Timing::from_settings(&Settings::from_iter([("SCAN_INTERVAL", interval)])).unwrap();
            let outage = tries.map(|tries| Outage { since: start, tries, refused: false });
            let health = Health { outage, ..Health::new("c1", "packages", start) };
            let due =
                (0..3_600).find(|second| is_scan_due(Some(&health), &timing, start + Duration::from_secs(*second)));
            assert_eq!(due, first_due, "{interval}, after {tries:?} tries");
            assert_eq!(is_scan_due(None, &timing, start), interval != "off", "{interval}, never scanned");
            let failed = Health { problem: Some("forbidden".into()), outage: None, ..health };
            assert!(is_scan_due(Some(&failed), &timing, start + Duration::from_mins(1)), "{interval}, failed");
        }
    }
}
