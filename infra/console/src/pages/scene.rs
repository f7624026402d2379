//! What every page is drawn from.

use jiff::Timestamp;
use podless_fleet::{Backend, view::Watcher};

pub struct Scene<'a> {
    pub backend: &'a Backend,
    /// The flags that follow each command that a page suggests.
    pub flags: &'a str,
    /// The fleet, which has just been updated.
    pub watcher: &'a mut Watcher,
    pub now: Timestamp,
}
