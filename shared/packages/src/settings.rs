//! The settings of `packages`.

use std::{collections::BTreeMap, time::Duration};

use podless_core::{Setting, settings};

pub const HELM_TIMEOUT: Setting<Duration> =
    Setting::new("HELM_TIMEOUT", "5m", settings::duration, "How long a hook may take, for a Package without a timeout");

pub const MANAGEMENT_CLUSTER: Setting<String> = Setting::new(
    "MANAGEMENT_CLUSTER",
    "",
    settings::text,
    "For one cluster: the other cluster whose Packages may install on it",
);
pub const WORKLOAD_INTERVAL: Setting<Duration> = Setting::new(
    "WORKLOAD_CHECK_INTERVAL",
    "3m",
    settings::duration,
    "The time between looks at a release on a workload cluster",
);
pub const ECR_ALIASES: Setting<BTreeMap<String, String>> =
    Setting::new("ECR_ALIASES", "", settings::pairs, "Your own host names in front of ECR, as HOST=REGION,HOST=REGION");
