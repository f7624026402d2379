//! Checks that every build of the workspace gives the dependencies the same features, so that they are built once.

use std::{collections::BTreeSet, io, process::Stdio};

use crate::{
    build::{Suite, Workspace},
    cargo,
};

const WITH_TESTS: &str = "--edges=normal,build,dev";

pub fn check() -> io::Result<()> {
    let workspace = Workspace::read()?;
    let everything = features(&workspace.selection(&Suite::Full), WITH_TESTS)?;
    for (command, suite, edges) in [
        ("cargo xtask test --unit", Suite::Unit, WITH_TESTS),
        ("cargo xtask test", Suite::Default, WITH_TESTS),
        ("cargo build --workspace", Suite::Full, "--edges=normal,build"),
    ] {
        let found = features(&workspace.selection(&suite), edges)?;
        let others: Vec<_> = found.difference(&everything).map(String::as_str).collect();
        if !others.is_empty() {
            let cause = format!("`{command}` would build these crates a second time, with other features than");
            return Err(io::Error::other(format!("{cause} `cargo test --workspace` has:\n{}", others.join("\n"))));
        }
    }
    Ok(())
}

/// Each package of a build, with its features.
fn features(selection: &[String], edges: &str) -> io::Result<BTreeSet<String>> {
    let mut tree = cargo();
    tree.args(["tree", "--locked", edges, "--prefix=none", "--format={p} [{f}]"]).args(selection);
    let output = tree.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("cargo tree ended with {}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).lines().map(|line| line.trim_end_matches(" (*)").into()).collect())
}
