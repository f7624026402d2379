//! Reads files and folders, within limits.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use podless_core::util::text::decode;

use crate::problem::{Place, Report};

/// Links can lead in a circle, so a walk must end by itself.
pub const MAX_ENTRIES: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("it has more than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("it has more than {MAX_ENTRIES} files and folders")]
    TooMany,
}

/// Whether nothing is at the path. Any other error must not be taken for that.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

impl ReadError {
    /// `place` is where the set's file names `path`.
    pub fn report(&self, path: &Path, place: Place, report: &mut Report) {
        let message = format!("cannot read {}: {self}", path.display());
        match self {
            Self::TooLarge(_) | Self::TooMany => report.limit(place, message),
            _ => report.error(place, message),
        }
    }
}

pub fn read(from: impl Read, limit: usize) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    from.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit { Err(ReadError::TooLarge(limit)) } else { Ok(bytes) }
}

pub fn read_text(from: impl Read, limit: usize) -> Result<String, ReadError> {
    decode(&read(from, limit)?).map(String::from).ok_or(ReadError::NotText)
}

pub fn read_file(path: &Path, limit: usize) -> Result<String, ReadError> {
    read_text(File::open(path)?, limit)
}

/// The files under a folder, sorted. Links are followed, and a folder that is not `wanted` is not entered.
pub fn walk(folder: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, ReadError> {
    let (mut files, mut folders, mut count) = (Vec::new(), vec![folder.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let path = entry?.path();
            count += 1;
            if count > MAX_ENTRIES {
                return Err(ReadError::TooMany);
            } else if wanted(&path) {
                if path.is_dir() { &mut folders } else { &mut files }.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}
