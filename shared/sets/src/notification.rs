//! Who is to be told of a set's events, and the letters that other reconcilers leave for the set's notifier.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fmt,
};

use jiff::Timestamp;
use podless_core::{
    Error, Id, Key, Message, ObjectRef, Ports, Step,
    store::{Letter, Request},
    util::{digest_of, text::shorten},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::NOTIFY;

/// With these limits a notification stays below the 20 KB that the Standard Webhooks specification recommends.
const MAX_LINES: usize = 15;
const LINE_LIMIT: usize = 500;
const MAX_CLUSTERS: usize = 100;

/// The key that sends a set's notifications.
pub fn key(set: &str) -> Key {
    Key::new(NOTIFY, "", ObjectRef::new("Notifier", "", set))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Started,
    Approval,
    Halted,
    RolledBack,
    Complete,
    Degraded,
    Recovered,
    Drifted,
    Refused,
    /// The sample of `podless notify test`. A file cannot name it.
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Slack,
    Webhook,
    GitHub,
}

/// One entry of a file's `notify`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receiver {
    pub service: Service,
    /// The reference of the secret that holds its URL or token.
    pub secret: String,
    pub on: BTreeSet<Event>,
}

/// The document in a notifier's record. A set with no receivers has no notifier.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub receivers: Vec<Receiver>,
    /// The URL of the set's Git source.
    pub repository: Option<String>,
    pub test: Option<Test>,
}

/// What `podless notify test` asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    pub id: Id,
    /// The source's last commit, on which GitHub's sample is set.
    pub commit: Option<String>,
}

/// What people are told. It holds no value of an add-on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// It is the same each time that a step tells of the same occurrence.
    pub id: String,
    pub event: Event,
    pub at: Timestamp,
    pub summary: String,
    /// The change list or the root cause.
    pub details: Vec<String>,
    /// What a person can do next.
    pub remedy: Option<String>,
    pub rollout: Option<u64>,
    pub commit: Option<String>,
    /// The clusters that have failed, or whose add-ons it is about.
    pub clusters: Vec<String>,
    pub addons: Vec<String>,
}

/// What is wrong with a set's add-ons on one cluster, each with its cause. The letter stands until that changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Troubles {
    pub degraded: BTreeMap<String, String>,
    pub drifted: BTreeMap<String, String>,
}

impl Event {
    pub const ALL: [Self; 9] = [
        Self::Started,
        Self::Approval,
        Self::Halted,
        Self::RolledBack,
        Self::Complete,
        Self::Degraded,
        Self::Recovered,
        Self::Drifted,
        Self::Refused,
    ];
}

impl Service {
    pub const ALL: [Self; 3] = [Self::Slack, Self::Webhook, Self::GitHub];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Webhook => "webhook",
            Self::GitHub => "github",
        }
    }

    /// The events of a receiver that has no `on`.
    pub fn default_events(self) -> BTreeSet<Event> {
        let left_out: &[Event] = match self {
            Self::Slack => &[Event::Started, Event::Complete],
            Self::Webhook => &[],
            Self::GitHub => &[Event::Degraded, Event::Drifted],
        };
        Event::ALL.into_iter().filter(|event| !left_out.contains(event)).collect()
    }
}

/// No two receivers of a set are shown alike, so this also serves as a receiver's name.
impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.service.as_str(), self.secret)
    }
}

impl Subscription {
    pub fn of(request: &Request) -> Result<Option<Self>, Error> {
        Option::deserialize(&request.document).map_err(|error| Error::Memo(format!("the notifier's request: {error}")))
    }

    /// It has no receivers if the set has no notifier.
    pub async fn read(ports: &Ports, set: &str) -> Result<Self, Error> {
        let Some(record) = ports.table.record(&key(set)).await? else { return Ok(Self::default()) };
        Ok(Self::of(&record.request)?.unwrap_or_default())
    }

    /// Whether a step should leave letters for the set's notifier. If that cannot be read, it should.
    pub async fn exists(ports: &Ports, set: &str) -> bool {
        !Self::read(ports, set).await.is_ok_and(|stored| stored.receivers.is_empty())
    }

    /// Stores it in place of the set's earlier one. It writes nothing if they are the same.
    pub async fn store(&self, ports: &Ports, set: &str) -> Result<(), Error> {
        let stored = Self::read(ports, set).await?;
        if stored.receivers == self.receivers && (self.receivers.is_empty() || stored.repository == self.repository) {
            return Ok(());
        }
        let document = if self.receivers.is_empty() { Value::Null } else { json!(self) };
        ports.request(&key(set), |_| Ok::<_, Infallible>(document.clone())).await.map(drop)
    }

    /// How its receivers differ from those of an earlier one, in words.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let find = |all: &Self, one: &Receiver| {
            all.receivers.iter().find(|it| (it.service, &it.secret) == (one.service, &one.secret)).cloned()
        };
        let removed = old.receivers.iter().filter(|it| find(self, it).is_none());
        let others = self.receivers.iter().filter_map(|new| match find(old, new) {
            None => Some(format!("notify {new}")),
            Some(old) => (old.on != new.on).then(|| format!("change the events of {new}")),
        });
        removed.map(|it| format!("no longer notify {it}")).chain(others).collect()
    }
}

impl Notification {
    /// `occurrence` sets it apart from the set's other notifications of the same event.
    pub fn new(event: Event, occurrence: &Value, at: Timestamp, summary: &str) -> Self {
        let digest = digest_of(json!([event, occurrence]).to_string().as_bytes());
        Self {
            id: format!("msg_{}", &digest[digest.len() - 32..]),
            event,
            at,
            summary: shorten(summary, LINE_LIMIT),
            details: Vec::new(),
            remedy: None,
            rollout: None,
            commit: None,
            clusters: Vec::new(),
            addons: Vec::new(),
        }
    }

    /// Gives it as many of these details and clusters as fit.
    pub fn about(self, details: &[String], mut clusters: Vec<String>) -> Self {
        let more = details.len().checked_sub(MAX_LINES).filter(|more| *more > 0).map(|more| format!("and {more} more"));
        let details = details.iter().take(MAX_LINES).map(|line| shorten(line, LINE_LIMIT)).chain(more).collect();
        clusters.truncate(MAX_CLUSTERS);
        Self { details, clusters, ..self }
    }

    /// Leaves it for the notifier of the step's set. It has a letter of its own, so that it replaces no other.
    pub async fn send(self, step: &Step) -> Result<(), Error> {
        let (ports, to) = (step.ports(), key(&step.key.object.name));
        let from = Key { object: ObjectRef::new("Notification", "", &self.id), ..step.key.clone() };
        ports.table.put(&Letter { from, to: to.clone(), body: self }).await?;
        Ok(ports.waker.publish(&[Message::Poke { key: to }]).await?)
    }
}

impl Troubles {
    /// Replaces the letter of the step's key. It is left even if the set has no notifier, since it may get one.
    pub async fn send(&self, step: &Step) -> Result<(), Error> {
        let (ports, set) = (step.ports(), &step.key.object.name);
        if *self == Self::default() {
            ports.table.withdraw(&step.key, &key(set)).await?;
        } else {
            ports.table.put(&Letter { from: step.key.clone(), to: key(set), body: self.clone() }).await?;
        }
        if Subscription::exists(ports, set).await {
            ports.waker.publish(&[Message::Poke { key: key(set) }]).await?;
        }
        Ok(())
    }
}
