//! Helm's release records: one Secret for each revision, in the release's namespace.

mod content;
mod history;
mod installed;
mod labels;
mod retention;
mod revision;
mod status;
mod storage;

pub use content::Content;
pub use history::{History, release_of_record, watch};
pub use installed::Installed;
pub use labels::{ADOPTING_LABEL, Labels, Mark, OBJECTS_LABEL, ReleaseOwner, STATUS_LABEL};
pub use revision::{RecordError, ReleaseError, Revision};
pub use status::Status;
pub use storage::{Packed, RECORD_LIMIT, RECORD_SLACK};
