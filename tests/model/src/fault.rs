//! A broken rule.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Gates,
    ChangeLists,
    Data,
    Truth,
    Repeats,
}

#[derive(Debug)]
pub struct Fault(Rule, String);

impl Rule {
    pub fn holds(self, is_true: bool, otherwise: impl FnOnce() -> String) -> Result<(), Fault> {
        if is_true { Ok(()) } else { Err(Fault(self, otherwise())) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} ({:?}): {}", self.0 as u8 + 1, self.0, self.1)
    }
}
