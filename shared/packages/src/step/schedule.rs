//! A bundle controller's state, and when it syncs next.

use std::time::Duration;

use podless_bundles::{BundleName, ControllerState, PackageBundleControllerSpec};
use podless_core::{Failure, settings};

const DEFAULT_INTERVAL: Duration = Duration::from_hours(24);
/// The intervals come from a cluster, and every step costs money.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// The state and detail of a controller that is in touch with its cluster and its registry.
pub fn state(active: &str, latest: Option<&str>) -> (ControllerState, String) {
    match latest.filter(|latest| BundleName::parse(latest) > BundleName::parse(active)) {
        Some(newer) => (ControllerState::UpgradeAvailable, format!("{newer} available")),
        None => (ControllerState::Active, String::new()),
    }
}

pub fn interval(spec: &PackageBundleControllerSpec) -> Duration {
    positive(&spec.upgrade_check_interval).unwrap_or(DEFAULT_INTERVAL)
}

/// Someone is usually waiting for a controller that has never worked, so it backs off from 10 s instead.
pub fn failure(spec: &PackageBundleControllerSpec, has_worked: bool, detail: &str) -> Failure {
    let short = positive(&spec.upgrade_check_short_interval).unwrap_or_else(|| interval(spec));
    if has_worked { Failure::new(detail).retry_every(short) } else { Failure::new(detail) }
}

fn positive(text: &str) -> Option<Duration> {
    settings::duration(text).ok().map(|interval| interval.max(SHORTEST_INTERVAL))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_greater_bundle_is_offered() {
        for (latest, offered) in [
            (Some("v1-21-1004"), true),
            (Some("v1-22-1"), true),
            (Some("v1-21-1003"), false),
            (Some("v1-21-999"), false),
            (None, false),
        ] {
            assert_eq!(state("v1-21-1003", latest).0 == ControllerState::UpgradeAvailable, offered, "{latest:?}");
        }
    }

    #[test]
    fn an_interval_that_is_not_positive_is_a_day() {
        for (text, seconds) in
            [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("1ms", 1), ("0s", 86_400), ("-1h", 86_400), ("", 86_400)]
        {
            let spec = PackageBundleControllerSpec {
                upgrade_check_interval: text.into(),
                ..PackageBundleControllerSpec::default()
            };
            assert_eq!(interval(&spec).as_secs(), seconds, "{text}");
        }
    }
}
