//! The words about a rollout that the command and the console share.

use std::collections::BTreeMap;

use podless_core::util::text::some;
use podless_rollouts::{
    admin::{ClusterStatus, Status},
    changes::ChangeList,
    stored::{Action, ClusterState, State, Verb},
};

pub fn action(action: &Action) -> String {
    format!("{} by {}", verb(&action.verb), action.by)
}

pub fn verb(verb: &Verb) -> String {
    match verb {
        Verb::Apply => "applied".into(),
        Verb::Undo { to: 0 } => "undone".into(),
        Verb::SkipSoak { wave } => format!("soak of wave {wave} skipped"),
        Verb::Undo { to } => format!("undone to {to}"),
        Verb::Approve { wave } => format!("wave {wave} approved"),
        Verb::Pause => "paused".into(),
        Verb::Resume => "resumed".into(),
        Verb::Skip { cluster } => format!("cluster {cluster} skipped"),
    }
}

/// A change list as lines: each group of clusters, and then its changes.
pub fn change_lines(list: &ChangeList) -> Vec<String> {
    let mut lines = Vec::new();
    for group in &list.groups {
        lines.push(format!("On {}:", some(&group.clusters)));
        lines.extend(group.changes.iter().map(|change| format!("  {change}")));
    }
    lines.extend(lines.is_empty().then(|| "No add-on changes on any cluster.".into()));
    lines.extend((!list.notes.is_empty()).then(|| format!("Also: {}.", list.notes.join("; "))));
    lines.extend(list.hints.iter().cloned());
    lines
}

/// The change lists that wait for a person, each with a heading.
pub fn waiting(status: &Status) -> Vec<(String, &ChangeList)> {
    let approvals =
        status.awaiting.iter().map(|it| (format!("Approving wave {} lets through", it.wave), &it.change_list));
    let interrupted = status.interrupted.iter().map(|it| {
        (
            format!("Rollout {} was interrupted. Still to do, with the next plain apply or sync", it.number),
            &it.still_to_do,
        )
    });
    approvals.chain(interrupted).collect()
}

/// What is left over or was kept, and which clusters the rollout no longer describes. `flags` follow each command.
pub fn remarks(status: &Status, flags: &str) -> Vec<String> {
    let mut lines = left_over(status.clusters().map(|cluster| (&*cluster.name, &cluster.left_over[..])));
    let mut kept = BTreeMap::<_, Vec<_>>::new();
    for cluster in status.clusters() {
        cluster.kept.iter().for_each(|objects| kept.entry(objects).or_default().push(&cluster.name));
    }
    lines.extend(kept.iter().map(|((addon, objects), on)| format!("On {}, {addon} kept {objects}.", some(on))));
    let named = |is: fn(&ClusterStatus) -> bool| {
        Some(status.clusters().filter(|it| is(it)).map(|it| &*it.name).collect::<Vec<_>>()).filter(|it| !it.is_empty())
    };
    if let Some(names) = named(|cluster| cluster.differs) {
        lines.push(format!(
            "The labels or variables of {} differ from this rollout's; the next apply goes by the new ones.",
            some(&names)
        ));
    }
    if status.is_behind {
        lines.push(
            "A cluster has had a later rollout than this one, as after a restore. Apply or sync the newest file."
                .into(),
        );
    }
    if let Some(names) = named(|it| it.state == ClusterState::Unreachable).filter(|_| status.state == State::Complete) {
        lines.push(format!("It has not reached {}, which will catch up once podless can reach it.", some(&names)));
    }
    if !status.in_no_wave.is_empty() {
        lines.push(format!("No wave matches {}, so nothing is installed there.", some(&status.in_no_wave)));
    }
    if let Some(names) = named(|cluster| cluster.state == ClusterState::Failed)
        .filter(|_| status.state == State::Complete && !status.is_behind)
    {
        lines.push(format!(
            "It failed on {}; `podless rollout resume {}{flags}` tries again.",
            some(&names),
            status.name
        ));
    }
    lines
}

/// A line for each add-on that is left over. It takes each cluster's name, with the add-ons that are left over there.
pub fn left_over<'a>(clusters: impl Iterator<Item = (&'a str, &'a [String])>) -> Vec<String> {
    let mut by_addon = BTreeMap::<_, Vec<_>>::new();
    for (cluster, addon) in clusters.flat_map(|(cluster, addons)| addons.iter().map(move |addon| (cluster, addon))) {
        by_addon.entry(addon).or_default().push(cluster);
    }
    let mut lines: Vec<_> = by_addon.iter().map(|(addon, on)| format!("left over: {addon} on {}", some(on))).collect();
    lines.extend((!lines.is_empty()).then(|| "What is left over keeps running until you give --prune.".into()));
    lines
}
