//! Writes to disk what a set's file asks for of a commit, and nothing else.
//!
//! Links are followed here, within the commit's trees, and only plain files and folders are written. So nothing that
//! reads them later, such as Helm, can be led outside.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use gix_hash::{Kind::Sha1, ObjectId};
use gix_object::{CommitRefIter, Kind, TreeRefIter, tree::EntryKind};
use podless_addons::Confinement;
use podless_core::util::text::describe;

use super::pack::Objects;

/// Links and shared trees can make much of little.
const MAX_BYTES: usize = 100 << 20;
const MAX_ENTRIES: usize = 50_000;
const MAX_DEPTH: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{0} leads outside the repository")]
    Outside(String),
    #[error("the link {0} leads outside the repository")]
    LinkOutside(String),
    #[error("{0} is a submodule, and those are not fetched")]
    Submodule(String),
    #[error("{0} leads through too many links or folders; is there a circle?")]
    TooDeep(String),
    #[error("the repository has no file {0}")]
    NoFile(String),
    #[error("what the file names has more than {} MiB, or {MAX_ENTRIES} files and folders", MAX_BYTES >> 20)]
    TooMuch,
    #[error("Git's object {0} is missing, or damaged")]
    Object(ObjectId),
    #[error("{0} cannot be written")]
    Write(String, #[source] io::Error),
}

#[derive(Clone, Copy)]
enum Node {
    Folder(ObjectId),
    File(ObjectId),
    Link(ObjectId),
    Submodule,
}

/// The way from the root to a place, with no link in it. A step to something that does not exist has no node.
type Trail = Vec<(String, Option<Node>)>;

pub struct Checkout {
    objects: Objects,
    commit: ObjectId,
    /// The set's file, within the repository.
    path: String,
    root: PathBuf,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    used: BTreeSet<ObjectId>,
    lacks_objects: bool,
    trees: HashMap<ObjectId, Arc<Tree>>,
    written: BTreeSet<String>,
    bytes: usize,
    links: usize,
}

type Tree = BTreeMap<String, Node>;

impl Checkout {
    /// `root` is an empty folder, by its absolute path.
    pub fn new(objects: Objects, commit: ObjectId, path: &str, root: &Path) -> Self {
        Self { objects, commit, path: path.into(), root: root.into(), notes: Mutex::default() }
    }

    /// Writes the set's file, and says where it is.
    pub fn file(&self) -> Result<PathBuf, PathError> {
        let trail = self.resolve(&self.path)?;
        let Some((_, Some(Node::File(_)))) = trail.last() else { return Err(PathError::NoFile(self.path.clone())) };
        self.write(&trail)
    }

    /// A pack that is enough to give the same answers again.
    pub fn used(&self) -> io::Result<Vec<u8>> {
        self.objects.write(&self.notes().used)
    }

