//! Charts in folders, repositories and registries. `podless bundle` uses this too.

mod archive;
mod artifact;
mod client;
mod error;
mod folder;
mod index;
pub(crate) mod range;
mod repository;
mod tags;

pub use archive::{Files, Metadata, UNPACKED_LIMIT, has_same_files, pack, read_chart};
pub use artifact::Artifact;
pub use client::{Client, Redacted};
pub use error::Error;
pub use folder::Packer;
pub(crate) use folder::is_state;
pub(crate) use repository::added_url;
pub use repository::{Download, Listing, Repository, added_urls};
