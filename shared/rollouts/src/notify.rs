//! What people are told of a rollout. The step only leaves letters, and the reconciler `notify` sends them on.

use podless_core::{Step, util::text::some};
use podless_sets::notification::{Event, Notification, Subscription};
use serde_json::json;

use crate::{
    admin::{Error, Set, Status, next_command},
    changes::ChangeList,
    decide::Facts,
    stored::{ClusterState, Progress, State},
};

#[derive(Debug, PartialEq)]
enum Turn<'a> {
    Started,
    /// The wave whose turn it is waits for an approval.
    AtGate,
    /// A cluster has joined this wave after it had passed, and waits for an approval.
    Joined(&'a str),
    Halted,
    Ended,
}

/// What has happened between two decisions.
fn turns<'a>(before: &'a Progress, after: &'a Progress) -> Vec<Turn<'a>> {
    let is_new = before.number != after.number;
    let has_reached =
        |state| after.state == state && (is_new || (before.state, before.position) != (state, after.position));
    let turns = [
        (is_new, Turn::Started),
        (has_reached(State::AwaitingApproval), Turn::AtGate),
        (after.halt.is_some() && (is_new || before.halt != after.halt), Turn::Halted),
        (has_reached(State::Complete), Turn::Ended),
    ];
    let joined = after.unapproved.difference(&before.unapproved).map(|wave| Turn::Joined(wave));
    turns.into_iter().filter_map(|(has_happened, turn)| has_happened.then_some(turn)).chain(joined).collect()
}

/// It comes before the progress is saved, so a step that is killed tells the same again, under the same id.
pub async fn tell(step: &Step, facts: &Facts, before: &Progress, after: &Progress) -> Result<(), Error> {
    let (ports, turns) = (step.ports(), turns(before, after));
    if turns.is_empty() || !Subscription::exists(ports, &facts.set).await {
        return Ok(());
    }
    let set = Set { name: facts.set.clone(), head: facts.head.clone(), progress: after.clone(), ..Set::default() };
    let status = set.status(ports).await?;
    let mut commit = status.commit.clone();
    if let Some(undone) = status.undoes {
        // An undo has the commit that it goes back to, and says nothing about that commit.
        commit = set.list(ports).await?.into_iter().find(|it| it.number == undone).and_then(|it| it.commit);
    }
    for turn in &turns {
        let notification = describe(turn, facts, after, &status);
        let commit = commit.clone().filter(|_| match turn {
            Turn::Joined(_) => false,
            _ => status.undoes.is_none() || *turn == Turn::Ended,
        });
        Notification { rollout: Some(status.number), commit, ..notification }.send(step).await?;
    }
    Ok(())
}

