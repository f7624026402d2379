//! Rollouts in words and tables.

use jiff::Timestamp;
use podless_core::util::text::shorten;
use podless_fleet::{
    view::rollout::{self, action, change_lines},
    words::{DETAIL_WIDTH, relative},
};
use podless_rollouts::{
    admin::{ClusterStatus, Listed, Status},
    changes::ChangeList,
    stored::{ClusterState, State},
};

use crate::output::{self, Cell, Tone};

/// The rollout's number, and its change list.
pub fn title(status: &Status) -> String {
    let list = status.change_list.iter().flat_map(changes);
    [headline(status)].into_iter().chain(list).collect::<Vec<_>>().join("\n")
}

pub fn headline(status: &Status) -> String {
    let changes = with_commit(&status.changes, status.commit.as_deref());
    Cell::from(format!("Rollout {} of {}: {changes}", status.number, status.name)).0
}

/// Its lines are indented, to stand under a heading.
pub fn changes(list: &ChangeList) -> impl Iterator<Item = String> + use<> {
    change_lines(list).into_iter().map(|line| format!("  {}", Cell::from(line).0))
}

/// The change lists that wait for a person.
pub fn waiting(status: &Status) -> Vec<String> {
    let lists = rollout::waiting(status).into_iter();
    lists.flat_map(|(heading, list)| [format!("{heading}:")].into_iter().chain(changes(list))).collect()
}

fn with_commit(changes: &str, commit: Option<&str>) -> String {
    commit.map_or_else(|| changes.into(), |commit| format!("{changes} (commit {})", podless_sources::short(commit)))
}

pub fn standing(status: &Status) -> String {
    format!("Rollout {} is {}", status.number, with_detail(&state(status.state).0, &status.detail))
}

/// `text` is safe to show already.
pub fn with_detail(text: &str, detail: &str) -> String {
    if detail.is_empty() { text.into() } else { format!("{text}: {}", Cell::from(detail).0) }
}

fn state(state: State) -> Cell {
    match state {
        State::Complete => Cell::toned(state.as_str(), Tone::Good),
        State::Halted | State::RolledBack => Cell::toned(state.as_str(), Tone::Bad),
        State::Superseded => state.as_str().into(),
        _ => Cell::toned(state.as_str(), Tone::Busy),
    }
}

pub fn cluster_state(state: ClusterState) -> Cell {
    let word = state.as_str();
    match state {
        ClusterState::Done => Cell::toned(word, Tone::Good),
        ClusterState::Failed | ClusterState::Unreachable => Cell::toned(word, Tone::Bad),
        ClusterState::Updating => Cell::toned(word, Tone::Busy),
        ClusterState::Pending | ClusterState::Skipped => word.into(),
    }
}

fn table(status: &Status, is_shown: impl Fn(&ClusterStatus) -> bool) -> String {
    let clusters = status.waves.iter().flat_map(|wave| wave.clusters.iter().map(move |cluster| (wave, cluster)));
    let rows = clusters.filter(|(_, cluster)| is_shown(cluster)).map(|(wave, cluster)| {
        [
            (&wave.name).into(),
            (&cluster.name).into(),
            cluster_state(cluster.state),
            shorten(&cluster.detail, DETAIL_WIDTH).into(),
        ]
    });
    output::table(["WAVE", "CLUSTER", "STATE", "DETAIL"], rows)
}

pub fn status(status: &Status, now: Timestamp) -> String {
    let actions = status.actions.iter().map(|it| Cell::from(format!("{} {}", action(it), relative(it.at, now))).0);
    [title(status), table(status, |_| true)]
        .into_iter()
        .chain(actions)
        .chain([standing(status)])
        .collect::<Vec<_>>()
        .join("\n")
}

/// What stays on a terminal once the live picture is gone.
pub fn last_picture(status: &Status, shown: &[&ClusterStatus]) -> String {
    let done = status.clusters().filter(|cluster| cluster.state == ClusterState::Done).count();
    let table = (!shown.is_empty()).then(|| table(status, |cluster| shown.contains(&cluster)));
    let rest = (shown.len() < status.clusters().count())
        .then(|| format!("{done} of {} clusters are done", status.clusters().count()));
    [Some(title(status)), table, rest, Some(standing(status))].into_iter().flatten().collect::<Vec<_>>().join("\n")
}

pub fn list(listed: &[Listed]) -> String {
    let row = |it: &Listed| {
        let later = it.actions.iter().skip(1).map(action);
        let changes =
            [with_commit(&it.changes, it.commit.as_deref())].into_iter().chain(later).collect::<Vec<_>>().join("; ");
        [it.number.to_string().into(), state(it.state), format!("{:.0}", it.at).into(), (&it.by).into(), changes.into()]
    };
    output::table(["NUMBER", "OUTCOME", "WHEN", "WHO", "WHAT"], listed.iter().map(row))
}
