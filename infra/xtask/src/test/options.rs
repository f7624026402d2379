//! The arguments of `cargo xtask test`.

use std::io;

use crate::build::Suite;

pub const USAGE: &str = "\
Usage: cargo xtask test [OPTION]... [FILTER]...

Runs the tests whose names contain a filter, or all of them.

  --unit, --lib      Only the tests that need no server. No program is built
  --test NAME        Only this test program, such as end_to_end. It can be repeated
  --full             Also the tests that CI has no time for
  --skip FILTER      Not the tests whose names contain this
  --exact            A filter is a test's whole name
  --nocapture        Show what the tests print
  --no-run           Only build and fetch
  --require-browser  Fail if there is no browser, rather than leave its tests out
  --lint             Also run clippy and `cargo xtask lint`, while the tests wait";

#[allow(clippy::struct_excessive_bools, reason = "each is a flag")]
#[derive(Default)]
pub struct Options {
    unit: bool,
    programs: Vec<String>,
    pub full: bool,
    /// The arguments that make a test program list the chosen tests.
    pub filters: Vec<String>,
    pub no_capture: bool,
    pub no_run: bool,
    pub require_browser: bool,
    pub lint: bool,
    pub help: bool,
}

impl Options {
    pub fn parse(arguments: &[String]) -> io::Result<Self> {
        let (mut options, mut arguments) = (Self::default(), arguments.iter());
        while let Some(argument) = arguments.next() {
            let (flag, joined) = argument.split_once('=').map_or((&**argument, None), |(flag, it)| (flag, Some(it)));
            let mut value = || {
                let value = joined.or_else(|| arguments.next().map(String::as_str));
                value.map(str::to_owned).ok_or_else(|| mistake(&format!("{flag} needs a value")))
            };
            match (flag, joined) {
                ("--test", _) => options.programs.push(value()?),
                ("--skip", _) => options.filters.extend([flag.into(), value()?]),
                ("--unit" | "--lib", None) => options.unit = true,
                ("--full", None) => options.full = true,
                ("--exact", None) => options.filters.push(flag.into()),
                ("--nocapture" | "--no-capture", None) => options.no_capture = true,
                ("--no-run", None) => options.no_run = true,
                ("--require-browser", None) => options.require_browser = true,
                ("--lint", None) => options.lint = true,
                ("--help" | "-h", None) => options.help = true,
                // `cargo test` wants this before the options of the test programs.
                ("--", None) => {}
                _ if argument.starts_with('-') => return Err(mistake(&format!("there is no option {argument}"))),
                _ => options.filters.push(argument.clone()),
            }
        }
        if options.unit && !options.programs.is_empty() {
            return Err(mistake("--unit and --test cannot be used together"));
        }
        Ok(options)
    }

    pub fn suite(&self) -> Suite {
        match self {
            Self { unit: true, .. } => Suite::Unit,
            Self { programs, .. } if !programs.is_empty() => Suite::Named(programs.clone()),
            Self { full: true, .. } => Suite::Full,
            _ => Suite::Default,
        }
    }
}

fn mistake(cause: &str) -> io::Error {
    io::Error::other(format!("{cause}\n\n{USAGE}"))
}
