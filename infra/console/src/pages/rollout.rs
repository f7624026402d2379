//! A set's newest rollout, the ones before it, and its source.

use askama::Template;
use podless_core::Condition;
use podless_fleet::view::{
    KnownSet, Mark, SourceStatus,
    rollout::{action, remarks, verb},
};
use podless_rollouts::{
    admin::{Listed, Status},
    changes::Kind,
    stored::{ClusterState, State, Verb},
};
use podless_sets::set_key;
use podless_sources::short;

use super::{scene::Scene, tree::Tree, wave::Card};
use crate::{
    action::{Action, Steer},
    frame::Content,
    link,
    params::Mistake,
    parts::{Badge, Button, Changes, Prose, When},
};

/// In a larger rollout, only the clusters that are in flight or in trouble are listed.
const ALL_LISTED: usize = 12;

#[derive(Template)]
#[template(path = "rollout.html")]
struct Page<'a> {
    status: &'a Status,
    badge: Badge,
    detail: Prose,
    buttons: Vec<Button>,
    remarks: Vec<Prose>,
    cards: Vec<Card<'a>>,
    tree: Option<Tree>,
    lists_all: bool,
    clusters: Vec<Cluster<'a>>,
    commit: Option<&'a str>,
    /// What, who and when; the newest first.
    actions: Vec<(String, &'a str, When)>,
    source: Option<Git>,
    past: Vec<Past>,
    steps: String,
}

struct Cluster<'a> {
    name: &'a str,
    link: String,
    wave: &'a str,
    badge: Badge,
    detail: &'a str,
    since: Option<When>,
    skip: Option<Button>,
}

struct Past {
    listed: Listed,
    badge: Badge,
    commit: String,
    actions: String,
    when: When,
    back: Option<Button>,
}

struct Git {
    mark: &'static str,
    state: String,
    facts: Vec<(&'static str, String)>,
    synced: Option<When>,
    detail: Prose,
    link: String,
}

pub async fn show(scene: &Scene<'_>, name: &str) -> anyhow::Result<Content> {
    let known = scene.watcher.overview.sets.all.iter().find(|known| known.set.name == name);
    let known = known.ok_or_else(|| Mistake::Absent(format!("There is no set `{name}`.")))?;
    let (KnownSet { set, inventory, .. }, ports, now) = (known, &scene.backend.ports, scene.now);
    let (status, listed) = (&inventory.status, set.list(ports).await?);
    let is_stuck = status.state == State::Halted || set.error.is_some();
    let record = if is_stuck { ports.table.record(&set_key(name)).await? } else { None };
    let tree = if let Some(record) = record { Some(Tree::of(scene.backend, record).await?) } else { None };
    let lists_all = status.clusters().count() <= ALL_LISTED;
    let page = Page {
        status,
        badge: Badge::rollout(status.state),
        detail: Prose::sentence(&status.detail),
        buttons: buttons(known, &listed),
        remarks: remarks(status, scene.flags).iter().map(|remark| Prose::sentence(remark)).collect(),
        cards: status.waves.iter().map(|wave| Card::of(known, wave, now)).collect(),
        tree: tree.map(Tree::without_advice),
        lists_all,
        clusters: clusters(known, lists_all, scene),
        commit: status.commit.as_deref().map(short),
        actions: status.actions.iter().rev().map(|it| (verb(&it.verb), &*it.by, When::new(it.at, now))).collect(),
        source: git(scene, name).await?,
        past: listed.into_iter().skip(1).map(|listed| Past::of(listed, known, scene)).collect(),
        steps: link::object(&set_key(name)),
    };
    Ok(Content::new(&format!("{name}: rollout {}", status.number), &link::rollout(name), &page)?)
}

fn buttons(KnownSet { set, inventory, .. }: &KnownSet, listed: &[Listed]) -> Vec<Button> {
    let (status, button) = (&inventory.status, |label: &str, steer| Button::new(label, &Action::on(set, steer)));
    let (mut buttons, is_paused) = (Vec::new(), set.head.is_paused());
    let mut waves = status.waves.iter().filter(|wave| Some(&wave.name) == status.wave.as_ref());
    if let Some(wave) = waves.find(|wave| wave.approve && !set.head.is_approved(&wave.name)) {
        buttons.push(button(&format!("Approve wave {}", wave.name), Steer::Approve(wave.name.clone())).primary());
    }
    let joined = status.awaiting.iter().filter(|it| Some(&it.wave) != status.wave.as_ref());
    buttons.extend(
        joined.map(|it| button(&format!("Approve wave {}", it.wave), Steer::Approve(it.wave.clone())).primary()),
    );
    let is_running = !matches!(status.state, State::Halted | State::Complete) && !is_paused;
    if is_running {
        buttons.push(button("Pause", Steer::Pause));
    }
    if set.check(status, &Verb::Resume).is_ok() {
        buttons.push(button("Resume", Steer::Resume));
    }
    let has_base = set.progress.base.as_ref().is_some_and(|base| base.number < status.number);
    let adopts = status.change_list.as_ref().is_some_and(|list| list.has(Kind::Adopt));
    let is_undone = status.undoes.is_some() && status.state == State::Complete;
    if !is_undone && (has_base || adopts || listed.iter().skip(1).any(|earlier| earlier.state == State::Complete)) {
        let undo = button("Undo", Steer::Undo(None));
        buttons.push(if status.state == State::Halted { undo.primary() } else { undo });
    }
    buttons
}

fn clusters<'a>(known: &'a KnownSet, lists_all: bool, scene: &Scene) -> Vec<Cluster<'a>> {
    let mut listed = Vec::new();
    for wave in &known.inventory.status.waves {
        let is_quiet = |state| matches!(state, ClusterState::Pending | ClusterState::Done);
        for cluster in wave.clusters.iter().filter(|cluster| lists_all || !is_quiet(cluster.state)) {
            let flight = known.set.progress.in_flight().find(|flight| flight.cluster == cluster.name);
            listed.push(Cluster {
                name: &cluster.name,
                link: link::cluster(&cluster.name),
                wave: &wave.name,
                badge: Badge::cluster(cluster.state),
                detail: &cluster.detail,
                since: flight.map(|flight| When::new(flight.since, scene.now)),
                skip: skip(known, &cluster.name, cluster.state),
            });
        }
    }
    if !lists_all {
        listed.sort_by_key(|cluster| cluster.badge.mark);
    }
    listed
}

