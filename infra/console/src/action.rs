//! What a button does: how it is written in an address or a form, and the function that carries it out.

use podless_core::{Key, Ports, store::Record, util::digest_of, util::text::count};
use podless_fleet::{
    Backend,
    objects::{Selector, pause, records_of, wake},
    rollouts, view,
};
use podless_rollouts::{
    admin::{Seen, Set, Undoing},
    stored::Verb,
};
use podless_sets::ROLLOUTS;

use crate::{
    link,
    params::{Mistake, Params},
};

pub enum Action {
    /// It counts for the rollout of that number, which the person was looking at, and for no later one.
    Rollout {
        set: String,
        number: u64,
        steer: Steer,
        /// A digest of what its confirmation showed: a change list, or the [`troubles`] that it would end.
        shown: Option<String>,
    },
    Cluster(String, Order),
    Object(Key, Order),
}

#[derive(Clone)]
pub enum Steer {
    Approve(String),
    Pause,
    Resume,
    Skip(String),
    Undo(Option<u64>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Wake,
    Pause,
    Resume,
}

impl Action {
    pub fn on(set: &Set, steer: Steer) -> Self {
        Self::Rollout { set: set.name.clone(), number: set.number(), steer, shown: None }
    }

    pub fn parse(params: &Params) -> Result<Self, Mistake> {
        let word = params.required("action")?;
        let unknown = || Mistake::Invalid(format!("There is no action `{word}` for that."));
        if let Ok(set) = params.required("set") {
            let steer = match word {
                "approve" => Steer::Approve(params.required("wave")?.into()),
                "pause" => Steer::Pause,
                "resume" => Steer::Resume,
                "skip" => Steer::Skip(params.required("cluster")?.into()),
                "undo" => Steer::Undo(params.required("to").ok().map(|_| params.number("to")).transpose()?),
                _ => return Err(unknown()),
            };
            let shown = params.required("shown").ok().map(Into::into);
            return Ok(Self::Rollout { set: set.into(), number: params.number("number")?, steer, shown });
        }
        let order = [Order::Wake, Order::Pause, Order::Resume].into_iter().find(|order| order.word() == word);
        let order = order.ok_or_else(unknown)?;
        // A key with a part missing must not be taken for its whole cluster.
        if ["reconciler", "kind", "namespace", "name"].iter().all(|part| params.get(part).is_empty()) {
            return Ok(Self::Cluster(params.required("cluster")?.into(), order));
        }
        Ok(Self::Object(params.key()?, order))
    }

    /// What [`Action::parse`] reads.
    pub fn params(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::Rollout { set, number, steer, shown } => {
                let (word, more) = match steer {
                    Steer::Approve(wave) => ("approve", Some(("wave", wave.clone()))),
                    Steer::Pause => ("pause", None),
                    Steer::Resume => ("resume", None),
                    Steer::Skip(cluster) => ("skip", Some(("cluster", cluster.clone()))),
                    Steer::Undo(to) => ("undo", to.map(|to| ("to", to.to_string()))),
                };
                let always = [("action", word.into()), ("set", set.clone()), ("number", number.to_string())];
                always.into_iter().chain(more).chain(shown.clone().map(|shown| ("shown", shown))).collect()
            }
            Self::Cluster(name, order) => vec![("action", order.word().into()), ("cluster", name.clone())],
            Self::Object(key, order) => {
                let all = [("action", order.word())].into_iter().chain(link::key_params(key));
                all.map(|(name, value)| (name, value.into())).collect()
            }
        }
    }

    /// The page that asks for a confirmation.
    pub fn link(&self) -> String {
        link::to("/confirm", &self.params())
    }

    /// The page that shows what it is about.
    pub fn subject(&self) -> String {
        match self {
            Self::Rollout { set, .. } => link::rollout(set),
            Self::Cluster(name, _) => link::cluster(name),
            Self::Object(key, _) => link::object(key),
        }
    }

    /// Empty if it is about no one cluster.
    pub fn cluster(&self) -> &str {
        match self {
            Self::Rollout { .. } => "",
            Self::Cluster(name, _) => name,
            Self::Object(key, _) => &key.cluster,
        }
    }

    /// Returns what came of it, in a few words.
    pub async fn perform(&self, backend: &Backend) -> anyhow::Result<String> {
        let ports = &backend.ports;
        match self {
            Self::Rollout { set, number, steer, shown } => {
                backend.require([ROLLOUTS])?;
                let set = still_at(ports, set, *number).await?;
                let (shown, ends_troubles) = (shown.as_deref(), matches!(steer, Steer::Resume | Steer::Skip(_)));
                if ends_troubles && shown.is_some_and(|shown| shown != troubles(&set)) {
                    let refusal = "What has failed or halted is no longer what you were shown. Nothing was changed.";
                    return Err(Mistake::Refused(refusal.into()).into());
                }
                let verb = match steer.clone() {
                    Steer::Approve(wave) => Verb::Approve { wave },
                    Steer::Pause => Verb::Pause,
                    Steer::Resume => Verb::Resume,
                    Steer::Skip(cluster) => Verb::Skip { cluster },
                    Steer::Undo(to) => {
                        let started = set
                            .undo(ports, &Undoing { to, shown, ..Undoing::default() }, &backend.caller().await?)
                            .await?;
                        return Ok(format!("rollout {started} of {} started", set.name));
                    }
                };
                let outcome = format!("rollout {number} of {}: {}", set.name, view::rollout::verb(&verb));
                rollouts::act(backend, &set, verb, Seen { rollout: Some(*number), list: shown }).await?;
                Ok(outcome)
            }
            Self::Cluster(name, Order::Wake) => {
                let woken = wake::cluster(backend, Selector::in_cluster(name), false).await?;
                Ok(format!("cluster {name} woken, with {}", count(woken.len(), "object")))
            }
            Self::Cluster(name, order) => Ok(pause::cluster(backend, name, *order == Order::Pause).await?),
            Self::Object(key, order) => match (record(ports, key).await?.ok_or_else(|| absent(key))?, order) {
                (record, Order::Wake) => Ok(wake::object(backend, &record, false).await?),
                _ => Ok(pause::object(ports, key, *order == Order::Pause).await?),
            },
        }
    }
}

impl Order {
    pub fn word(self) -> &'static str {
        match self {
            Self::Wake => "wake",
            Self::Pause => "pause",
            Self::Resume => "resume",
        }
    }
}

/// A digest of the halt and the failed clusters.
pub fn troubles(set: &Set) -> String {
    digest_of(serde_json::json!([set.progress.halt, set.progress.failed]).to_string().as_bytes())
}

/// The set, unless another rollout has begun.
pub async fn still_at(ports: &Ports, name: &str, number: u64) -> anyhow::Result<Set> {
    let set = Set::read(ports, name).await?.ok_or_else(|| Mistake::Absent(format!("There is no set `{name}`.")))?;
    if set.number() != number {
        let newest = set.number();
        let refusal = format!("That was meant for rollout {number}, but the newest is {newest}. Nothing was changed.");
        return Err(Mistake::Refused(refusal).into());
    }
    Ok(set)
}

pub async fn record(ports: &Ports, key: &Key) -> anyhow::Result<Option<Record>> {
    Ok(records_of(ports, &key.reconciler, &key.cluster).await?.into_iter().find(|record| record.key == *key))
}

pub fn absent(key: &Key) -> Mistake {
    Mistake::Absent(format!("podless knows no `{}` there. If it is new, the next scan will find it.", key.object))
}
