//! The real engine and reconciler on a virtual clock, with a table in memory and clusters that are only played.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use podless_core::{
    Id, Key, Message, Ports, Settings, async_trait,
    engine::{Engine, sweep},
    ports::{
        Address, PortError, Row, SecretError, Secrets, Store, Waker,
        alarms::{AlarmState, Alarms},
    },
    store::{
        Access, Letter, Registration, Table,
        health::{Health, Outage},
    },
    util::delay,
};
use podless_sets::{
    Addon, Assignment, Content, Held, PACKAGES, ROLLOUTS, Receipt, Specs, Task, Verdict, cluster_key, folder, set_key,
};
use serde_json::{Value, json};

use podless_rollouts::{
    Proposal, Rollouts,
    admin::{self, Applied, Set, Status},
    policy::Policy,
    stored::Verb,
};

pub const SET: &str = "platform";
const STEP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct State {
    pub now: Timestamp,
    pub rows: BTreeMap<Address, Row>,
    messages: Vec<(Timestamp, Message)>,
    pub calls: usize,
    pub bytes: usize,
    pub writes: usize,
    /// Whether to kill the caller at a write of this number: before it, or after it if `true`.
    pub kill: Option<Box<dyn FnMut(usize) -> Option<bool> + Send>>,
    /// The share of messages that are lost, and of those that come twice.
    pub loss: f64,
    pub alarm: Option<AlarmState>,
    pub news: Vec<String>,
    /// Each update that was sent for the first time.
    pub starts: Vec<Start>,
}

pub struct Start {
    pub at: Timestamp,
    pub cluster: String,
    pub id: String,
    pub rollout: u64,
}

/// What a played cluster has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Played {
    pub version: String,
    pub held: Held,
    accepted: String,
    /// When it will answer by itself.
    due: Option<Timestamp>,
    /// When it finished each assignment, by id.
    pub finished: BTreeMap<String, Timestamp>,
}

#[derive(Clone, Default)]
struct Backend(Arc<Mutex<State>>);

pub struct World {
    backend: Backend,
    pub ports: Ports,
    engine: Engine,
    runtime: tokio::runtime::Runtime,
    pub clusters: BTreeMap<String, Played>,
    down: BTreeSet<String>,
    /// How long a cluster takes to answer by itself. Without it, a test says when each does.
    pub pace: Option<Duration>,
    /// How many add-ons there are besides `web`.
    pub others: usize,
}

