//! `cargo xtask test`: builds the test programs, chooses their tests, runs them in lanes, and sums up.

use std::{io, time::Instant};

use xtask::needs::Need;

use crate::build;

mod choice;
mod job;
mod lanes;
mod options;
mod report;

use choice::Choice;
use options::{Options, USAGE};
use report::Report;

pub fn run(arguments: &[String]) -> io::Result<()> {
    let (options, began) = (Options::parse(arguments)?, Instant::now());
    if options.help {
        println!("{USAGE}");
        return Ok(());
    }
    if options.require_browser && !Need::Browser.is_met() {
        return Err(io::Error::other(Need::Browser.lack()));
    }
    let mut programs = build::tests(&options.suite())?;
    // Unoptimised, their thousands of seeds would take longer than all the other tests.
    for program in programs.iter_mut().filter(|program| options.full && lanes::is_simulation(program)) {
        if !Choice::of(program, &options)?.to_run.is_empty() {
            *program = build::optimised(&program.name)?;
        }
    }
    if options.no_run {
        return Ok(());
    }
    let built_in = began.elapsed();
    let choices = programs.iter().map(|program| Choice::of(program, &options)).collect::<io::Result<Vec<_>>>()?;
    if choices.iter().all(Choice::is_empty) {
        return Err(io::Error::other(format!("no test matches {}", options.filters.join(" "))));
    }
    let outcomes = lanes::run(&choices, &options)?;
    let report = Report { built_in, took: began.elapsed(), choices: &choices, outcomes: &outcomes };
    print!("{report}");
    if outcomes.iter().all(|outcome| outcome.succeeded) {
        Ok(())
    } else {
        // The report has named what failed, and its count is to be the last line.
        std::process::exit(1)
    }
}
