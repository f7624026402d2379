//! Helm: the program, the records that it keeps of a release, and the manifests in them.

mod command;
pub mod crd;
mod history;
mod installed;
pub mod manifest;
pub mod patches;
mod record;
mod retention;

pub use command::{Apply, Call, HELM_TUNING, Helm, HelmError, Target, check_version};
pub use history::{
    History, Labels, Mark, OBJECTS_LABEL, ReleaseError, Revision, STATUS_LABEL, owner_labels, records,
    release_of_record,
};
pub use installed::Installed;
pub use manifest::{Object, ObjectError};
pub use record::Content;
