//! Leads from the paths in a set's file to the disk.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use podless_sets::{Piece, pieces};

use crate::disk::{MAX_ENTRIES, is_absent};

/// Stands between a file that is not trusted and the disk. Each error says why something may not be read.
pub trait Confinement: Sync {
    /// The folder outside which nothing may be read.
    fn root(&self) -> &Path;

    /// Where to read what the set's file calls `written`. Nothing need exist there.
    ///
    /// Links under that place are followed, so there must be none that leads elsewhere.
    fn place(&self, written: &str) -> Result<PathBuf, String>;

    /// Makes ready what another program will look for at this path, which has no `..` in it.
    fn provide(&self, path: &Path) -> Result<(), String>;

    /// The names in the folder that the set's file calls `written`. There are none if it is no folder.
    fn list(&self, written: &str) -> Result<Vec<String>, String>;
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

    /// Where a path leads that a kustomization or a chart in `folder` names. `folder` is absolute.
    pub fn follow(self, folder: &Path, written: &str) -> Result<PathBuf, String> {
        let path = without_dots(&folder.join(written));
        self.confinement.map_or(Ok(()), |confinement| confinement.provide(&path)).map(|()| path)
    }

    /// The repository of the set's file. Without one, it is the nearest folder that holds both that file and `path`.
    pub fn repository(self, path: &Path) -> PathBuf {
        if let Some(confinement) = self.confinement {
            return confinement.root().into();
        }
        let own = self.beside(".").ok().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
        let of_git = own.ancestors().find(|folder| folder.join(".git").exists());
        of_git.or_else(|| own.ancestors().find(|folder| path.starts_with(folder))).unwrap_or(&own).into()
    }

    /// The paths that exist and fit a pattern with `*`, `?`, `[...]` or `**`. As in a shell, a leading dot must be written.
    pub fn matching(self, pattern: &str) -> Result<Vec<String>, String> {
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let (parts, mut found, mut count) = (pattern.split('/').collect::<Vec<_>>(), Vec::new(), 0);
        let mut open = vec![(String::new(), &parts[..])];
        while let Some((path, left)) = open.pop() {
            let Some((part, rest)) = left.split_first() else {
                let path = path.strip_suffix('/').unwrap_or(&path);
                found.extend(self.exists(path).then(|| path.to_owned()));
                continue;
            };
            if !part.contains(['*', '?', '[']) {
                open.push((format!("{path}{part}/"), rest));
                continue;
            }
            let wanted = Pattern::new(&part.replace("**", "*")).map_err(|error| format!("{pattern}: {}", error.msg))?;
            let names = self.list(&path)?;
            count += names.len();
            if count > MAX_ENTRIES {
                return Err(format!("{pattern} leads through more than {MAX_ENTRIES} files and folders"));
            }
            let next = if *part == "**" { left } else { rest };
            open.extend(
                names.iter().filter(|it| wanted.matches_with(it, options)).map(|it| (format!("{path}{it}/"), next)),
            );
            open.extend((*part == "**").then_some((path, rest)));
        }
        found.sort();
        found.dedup();
        Ok(found)
    }

    /// Every path that exists, and that a path with variables could name.
    pub fn candidates(self, path: &str) -> Result<Vec<String>, String> {
        let part = |piece| match piece {
            Piece::Text(text) => Pattern::escape(text),
            Piece::Variable(_) => "*".into(),
        };
        let mut parts: Vec<String> = pieces(path).into_iter().map(part).collect();
        parts.dedup_by(|one, other| one == "*" && other == "*");
        self.matching(&parts.concat())
    }

    /// What cannot be looked at counts as present, so that reading it says why.
    pub fn exists(self, written: &str) -> bool {
        !self.beside(written).is_ok_and(|path| path.symlink_metadata().is_err_and(|error| is_absent(&error)))
    }

    fn list(self, written: &str) -> Result<Vec<String>, String> {
        if let Some(confinement) = self.confinement {
            return confinement.list(written);
        }
        let folder = self.beside(written)?;
        let names =
            |entries: std::fs::ReadDir| entries.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect();
        match folder.read_dir().and_then(names) {
            Err(error) if is_absent(&error) => Ok(Vec::new()),
            names => names.map_err(|error| format!("cannot read {}: {error}", folder.display())),
        }
    }
}

/// Takes out `.` and `..` by the text alone, as Helm and Kustomize do.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
            _ => tidy.push(part),
        }
    }
    tidy
}
