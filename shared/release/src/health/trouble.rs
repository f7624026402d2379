//! What the judge says of an object that is not healthy.

use std::time::Duration;

use jiff::Timestamp;
use podless_core::util::delay;

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    /// It is fit to show.
    pub problem: String,
    pub grade: Grade,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grade {
    /// It is likely to become healthy by itself.
    Settling {
        /// Since when it has been so, if the object or its pods tell.
        began: Option<Timestamp>,
        /// When one of its pods last became ready.
        progressed: Option<Timestamp>,
    },
    /// It is broken now, but may recover, as when something that it needs comes up.
    Failing,
    /// Waiting will not help.
    Final,
}

impl Trouble {
    pub fn new(grade: Grade, problem: impl Into<String>) -> Self {
        Self { problem: problem.into(), grade }
    }

    pub fn settling(began: Option<Timestamp>, problem: impl Into<String>) -> Self {
        Self::new(Grade::Settling { began, progressed: None }, problem)
    }

    /// Whether it is failing, or has been settling for `timeout` with no progress.
    ///
    /// `first_seen` counts if the object does not tell when its trouble began.
    pub fn has_failed(&self, timeout: Duration, first_seen: Timestamp, now: Timestamp) -> bool {
        let Grade::Settling { began, progressed } = self.grade else { return true };
        delay::until(progressed.into_iter().fold(began.unwrap_or(first_seen), Ord::max), now) >= timeout
    }

    /// Whether only the time of an earlier look can tell how long it has lasted.
    pub fn needs_clock(&self) -> bool {
        matches!(self.grade, Grade::Settling { began: None, .. })
    }
}
