//! Shows that the simulation, the crash tests and the model test can fail, by taking out one safeguard at a time.

use std::{fs, io, path::Path, process::Command};

use xtask::{
    mutations::{MUTATIONS, Mutation},
    workspace,
};

use crate::{build, cargo};

/// With `programs`, it takes out only the safeguards that those test programs must notice.
pub fn run(programs: &[String]) -> io::Result<()> {
    let is_for = |mutation: &Mutation, program: &String| Path::new(mutation.program).ends_with(program);
    if let Some(unknown) = programs.iter().find(|program| !MUTATIONS.iter().any(|it| is_for(it, program))) {
        return Err(io::Error::other(format!("no mutation is for a test program named {unknown}")));
    }
    build::programs()?;
    let is_chosen = |it: &Mutation| programs.is_empty() || programs.iter().any(|program| is_for(it, program));
    let mut missed = Vec::new();
    for Mutation { safeguard, file, edit: [old, new], program, module, failure } in
        MUTATIONS.into_iter().filter(is_chosen)
    {
        let path = workspace()?.join(file);
        let source = fs::read_to_string(&path)?;
        let is_committed = Command::new("git").args(["diff", "--quiet", "HEAD", "--"]).arg(&path).status()?.success();
        if !is_committed || source.matches(old).count() != 1 {
            return Err(io::Error::other(format!("{file} must be committed, and hold `{old}` once")));
        }
        eprintln!("Without {safeguard}; if this is interrupted, `git restore {file}`");
        fs::write(&path, source.replace(old, new))?;
        let mut test = cargo();
        test.args(["test", "--workspace", "--test"]).args(Path::new(program).file_name());
        let output = test.args(module.map(|module| format!("{module}::"))).output();
        fs::write(&path, source)?;
        match String::from_utf8_lossy(&output?.stdout).lines().find(|line| line.contains(failure)) {
            Some(line) => println!("  noticed: {}", line.chars().take(200).collect::<String>()),
            None => missed.push(safeguard),
        }
    }
    if missed.is_empty() {
        Ok(())
    } else {
        Err(io::Error::other(format!("the tests did not fail as expected without {}", missed.join(", or "))))
    }
}
