//! One cluster: its health, its add-ons and all its objects. The empty name shows those that belong to none.

use askama::Template;
use podless_fleet::view::{Board, ClusterProblem, ClusterSummary, Mark, Object};

use super::{board::Cell, rollout::skip, scene::Scene};
use crate::{
    action::{Action, Order},
    frame::Content,
    link,
    params::Mistake,
    parts::{Badge, Button, Prose, When},
};

#[derive(Template)]
#[template(path = "cluster.html")]
struct Page<'a> {
    title: &'a str,
    badge: Option<Badge>,
    /// Each with the fleet's page for it.
    labels: Vec<(String, String)>,
    buttons: Vec<Button>,
    problems: Vec<Prose>,
    scans: Vec<Scan<'a>>,
    sets: Vec<Addons<'a>>,
    objects: Vec<(&'a Object, String, Badge, String)>,
}

struct Scan<'a> {
    reconciler: &'a str,
    badge: Badge,
    checked: Option<When>,
    event: Option<When>,
}

struct Addons<'a> {
    set: &'a str,
    link: String,
    wave: &'a str,
    number: u64,
    badge: Badge,
    skip: Option<Button>,
    cells: Vec<(&'a str, Cell<'a>)>,
}

pub async fn show(scene: Scene<'_>, name: &str) -> anyhow::Result<Content> {
    if !name.is_empty() && scene.watcher.overview.cluster(name).is_none() {
        return Err(Mistake::Absent(format!("No cluster `{name}` is registered.")).into());
    }
    scene.watcher.read(scene.backend, &[name.into()]).await?;
    let (scene, cluster) = (&scene, scene.watcher.overview.cluster(name));
    let matrix = scene.watcher.matrix(cluster.map(std::slice::from_ref).unwrap_or_default());
    let objects = scene.watcher.objects(name).iter();
    let objects = objects.map(|it| (it, link::object(&it.key), Badge::of(Mark::of(it.condition)), it.next(scene.now)));
    let mut objects: Vec<_> = objects.collect();
    objects.sort_by_key(|(_, _, badge, _)| badge.mark);
    let labels = cluster.iter().flat_map(|cluster| &cluster.labels).map(|(key, value)| format!("{key}={value}"));
    let page = Page {
        title: if name.is_empty() { "Outside any cluster" } else { name },
        badge: matrix.rows().next().map(|row| Badge::of(row.mark)),
        labels: labels.map(|label| (link::to("/", &[("label", &label)]), label)).collect(),
        buttons: cluster.map(|it| orders(it.paused, |order| Action::Cluster(name.into(), order))).unwrap_or_default(),
        problems: cluster.map(|cluster| problems(cluster, scene)).unwrap_or_default(),
        scans: cluster.map(|cluster| scans(cluster, scene)).unwrap_or_default(),
        sets: matrix.boards.iter().filter_map(Addons::of).collect(),
        objects,
    };
    Ok(Content::new(page.title, link::FLEET, &page)?)
}

/// The buttons of a cluster or an object.
pub fn orders(is_paused: bool, action: impl Fn(Order) -> Action) -> Vec<Button> {
    if is_paused {
        vec![Button::new("Resume", &action(Order::Resume)).primary()]
    } else {
        vec![Button::new("Wake", &action(Order::Wake)), Button::new("Pause", &action(Order::Pause))]
    }
}

/// What holds up the whole cluster, and what to do about it.
pub fn problems(cluster: &ClusterSummary, scene: &Scene) -> Vec<Prose> {
    let (name, flags) = (&cluster.name, scene.flags);
    let told = |problem: ClusterProblem| {
        let remedy = format!("Run `podless {} --cluster {name}{flags}`", problem.command());
        Prose::new(&format!("Cluster {name} is {problem}. What follows may be out of date. {remedy}."))
    };
    cluster.problems(scene.now).map(told).collect()
}

fn scans<'a>(cluster: &'a ClusterSummary, scene: &Scene) -> Vec<Scan<'a>> {
    let scan = |reconciler: &'a String| {
        let health = cluster.scans.iter().find(|health| health.reconciler == *reconciler);
        let badge = match health {
            None => Badge { mark: Mark::Pending, text: "not scanned yet" },
            Some(health) if health.outage.is_some() => Badge::of(Mark::Unreachable),
            Some(health) if health.problem.is_some() => Badge { mark: Mark::Stalled, text: "scan failed" },
            Some(_) => Badge { mark: Mark::Ready, text: "ok" },
        };
        let when = |at| When::new(at, scene.now);
        Scan {
            reconciler,
            badge,
            checked: health.map(|it| when(it.checked_at)),
            event: health.and_then(|it| it.last_event).map(when),
        }
    };
    cluster.reconcilers.iter().map(scan).collect()
}

impl<'a> Addons<'a> {
    /// The board has only this cluster.
    fn of(board: &'a Board<'a>) -> Option<Self> {
        let (known, (wave, rows)) = (board.set?, board.waves.first()?);
        let (row, status) = (rows.first()?, &known.inventory.status);
        let (name, state) = (&row.cluster.name, row.in_rollout?.state);
        let slots = board.columns.iter().zip(&row.slots);
        Some(Self {
            set: &status.name,
            link: link::rollout(&status.name),
            wave,
            number: status.number,
            badge: Badge::cluster(state),
            skip: skip(known, name, state),
            cells: slots
                .filter_map(|(it, slot)| Some((&*it.name, Cell::new((*slot)?, row.cluster, &it.name))))
                .collect(),
        })
    }
}
