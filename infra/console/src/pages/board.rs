//! One set's table of clusters by add-ons.

use askama::{Template, filters::HtmlSafe};
use podless_core::{Key, ObjectRef, util::text::count};
use podless_fleet::view::{Board, ClusterSummary, Mark, Row, Slot, fold};
use podless_rollouts::{admin::Status, stored::State};
use podless_sets::{PACKAGES, package::namespace_for};

use super::filter::Filter;
use crate::{
    link,
    parts::{Badge, Dots},
};

#[derive(Template)]
#[template(path = "board.html")]
pub struct Table<'a> {
    set: Option<&'a Status>,
    columns: Vec<Heading<'a>>,
    waves: Vec<Wave<'a>>,
}

struct Heading<'a> {
    name: &'a str,
    versions: usize,
    /// Each version, and on how many clusters it runs.
    spread: String,
}

struct Wave<'a> {
    name: &'a str,
    size: String,
    /// The rollout's state, if it is this wave's turn.
    turn: Option<Badge>,
    lines: Vec<Line<'a>>,
}

/// A cluster, or several that are alike.
struct Line<'a> {
    first: &'a str,
    link: String,
    badge: Badge,
    labels: String,
    /// With more than one: how many, and their names.
    folded: Option<(usize, Dots)>,
    cells: Vec<Option<Cell<'a>>>,
}

#[derive(Template)]
#[template(path = "cell.html")]
pub struct Cell<'a> {
    slot: Slot<'a>,
    link: String,
    /// Its whole cluster is paused or unreachable, which the row says once.
    is_held: bool,
}

impl HtmlSafe for Table<'_> {}
impl HtmlSafe for Cell<'_> {}

impl<'a> Table<'a> {
    /// `None` if the filter leaves nothing of it.
    pub fn of(board: &'a Board<'a>, filter: &Filter) -> Option<Self> {
        let set = board.set.map(|known| &known.inventory.status);
        let shown: Vec<_> = board.columns.iter().enumerate().filter(|(_, it)| filter.shows_column(&it.name)).collect();
        let line = |alike: Vec<&'a Row<'a>>| {
            let (first, name) = (alike[0], &*alike[0].cluster.name);
            let cells = shown
                .iter()
                .map(|(index, it)| first.slots[*index].map(|slot| Cell::new(slot, first.cluster, &it.name)));
            let dots = || Dots::new(alike.iter().map(|row| (&*row.cluster.name, Badge::of(row.mark))));
            let labels: Vec<_> = first.cluster.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            Line {
                first: name,
                link: link::cluster(name),
                badge: Badge::of(first.mark),
                labels: labels.join(" "),
                folded: (alike.len() > 1).then(|| (alike.len(), dots())),
                cells: cells.collect(),
            }
        };
        let folds = board.is_large() && !filter.is_unfolded;
        let wave = |(name, rows): &'a (&'a str, Vec<Row<'a>>)| {
            let groups = if folds { fold(rows) } else { rows.iter().map(|row| vec![row]).collect() };
            let turn = set.filter(|it| it.state != State::Complete && it.wave.as_deref() == Some(*name));
            let (size, turn) = (count(rows.len(), "cluster"), turn.map(|status| Badge::rollout(status.state)));
            Wave { name, size, turn, lines: groups.into_iter().map(line).collect() }
        };
        let waves: Vec<_> = board.waves.iter().filter(|(_, rows)| !rows.is_empty()).map(wave).collect();
        let columns = shown.iter().map(|(_, column)| {
            let spread: Vec<_> = column.versions.iter().map(|(version, on)| format!("{version} on {on}")).collect();
            Heading { name: &column.name, versions: spread.len(), spread: spread.join(", ") }
        });
        let is_left = !waves.is_empty() && (filter.addon.is_empty() || !shown.is_empty());
        is_left.then(|| Self { set, columns: columns.collect(), waves })
    }

    fn name(&self) -> &str {
        self.set.map_or("", |status| &status.name)
    }

    /// The rollout's address and its state.
    fn rollout(&self) -> Option<(&Status, String, Badge)> {
        self.set.map(|status| (status, link::rollout(&status.name), Badge::rollout(status.state)))
    }
}

impl<'a> Cell<'a> {
    pub fn new(slot: Slot<'a>, cluster: &ClusterSummary, addon: &str) -> Self {
        let (is_held, cluster) = (matches!(Mark::over(cluster), Some(Mark::Paused | Mark::Unreachable)), &cluster.name);
        let link = match (slot.object, slot.version) {
            (Some(object), _) => link::object(&object.key),
            // Its record has not been read yet.
            (None, Some(_)) => {
                link::object(&Key::new(PACKAGES, cluster, ObjectRef::new("Package", &namespace_for(cluster), addon)))
            }
            (None, None) => link::cluster(cluster),
        };
        Self { slot, link, is_held }
    }

    /// The condition in words, where its shape alone would be too easy to miss.
    fn note(&self) -> String {
        let is_said = self.slot.mark == Mark::Ready || self.slot.version.is_none() || self.is_held;
        let word = (!is_said).then(|| self.slot.mark.word());
        let wanted = self.slot.wanted.map(|wanted| format!("→ {wanted}"));
        let left_over = self.slot.is_left_over.then_some("left over");
        [word, wanted.as_deref(), self.slot.is_drifted().then_some("drifted"), left_over]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }
}
