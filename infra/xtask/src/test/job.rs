//! One process of a test run, and what came of it.

use std::{
    io::{self, Read, Write},
    process::Command,
    time::{Duration, Instant},
};

use super::Options;
use crate::build::TestProgram;

pub struct Job {
    name: String,
    command: Command,
    /// How many tests it is to run. A linter has none.
    tests: usize,
}

pub struct Outcome {
    pub name: String,
    pub lane: usize,
    /// From the start of the first job.
    pub started: Duration,
    pub took: Duration,
    pub succeeded: bool,
    pub passed: usize,
    pub failed: usize,
    /// The names of the tests that failed, unless the process died before it printed them.
    pub failures: Vec<String>,
}

impl Job {
    /// Runs exactly these tests, of which there must be at least one.
    pub fn tests(name: String, program: &TestProgram, tests: &[String], options: &Options) -> Self {
        let mut command = Command::new(&program.path);
        command.current_dir(&program.folder).env("CARGO_MANIFEST_DIR", &program.folder).arg("--exact").args(tests);
        if options.full {
            command.args(["--include-ignored", "--show-output"]).env("PODLESS_FULL", "1");
        }
        command.args(options.no_capture.then_some("--nocapture"));
        Self { name, command, tests: tests.len() }
    }

    pub fn linter(name: &str, command: Command) -> Self {
        Self { name: name.into(), command, tests: 0 }
    }

    pub fn one_at_a_time(mut self) -> Self {
        self.command.arg("--test-threads=1");
        self
    }

    /// The job gets only the processor time that the other jobs leave over.
    pub fn at_lowest_priority(self) -> Self {
        let mut nice = Command::new("nice");
        nice.args(["-n", "19"]).arg(self.command.get_program()).args(self.command.get_args());
        if let Some(folder) = self.command.get_current_dir() {
            nice.current_dir(folder);
        }
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => nice.env(name, value),
                None => nice.env_remove(name),
            };
        }
        Self { command: nice, ..self }
    }

    /// Unless the job runs `alone`, its output is printed in one piece at the end, so that lanes do not mix.
    pub fn run(self, lane: usize, run_began: Instant, alone: bool) -> io::Result<Outcome> {
        let (Self { name, mut command, tests }, began) = (self, Instant::now());
        let (mut reader, writer) = io::pipe()?;
        let child = command.stdout(writer.try_clone()?).stderr(writer).spawn();
        let mut child = child.map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?;
        // The command holds the writing end of the pipe, which has to close for the reading to end.
        drop(command);

        let (mut output, mut printed, mut buffer) = (format!("\n== {name}\n").into_bytes(), 0, [0; 4096]);
        while let length @ 1.. = reader.read(&mut buffer)? {
            output.extend(&buffer[..length]);
            if alone {
                print(&output[printed..])?;
                printed = output.len();
            }
        }
        print(&output[printed..])?;
        let status = child.wait()?;

        let output = String::from_utf8_lossy(&output);
        // A test counts as passed only if the program's last line says so.
        let passed = output.lines().rev().find_map(passed_in).unwrap_or(0).min(tests);
        let succeeded = status.success() && passed == tests;
        let failures = output.rsplit_once("\nfailures:\n").filter(|_| !succeeded).map_or("", |(_, names)| names);
        let failures = failures.lines().map_while(|line| line.strip_prefix("    ")).map(Into::into).collect();
        let (started, took) = (began - run_began, began.elapsed());
        Ok(Outcome { name, lane, started, took, succeeded, passed, failed: tests - passed, failures })
    }
}

fn print(output: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(output).and_then(|()| stdout.flush())
}

/// Reads a line such as `test result: FAILED. 3 passed; 1 failed; …`.
fn passed_in(line: &str) -> Option<usize> {
    line.strip_prefix("test result: ")?.split_once(". ")?.1.split_once(" passed;")?.0.parse().ok()
}
