//! How long some work takes, and which programs spend processor time on it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use podless_testbed::Process;

use crate::report::{Report, millis};

/// The shares of a profile, and the programs that make up each.
const SHARES: [(&str, &[&str]); 5] = [
    ("Helm, and commands that end", &["ended", "helm"]),
    ("the control plane", &["kube-apiserver", "etcd", "kube-controller", "crane"]),
    ("podless", &["podless", "bootstrap"]),
    ("the emulator", &["python"]),
    ("the benchmark", &["bench"]),
];

pub struct Timed {
    pub took: Duration,
    /// Processor time by program. Those that end meanwhile count as `ended`.
    pub profile: BTreeMap<String, Duration>,
}

pub async fn time(work: impl Future<Output = Result<()>>) -> Result<Timed> {
    let (before, began) = (Process::processor_times(), Instant::now());
    work.await?;
    let (took, mut profile) = (began.elapsed(), Process::processor_times());
    for (name, time) in &mut profile {
        *time = time.saturating_sub(before.get(name).copied().unwrap_or_default());
    }
    Ok(Timed { took, profile })
}

/// Reports the rounds of podless and of bare Helm, and returns the ratio of their median times.
pub fn compare(report: &mut Report, title: &str, releases: usize, (ours, bare): (Vec<&Timed>, Vec<&Timed>)) -> f64 {
    let [bare, ours] = [("bare Helm", bare), ("podless", ours)].map(|(side, rounds)| {
        let took = report.add(&format!("{title}: {side}"), "s", rounds.iter().map(|timed| timed.took.as_secs_f64()));
        for (share, programs) in SHARES {
            let spent = |timed: &&Timed| programs.iter().filter_map(|name| timed.profile.get(*name)).sum::<Duration>();
            if rounds.iter().any(|timed| !spent(timed).is_zero()) {
                let each = rounds.iter().map(|timed| millis(spent(timed)) / releases as f64);
                report.add(&format!("{title}: {side}, CPU per release in {share}"), "ms", each);
            }
        }
        took
    });
    ours / bare
}
