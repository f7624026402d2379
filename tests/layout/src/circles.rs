//! Files and folders that lie side by side must not import each other in a circle.
//!
//! A folder's `mod.rs` may share its own items with the files in that folder, since together they are one module.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use podless_core::util::graph::find_cycle;

use crate::{crates::arrows, modules::Tree};

/// One circle for each folder that has any.
fn circles(root: &Path) -> Vec<String> {
    let mut folders = BTreeMap::<_, BTreeMap<String, BTreeSet<String>>>::new();
    for (from, to) in Tree::read(root).references() {
        if let Some(fork) = from.iter().zip(&to).position(|(one, other)| one != other) {
            let siblings = folders.entry(from[..fork].to_vec()).or_default();
            siblings.entry(from[..=fork].join("::")).or_default().insert(to[..=fork].join("::"));
        }
    }
    let circle = |siblings: &BTreeMap<String, BTreeSet<String>>| {
        find_cycle(siblings.keys().cloned(), |name| siblings.get(name).into_iter().flatten().cloned().collect())
    };
    folders.values().filter_map(circle).map(|path| path.join(" -> ")).collect()
}

#[test]
fn no_crate_has_an_import_circle() {
    let (workspace, mut found, mut read) = (xtask::workspace().unwrap(), Vec::new(), 0);
    for folder in arrows().into_keys() {
        for root in ["src/lib.rs", "src/main.rs"].map(|root| workspace.join(&folder).join(root)) {
            if root.exists() {
                found.extend(circles(&root).into_iter().map(|circle| format!("{folder}: {circle}")));
                read += 1;
            }
        }
    }
    assert!(read > 20, "only {read} crates were found");
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_circle_is_found_however_the_import_is_spelt() {
    for (import, is_circle) in [
        ("use crate::a::A;", true),
        ("use super::super::{a as other};", true),
        ("use crate::Again;", true),
        ("use crate::A;", true),
        ("fn f() { crate::a::A::new(); }", true),
        ("use crate::Own; use std::a::A;", false),
        ("#[cfg(test)] mod tests { use crate::a::A; }", false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("b")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod a; mod b; pub use a::{*, A as Again}; struct Own;"),
            ("a.rs", "use crate::b::B; pub struct A;"),
            ("b/mod.rs", "mod inner; pub struct B;"),
            ("b/inner.rs", import),
        ] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        let expected = Vec::from_iter(is_circle.then_some("a -> b -> a"));
        assert_eq!(circles(&folder.path().join("lib.rs")), expected, "{import}");
    }
}
