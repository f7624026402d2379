//! The letter of `podless wake --repair`.

use podless_core::{Key, ObjectRef};
use serde::{Deserialize, Serialize};

use super::ROLLOUTS;

/// Has the step that answers the next request put back what was edited or deleted, whatever `driftDetection.mode` says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {}

impl Repair {
    /// Stands for the command. No step runs for it.
    pub fn asker() -> Key {
        Key::new(ROLLOUTS, "", ObjectRef::new("Command", "", "wake"))
    }
}
