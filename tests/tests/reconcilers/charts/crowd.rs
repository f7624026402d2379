//! Many charts of one group at once.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use kube::api::ListParams;
use podless_core::{Message, util::delay};
use podless_testbed::{Result, Stepper};
use serde_json::json;

use super::{Bench, VERSIONS};

/// Delivers `messages` and all that follow from them: each twice, in a random order, and many at once.
async fn deliver_twice(stepper: &Stepper, mut messages: Vec<Message>) -> Result<()> {
    for _ in 0..200 {
        if messages.is_empty() {
            return Ok(());
        }
        messages.extend(messages.clone());
        fastrand::shuffle(&mut messages);
        stream::iter(&messages).map(Ok).try_for_each_concurrent(16, |message| stepper.handle(message)).await?;
        let sent = stepper.sent.take();
        let latest = sent.iter().filter_map(|(_, at)| *at).max();
        stepper.advance(latest.map_or(Duration::ZERO, |at| delay::until(stepper.ports.now(), at)));
        messages = sent.into_iter().map(|(message, _)| message).collect();
    }
    anyhow::bail!("the messages never ended")
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn fifty_deletions_with_every_message_doubled_leave_the_right_count() -> Result<()> {
    let bench = Bench::new().await?;
    let names: Vec<_> = (0..53).map(|number| format!("chart-{number:02}")).collect();
    let pokes = |names: &[String]| names.iter().map(|name| Message::Poke { key: bench.key(name) }).collect();
    for name in &names {
        bench.museum.stock(&bench.group.name, name, VERSIONS);
        bench.group.add(name, json!({}), VERSIONS).await?;
    }
    deliver_twice(&bench.stepper, pokes(&names)).await?;
    assert_eq!(bench.group.count().await?, 53);

    let (staying, going) = names.split_at(3);
    try_join_all(going.iter().map(|name| bench.group.delete(name))).await?;
    deliver_twice(&bench.stepper, pokes(going)).await?;

    let left = bench.group.charts().list(&ListParams::default()).await?.items;
    let kept: Vec<_> =
        staying.iter().flat_map(|name| VERSIONS.iter().map(move |version| format!("{name} {version}"))).collect();
    assert_eq!((left.len(), bench.group.count().await?, bench.packages()), (3, 3, kept));
    Ok(())
}