impl World {
    /// It begins on a Monday at noon.
    pub fn new() -> Self {
        let backend = Backend::default();
        backend.state().now = "2027-01-04T12:00:00Z".parse().unwrap();
        let (shared, clock) = (Arc::new(backend.clone()), backend.clone());
        let ports = Ports {
            clock: Arc::new(move || clock.state().now),
            ..Ports::new(shared.clone(), shared.clone(), shared.clone())
        };
        let engine = Engine::new(Arc::new(Rollouts::new(shared)), ports.clone(), Settings::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        Self {
            backend,
            ports,
            engine,
            runtime,
            clusters: BTreeMap::new(),
            down: BTreeSet::new(),
            pace: None,
            others: 0,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.backend.state()
    }

    /// `None` if it was killed. Nothing here waits for anything else.
    pub fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let _entered = self.runtime.enter();
        Box::pin(work).now_or_never()
    }

    /// For what a test does besides podless. It is neither counted nor killed.
    pub fn aside<T, E: std::fmt::Debug>(&self, work: impl Future<Output = Result<T, E>>) -> T {
        let (kill, counts) = {
            let mut state = self.state();
            (state.kill.take(), (state.calls, state.bytes, state.writes))
        };
        let done = self.run(work).unwrap().unwrap();
        let state = &mut *self.state();
        (state.kill, (state.calls, state.bytes, state.writes)) = (kill, counts);
        done
    }

    /// Its label `env` is its name up to the first hyphen.
    pub fn register(&mut self, name: &str) {
        let access = Access::Secret { reference: String::new() };
        let mut cluster = Registration::new(name, [PACKAGES.into()].into(), Settings::default(), access);
        cluster.labels.insert("env".into(), name.split('-').next().unwrap().into());
        self.aside(self.ports.table.register(&cluster));
        self.aside(self.ports.wake_all(ROLLOUTS));
        self.clusters.entry(name.into()).or_default();
    }

    pub fn set_down(&mut self, name: &str, is_down: bool) {
        let now = self.ports.now();
        let outage = is_down.then_some(Outage { since: now, tries: 1, refused: false });
        let health = Health { outage, problem: is_down.then(|| "no route".into()), ..Health::new(name, PACKAGES, now) };
        self.aside(self.ports.table.put(&health));
        drop(if is_down { self.down.replace(name.into()) } else { self.down.take(name) });
    }

    /// The add-on `web`, and any others, of this version. A cluster fails by itself on a version that starts with `bad`.
    pub fn apply(&self, version: &str, policy: &Policy) -> Option<Result<Applied, admin::Error>> {
        let source =
            json!({"origin": {}, "address": "oci://r/web", "digest": version, "version": version, "values": {}});
        let layer = json!({"clusters": {}, "origin": {}, "spec": {}, "values": [{"owner": "${cluster.name}"}]});
        let addon = |name| json!({"name": name, "clusters": {}, "layers": [layer], "sources": [source]});
        let names = (0..self.others).map(|number| format!("other-{number}")).chain(["web".into()]);
        let addons = names.map(|name| serde_json::from_value(addon(name)).unwrap()).collect();
        let proposal = Proposal { name: SET.into(), addons, policy: policy.clone(), ..Proposal::default() };
        self.run(async {
            let (set, fleet) = (Set::read(&self.ports, SET).await?, admin::fleet(&self.ports).await?);
            admin::apply(&self.ports, set, &proposal, &fleet.clusters, &podless_rollouts::Scope::default(), "tester")
                .await
        })
    }

    pub fn set(&self) -> Set {
        self.aside(Set::choose(&self.ports, None))
    }

    pub fn status(&self) -> Status {
        self.aside(self.set().status(&self.ports))
    }

    pub fn act(&self, verb: Verb) {
        self.aside(self.set().act(&self.ports, verb, admin::Seen::default(), "tester"));
    }

    /// Delivers what is due within this time, and sweeps when that could find something.
    pub fn pass(&mut self, time: Duration) {
        let end = delay::after(self.ports.now(), time);
        loop {
            let (now, lost) =
                (self.ports.now(), self.state().rows.get(&set_key(SET).address()).and_then(|row| row.sweep_at));
            let next = {
                let messages = &mut self.state().messages;
                let first = (0..messages.len()).min_by_key(|index| messages[*index].0);
                first
                    .filter(|first| messages[*first].0 <= end.min(lost.unwrap_or(end)).max(now))
                    .map(|first| messages.remove(first))
            };
            let Some(at) = next.as_ref().map(|(at, _)| *at).or(lost.filter(|lost| *lost <= end)) else { break };
            self.state().now = at.max(now);
            match next.map(|(_, message)| message) {
                Some(Message::Poke { key } | Message::Timer { key, .. }) if key.reconciler == PACKAGES => {
                    self.play(&key.cluster);
                }
                Some(Message::Scan { cluster, .. }) => self.set_down(&cluster, self.down.contains(&cluster)),
                Some(message) => {
                    self.run(self.engine.handle(&message, at.max(now) + STEP_TIMEOUT)).transpose().unwrap();
                }
                None => drop(self.run(sweep(&self.ports, &Settings::default(), &[ROLLOUTS]))),
            }
        }
        self.state().now = end;
    }

    fn assignment(&self, cluster: &str) -> Option<Assignment> {
        self.aside(self.ports.table.letter(&set_key(SET), &cluster_key(SET, cluster)))
    }

    /// Does the part of the set's key on a cluster.
    fn play(&mut self, name: &str) {
        let Some(assignment) = self.assignment(name).filter(|it| it.task != Task::Keep && !self.down.contains(name))
        else {
            return;
        };
        let (now, mut played) = (self.ports.now(), self.clusters[name].clone());
        if played.accepted != assignment.id {
            if let Task::Update(podless_sets::Order { content, cluster, .. }) = &assignment.task {
                let blobs = self.ports.table.blobs(&folder(SET));
                let (mut specs, mut addons) = (Specs::default(), BTreeMap::new());
                for (name, listed) in self.aside(blobs.read::<Content>(content)).addons {
                    let spec = self.aside(blobs.read::<Addon>(&listed.digest)).render(cluster).unwrap();
                    specs.add(&name, Some(&spec));
                    played.version = spec.written["packageVersion"].as_str().unwrap().into();
                    addons.insert(name, listed.digest);
                }
                played.held = Held { specs: specs.digest(), addons: addons.into(), ..played.held };
            }
            (played.accepted, played.due) =
                (assignment.id, self.pace.map(|pace| now + pace.mul_f64(0.5 + fastrand::f64())));
            // The engine makes sure that a step's own timer is not lost.
            self.state().messages.extend(played.due.map(|due| (due, Message::Poke { key: cluster_key(SET, name) })));
            self.clusters.insert(name.into(), played);
            self.answer(name, Verdict::Updating);
        } else if played.due.is_some_and(|due| due <= now) {
            self.answer(name, if played.version.starts_with("bad") { Verdict::Failed } else { Verdict::Done });
        }
    }

    /// Answers the assignment that the cluster took last.
    pub fn answer(&mut self, name: &str, verdict: Verdict) {
        let played = self.clusters.get_mut(name).unwrap();
        if verdict != Verdict::Updating {
            played.due = None;
            played.finished.insert(played.accepted.clone(), self.ports.now());
        }
        let body =
            Receipt { answers: played.accepted.clone(), verdict, detail: String::new(), held: played.held.clone() };
        self.aside(self.ports.table.put(&Letter { from: cluster_key(SET, name), to: set_key(SET), body }));
        self.aside(self.ports.waker.publish(&[Message::Poke { key: set_key(SET) }]));
    }

    pub fn table(&self) -> &Table {
        &self.ports.table
    }
}

impl Backend {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn read(&self, rows: Vec<Row>) -> Vec<Row> {
        let state = &mut *self.state();
        state.calls += 1;
        state.bytes += rows.iter().map(|row| row.body.len()).sum::<usize>();
        rows
    }

