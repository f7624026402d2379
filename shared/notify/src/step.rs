//! One step for one set: take in the letters, and try one notification for each receiver.

use std::collections::BTreeSet;

use futures::future::join_all;
use podless_core::{
    Condition, Error, Failure, Next, Step, Trigger,
    format::FormatError,
    store::{Blobs, Damaged, Letter, Registration},
    util::text::{count, describe},
};
use podless_outbound::Http;
use podless_sets::{
    NOTIFY, PACKAGES, ROLLOUTS, SOURCES,
    notification::{Event, Notification, Receiver, Subscription, Test, Troubles},
};
use serde_json::json;

use crate::{
    DELAY,
    ledger::Ledger,
    memo::{Memo, Tested},
    outbox::Outbox,
    services::Sender,
};

pub async fn run(step: &Step, http: &Http) -> Result<Next, Failure> {
    let (table, set) = (&step.ports().table, &step.key.object.name);
    let (blobs, mut memo) = (table.blobs(&format!("data/{NOTIFY}/{set}")), step.memo::<Memo>()?.unwrap_or_default());
    let mut letters = table.letters::<Notification>(ROLLOUTS, &step.key).await?;
    letters.extend(table.letters(SOURCES, &step.key).await?);
    letters.sort_by_key(|letter| (letter.body.at, letter.body.event));
    let Some(subscription) = Subscription::of(&step.request)? else {
        step.save_memo(&Memo::default()).await?;
        tidy(step, &blobs, &Memo::default(), &letters).await?;
        return Ok(Next::Gone);
    };
    let (stored, troubles) = (read_ledger(&blobs, &memo).await?, read_troubles(step).await?);

    let (mut ledger, receivers) = (stored.clone(), &subscription.receivers);
    ledger.subscribe(receivers);
    for letter in &letters {
        ledger.queue(receivers, &letter.body);
    }
    let follow_at = ledger.follow(receivers, &troubles, step.settings().get(&DELAY)?, step.now());
    if step.trigger == Trigger::Request {
        ledger.outboxes.values_mut().for_each(Outbox::hurry);
    }

    let sender = Sender { http, ports: step.ports(), set, repository: subscription.repository.as_deref() };
    if let Some(test) = subscription.test.as_ref().filter(|it| memo.tested.as_ref().is_none_or(|last| last.id != it.id))
    {
        memo.tested = Some(send_samples(&sender, receivers, test).await);
    }
    deliver(&sender, receivers, &mut ledger).await;
    memo.sends_at = ledger.outboxes.values().filter_map(|outbox| outbox.due_soon(step.ports().now())).min();
    if ledger != stored || !letters.is_empty() {
        memo.ledger = Some(blobs.put(&Blobs::encode(&ledger)?, 0).await?);
        step.save_memo(&memo).await?;
        tidy(step, &blobs, &memo, &letters).await?;
    }
    step.set_memo(&memo)?;
    report(step, &ledger);
    Ok(ledger.outboxes.values().filter_map(Outbox::due).chain(follow_at).min().map_or(Next::Settled, Next::At))
}

/// A damaged ledger must not silence the set for good, so a new one takes its place.
async fn read_ledger(blobs: &Blobs, memo: &Memo) -> Result<Ledger, Error> {
    let Some(digest) = &memo.ledger else { return Ok(Ledger::default()) };
    match blobs.read(digest).await {
        Err(error @ Error::Row { source: FormatError::Malformed(_), .. }) => {
            tracing::error!(error = describe(&error), "the notifications that were waiting are lost");
            Ok(Ledger::default())
        }
        read => read,
    }
}

/// The letters of the clusters that are still registered. A cluster that was removed cannot withdraw its own.
async fn read_troubles(step: &Step) -> Result<Vec<Letter<Troubles>>, Error> {
    let table = &step.ports().table;
    let mut letters = table.letters::<Troubles>(PACKAGES, &step.key).await?;
    if !letters.is_empty() {
        let mut registered = BTreeSet::new();
        let add = |row: Result<Registration, Damaged>| {
            registered.insert(row.map_or_else(|damaged| damaged.address.name, |cluster| cluster.name));
        };
        table.visit_clusters(add).await?;
        letters.retain(|letter| registered.contains(&letter.from.cluster));
    }
    Ok(letters)
}

async fn send_samples(sender: &Sender<'_>, receivers: &[Receiver], test: &Test) -> Tested {
    let sample = Notification::new(Event::Test, &json!(test.id), sender.ports.now(), "This is a test from podless");
    let sample = &Notification { commit: test.commit.clone(), ..sample };
    let send = async |receiver: &Receiver| {
        (receiver.to_string(), sender.send(receiver, sample).await.err().map(|error| describe(&error)))
    };
    Tested { id: test.id.clone(), errors: join_all(receivers.iter().map(send)).await.into_iter().collect() }
}

/// The receivers are tried at the same time, so that a slow one takes no time from another.
async fn deliver(sender: &Sender<'_>, receivers: &[Receiver], ledger: &mut Ledger) {
    let mut tries = Vec::new();
    for (name, outbox) in &mut ledger.outboxes {
        let receiver = receivers.iter().find(|receiver| receiver.to_string() == *name);
        let Some((receiver, notification)) = receiver.zip(outbox.next(sender.ports.now()).cloned()) else { continue };
        tries.push(async move {
            let result = sender.send(receiver, &notification).await;
            let error = result.as_ref().err().map(|error| describe(error));
            tracing::info!(receiver = name, id = notification.id, error, "a notification was tried");
            outbox.note(receiver.service, &result, sender.ports.now());
        });
    }
    join_all(tries).await;
}

/// Drops what the saved memo has made needless.
async fn tidy(step: &Step, blobs: &Blobs, memo: &Memo, letters: &[Letter<Notification>]) -> Result<(), Error> {
    for letter in letters {
        step.ports().table.discard(letter).await?;
    }
    blobs.sweep(u64::MAX, |digest| Some(digest) == memo.ledger.as_deref()).await
}

fn report(step: &Step, ledger: &Ledger) {
    let problems: Vec<_> = ledger.outboxes.iter().filter_map(|(name, outbox)| outbox.problem(name)).collect();
    if problems.is_empty() {
        return step.report_as(Condition::Ready, "listening", &count(ledger.outboxes.len(), "receiver"));
    }
    step.report_as(Condition::Stalled, "undelivered", &problems.join("; "));
    let set = &step.key.object.name;
    step.advise(&format!("Mend the receiver or its secret. `podless notify test {set}` then tries again at once."));
}
