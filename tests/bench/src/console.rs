//! `podless ui` on a state folder with 1,000 simulated clusters of 20 add-ons.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use podless_testbed::{
    Process,
    fleet::{Browser, Reads, simulated::Simulated},
};

use crate::report::{Report, megabytes, millis};

const CLUSTERS: usize = 1_000;
const ADDONS: usize = 20;

/// That of every `podless` that runs.
fn processor_time() -> f64 {
    Process::processor_times().get("podless").copied().map_or(f64::NAN, millis)
}

pub async fn measure(report: &mut Report, rounds: usize) -> Result<()> {
    let (fleet, mut firsts) = (Simulated::halted(CLUSTERS, ADDONS).await?, Vec::new());
    for _ in 0..rounds {
        // A new process has read nothing before it is asked.
        let console = fleet.console().await?.sign_in().await?;
        let timed = async {
            let (used, began) = (processor_time(), Instant::now());
            let (status, page) = console.get("/").await?;
            let took = millis(began.elapsed());
            ensure!(status == 200 && page.contains("1000 clusters · 20 add-ons"), "{status}: {page}");
            Ok((took, processor_time() - used))
        };
        firsts.push(console.reads_of(timed).await?);
    }
    report.hold("console: first page", "ms", firsts.iter().map(|(_, (took, _))| *took), 1_000.0);
    report.add("console: first page, processor time", "ms", firsts.iter().map(|(_, (_, used))| *used));
    add_reads(report, "first page", &firsts.iter().map(|(reads, _)| *reads).collect::<Vec<_>>());

    let (console, mut updates) = (fleet.console().await?.sign_in().await?, Vec::new());
    while console.next_update().await?.1.contains(r#"id="behind""#) {}
    for _ in 0..rounds.min(5) {
        updates.push(console.next_update().await?.0);
    }
    add_reads(report, "an update", &updates);
    report.add("console: peak memory", "MB", console.daemon.process().peak_memory().map(megabytes));
    drop(console);

    let (browser, mut loads) = (Browser::start().await?, Vec::new());
    for _ in 0..rounds.min(5) {
        let console = fleet.console().await?;
        browser.open(&console.address).await?;
        browser.sees("#head", &["1000 clusters"]).await?;
        let loaded = browser.eval("performance.getEntriesByType('navigation')[0].duration").await?;
        loads.push(loaded.as_f64().context("the browser gave no time")?);
    }
    report.add("console: first page, until Chromium has loaded it", "ms", loads);
    Ok(())
}

fn add_reads(report: &mut Report, what: &str, reads: &[Reads]) {
    report.add(&format!("console: {what}, calls to the store"), "calls", reads.iter().map(|it| it.calls as f64));
    report.add(&format!("console: {what}, read"), "MB", reads.iter().map(|it| megabytes(it.bytes)));
    let (records, tenth) = (reads.iter().map(|it| it.records as f64), (CLUSTERS * ADDONS / 10) as f64);
    report.hold(&format!("console: {what}, records read"), "rows", records, tenth);
}
