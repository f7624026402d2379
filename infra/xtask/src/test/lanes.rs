//! Runs the jobs in lanes, side by side. The end-to-end tests mostly wait for timers, and the rest mostly compute.

use std::{
    env, io,
    num::NonZeroUsize,
    process::Command,
    sync::{Mutex, PoisonError},
    thread,
    time::Instant,
};

use xtask::needs::Need;

use super::{
    Choice, Options,
    job::{Job, Outcome},
};
use crate::{build::TestProgram, cargo};

/// How many processes of `end_to_end` run at once. Each runs one test at a time.
const WAITING_LANES: usize = 4;

/// The modules of `end_to_end` that share a process, with the slowest first. A test belongs to the first group that
/// matches it, and one more process takes the tests that match none.
///
/// Tests that share a stack or a control plane belong in one group, since each process starts its own.
const GROUPS: [&[&str]; 9] = [
    &["rollouts::changes"],
    &["rollouts::soaks", "rollouts::notify"],
    &[
        "rollouts::gates",
        "rollouts::holding",
        "rollouts::import",
        "rollouts::latecomers",
        "rollouts::sources",
        "sandbox",
    ],
    &["rollouts::argocd", "rollouts::aws_values", "rollouts::repository"],
    &["rollouts", "redeploy"],
    &["packages::aws", "template", "backends"],
    &["packages"],
    &["events", "cli"],
    &["fleet"],
];

/// Lanes that take their jobs from one list.
struct Queue {
    jobs: Vec<Job>,
    lanes: usize,
}

/// Whether the program runs on a virtual clock, so that none of its tests can time out while it waits for a core.
pub fn is_simulation(program: &TestProgram) -> bool {
    matches!(&*program.name, "simulation" | "waves")
}

pub fn run(choices: &[Choice], options: &Options) -> io::Result<Vec<Outcome>> {
    let (began, mut together, mut alone) = (Instant::now(), choices.to_vec(), Vec::new());
    // Public charts have megabytes of CRDs. On a busy machine, an API server then misses podless's timeout for a call.
    for Choice { program, to_run, .. } in &mut together {
        let tests: Vec<_> = to_run.extract_if(.., |test| Need::Charts.applies_to(test)).collect();
        let name = format!("{}: public charts", program.name);
        alone.extend((!tests.is_empty()).then(|| Job::tests(name, program, &tests, options)));
    }
    let mut outcomes = drain(side_by_side(&together, options)?, began)?;
    outcomes.extend(drain([Queue { jobs: alone, lanes: 1 }], began)?);
    Ok(outcomes)
}

fn side_by_side(choices: &[Choice], options: &Options) -> io::Result<[Queue; 3]> {
    let (waiting, computing): (Vec<_>, Vec<_>) = choices
        .iter()
        .filter(|choice| !choice.to_run.is_empty())
        .partition(|choice| choice.program.name == "end_to_end");
    let waiting = waiting.into_iter().flat_map(|choice| groups(choice, options)).collect();
    // Their many seeds would hold up the other programs for a long time.
    let (simulations, computing): (Vec<_>, Vec<_>) =
        computing.into_iter().partition(|choice| options.full && is_simulation(choice.program));
    let linters = if options.lint { linters()? } else { Vec::new() };
    let background = simulations.into_iter().map(|choice| whole_program(choice, options)).chain(linters);
    Ok([
        whole_programs(computing, options),
        Queue { jobs: waiting, lanes: WAITING_LANES },
        Queue { jobs: background.map(Job::at_lowest_priority).collect(), lanes: 1 },
    ])
}

fn groups(choice: &Choice, options: &Options) -> Vec<Job> {
    let (mut jobs, mut rest) = (Vec::new(), choice.to_run.clone());
    let mut add = |modules: &str, tests: &[String]| {
        if !tests.is_empty() {
            let name = format!("{}: {modules}", choice.program.name);
            jobs.push(Job::tests(name, choice.program, tests, options).one_at_a_time());
        }
    };
    for modules in GROUPS {
        let belongs = |test: &mut String| modules.iter().any(|module| test.starts_with(&format!("{module}::")));
        add(&modules.join(" "), &rest.extract_if(.., belongs).collect::<Vec<_>>());
    }
    add("the other modules", &rest);
    jobs
}

fn whole_programs(mut choices: Vec<&Choice>, options: &Options) -> Queue {
    // `packages` keeps every core busy, so it comes last, when the waiting lanes are ending.
    choices.sort_by_key(|Choice { program, .. }| (program.uses_test_bed, program.name == "packages", &program.name));
    // A program of unit tests often ends with one slow test, which leaves a core to the next program.
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    // With `--full`, the programs of the test bed outlast the waiting lanes, and often wait themselves.
    let lanes = if !options.full && choices.iter().any(|choice| choice.program.uses_test_bed) { 1 } else { cores };
    Queue { jobs: choices.into_iter().map(|choice| whole_program(choice, options)).collect(), lanes }
}

fn whole_program(choice: &Choice, options: &Options) -> Job {
    Job::tests(choice.program.name.clone(), choice.program, &choice.to_run, options)
}

fn linters() -> io::Result<Vec<Job>> {
    let clippy = |packages: &[&str]| {
        let mut clippy = cargo();
        clippy.args(["clippy", "--quiet", "--locked", "--all-targets"]).args(packages).args(["--", "-D", "warnings"]);
        clippy
    };
    let mut lint = Command::new(env::current_exe()?);
    lint.arg("lint");
    let linters = [
        ("clippy", clippy(&["--workspace"])),
        ("clippy: xtask", clippy(&["--package=xtask", "--features=program"])),
        ("lint", lint),
    ];
    Ok(linters.map(|(name, command)| Job::linter(name, command)).into())
}

/// The outcomes come by lane, and in the order in which each lane ran them.
fn drain<const N: usize>(queues: [Queue; N], began: Instant) -> io::Result<Vec<Outcome>> {
    let alone = queues.iter().map(|queue| queue.jobs.len()).sum::<usize>() == 1;
    let queues = queues.map(|Queue { jobs, lanes }| (lanes.min(jobs.len()), Mutex::new(jobs.into_iter())));
    thread::scope(|scope| {
        let lanes = queues.iter().flat_map(|(lanes, jobs)| std::iter::repeat_n(jobs, *lanes)).zip(1..);
        let threads: Vec<_> = lanes
            .map(|(jobs, lane)| {
                let jobs = std::iter::from_fn(move || jobs.lock().unwrap_or_else(PoisonError::into_inner).next());
                scope.spawn(move || jobs.map(|job| job.run(lane, began, alone)).collect::<Vec<_>>())
            })
            .collect();
        let panicked = |_| vec![Err(io::Error::other("a lane panicked"))];
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(panicked)).collect()
    })
}