    /// A commit that does not say counts as old.
    pub fn committed_at(&self) -> jiff::Timestamp {
        let seconds = || {
            Some(
                CommitRefIter::from_bytes(self.object(self.commit, Kind::Commit).ok()?, Sha1)
                    .committer()
                    .ok()?
                    .seconds(),
            )
        };
        seconds().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()).unwrap_or_default()
    }

    pub fn lacks_objects(&self) -> bool {
        self.notes().lacks_objects
    }

    /// Makes the paths in a message relative to the repository.
    pub fn relative(&self, message: &str) -> String {
        let root = self.root.to_string_lossy();
        message.replace(&format!("{root}/"), "").replace(&*root, ".")
    }

    /// Where a path leads that the set's file names.
    fn beside(&self, written: &str) -> Result<Trail, PathError> {
        let folder = self.resolve(self.path.rsplit_once('/').map_or("", |(folder, _)| folder))?;
        self.follow(folder, written, 0)?.ok_or_else(|| PathError::Outside(written.into()))
    }

    fn resolve(&self, path: &str) -> Result<Trail, PathError> {
        self.follow(Trail::new(), path, 0)?.ok_or_else(|| PathError::Outside(path.into()))
    }

    /// Where `path` leads from the end of `trail`. `None` if it leaves the repository.
    fn follow(&self, mut trail: Trail, path: &str, depth: usize) -> Result<Option<Trail>, PathError> {
        if path.starts_with('/') {
            return Ok(None);
        }
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name != ".." {
                trail = self.enter(trail, name, depth)?;
            } else if trail.pop().is_none() {
                return Ok(None);
            }
        }
        Ok(Some(trail))
    }

    fn enter(&self, mut trail: Trail, name: &str, depth: usize) -> Result<Trail, PathError> {
        let node = match self.node_at(&trail)? {
            Some(Node::Folder(id)) => self.tree(id)?.get(name).copied(),
            _ => None,
        };
        trail.push((name.into(), node));
        match node {
            Some(Node::Submodule) => Err(PathError::Submodule(spell(&trail))),
            Some(Node::Link(id)) => {
                let (link, target) = (spell(&trail), String::from_utf8_lossy(self.object(id, Kind::Blob)?));
                self.notes().links += 1;
                if depth == MAX_DEPTH || self.notes().links > MAX_ENTRIES || target.len() > 4096 {
                    return Err(PathError::TooDeep(link));
                }
                trail.pop();
                self.follow(trail, &target, depth + 1)?.ok_or(PathError::LinkOutside(link))
            }
            _ => Ok(trail),
        }
    }

    fn write(&self, trail: &Trail) -> Result<PathBuf, PathError> {
        self.copy(trail, &spell(trail), 0)?;
        Ok(self.root.iter().chain(trail.iter().map(|(name, _)| name.as_ref())).collect())
    }

    /// Copies what is at the end of `trail` to the path `to` under the root.
    fn copy(&self, trail: &Trail, to: &str, depth: usize) -> Result<(), PathError> {
        let (place, failed) = (self.root.join(to), |error| PathError::Write(to.into(), error));
        match self.node_at(trail)? {
            _ if self.notes().written.contains(to) => return Ok(()),
            _ if depth == MAX_DEPTH => return Err(PathError::TooDeep(spell(trail))),
            Some(Node::File(id)) => {
                let data = self.object(id, Kind::Blob)?;
                self.spend(data.len())?;
                place
                    .parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .and_then(|()| fs::write(&place, data))
                    .map_err(failed)?;
            }
            Some(Node::Folder(id)) => {
                self.spend(0)?;
                fs::create_dir_all(&place).map_err(failed)?;
                for name in self.tree(id)?.keys() {
                    let inner = if to.is_empty() { name.clone() } else { format!("{to}/{name}") };
                    self.copy(&self.enter(trail.clone(), name, 0)?, &inner, depth + 1)?;
                }
            }
            // Whoever asked finds that it does not exist, and says so with file and line.
            _ if depth == 0 => return Ok(()),
            _ => return Err(PathError::NoFile(format!("{}, to which the link {to} leads", spell(trail)))),
        }
        self.notes().written.insert(to.into());
        Ok(())
    }

    fn spend(&self, bytes: usize) -> Result<(), PathError> {
        let mut notes = self.notes();
        notes.bytes += bytes;
        if notes.bytes > MAX_BYTES || notes.written.len() > MAX_ENTRIES { Err(PathError::TooMuch) } else { Ok(()) }
    }

    fn node_at(&self, trail: &Trail) -> Result<Option<Node>, PathError> {
        if let Some((_, node)) = trail.last() {
            return Ok(*node);
        }
        let root = CommitRefIter::from_bytes(self.object(self.commit, Kind::Commit)?, Sha1).tree_id();
        Ok(Some(Node::Folder(root.map_err(|_| PathError::Object(self.commit))?)))
    }

    fn tree(&self, id: ObjectId) -> Result<Arc<Tree>, PathError> {
        if let Some(tree) = self.notes().trees.get(&id) {
            return Ok(tree.clone());
        }
        let tree = Arc::new(parse_tree(self.object(id, Kind::Tree)?).ok_or(PathError::Object(id))?);
        self.notes().trees.insert(id, tree.clone());
        Ok(tree)
    }

    fn object(&self, id: ObjectId, kind: Kind) -> Result<&[u8], PathError> {
        let (data, mut notes) = (self.objects.get(id, kind), self.notes());
        notes.used.insert(id);
        notes.lacks_objects |= data.is_none();
        data.ok_or(PathError::Object(id))
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Confinement for Checkout {
    fn root(&self) -> &Path {
        &self.root
    }

    fn place(&self, written: &str) -> Result<PathBuf, String> {
        self.beside(written).and_then(|trail| self.write(&trail)).map_err(|error| describe(&error))
    }

    fn provide(&self, path: &Path) -> Result<(), String> {
        let within =
            path.strip_prefix(&self.root).map_err(|_| "the path leads outside the repository")?.to_string_lossy();
        self.resolve(&within).and_then(|trail| self.copy(&trail, &within, 0)).map_err(|error| describe(&error))
    }

    fn list(&self, written: &str) -> Result<Vec<String>, String> {
        let names = || match self.node_at(&self.beside(written)?)? {
            Some(Node::Folder(id)) => Ok(self.tree(id)?.keys().cloned().collect()),
            _ => Ok(Vec::new()),
        };
        names().map_err(|error: PathError| describe(&error))
    }
}

fn spell(trail: &Trail) -> String {
    trail.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("/")
}

/// `None` if an entry is damaged, or has a name that could lead elsewhere.
fn parse_tree(data: &[u8]) -> Option<Tree> {
    let read = |entry: gix_object::tree::EntryRef<'_>| {
        let (name, id) = (entry.filename.to_string(), entry.oid.to_owned());
        let node = match entry.mode.kind() {
            EntryKind::Tree => Node::Folder(id),
            EntryKind::Link => Node::Link(id),
            EntryKind::Commit => Node::Submodule,
            EntryKind::Blob | EntryKind::BlobExecutable => Node::File(id),
        };
        (!matches!(&*name, "" | "." | "..") && !name.contains('/')).then_some((name, node))
    };
    TreeRefIter::from_bytes(data, Sha1).map(|entry| read(entry.ok()?)).collect()
}
