//! Reads a set's file, and finds its charts. `docs/reference/addons-file.md` is the manual.
//!
//! [`load`] goes through `file`, `sources`, `checks` and `versions`. Each reports what is wrong and carries on with the rest.

use std::path::Path;

use podless_rollouts::{Fleet, Proposal};
use podless_sets::notification::Subscription;

mod cache;
pub mod charts;
mod checks;
mod disk;
mod documents;
mod file;
mod home;
pub mod import;
mod problem;
mod sources;
#[cfg(test)]
mod tests;
mod tools;
mod versions;

pub use cache::Cache;
pub use charts::Client;
pub use file::{label as set_name, schema};
pub use home::Confinement;
use home::Home;
use problem::Report;
pub use problem::{Problem, Problems};
use sources::{Unmirrored, WantedCharts};
pub use tools::{Programs, Tools};

pub struct Loaded {
    pub proposal: Proposal,
    pub warnings: Vec<Problem>,
    unmirrored: Unmirrored,
}

impl Loaded {
    /// The archives that the file's `mirror` lacks, each with the digest that it will have there.
    pub fn unmirrored(&self) -> Vec<(String, &[u8])> {
        self.unmirrored.archives()
    }

    /// Pushes what the file's `mirror` lacks. It makes no request if nothing is lacking.
    pub async fn mirror(&self, client: &mut Client) -> Result<(), charts::Error> {
        self.unmirrored.push(client).await
    }
}

/// Stores and pushes nothing. `-` is standard input, whose paths are relative to the current folder.
pub async fn load(file: &Path, fleet: &Fleet, tools: Tools<'_>) -> Result<Loaded, Problems> {
    Box::pin(load_at(Home { file, confinement: None }, fleet, tools)).await
}

/// Like [`load`], for a file that may name only what `confinement` gives it.
pub async fn load_confined(
    file: &Path,
    confinement: &dyn Confinement,
    fleet: &Fleet,
    tools: Tools<'_>,
) -> Result<Loaded, Problems> {
    Box::pin(load_at(Home { file, confinement: Some(confinement) }, fleet, tools)).await
}

async fn load_at(home: Home<'_>, fleet: &Fleet, tools: Tools<'_>) -> Result<Loaded, Problems> {
    let file = home.file;
    let mut report = Report::new(&if file == "-" { "<stdin>".into() } else { file.to_string_lossy() });
    let Some(mut set) = file::read(home, &mut report) else { return Err(report.into_errors()) };
    let mut plan = WantedCharts::new(&mut set, &fleet.clusters, home, &mut report);
    if !report.is_past_limit() {
        plan.read_objects(&mut set, tools, home, &mut report).await;
    }
    checks::check(&set, &plan, fleet, &mut report);
    if report.is_past_limit() {
        return Err(report.into_errors());
    }
    let kept = plan.resolve(&mut set, tools, home, &mut report).await;
    versions::freeze(&mut set.drafts, &fleet.clusters, tools.values, &mut report).await;
    let Some(name) = set.name.filter(|_| !report.has_errors()) else { return Err(report.into_errors()) };
    let addons = set.drafts.into_iter().map(|draft| draft.addon).collect();
    let subscription = Subscription { receivers: set.receivers, ..Subscription::default() };
    let charts = kept.stored.into_values().collect();
    let proposal = Proposal { name, addons, charts, policy: set.policy, commit: None, subscription };
    Ok(Loaded { proposal, warnings: report.into_warnings(), unmirrored: kept.unmirrored })
}
