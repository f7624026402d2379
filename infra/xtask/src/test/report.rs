//! The end of a run: how long each job took, what was skipped and why, what failed, and the count.

use std::{
    fmt::{self, Display, Formatter},
    time::Duration,
};

use xtask::needs::Need;

use super::{Choice, job::Outcome};

pub struct Report<'a> {
    pub built_in: Duration,
    pub took: Duration,
    pub choices: &'a [Choice<'a>],
    pub outcomes: &'a [Outcome],
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.times(out)?;
        self.skipped(out)?;
        for Outcome { name, failures, .. } in self.outcomes.iter().filter(|outcome| !outcome.succeeded) {
            writeln!(out, "\nFailed: {name}")?;
            failures.iter().try_for_each(|test| writeln!(out, "  {test}"))?;
        }
        let passed: usize = self.outcomes.iter().map(|outcome| outcome.passed).sum();
        let failed: usize = self.outcomes.iter().map(|outcome| outcome.failed).sum();
        let skipped: usize = self.choices.iter().map(Choice::skipped).sum();
        writeln!(out, "\n{passed} passed, {failed} failed, {skipped} skipped")
    }
}

impl Report<'_> {
    fn times(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "\nLANE    START     TOOK  PASSED  FAILED  JOB")?;
        for Outcome { name, lane, started, took, passed, failed, .. } in self.outcomes {
            let (started, took) = (started.as_secs_f64(), took.as_secs_f64());
            writeln!(out, "{lane:>4} {started:>6.1} s {took:>6.1} s {passed:>7} {failed:>7}  {name}")?;
        }
        let (built_in, took) = (self.built_in.as_secs_f64(), self.took.as_secs_f64());
        writeln!(out, "\nBuilding took {built_in:.1} s, and the whole run {took:.1} s.")
    }

    fn skipped(&self, out: &mut Formatter) -> fmt::Result {
        let ignored: usize = self.choices.iter().map(|choice| choice.ignored).sum();
        if ignored > 0 {
            writeln!(out, "\nSkipped, since they run only with --full: {ignored}")?;
        }
        for need in Need::ALL {
            let mut tests = Vec::new();
            for Choice { program, left_out, .. } in self.choices {
                let lacking = left_out.iter().filter(|(lacked, _)| *lacked == need);
                tests.extend(lacking.map(|(_, test)| format!("  {} {test}", program.name)));
            }
            if !tests.is_empty() {
                writeln!(out, "\nSkipped, since {}: {}\n{}", need.lack(), tests.len(), tests.join("\n"))?;
            }
        }
        Ok(())
    }
}
