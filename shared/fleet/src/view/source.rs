//! A source as people and programs are shown it.

use jiff::Timestamp;
use podless_core::{Condition, Ports, store::Record};
use podless_sources::{Memo, Outcome, Source};
use serde::Serialize;

use crate::error::Error;

/// A source, and how its last sync went.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    pub name: String,
    pub git: String,
    pub branch: Option<String>,
    pub path: String,
    pub every: String,
    secret: Option<String>,
    prune: bool,
    pub condition: Condition,
    pub state: String,
    pub detail: String,
    pub remedy: String,
    pub commit: Option<String>,
    rollout: Option<u64>,
    pub synced_at: Option<Timestamp>,
    #[serde(skip)]
    pub outcome: Option<Outcome>,
}

impl SourceStatus {
    /// `None` if the set does not follow Git.
    pub async fn of_set(ports: &Ports, set: &str) -> Result<Option<Self>, Error> {
        ports.table.record(&podless_sources::key(set)).await?.as_ref().map_or(Ok(None), Self::of)
    }

    pub fn of(record: &Record) -> Result<Option<Self>, Error> {
        let Some(source) = Source::of(&record.request)? else { return Ok(None) };
        let (memo, last) = (Memo::of(record)?, record.last.as_ref());
        let report = last.map(|last| last.report.clone()).unwrap_or_default();
        let error = last.and_then(|last| last.error.clone());
        let outcome = memo.outcome.filter(|_| error.is_none());
        let (state, detail, remedy) = match error {
            _ if record.paused => ("paused".into(), String::new(), String::new()),
            _ if last.is_none() => ("new".into(), String::new(), String::new()),
            Some(error) => ("failing".into(), error, String::new()),
            None => (report.state, report.detail, report.remedy),
        };
        Ok(Some(Self {
            name: record.key.object.name.clone(),
            git: source.git,
            branch: source.branch,
            path: source.path,
            every: humantime::format_duration(source.every).to_string(),
            secret: source.secret,
            prune: source.prune,
            condition: record.condition,
            state,
            detail,
            remedy,
            commit: memo.commit,
            rollout: outcome.map(Outcome::rollout),
            synced_at: last.map(|last| last.at),
            outcome,
        }))
    }
}
