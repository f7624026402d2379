//! An object's past steps in words.

use podless_core::{Next, Trigger, store::history::Entry, util::delay};

use crate::words::span;

/// An entry in words.
pub struct HistoryLine {
    pub trigger: String,
    pub took: String,
    pub outcome: String,
}

impl HistoryLine {
    pub fn of(entry: &Entry) -> Self {
        let trigger = match entry.trigger {
            Trigger::Change => "change",
            Trigger::Request => "request",
            Trigger::Timer => "timer",
            Trigger::Retry => "retry",
            Trigger::Takeover => "takeover",
            Trigger::Resync => "resync",
        };
        let outcome = match entry.next {
            None => "failed".into(),
            Some(Next::Settled | Next::Idle) => "settled".into(),
            Some(Next::Gone) => "gone".into(),
            Some(Next::Now) => "go on".into(),
            Some(Next::After(wait)) => format!("wait {}", span(entry.started, delay::after(entry.started, wait))),
            Some(Next::At(time)) => format!("wait {}", span(entry.started, time)),
        };
        let took = match entry.millis {
            millis @ ..1_000 => format!("{millis}ms"),
            millis => format!("{}.{}s", millis / 1_000, millis % 1_000 / 100),
        };
        Self {
            trigger: if entry.count > 1 { format!("{trigger} x{}", entry.count) } else { trigger.into() },
            took,
            outcome,
        }
    }
}
