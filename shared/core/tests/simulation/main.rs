//! The real engine and sweep on a virtual clock, with every fault that AWS allows itself.
//!
//! A seed decides everything. `PODLESS_FULL=1` runs more of them, and `PODLESS_SEED=N` replays one with a trace.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

mod host;
mod subject;
mod world;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok()?.parse().ok()
}

#[test]
fn no_overlap_no_lost_wake_and_no_multiplied_timer() -> Result<(), Box<dyn std::error::Error>> {
    let count = if std::env::var_os("PODLESS_FULL").is_some() { 100_000 } else { 1_000 };
    let seeds = number("PODLESS_SEED").map_or(0..count, |seed| seed..seed + 1);
    let (next, steps) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    // The engine's own timeouts need one. It is never driven, so they never fire, and the host kills what is late.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let work = || {
        let _entered = runtime.enter();
        let unclaimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in unclaimed.take_while(|seed| *seed < seeds.end) {
            match host::run(seed, number("PODLESS_SEED").is_some()) {
                Ok(summary) => steps.fetch_add(summary.steps, Ordering::Relaxed),
                Err(fault) => {
                    next.store(seeds.end, Ordering::Relaxed);
                    panic!("{fault}\nReplay it with: PODLESS_SEED={seed} cargo xtask test --test simulation");
                }
            };
        }
    };
    let threads = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    println!("{} seeds, {} steps", seeds.end - seeds.start, steps.into_inner());
    Ok(())
}

#[test]
fn a_seed_replays_exactly() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let _entered = runtime.enter();
    for seed in 0..10 {
        let summary = host::run(seed, false)?;
        assert!(summary.ended > Duration::ZERO && summary == host::run(seed, false)?, "seed {seed}");
    }
    Ok(())
}
