//! Takes the same charts and edits through real Helm and through podless, and compares the results.
//!
//! Each has a cluster of its own, so every name is the same in both. After each action the two must agree on the live
//! objects, on who owns each field, on the release's records, and on the order of hooks. [`intended`] lists the
//! exceptions. Nothing here knows how podless applies a chart: it edits a Package, and steps it.

mod clusters;
mod compare;
mod generator;
mod helm;
mod intended;
mod order;
mod package;
mod public;
mod rendering;
mod snapshot;
mod story;

use anyhow::{Context, ensure};
use clusters::Clusters;
use futures::{StreamExt, stream};
use podless_testbed::Result;

/// A story mostly waits for its hooks' pods, so several share the two clusters.
const STORIES_AT_ONCE: usize = 4;

/// `PODLESS_SEED=N` replays one story. With `--full`, the stream starts at that story.
#[tokio::test]
async fn generated_charts_end_as_they_do_with_helm() -> Result<()> {
    let seed = std::env::var("PODLESS_SEED").ok().map(|seed| seed.parse::<u64>()).transpose();
    let seed = seed.context("PODLESS_SEED is not a number")?;
    let count = match (std::env::var_os("PODLESS_FULL"), seed) {
        (Some(_), _) => generator::FULL_STREAM,
        (None, Some(_)) => 1,
        (None, None) => 2,
    };
    let (first, clusters) = (seed.unwrap_or(1), Clusters::start().await?);
    let play = async |seed| {
        let played = async { Box::pin(clusters.play(&generator::story(seed).await?)).await };
        (format!("PODLESS_SEED={seed}"), played.await)
    };
    report(stream::iter(first..first + count).map(play).buffer_unordered(STORIES_AT_ONCE)).await
}

/// `PODLESS_CHARTS` names the folder, and `PODLESS_CHART_NAMES=a,b` chooses some of its charts.
#[tokio::test]
#[ignore = "runs with --full"]
async fn helm_and_podless_agree_on_public_charts() -> Result<()> {
    // Each chart gets new clusters, since its CRDs outlast it and another chart may have the same ones.
    let play = async |folder: std::path::PathBuf| {
        let played = async {
            let (story, clusters) = tokio::try_join!(public::story(&folder), Clusters::start())?;
            Box::pin(clusters.play(&story)).await
        };
        (folder.display().to_string(), played.await)
    };
    Box::pin(report(stream::iter(public::folders()?).then(play))).await
}

/// Goes on after a story that fails, so that one run shows every difference.
async fn report(results: impl futures::Stream<Item = (String, Result<()>)>) -> Result<()> {
    let (mut results, mut failed) = (std::pin::pin!(results), Vec::new());
    while let Some((name, result)) = results.next().await {
        match result {
            Ok(()) => println!("{name}: Helm and podless agree"),
            Err(error) => {
                println!("{name}: {error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "these stories failed, as printed above: {}", failed.join(", "));
    Ok(())
}
