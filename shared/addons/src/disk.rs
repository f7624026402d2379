//! The files that a set's file names.

use std::{
    fs::File,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use podless_core::util::{
    text::decode,
    yaml::{Node, YamlError},
};

use crate::problem::{Place, Report};

/// Links can lead in a circle, so a walk must end by itself.
const MAX_ENTRIES: usize = 20_000;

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

impl ReadError {
    /// `line` is where the set's file names `path`.
    pub fn report(&self, path: &Path, line: u64, report: &mut Report) {
        let message = format!("cannot read {}: {self}", path.display());
        match self {
            Self::TooLarge(_) | Self::TooMany => report.limit(line, message),
            _ => report.error(line, message),
        }
    }
}

/// Stands between a file that is not trusted and the disk.
pub trait Confinement: Sync {
    /// Where to read what the set's file calls `written`, or why that may not be read. Nothing need exist there.
    ///
    /// Links under that place are followed, so there must be none that leads elsewhere.
    fn place(&self, written: &str) -> Result<PathBuf, String>;
}

/// The set's file. Every path that is written in it goes through [`Home::beside`].
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub file: &'a Path,
    pub confinement: Option<&'a dyn Confinement>,
}

impl Home<'_> {
    pub fn beside(self, written: &str) -> Result<PathBuf, String> {
        if let Some(confinement) = self.confinement {
            return confinement.place(written);
        }
        let path = self.file.parent().unwrap_or(Path::new("")).join(written);
        let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        Ok(if tidy.as_os_str().is_empty() { ".".into() } else { tidy })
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

/// The documents that are not empty. `start` is a place in their file.
pub fn documents(parsed: Result<Vec<Node>, YamlError>, start: &Place, report: &mut Report) -> Option<Vec<Node>> {
    let parsed = parsed.inspect_err(|YamlError { problem, line }| {
        report.error_at(&Place { line: *line, ..start.clone() }, format!("it cannot be read as YAML: {problem}"));
    });
    Some(parsed.ok()?.into_iter().filter(|node| !node.is_null()).collect())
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