fn describe(turn: &Turn<'_>, facts: &Facts, progress: &Progress, status: &Status) -> Notification {
    let (set, number, wave) = (&facts.set, status.number, status.wave.as_deref().unwrap_or_default());
    let new = |event, occurrence, summary: String| {
        Notification::new(event, &json!([facts.head.rollout.digest, occurrence]), facts.now, &summary)
    };
    let approval = |wave: &str, occurrence, summary| {
        let list = status.awaiting.iter().find(|it| it.wave == wave).map(|it| &it.change_list);
        let remedy = Some(format!("Run `podless rollout approve {set} --wave {wave} --rollout {number}`."));
        Notification { remedy, ..with_changes(new(Event::Approval, occurrence, summary), list) }
    };
    let failed = status.clusters().filter(|cluster| cluster.state == ClusterState::Failed);
    let (causes, failed): (Vec<_>, Vec<_>) =
        failed.map(|it| (format!("{}: {}", it.name, it.detail), it.name.clone())).unzip();
    let look = Some(format!("Run `podless rollout status {set}`."));
    match (turn, &progress.halt, status.undoes) {
        (Turn::Started, _, undoes) => {
            let undoes = undoes.map(|undone| format!(", and undoes rollout {undone}")).unwrap_or_default();
            let started = new(Event::Started, json!(null), format!("Rollout {number} has started{undoes}"));
            Notification { remedy: look, ..with_changes(started, status.change_list.as_ref()) }
        }
        (Turn::AtGate, ..) => approval(wave, json!(wave), format!("Rollout {number} needs approval for wave {wave}")),
        (Turn::Joined(wave), ..) => {
            let summary = format!("Rollout {number} needs approval for a cluster that has joined wave {wave}");
            approval(wave, json!([wave, progress.actions_seen]), summary)
        }
        (Turn::Halted, halt, _) => {
            let then =
                if halt.as_ref().is_some_and(|halt| halt.rolls_back) { ", and is being rolled back" } else { "" };
            let summary = format!("Rollout {number} has halted in wave {wave}{then}");
            let halted = new(Event::Halted, json!(progress.actions_seen), summary);
            let remedy = next_command(set, progress, wave, "").or(look);
            Notification { remedy, ..halted.about(std::slice::from_ref(&progress.detail), failed) }
        }
        (Turn::Ended, _, undoes) => {
            let (event, summary) = match undoes {
                Some(undone) => (Event::RolledBack, format!("Rollout {undone} was rolled back")),
                None => (Event::Complete, format!("Rollout {number} is complete")),
            };
            let lacking = status.clusters().filter(|cluster| cluster.state != ClusterState::Done && !cluster.is_late);
            let lacking: Vec<_> = lacking.map(|cluster| &cluster.name).collect();
            let but = if lacking.is_empty() { String::new() } else { format!(", except on {}", some(&lacking)) };
            let ended = with_changes(new(event, json!(null), summary + &but), status.change_list.as_ref());
            let cause = facts.rollout.undo.iter().filter_map(|undo| undo.cause.clone());
            let details: Vec<_> = cause.chain(causes).chain(lines(status.change_list.as_ref())).collect();
            Notification {
                remedy: look.filter(|_| undoes.is_some() || !but.is_empty()),
                ..ended.about(&details, failed)
            }
        }
    }
}

fn with_changes(notification: Notification, list: Option<&ChangeList>) -> Notification {
    let mut addons: Vec<_> = list.iter().flat_map(|list| list.changes()).map(|change| change.addon.clone()).collect();
    addons.dedup();
    Notification { addons, ..notification.about(&lines(list), Vec::new()) }
}

/// Each change once, with the clusters that it is for.
fn lines(list: Option<&ChangeList>) -> Vec<String> {
    let Some(list) = list else { return Vec::new() };
    let line = |change| {
        let groups = list.groups.iter().filter(|group| group.changes.contains(change));
        format!("{change} on {}", some(&groups.flat_map(|group| &group.clusters).collect::<Vec<_>>()))
    };
    list.changes().into_iter().map(line).chain(list.notes.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::{State::*, Turn as T, *};
    use crate::stored::Halt;

    #[test]
    fn each_turn_is_found_once() {
        let progress = |(number, state, position): (u64, State, usize)| {
            let halt = Halt { cause: "why".into(), cluster: None, rolls_back: false, is_last: false, adopts: false };
            Progress { number, state, position, halt: (state == Halted).then_some(halt), ..Progress::default() }
        };
        for (before, after, expected) in [
            ((1, Complete, 2), (2, Progressing, 0), &[T::Started][..]),
            ((1, AwaitingApproval, 0), (2, AwaitingApproval, 0), &[T::Started, T::AtGate]),
            ((1, Progressing, 0), (1, Soaking, 0), &[]),
            ((1, Soaking, 0), (1, AwaitingApproval, 1), &[T::AtGate]),
            ((1, AwaitingApproval, 1), (1, AwaitingApproval, 1), &[]),
            ((1, Soaking, 0), (1, Halted, 0), &[T::Halted]),
            ((1, Halted, 0), (1, Halted, 0), &[]),
            ((1, Progressing, 1), (1, Complete, 2), &[T::Ended]),
            ((1, Complete, 2), (1, Complete, 2), &[]),
        ] {
            assert_eq!(turns(&progress(before), &progress(after)), expected, "{before:?} to {after:?}");
        }
    }
}
