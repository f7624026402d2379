//! Takes a set of add-ons through a fleet in waves. `docs/concepts/rollouts.md` is the manual.
//!
//! It has one key for each set, and no way into any cluster. A step goes through `observe` and `decide`, and then
//! leaves letters for the `packages` reconciler, which writes the Packages and answers. [`admin`] is what people do.

use std::{sync::Arc, time::Duration};

use podless_core::{
    Failure, Next, Reconciler, Setting, Settings, Step, Watch, async_trait,
    ports::alarms::Alarms,
    settings::{self, Declared},
};
use podless_sets::{NOTIFY, PACKAGES, ROLLOUTS};

pub mod admin;
pub mod changes;
mod decide;
mod library;
mod notify;
mod observe;
pub mod policy;
mod proposal;
mod rivals;
mod step;
pub mod stored;
pub mod window;

pub use proposal::{Claim, Fleet, Proposal, Scope};

const CHECK_INTERVAL: Setting<Duration> = Setting::new(
    "ROLLOUT_CHECK_INTERVAL",
    "30s",
    settings::duration,
    "How often a running rollout looks at its alarms, its soak, and clusters that are slow or away",
);

pub struct Rollouts {
    alarms: Arc<dyn Alarms>,
    newest: observe::Newest,
}

impl Rollouts {
    pub fn new(alarms: Arc<dyn Alarms>) -> Self {
        Self { alarms, newest: observe::Newest::default() }
    }
}

#[async_trait]
impl Reconciler for Rollouts {
    fn name(&self) -> &'static str {
        ROLLOUTS
    }

    fn watches(&self, _: &Settings) -> Vec<Watch> {
        Vec::new()
    }

    async fn step(&self, step: &Step) -> Result<Next, Failure> {
        Box::pin(step::run(step, self.alarms.as_ref(), &self.newest)).await
    }

    fn settings(&self) -> &'static [&'static dyn Declared] {
        &[&CHECK_INTERVAL]
    }

    fn peers(&self) -> &'static [&'static str] {
        &[NOTIFY, PACKAGES]
    }

    fn follows_fleet(&self) -> bool {
        true
    }

    fn iam_actions(&self) -> &'static [&'static str] {
        &["cloudwatch:DescribeAlarms", "cloudwatch:DescribeAlarmHistory"]
    }
}
