//! What an action will touch, read afresh, and the form that carries it out.

use askama::Template;
use podless_core::util::text::count;
use podless_fleet::{objects::Selector, words::join};
use podless_rollouts::{
    admin::{Set, Status, UndoPreview, Undoing},
    changes::ChangeList,
    stored::{ClusterState, Verb},
};

use super::scene::Scene;
use crate::{
    action::{self, Action, Order, Steer},
    frame::Content,
    params::{Mistake, Params},
    parts::{Changes, Prose},
};

#[derive(Template)]
#[template(path = "confirm.html")]
struct Page {
    question: Question,
    params: Vec<(&'static str, String)>,
    back: String,
}

struct Question {
    title: String,
    button: &'static str,
    effect: Prose,
    changes: Option<ChangeList>,
    /// Each heading, with the clusters or objects under it.
    touches: Vec<(String, Vec<String>)>,
}

pub async fn show(scene: &Scene<'_>, params: &Params) -> anyhow::Result<Content> {
    let mut action = Action::parse(params)?;
    let question = match &mut action {
        Action::Rollout { set, number, steer, shown } => {
            let set = action::still_at(&scene.backend.ports, set, *number).await?;
            let question = about_rollout(scene, &set, steer).await?;
            *shown = match steer {
                Steer::Resume | Steer::Skip(_) => Some(action::troubles(&set)),
                _ => question.changes.as_ref().map(ChangeList::digest),
            };
            question
        }
        Action::Cluster(name, order) => {
            scene
                .watcher
                .overview
                .cluster(name)
                .ok_or_else(|| Mistake::Absent(format!("No cluster `{name}` is registered.")))?;
            let records = Selector::in_cluster(name).records(scene.backend).await?;
            let names = records.iter().map(|it| format!("{}/{}", it.key.object.kind, it.key.object.name));
            about_steps(*order, &format!("cluster {name}")).touching("It has", "object", names.collect())
        }
        Action::Object(key, order) => {
            action::record(&scene.backend.ports, key).await?.ok_or_else(|| action::absent(key))?;
            let place = if key.cluster.is_empty() { String::new() } else { format!(" on {}", key.cluster) };
            about_steps(*order, &format!("{}/{}{place}", key.object.kind, key.object.name))
        }
    };
    let page = Page { question, params: action.params(), back: action.subject() };
    Ok(Content::new(&page.question.title, "", &page)?)
}

async fn about_rollout(scene: &Scene<'_>, set: &Set, steer: &Steer) -> anyhow::Result<Question> {
    let ports = &scene.backend.ports;
    let (status, which) = (&set.status(ports).await?, format!("rollout {} of {}", set.number(), set.name));
    let (pending, failed) = (named(status, None, ClusterState::Pending), named(status, None, ClusterState::Failed));
    Ok(match steer {
        Steer::Approve(wave) => {
            let effect =
                format!("The wave may then begin, once its turn and its window come. It counts only for {which}.");
            let (title, waiting) = (format!("Approve wave {wave}?"), named(status, Some(wave), ClusterState::Pending));
            let changes = Some(set.remaining_changes(ports, Some(wave)).await?);
            Question { changes, ..Question::new(title, "Approve", &effect) }.touching("It updates", "cluster", waiting)
        }
        Steer::Pause => {
            Question::new(format!("Pause {which}?"), "Pause", "No further cluster starts until you resume.")
                .touching("It lets finish", "cluster", named(status, None, ClusterState::Updating))
                .touching("It holds back", "cluster", pending)
        }
        Steer::Resume => {
            set.check(status, &Verb::Resume)?;
            let effect = "The rollout goes on from where it stands. Its approvals, windows and soaks still apply.";
            let retried = if set.head.is_paused() && set.progress.halt.is_none() { Vec::new() } else { failed };
            Question {
                changes: Some(set.remaining_changes(ports, None).await?),
                ..Question::new(format!("Resume {which}?"), "Resume", effect)
            }
            .touching("It retries", "cluster", retried)
            .touching("It goes on to", "cluster", pending)
        }
        Steer::Skip(cluster) => {
            set.check(status, &Verb::Skip { cluster: cluster.clone() })?;
            let (ends_halt, others) =
                (set.skip_ends_halt(&scene.backend.ports, cluster).await?, |mut names: Vec<String>| {
                    names.retain(|other| other != cluster);
                    names
                });
            let halt = match &set.progress.halt {
                Some(_) if ends_halt => " This ends the halt.",
                Some(_) => " The rollout stays halted.",
                None => "",
            };
            let effect =
                format!("The cluster keeps what it has until the next `apply`, and {which} leaves it out.{halt}");
            Question::new(format!("Skip cluster {cluster}?"), "Skip", &effect)
                .touching("It goes on to", "cluster", if ends_halt { others(pending) } else { Vec::new() })
                .touching("It has also failed on", "cluster", others(failed))
        }
        Steer::Undo(to) => {
            let UndoPreview { to, list, gated } =
                set.preview_undo(ports, &Undoing { to: *to, ..Undoing::default() }).await?;
            let clusters: Vec<_> = list.clusters().into_iter().map(String::from).collect();
            let touched = if clusters.is_empty() {
                "Every cluster has that already."
            } else {
                "Nothing that has been installed is uninstalled."
            };
            let gates = if gated.is_empty() {
                "waits for no approval, window, alarm or soak".into()
            } else {
                format!("goes through the gates of {}, where a cluster has never run this", join(&gated))
            };
            let effect = format!("A new rollout starts at once, and {gates}. {touched}");
            let title =
                if to == 0 { format!("Undo {which}?") } else { format!("Take {} back to rollout {to}?", set.name) };
            Question { changes: Some(list), ..Question::new(title, "Undo", &effect) }.touching(
                "It changes",
                "cluster",
                clusters,
            )
        }
    })
}

fn about_steps(order: Order, subject: &str) -> Question {
    let (button, effect) = match order {
        Order::Wake => ("Wake", "A step runs now, even during backoff. What is paused stays paused."),
        Order::Pause => (
            "Pause",
            "No step starts there until you resume, not even for a deletion or an expiry. A running step goes on to its end.",
        ),
        Order::Resume => ("Resume", "Steps run again, and catch up with whatever changed or fell due meanwhile."),
    };
    Question::new(format!("{button} {subject}?"), button, effect)
}

/// The clusters in this state, of one wave or of all.
fn named(status: &Status, wave: Option<&str>, state: ClusterState) -> Vec<String> {
    let waves = status.waves.iter().filter(|it| wave.is_none_or(|wave| wave == it.name));
    waves.flat_map(|wave| &wave.clusters).filter(|it| it.state == state).map(|it| it.name.clone()).collect()
}

impl Question {
    fn new(title: String, button: &'static str, effect: &str) -> Self {
        Self { title, button, effect: Prose::new(effect), changes: None, touches: Vec::new() }
    }

    fn touching(mut self, how: &str, noun: &str, names: Vec<String>) -> Self {
        self.touches.extend((!names.is_empty()).then(|| (format!("{how} {}", count(names.len(), noun)), names)));
        self
    }
}
