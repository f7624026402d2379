//! One step for one set: observe, decide and act until nothing moves.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use podless_core::{
    Condition, Error, Failure, Lead, Message, Next, Notice, ObjectRef, Report, Step, ports::alarms::Alarms,
    store::Letter,
};
use podless_sets::{Assignment, PACKAGES, Receipt, cluster_key, folder};

use crate::{
    CHECK_INTERVAL,
    admin::{self, Set, Undoing},
    decide::{Decision, Facts, Then, decide},
    notify,
    observe::{CALLS_AT_ONCE, Newest, Observer},
    stored::{Head, Phase, Progress, State},
};

/// With less time left than this, the next decision is left to a new step.
const ROUND_TIME: Duration = Duration::from_secs(5);
/// Who is on record for an undo that `onFailure` starts.
const ITSELF: &str = "podless";

pub async fn run(step: &Step, alarms: &dyn Alarms, newest: &Newest) -> Result<Next, Failure> {
    let (table, set) = (&step.ports().table, &step.key.object.name);
    let Some(head) = Head::of(&step.request)? else { return Ok(Next::Gone) };
    let (blobs, mut progress) = (table.blobs(&folder(set)), step.memo::<Progress>()?.unwrap_or_default());
    let is_new = progress.number != head.rollout.number;
    let letters = if is_new { Vec::new() } else { table.letters::<Receipt>(PACKAGES, &step.key).await? };
    let mut facts = Facts {
        set: set.clone(),
        now: step.now(),
        interval: step.settings().get(&CHECK_INTERVAL)?,
        rollout: newest.read(&blobs, set, &head.rollout.digest).await?,
        head,
        requests: step.request.number,
        proven: BTreeMap::new(),
        receipts: letters.iter().map(|letter| (letter.from.cluster.clone(), letter.body.clone())).collect(),
        reach: BTreeMap::new(),
        members: BTreeMap::new(),
        upcoming: Vec::new(),
        alarms: None,
        late_alarms: BTreeMap::new(),
        survey: None,
        rivals: None,
    };
    let mut observer = Observer { table, blobs: &blobs, alarms, page: Default::default() };
    let next = loop {
        observer.observe(&mut facts, &progress).await?;
        let decision = decide(progress.clone(), &facts);
        prepare(step, &mut facts, &decision).await?;
        notify::tell(step, &facts, &progress, &decision.progress).await.map_err(|error| Failure::from_error(&error))?;
        commit(step, &decision).await?;
        (progress, facts.now, facts.receipts) = (decision.progress, step.now(), BTreeMap::new());
        match decision.then {
            Then::Again if step.time_left() > ROUND_TIME => {}
            Then::Again | Then::NextStep => break Next::Now,
            Then::At(time) => break Next::At(time),
            Then::Idle => break Next::Idle,
        }
    };
    report(step, &facts, &progress);
    if !letters.is_empty() {
        step.save_memo(&progress).await?;
        let discard = |letter: Letter<Receipt>| async move { table.discard(&letter).await };
        stream::iter(letters).map(discard).buffered(CALLS_AT_ONCE).try_collect::<()>().await?;
    }
    if is_new {
        admin::drop_unneeded(step.ports(), set, &facts.head.rollout.digest, &progress).await?;
    }
    if let Some(halt) = progress.halt.as_ref().filter(|halt| halt.rolls_back) {
        let set = Set { name: set.clone(), head: facts.head, progress: progress.clone(), ..Set::default() };
        match set.undo(step.ports(), &Undoing { cause: Some(&halt.cause), ..Undoing::default() }, ITSELF).await {
            // A person has applied something else meanwhile.
            Ok(_) | Err(admin::Error::Raced(_)) => {}
            Err(error) => return Err(Failure::from_error(&error)),
        }
    }
    Ok(next)
}

/// All that comes before the memo is safe to repeat, and harmless if the next step decides otherwise.
async fn prepare(step: &Step, facts: &mut Facts, decision: &Decision) -> Result<(), Error> {
    let ports = step.ports();
    send(step, &decision.withdrawals).await?;
    let mut changed = Vec::new();
    for (name, member) in &decision.members {
        if facts.members.insert(name.clone(), Some(member.clone())).flatten().as_ref() != Some(member) {
            changed.push(ports.table.put(member));
        }
    }
    stream::iter(changed).buffered(CALLS_AT_ONCE).try_collect::<()>().await?;
    let notice = |(state, detail): &(&str, String)| {
        let report = Report::new(Condition::Working, state, detail);
        Message::Notice(Notice { key: step.key.clone(), at: facts.now, report, error: None })
    };
    let probe =
        |name: &String| Message::Scan { reconciler: PACKAGES.into(), cluster: name.clone(), asked_at: facts.now };
    let messages: Vec<_> = decision.news.iter().map(notice).chain(decision.probes.iter().map(probe)).collect();
    Ok(ports.waker.publish(&messages).await?)
}

/// An assignment is sent only once the progress that allows it is saved.
async fn commit(step: &Step, decision: &Decision) -> Result<(), Error> {
    if decision.assignments.is_empty() {
        return step.set_memo(&decision.progress);
    }
    step.save_memo(&decision.progress).await?;
    send(step, &decision.assignments).await
}

async fn send(step: &Step, assignments: &[(String, Assignment)]) -> Result<(), Error> {
    let set = &step.key.object.name;
    let sends: Vec<_> = assignments.iter().map(|(to, body)| step.send(cluster_key(set, to), body.clone())).collect();
    stream::iter(sends).buffered(CALLS_AT_ONCE).try_collect().await
}

fn report(step: &Step, facts: &Facts, progress: &Progress) {
    let condition = match progress.state {
        State::Complete => Condition::Ready,
        State::Halted => Condition::Stalled,
        _ => Condition::Working,
    };
    let joint = if progress.detail.is_empty() { "" } else { ": " };
    step.report_as(
        condition,
        progress.state.as_str(),
        &format!("rollout {}{joint}{}", progress.number, progress.detail),
    );
    let wave = facts.wave(progress).map_or("", |(wave, _)| &wave.name);
    step.advise(&admin::next_command(&facts.set, progress, wave, "").unwrap_or_default());
    let failed = progress.failed.iter().map(|cluster| (wave, cluster, ""));
    let flights = progress.flights.iter().filter(|flight| flight.phase != Phase::Queued).map(|flight| {
        (&*flight.wave, &flight.cluster, if flight.phase == Phase::Away { "it is unreachable or paused" } else { "" })
    });
    for (wave, cluster, problem) in failed.chain(flights) {
        let through = vec![ObjectRef::new("Wave", "", wave), ObjectRef::new("Cluster", "", cluster)];
        step.leads_to(Lead { through, key: cluster_key(&facts.set, cluster), problem: problem.into() });
    }
}
