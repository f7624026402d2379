//! Reads the files that arguments name.

use std::{io::Read, path::Path};

use anyhow::Context;
use podless_core::util::text;

/// A file that a person wrote. Windows tools often save UTF-16, with a mark that says so.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = text::decode(&read_bytes(path)?).map(String::from);
    text.with_context(|| format!("reading {}: it is not UTF-8 text; save it as UTF-8", path.display()))
}

/// `-` is standard input.
pub fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut bytes).map(|_| bytes),
        _ => std::fs::read(path),
    };
    read.with_context(|| format!("reading {}", path.display()))
}
