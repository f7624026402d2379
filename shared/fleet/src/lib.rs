//! What people do with a fleet, whether through the command, the console or the `register` function.
//!
//! - [`clusters`] and [`sources`] register and remove them, and [`register`] offers both as CloudFormation resources.
//! - [`view`] reads how the fleet stands, and [`doctor`] checks each link to it.
//! - [`objects`] and [`rollouts`] find, pause, wake and steer what the reconcilers work on.
//!
//! All of it works on a [`Backend`], which is a stack or a state folder. Nothing here parses arguments or prints.
//! Progress goes to an [`Observer`] as [`Event`]s. An error or an event may suggest a whole command to run next, but it
//! never names the caller's own flags or properties: the caller matches on the variant, and adds that advice.

mod backend;
mod change;
pub mod clusters;
pub mod doctor;
mod error;
mod event;
pub mod objects;
pub mod reconcilers;
pub mod register;
pub mod rollouts;
pub mod sources;
mod stack;
pub mod view;
pub mod words;

pub use backend::{Backend, EngineLock, Folder};
pub use change::{Change, Part};
pub use error::{Error, LockError};
pub use event::{Applied, Doubt, Event, Observer};
pub use podless_packages::revision_in;
pub use reconcilers::Reconcilers;
pub use stack::{DeployedStack, StackError};
