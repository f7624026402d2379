//! Which of a program's tests run, and why the others do not.

use std::{
    io,
    process::{Command, Stdio},
};

use xtask::needs::Need;

use super::Options;
use crate::build::TestProgram;

/// The tests of one program that match the filters.
#[derive(Clone)]
pub struct Choice<'a> {
    pub program: &'a TestProgram,
    pub to_run: Vec<String>,
    /// How many run only with `--full`.
    pub ignored: usize,
    /// The tests that need something which this machine lacks.
    pub left_out: Vec<(Need, String)>,
}

impl<'a> Choice<'a> {
    pub fn of(program: &'a TestProgram, options: &Options) -> io::Result<Self> {
        let ignored = if options.full { Vec::new() } else { list(program, options, &["--ignored"])? };
        let unmet: Vec<_> = Need::ALL.into_iter().filter(|need| !need.is_met()).collect();
        let mut choice = Self { program, to_run: Vec::new(), ignored: ignored.len(), left_out: Vec::new() };
        for test in list(program, options, &[])?.into_iter().filter(|test| !ignored.contains(test)) {
            match unmet.iter().find(|need| need.applies_to(&test)) {
                Some(need) => choice.left_out.push((*need, test)),
                None => choice.to_run.push(test),
            }
        }
        Ok(choice)
    }

    pub fn skipped(&self) -> usize {
        self.ignored + self.left_out.len()
    }

    pub fn is_empty(&self) -> bool {
        self.to_run.is_empty() && self.skipped() == 0
    }
}

fn list(program: &TestProgram, options: &Options, flags: &[&str]) -> io::Result<Vec<String>> {
    let mut list = Command::new(&program.path);
    list.args(["--list", "--format=terse"]).args(flags).args(&options.filters);
    let output = list.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("listing the tests of {} ended with {}", program.name, output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .map(Into::into)
        .collect())
}
