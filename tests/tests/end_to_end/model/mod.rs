//! The model test, through the real commands and `podless run`, on four real API servers.

use anyhow::anyhow;
use podless_model::Options;
use podless_testbed::Result;

mod files;
#[cfg(test)]
mod real;

/// `PODLESS_SEED` is the first seed.
#[tokio::test(flavor = "multi_thread")]
async fn random_stories_break_none_of_the_five_rules_on_real_clusters() -> Result<()> {
    let _turn = crate::rollouts::turn().await;
    let first = std::env::var("PODLESS_SEED").map_or(Ok(0), |seed| seed.parse())?;
    let (count, length) = if std::env::var_os("PODLESS_FULL").is_some() { (20, 12) } else { (1, 6) };
    let mut stories = Vec::new();
    for seed in first..first + count {
        let (mut real, options) = (real::Real::start().await?, Options { length, has_virtual_clock: false });
        match tokio::task::block_in_place(|| podless_model::play(&mut real, seed, options)) {
            Ok(rollouts) => println!("seed {seed} started {rollouts} rollouts"),
            Err(story) => stories.push(story),
        }
    }
    if stories.is_empty() { Ok(()) } else { Err(anyhow!(stories.join("\n\n"))) }
}
