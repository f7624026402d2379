//! Fails a reconciler at every one of its writes, and edits its objects at random, on a real API server.
//!
//! A run tries a seeded share of the crash points. `PODLESS_SEED=N` tries another share.
//! `PODLESS_FULL=1` tries them all, and the random edits.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use podless_core::Key;
use serde_json::Value;

use crate::ControlPlane;

mod rig;
mod trap;

pub use rig::Rig;
use trap::{Mishap, Point};

/// What a user asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    /// One of a few specs that work.
    Spec(u8),
    Bad,
    Gone,
}

/// Create, update and delete.
const FLOWS: [Wish; 3] = [Wish::Spec(1), Wish::Spec(2), Wish::Gone];

/// One user's objects, in a place of their own.
#[allow(async_fn_in_trait, reason = "a story runs on one thread")]
pub trait Story: Sized {
    /// What all runs share.
    type Stage;
    /// Runs that wait for Kubernetes' own controllers may overlap.
    const AT_ONCE: usize;
    /// Whether an object can be created again once it is deleted.
    const RECREATES: bool = true;

    async fn begin(stage: &'static Self::Stage) -> Result<(Self, Rig)>;

    fn owns(&self, key: &Key) -> bool;

    /// It is safe to repeat.
    async fn ask(&self, wish: Wish) -> Result<()>;

    /// Does the part of everyone but podless, such as a kubelet.
    async fn play_others(&self) -> Result<()> {
        Ok(())
    }

    /// Fails until the wish has come true.
    async fn has(&self, wish: Wish) -> Result<()>;

    /// All that podless has left behind, without what differs from run to run.
    async fn traces(&self) -> Result<Value>;
}

fn is_full() -> bool {
    std::env::var_os("PODLESS_FULL").is_some()
}

fn seed() -> u64 {
    std::env::var("PODLESS_SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(1)
}

/// The plane lasts as long as the process, since stories borrow it.
pub fn leak(plane: ControlPlane) -> &'static ControlPlane {
    Box::leak(Box::new(plane))
}

/// Tries the story's crash points and, with `--full`, random edits.
pub async fn test<S: Story>(name: &str, stage: &'static S::Stage) -> Result<()> {
    Box::pin(explore::<S>(name, stage)).await?;
    let sequences = (0..if is_full() { 10 } else { 0 }).map(|number| seed() * 100 + number);
    all::<S, _>(sequences, async |seed| Box::pin(edit_at_random::<S>(stage, seed)).await).await
}

/// Runs every case, and reports all that fail.
async fn all<S: Story, T: Copy + Debug>(
    cases: impl Iterator<Item = T>,
    run: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    let runs = stream::iter(cases).map(async |case| run(case).await.err().map(|error| format!("{case:?}: {error:#}")));
    let failures: Vec<_> = runs.buffer_unordered(S::AT_ONCE).filter_map(std::future::ready).take(3).collect().await;
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// Once cleanly, and then with each mishap at each write. One run tries that write of all three flows.
async fn explore<S: Story>(name: &str, stage: &'static S::Stage) -> Result<()> {
    let (story, rig) = S::begin(stage).await?;
    let (mut clean, mut lengths) = (Vec::new(), Vec::new());
    for wish in FLOWS {
        rig.trap.set(None);
        story.ask(wish).await?;
        let traces = rig.settle(&story, wish, None).await.with_context(|| format!("the clean run of {wish:?}"))?;
        lengths.push(rig.trap.writes());
        clean.push(traces);
    }
    drop((story, rig));

    let mut points: Vec<_> = Mishap::ALL
        .into_iter()
        .flat_map(|mishap| {
            let writes = lengths.iter().map(|length| length.open_to(mishap)).max().unwrap_or_default();
            (0..writes).map(move |write| Point { write, mishap })
        })
        .collect();
    if !is_full() {
        fastrand::Rng::with_seed(seed()).shuffle(&mut points);
        points.truncate(2);
    }
    let sprung = std::cell::Cell::new(0);
    let run = async |point| {
        let (story, rig) = S::begin(stage).await?;
        for (wish, expected) in FLOWS.into_iter().zip(&clean) {
            rig.trap.set(Some(point));
            story.ask(wish).await?;
            let settled = Box::pin(rig.settle(&story, wish, Some(expected))).await;
            settled.with_context(|| format!("{wish:?}, after a mishap at {:?}", rig.trap.sprung()))?;
            sprung.set(sprung.get() + usize::from(rig.trap.sprung().is_some()));
        }
        Ok(())
    };
    all::<S, _>(points.iter().copied(), run).await?;
    println!("{name}: {lengths:?}; {} runs met {} mishaps", points.len(), sprung.get());
    ensure!(sprung.get() * 2 > points.len(), "most runs met no mishap");
    Ok(())
}

/// Each edit comes after a few steps of the last, one of which may meet a mishap.
async fn edit_at_random<S: Story>(stage: &'static S::Stage, seed: u64) -> Result<()> {
    let (mut random, (story, rig)) = (fastrand::Rng::with_seed(seed), S::begin(stage).await?);
    let mut wishes = Vec::new();
    for _ in 0..6 {
        let wish = match random.u8(..6) {
            0 => Wish::Bad,
            1 if S::RECREATES => Wish::Gone,
            _ => Wish::Spec(random.u8(1..=3)),
        };
        wishes.push(wish);
        rig.trap.set(Some(Point { write: random.usize(..40), mishap: Mishap::ALL[random.usize(..4)] }));
        story.ask(wish).await?;
        rig.work_a_little(&story, random.usize(..16)).await?;
    }
    rig.trap.set(None);
    for last in [Wish::Spec(random.u8(1..=3)), Wish::Gone] {
        story.ask(last).await?;
        rig.settle(&story, last, None).await.with_context(|| format!("{last:?} after {wishes:?}"))?;
    }
    Ok(())
}
