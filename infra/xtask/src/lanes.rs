//! Runs the whole suite in lanes, side by side. The end-to-end tests mostly wait for timers, and the rest mostly compute.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
};

use xtask::run;

use crate::cargo;

/// The modules of `end_to_end` that get a lane. One more lane takes all the others.
///
/// A lane runs one test at a time. Tests that share a stack or a control plane belong in one lane.
const END_TO_END: [&[&str]; 3] =
    [&["packages::aws::", "template::", "backends::"], &["sync::", "events::", "cli::"], &["rollouts::"]];

/// A test program that Cargo has built.
struct Program {
    name: String,
    path: PathBuf,
    /// The folder of its crate, where Cargo would run it.
    folder: PathBuf,
}

pub fn run_all(full: bool) -> io::Result<()> {
    let (waiting, computing): (Vec<_>, Vec<_>) = build()?.into_iter().partition(|program| program.name == "end_to_end");
    let end_to_end = waiting.first().ok_or_else(|| io::Error::other("Cargo built no end_to_end program"))?;
    let others: Vec<_> = END_TO_END.concat().into_iter().flat_map(|module| ["--skip", module]).collect();
    let lanes = END_TO_END.into_iter().chain([&others[..]]);

    let passed: Vec<_> = thread::scope(|scope| {
        let lanes: Vec<_> = lanes.map(|filters| scope.spawn(move || end_to_end.run_held(filters, full))).collect();
        let mut results: Vec<_> = computing.iter().map(|program| program.run(full)).collect();
        let panicked = |_| Err(io::Error::other("a lane panicked"));
        results.extend(lanes.into_iter().map(|lane| lane.join().unwrap_or_else(panicked)));
        results
    });
    passed.into_iter().collect()
}

impl Program {
    fn run(&self, full: bool) -> io::Result<()> {
        println!("Running {}", self.name);
        run(&mut self.command(full))
    }

    /// Prints the output in one piece at the end, so that lanes do not mix.
    fn run_held(&self, filters: &[&str], full: bool) -> io::Result<()> {
        let (mut reader, writer) = io::pipe()?;
        let mut command = self.command(full);
        command.args(filters).arg("--test-threads=1").stdout(writer.try_clone()?).stderr(writer);
        let mut output = format!("\nRan {} {}\n", self.name, filters.join(" ")).into_bytes();
        let result = thread::scope(|scope| {
            scope.spawn(|| reader.read_to_end(&mut output));
            // Dropping the command closes our end of the pipe.
            run(&mut { command })
        });
        result.and(io::stdout().write_all(&output))
    }

    fn command(&self, full: bool) -> Command {
        let mut command = Command::new(&self.path);
        choose_tests(command.current_dir(&self.folder), full);
        command
    }

    /// Reads one line of Cargo's `--message-format=json`.
    fn announced_in(message: &str) -> Option<Self> {
        let between = |start, end| Some(message.split_once(start)?.1.split_once(end)?.0);
        between(r#""profile":{"#, '}').filter(|profile| profile.contains(r#""test":true"#))?;
        Some(Self {
            name: between(r#""name":""#, '"')?.into(),
            path: between(r#""executable":""#, '"')?.into(),
            folder: PathBuf::from(between(r#""manifest_path":""#, '"')?).parent()?.into(),
        })
    }
}

fn build() -> io::Result<Vec<Program>> {
    let built =
        test().args(["--no-run", "--message-format=json-render-diagnostics"]).stderr(Stdio::inherit()).output()?;
    if !built.status.success() {
        return Err(io::Error::other("the tests do not build"));
    }
    let mut programs: Vec<_> =
        String::from_utf8_lossy(&built.stdout).lines().filter_map(Program::announced_in).collect();
    // `packages` keeps every core busy, so it comes last, when the lanes have ended.
    programs.sort_by_key(|program| (program.name == "packages", program.folder.clone(), program.name.clone()));
    Ok(programs)
}

/// Runs `cargo test ARGUMENTS`, without lanes.
pub fn run_some(arguments: &[String], full: bool) -> io::Result<()> {
    let mut test = test();
    choose_tests(test.args(arguments).args((!arguments.contains(&"--".into())).then_some("--")), full);
    run(&mut test)
}

pub fn test() -> Command {
    let mut test = cargo();
    test.args(["test", "--workspace", "--no-fail-fast"]);
    test
}

/// With `full`, the tests also do what CI has no time for.
fn choose_tests(test: &mut Command, full: bool) {
    if full {
        test.args(["--include-ignored", "--show-output"]).env("PODLESS_FULL", "1");
    }
    if xtask::upstream().is_none() {
        test.args(["--skip", "original_crds::", "--skip", "_upstream"]);
    }
}
