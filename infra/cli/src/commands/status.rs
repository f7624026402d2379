use clap::Args;
use jiff::Timestamp;
use podless_core::{Key, Next, Record, text::shorten};
use podless_upgrades::Memo;
use serde::Serialize;

use super::cluster::{Summary, summaries};
use crate::{
    backend::{self, BackendArgs},
    output::{self, OutputArgs, relative},
};

/// `-o json` has the whole text.
const DETAIL_WIDTH: usize = 160;

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    backend: BackendArgs,
    /// Only this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Fleet {
    clusters: Vec<Summary>,
    objects: Vec<Object>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    #[serde(flatten)]
    key: Key,
    state: String,
    detail: String,
    error: Option<String>,
    failures: u32,
    running: bool,
    /// Nothing is planned but the resync.
    settled: bool,
    last_step: Option<Timestamp>,
    next_wake: Option<Timestamp>,
    /// Only for the upgrade sync.
    #[serde(flatten)]
    sync: Option<Synced>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Synced {
    last_sync: Option<Timestamp>,
    sync_failures: u32,
}

impl Status {
    pub async fn execute(self) -> anyhow::Result<()> {
        let ports = self.backend.open().await?;
        let mut records = backend::records(&ports, self.cluster.as_deref()).await?;
        records
            .retain(|record| self.namespace.as_ref().is_none_or(|namespace| *namespace == record.key.object.namespace));
        let now = ports.now();
        let fleet = Fleet {
            clusters: summaries(&ports, self.cluster.as_deref()).await?,
            objects: records.into_iter().map(|record| Object::new(record, now)).collect(),
        };
        self.output.print(&fleet, |fleet| render(fleet, now))
    }
}

impl Object {
    fn new(record: Record, now: Timestamp) -> Self {
        let (running, idle) = (record.is_leased(now), record.lease_until.is_none() && !record.has_open_request());
        let last = record.last.as_ref();
        Self {
            state: last.map(|last| last.report.state.clone()).unwrap_or_default(),
            detail: last.map(|last| last.report.detail.clone()).unwrap_or_default(),
            error: last.and_then(|last| last.error.clone()),
            failures: record.failures,
            running,
            settled: idle && last.is_some_and(|last| matches!(last.next, Some(Next::Settled | Next::Gone))),
            last_step: last.map(|last| last.at),
            next_wake: record.due.filter(|_| !running),
            sync: Memo::of(&record).map(|memo| Synced { last_sync: memo.last_sync, sync_failures: memo.failures }),
            key: record.key,
        }
    }

    fn detail(&self, now: Timestamp) -> String {
        let detail = shorten(self.error.as_ref().unwrap_or(&self.detail), DETAIL_WIDTH);
        let Some(sync) = &self.sync else { return detail };
        let last =
            sync.last_sync.map_or_else(|| "never synced".into(), |at| format!("last sync {}", relative(at, now)));
        let failures =
            if sync.sync_failures > 0 { format!("{} failed in a row", sync.sync_failures) } else { String::new() };
        [last, failures, detail].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
    }

    fn next(&self, now: Timestamp) -> String {
        match self.next_wake {
            _ if self.running => "running".into(),
            _ if self.settled => "on change".into(),
            Some(due) if due <= now => "due".into(),
            Some(due) if self.failures > 0 => format!("retry {} {}", self.failures, relative(due, now)),
            due => due.map(|due| relative(due, now)).unwrap_or_default(),
        }
    }
}

fn render(fleet: &Fleet, now: Timestamp) -> String {
    let row = |object: &Object| {
        let Key { cluster, object: name, .. } = &object.key;
        [
            cluster.clone(),
            name.namespace.clone(),
            format!("{}/{}", name.kind, name.name),
            object.state.clone(),
            object.last_step.map(|at| relative(at, now)).unwrap_or_default(),
            object.next(now),
            object.detail(now),
        ]
    };
    let header = ["CLUSTER", "NAMESPACE", "OBJECT", "STATE", "LAST STEP", "NEXT", "DETAIL"];
    let mut lines = vec![match (fleet.objects.is_empty(), fleet.clusters.is_empty()) {
        (true, true) => "No cluster is registered; `podless cluster add` registers one.".into(),
        (true, false) => "No objects.".into(),
        (false, _) => output::table(header, fleet.objects.iter().map(row)),
    }];
    for cluster in &fleet.clusters {
        let problems = cluster.problems(now).map(|problem| problem.replace(char::is_control, " "));
        lines.extend(problems.map(|problem| format!("Cluster {} is {problem}", cluster.name)));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use podless_core::{Condition, ObjectRef, Outcome, Report};

    use super::*;

    #[test]
    fn the_table_says_what_each_object_waits_for() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let record = |name, state: &str, next, error: Option<&str>, due| Record {
            last: Some(Outcome {
                at: at(700),
                report: Report::new(Condition::Working, state, ""),
                next,
                error: error.map(Into::into),
            }),
            due: Some(at(due)),
            failures: 3 * u32::from(error.is_some()),
            ..Record::new(Key::new("packages", "c1", ObjectRef::new("Package", "ns", name)))
        };
        let records = [
            record("db", "installed", Some(Next::Settled), None, 36_000),
            record("web", "installing", None, Some("boom\n\u{1b}[2J"), 1_030),
            Record { lease_until: Some(at(1_200)), ..record("api", "installing", Some(Next::Now), None, 1_200) },
        ];
        let fleet =
            Fleet { clusters: Vec::new(), objects: records.map(|record| Object::new(record, at(1_000))).into() };
        let expected = [
            "CLUSTER  NAMESPACE  OBJECT       STATE       LAST STEP  NEXT            DETAIL",
            "c1       ns         Package/db   installed   5m ago     on change",
            "c1       ns         Package/web  installing  5m ago     retry 3 in 30s  boom  [2J",
            "c1       ns         Package/api  installing  5m ago     running",
        ];
        assert_eq!(render(&fleet, at(1_000)), expected.join("\n"));
    }
}
