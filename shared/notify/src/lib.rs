//! Tells people what happens to a set. `docs/guides/notify.md` is the manual.
//!
//! It has one key for each set whose file has `notify`, and no way into any cluster. The other reconcilers only leave
//! letters for it, so a receiver that is down holds up nothing else.

use std::time::Duration;

use podless_core::{
    Failure, Next, Reconciler, Setting, Settings, Step, Watch, async_trait,
    settings::{self, Declared},
};
use podless_outbound::Http;
use podless_sets::{NOTIFY, PACKAGES, ROLLOUTS, SOURCES};

mod cases;
mod digest;
mod ledger;
mod memo;
mod outbox;
mod services;
mod step;

pub use memo::{Memo, Tested};

const DELAY: Setting<Duration> = Setting::new(
    "NOTIFY_DELAY",
    "90s",
    settings::duration,
    "How long a notification about health or drift waits for more clusters. Keep it above the time between scans",
);

#[derive(Default)]
pub struct Notify {
    http: Http,
}

#[async_trait]
impl Reconciler for Notify {
    fn name(&self) -> &'static str {
        NOTIFY
    }

    fn watches(&self, _: &Settings) -> Vec<Watch> {
        Vec::new()
    }

    async fn step(&self, step: &Step) -> Result<Next, Failure> {
        Box::pin(step::run(step, &self.http)).await
    }

    fn settings(&self) -> &'static [&'static dyn Declared] {
        &[&DELAY]
    }

    fn peers(&self) -> &'static [&'static str] {
        &[PACKAGES, ROLLOUTS, SOURCES]
    }

    /// The troubles of a cluster end when it is removed.
    fn follows_fleet(&self) -> bool {
        true
    }
}
