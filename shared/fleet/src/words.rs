//! Times and lists in words, as both the command and the console show them.

use std::collections::BTreeSet;

use jiff::Timestamp;

/// The longest detail that a table shows, in bytes. JSON output and `why` have the whole text.
pub const DETAIL_WIDTH: usize = 160;

/// Such as `5m ago` or `in 10h`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now { format!("in {}", span(now, time)) } else { format!("{} ago", span(time, now)) }
}

/// Such as `5m`.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    match podless_core::util::delay::until(from, to).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Such as `charts,packages`.
pub fn join(names: &BTreeSet<String>) -> String {
    names.iter().map(String::as_str).collect::<Vec<_>>().join(",")
}