/// For a cluster that the rollout is not through with.
pub fn skip(known: &KnownSet, cluster: &str, state: ClusterState) -> Option<Button> {
    let is_open = !matches!(state, ClusterState::Done | ClusterState::Skipped);
    let (status, verb) = (&known.inventory.status, Verb::Skip { cluster: cluster.into() });
    (is_open && status.state != State::Complete && known.set.check(status, &verb).is_ok())
        .then(|| Button::new("Skip", &Action::on(&known.set, Steer::Skip(cluster.into()))))
}

async fn git(scene: &Scene<'_>, set: &str) -> anyhow::Result<Option<Git>> {
    let Some(source) = SourceStatus::of_set(&scene.backend.ports, set).await? else { return Ok(None) };
    let mark = match source.condition {
        Condition::Ready => Mark::Ready,
        Condition::Stalled => Mark::Stalled,
        Condition::Working | Condition::Removed => Mark::Working,
    };
    let mut facts = vec![
        ("Repository", source.git),
        ("Branch", source.branch.unwrap_or("(default)".into())),
        ("File", source.path),
        ("Every", source.every),
    ];
    facts.extend(source.commit.map(|commit| ("Head", short(&commit).into())));
    Ok(Some(Git {
        mark: mark.word(),
        state: source.state,
        facts,
        synced: source.synced_at.map(|at| When::new(at, scene.now)),
        detail: Prose::sentence([source.detail, source.remedy].join(" ").trim()),
        link: link::object(&podless_sources::key(set)),
    }))
}

impl Past {
    fn of(listed: Listed, known: &KnownSet, scene: &Scene) -> Self {
        let back = Action::on(&known.set, Steer::Undo(Some(listed.number)));
        Self {
            badge: Badge::rollout(listed.state),
            commit: listed.commit.as_deref().map(short).unwrap_or_default().into(),
            actions: listed.actions.iter().map(action).collect::<Vec<_>>().join("; "),
            when: When::new(listed.at, scene.now),
            back: (listed.state == State::Complete).then(|| Button::new("Go back", &back)),
            listed,
        }
    }
}
