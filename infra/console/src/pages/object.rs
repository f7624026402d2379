//! One object of any reconciler: how it stands, why, and its last steps.

use askama::Template;
use podless_core::{Key, store::history::Entry};
use podless_fleet::{
    view::{HistoryLine, Mark, Object},
    words::relative,
};

use super::{cluster, scene::Scene, tree::Tree};
use crate::{
    action::{self, Action},
    frame::Content,
    link,
    parts::{Badge, Button, Prose, When},
};

#[derive(Template)]
#[template(path = "object.html")]
struct Page<'a> {
    key: &'a Key,
    /// The page above, and its name.
    owner: (String, &'a str),
    badge: Badge,
    buttons: Vec<Button>,
    problems: Vec<Prose>,
    facts: Vec<(&'static str, String)>,
    /// `None` once it is gone.
    tree: Option<Tree>,
    /// The newest first.
    history: Vec<(&'a Entry, When, HistoryLine)>,
}

pub async fn show(scene: &Scene<'_>, key: &Key) -> anyhow::Result<Content> {
    let (ports, now) = (&scene.backend.ports, scene.now);
    let (record, history) = (action::record(ports, key).await?, ports.table.history(key).await?);
    if record.is_none() && history.is_none() {
        return Err(action::absent(key).into());
    }
    let cluster = scene.watcher.overview.cluster(&key.cluster);
    let object = record.clone().map(|it| Object::new(it, &scene.backend.reconcilers, now).on(cluster));
    let (entries, above) = (history.map(|history| history.entries).unwrap_or_default(), link::owner(key));
    let owner = match &*key.cluster {
        "" if above == link::cluster("") => "Outside any cluster",
        "" => &key.object.name,
        name => name,
    };
    let mut problems = cluster.map(|cluster| cluster::problems(cluster, scene)).unwrap_or_default();
    if cluster.is_none() && !key.cluster.is_empty() {
        problems.push(Prose::new("Its cluster is no longer registered, so what follows may be out of date."));
    }
    let buttons = record.as_ref().map(|it| cluster::orders(it.paused, |order| Action::Object(key.clone(), order)));
    let gone = Badge { mark: Mark::Pending, text: "removed" };
    let page = Page {
        key,
        owner: (above, owner),
        badge: object.as_ref().map_or(gone, |object| Badge::of(Mark::of(object.condition))),
        buttons: buttons.unwrap_or_default(),
        problems,
        facts: object.as_ref().map(|object| facts(object, scene)).unwrap_or_default(),
        tree: if let Some(record) = record { Some(Tree::of(scene.backend, record).await?) } else { None },
        history: entries
            .iter()
            .rev()
            .map(|entry| (entry, When::new(entry.started, now), HistoryLine::of(entry)))
            .collect(),
    };
    Ok(Content::new(&format!("{}/{}", key.object.kind, key.object.name), link::FLEET, &page)?)
}

fn facts(object: &Object, scene: &Scene) -> Vec<(&'static str, String)> {
    let ago = |at| relative(at, scene.now);
    let facts = [
        ("State", object.state.clone()),
        ("Installed version", object.version().unwrap_or_default().into()),
        ("Last step", object.last_step.map(ago).unwrap_or_default()),
        ("Next step", object.next(scene.now)),
        ("Failures in a row", if object.failures > 0 { object.failures.to_string() } else { String::new() }),
        ("Reconciler", object.key.reconciler.clone()),
        ("Namespace", object.key.object.namespace.clone()),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}
