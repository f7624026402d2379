//! The files of a state folder. Code that packs a user's folder must know them, so that it ships no stored secret.

use std::path::Path;

pub const DATABASE: &str = "podless.db";
/// The engine empties this folder at every start, so it has a name that nobody's own folder would have.
pub const SCRATCH: &str = "podless.tmp";
pub const LOCK: &str = "podless.lock";
pub const SECRETS: &str = "secrets";
/// All that podless keeps in the folder, which may hold other things too.
pub const CONTENTS: [&str; 6] = [DATABASE, "podless.db-wal", "podless.db-shm", SCRATCH, LOCK, SECRETS];

/// Whether a file is part of some folder's state.
pub fn holds(file: &Path) -> bool {
    let is_ours = |path: &Path| path.file_name().is_some_and(|name| CONTENTS.iter().any(|ours| name == *ours));
    file.ancestors().any(|path| is_ours(path) && path.with_file_name(DATABASE).exists())
}
