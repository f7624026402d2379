use anyhow::Context;
use clap::Args;
use podless_core::store::history::{self, Entry};
use podless_fleet::{Reconcilers, objects::ObjectName, view::HistoryLine};

use crate::{
    args::{BackendArgs, ScopeArgs, one},
    output::{self, Cell, OutputArgs, Tone},
};

#[derive(Args)]
pub struct HistoryArgs {
    /// Such as package/web
    #[arg(value_name = "KIND/NAME", value_parser = ObjectName::object)]
    object: ObjectName,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl HistoryArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let (backend, named) = (self.backend.open(known).await?, &self.object);
        // An object that exists comes before namesakes that are gone.
        let history = match self.scope.find(&backend, named).await? {
            Some(record) => backend.ports.table.history(&record.key).await?,
            None => one(self.scope.selector(Some(named)).histories(&backend).await?, named, |history| &history.key)?,
        };
        let days = history::RETENTION.as_secs() / 86_400;
        let history = history
            .with_context(|| format!("podless has finished no step of {named}, or it has been gone for {days} days"))?;
        self.output.print(&history, |history| render(&history.entries))
    }
}

fn render(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        let HistoryLine { trigger, took, outcome } = HistoryLine::of(entry);
        [
            format!("{:.0}", entry.started).into(),
            trigger.into(),
            took.into(),
            (&entry.state).into(),
            if entry.next.is_none() { Cell::toned(&outcome, Tone::Bad) } else { outcome.into() },
            entry.error.as_ref().unwrap_or(&entry.detail).into(),
        ]
    };
    output::table(["STARTED", "TRIGGER", "TOOK", "STATE", "OUTCOME", "DETAIL"], entries.iter().map(row))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use podless_core::{Id, Next, Trigger};

    use super::*;

    #[test]
    fn each_step_is_one_line() {
        let entry = |second, trigger, millis, next, error: Option<&str>, count| Entry {
            step: Id::random(),
            started: jiff::Timestamp::from_second(second).unwrap(),
            millis,
            trigger,
            state: "installing".into(),
            detail: String::new(),
            next,
            error: error.map(Into::into),
            count,
        };
        let entries = [
            entry(0, Trigger::Change, 12, Some(Next::Now), None, 1),
            entry(70, Trigger::Retry, 2_345, None, Some("no\nchart"), 3),
            entry(90, Trigger::Request, 999, Some(Next::After(Duration::from_secs(5))), None, 1),
        ];
        let expected = "\
STARTED               TRIGGER   TOOK   STATE       OUTCOME  DETAIL
1970-01-01T00:00:00Z  change    12ms   installing  go on
1970-01-01T00:01:10Z  retry x3  2.3s   installing  failed   no chart
1970-01-01T00:01:30Z  request   999ms  installing  wait 5s";
        assert_eq!(render(&entries), expected);
    }
}
