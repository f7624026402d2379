//! The first page: what runs where, and what is stuck.

use std::collections::BTreeSet;

use askama::Template;
use podless_core::util::text::{count, shorten};
use podless_fleet::{
    view::{Board, Mark, Object, Row, ShownCondition},
    words::DETAIL_WIDTH,
};
use podless_sets::PACKAGES;

use super::{
    board::Table,
    filter::{Condition, Filter},
    scene::Scene,
};
use crate::{
    frame::Content,
    link,
    params::Params,
    parts::{Badge, When},
};

const TROUBLES_SHOWN: usize = 4;

#[derive(Template)]
#[template(path = "fleet.html")]
struct Page<'a> {
    flags: &'a str,
    filter: Filter<'a>,
    size: String,
    has_clusters: bool,
    has_addons: bool,
    tiles: Vec<Tile>,
    troubles: Vec<Trouble<'a>>,
    more_troubles: usize,
    tables: Vec<Table<'a>>,
    /// The link that folds or unfolds the rows, if the fleet is large.
    refold: Option<String>,
    /// The objects that belong to no cluster, and how the worst of them stands.
    outside: Option<(String, Badge)>,
    behind: usize,
    oldest: Option<When>,
}

/// How many clusters are in a condition. It is also the filter for that.
struct Tile {
    word: &'static str,
    count: usize,
    link: String,
    is_chosen: bool,
}

struct Trouble<'a> {
    badge: Badge,
    cluster: &'a str,
    subject: String,
    message: String,
    link: String,
}

pub fn show(scene: &Scene, params: &Params) -> anyhow::Result<Content> {
    let (filter, watcher) = (Filter::parse(params)?, &*scene.watcher);
    let clusters = &watcher.overview.clusters;
    let mut matrix = watcher.matrix(clusters);
    let addons: usize = matrix.boards.iter().map(|board| board.columns.len()).sum();
    let retain = |boards: &mut [Board], keep: &dyn Fn(&Row) -> bool| {
        boards.iter_mut().flat_map(|board| &mut board.waves).for_each(|(_, rows)| rows.retain(keep));
    };
    retain(&mut matrix.boards, &|row| filter.selects(row));
    let tile = |condition: Option<Condition>| {
        let rows = matrix.rows().filter(|row| condition.is_none_or(|condition| condition.holds(row)));
        let count = rows.map(|row| &row.cluster.name).collect::<BTreeSet<_>>().len();
        let (is_chosen, link) = (condition == filter.condition, Filter { condition, ..filter }.link());
        let is_rare = matches!(condition, Some(Condition::Is(Mark::Unknown | Mark::Pending) | Condition::Drifted));
        let word = condition.map_or("all", Condition::word);
        (count > 0 || is_chosen || !is_rare).then_some(Tile { word, count, link, is_chosen })
    };
    let tiles = [None].into_iter().chain(Condition::all().map(Some)).filter_map(tile).collect();
    retain(&mut matrix.boards, &|row| filter.condition.is_none_or(|condition| condition.holds(row)));

    let mut troubled: Vec<_> = matrix.rows().filter(|row| row.mark.is_trouble()).collect();
    troubled.sort_by_key(|row| (row.mark, &row.cluster.name));
    troubled.dedup_by_key(|row| row.cluster.name.clone());
    let outside = watcher.objects("");
    let worst = outside.iter().map(|object| Mark::of(object.condition)).min();
    let is_large = matrix.boards.iter().any(Board::is_large);
    let page = Page {
        flags: scene.flags,
        filter,
        size: format!("{} · {}", count(clusters.len(), "cluster"), count(addons, "add-on")),
        has_clusters: !clusters.is_empty(),
        has_addons: addons > 0 || !clusters.iter().any(|cluster| cluster.reconcilers.contains(PACKAGES)),
        tiles,
        troubles: troubled.iter().take(TROUBLES_SHOWN).map(|row| Trouble::of(row, scene)).collect(),
        more_troubles: troubled.len().saturating_sub(TROUBLES_SHOWN),
        tables: matrix.boards.iter().filter_map(|board| Table::of(board, &filter)).collect(),
        refold: is_large.then(|| Filter { is_unfolded: !filter.is_unfolded, ..filter }.link()),
        outside: worst.map(|mark| (count(outside.len(), "object"), Badge::of(mark))),
        behind: watcher.behind(),
        oldest: watcher.oldest().map(|at| When::new(at, scene.now)),
    };
    Ok(Content::new("Fleet", link::FLEET, &page)?)
}

impl<'a> Trouble<'a> {
    fn of(row: &Row<'a>, scene: &Scene) -> Self {
        let name = &row.cluster.name;
        let stalled = scene.watcher.objects(name).iter().filter(|it| it.condition == ShownCondition::Stalled);
        // A set's key on a cluster only repeats what its Package says.
        let object = stalled.min_by_key(|object| object.key.object.kind == "AddonSet");
        let problem = row.cluster.problems(scene.now).next().map(|problem| problem.to_string());
        let object = object.filter(|_| problem.is_none());
        let message = problem.or(object.map(Object::message)).or(row.in_rollout.map(|status| status.detail.clone()));
        Self {
            badge: Badge::of(row.mark),
            cluster: name,
            subject: object.map(Object::name).unwrap_or_default(),
            message: shorten(&message.unwrap_or_default(), 2 * DETAIL_WIDTH),
            link: object.map_or_else(|| link::cluster(name), |object| link::object(&object.key)),
        }
    }
}