    async fn write<T>(&self, write: impl FnOnce(&mut State) -> T) -> Result<T, PortError> {
        let (written, kill) = {
            let state = &mut *self.state();
            state.writes += 1;
            let kill = state.kill.as_mut().and_then(|kill| kill(state.writes));
            ((kill != Some(false)).then(|| write(state)), kill)
        };
        match written.filter(|_| kill.is_none()) {
            Some(written) => Ok(written),
            None => std::future::pending().await,
        }
    }
}

impl State {
    fn send(&mut self, at: Timestamp, message: &Message) {
        let copies = usize::from(fastrand::f64() >= self.loss) + usize::from(fastrand::f64() < self.loss);
        self.messages.extend(std::iter::repeat_n((at, message.clone()), copies));
    }

    fn replace(&mut self, address: &Address, expected: Option<&str>, row: Option<&Row>) -> bool {
        self.calls += 1;
        if self.rows.get(address).map(|row| &*row.version) != expected {
            return false;
        }
        let Some(row) = row else { return self.rows.remove(address).is_some() };
        self.bytes += row.body.len();
        self.rows.insert(address.clone(), row.clone());
        let letter: Value = if address.partition.starts_with("letter/rollouts/") {
            serde_json::from_str(&row.body).unwrap()
        } else {
            Value::Null
        };
        let (body, text) = (&letter["body"], |value: &Value| value.as_str().unwrap().to_owned());
        if body["task"]["type"] == "update" && !self.starts.iter().rev().take(500).any(|start| body["id"] == start.id) {
            let (cluster, rollout) = (text(&letter["to"]["cluster"]), body["rollout"].as_u64().unwrap());
            self.starts.push(Start { at: self.now, cluster, id: text(&body["id"]), rollout });
        }
        true
    }
}

#[async_trait]
impl Store for Backend {
    async fn get(&self, address: &Address) -> Result<Option<Row>, PortError> {
        let row = self.state().rows.get(address).cloned();
        Ok(self.read(Vec::from_iter(row)).pop())
    }

    async fn put(&self, row: &Row, expected: Option<&str>) -> Result<bool, PortError> {
        self.write(|state| state.replace(&row.address, expected, Some(row))).await
    }

    async fn delete(&self, address: &Address, expected: &str) -> Result<bool, PortError> {
        self.write(|state| state.replace(address, Some(expected), None)).await
    }

    async fn list(&self, partition: &str) -> Result<Vec<Row>, PortError> {
        let first = Address { partition: partition.into(), name: String::new() };
        let rows = self
            .state()
            .rows
            .range(first..)
            .map(|(_, row)| row)
            .take_while(|row| row.address.partition == partition)
            .cloned()
            .collect();
        Ok(self.read(rows))
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<Address>, PortError> {
        let state = self.state();
        Ok(state
            .rows
            .values()
            .filter(|row| row.sweep_at.is_some_and(|at| at <= now))
            .map(|row| row.address.clone())
            .collect())
    }
}

#[async_trait]
impl Waker for Backend {
    async fn publish(&self, messages: &[Message]) -> Result<(), PortError> {
        if messages.is_empty() {
            return Ok(());
        }
        let send = |state: &mut State| {
            for message in messages {
                match message {
                    Message::Notice(notice) => state.news.push(notice.report.state.clone()),
                    other => state.send(state.now, other),
                }
            }
        };
        self.write(send).await
    }

    async fn arm(&self, key: &Key, step: &Id, at: Timestamp) -> Result<(), PortError> {
        self.write(|state| state.send(at, &Message::Timer { key: key.clone(), step: step.clone() })).await
    }
}

#[async_trait]
impl Secrets for Backend {
    async fn get(&self, reference: &str) -> Result<Vec<u8>, SecretError> {
        panic!("rollouts asked for the secret {reference}")
    }

    async fn put(&self, name: &str, _: &str) -> Result<String, PortError> {
        panic!("rollouts stored the secret {name}")
    }
}

#[async_trait]
impl Alarms for Backend {
    async fn state(&self, _: &str, _: Timestamp) -> AlarmState {
        self.state().alarm.clone().unwrap_or(AlarmState::Quiet)
    }
}
