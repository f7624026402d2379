//! A release's values: reading and merging them, and keeping secret ones out of messages.

mod file;
pub mod integers;
mod mask;
mod merge;
pub mod path;
mod reference;
mod schema;
mod sources;

pub use file::{VALUES_LIMIT, ValuesError, parse, to_file, type_of};
pub use mask::{Mask, Secrets, is_secret_name};
pub use merge::{Values, dropped, is_part_of, merge, same_fields};
pub use reference::{HelmFlag, ValuesKind, ValuesReference};
pub use schema::Schema;
pub use sources::{Layer, SourceError, content, content_in_aws};
