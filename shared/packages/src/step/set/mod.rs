//! One step for one set on one cluster: take its assignment, keep its Packages as they are pinned, and answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use podless_core::{
    Cluster, ClusterError, Condition, Failure, Key, Message, Next, ObjectRef, Obstacle, Owner, Step,
    store::{Letter, Table},
};
use podless_sets::{
    Assignment, Evidence, Given, Held, Lineup, PACKAGES, Receipt, Task, Verdict,
    notification::Troubles,
    package::{Package, PackageSpec, SET_LABEL, namespace_for},
    set_key,
};
use serde::{Deserialize, Serialize};

use crate::{
    error::Error,
    observe::have_applied,
    pin::{Hold, Pin},
    status::list_all,
};

mod accept;
mod coverage;
mod health;
mod hindrance;
mod judge;
mod owner;
mod prepare;
mod remove;
mod stamp;
mod troubles;
mod write;

use hindrance::Hindrance;
pub(super) use judge::MAY_PASS;
use judge::{Standing, judge};
pub(super) use owner::check_owner;
pub use stamp::Stamped;
use write::Blocked;

/// For what no watch sees: a workload's health, a retry that changes no status, and a CRD that is not served yet.
const SOON: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_mins(1);

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memo {
    /// The id of the last update that was taken or refused.
    accepted: String,
    refusal: Option<String>,
    /// The cluster's UID when the last update was accepted.
    uid: Option<String>,
    /// The digest of the specs that were last taken.
    specs: String,
    /// The stalled Packages that were woken for it, and have not had their step yet.
    retried: Vec<String>,
    /// The Packages that were unhealthy at the last look. A rollout may have gone on without this cluster.
    #[serde(default)]
    unhealthy: Vec<String>,
    #[serde(default)]
    coverage: coverage::Coverage,
    /// During a soak, by add-on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    baselines: BTreeMap<String, health::Baseline>,
    /// The assignment that waits for something to settle, and since when it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unsettled: Option<(String, Timestamp)>,
    /// The latest progress that the set's key has been told of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    said_progress: Option<Timestamp>,
    /// Whether the last answer said that an add-on waits for its first step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    said_queued: bool,
    /// For each add-on, what it has kept in place of changing or deleting it, in the rollout `kept_in`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    kept: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kept_in: Option<u64>,
    /// The add-ons of the last update, if that was a hot fix. No other add-on counts for its verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    only: Option<BTreeSet<String>>,
    /// Whether the set's key has been told that the cluster is ahead of the table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    said_ahead: bool,
    /// The add-ons that the last answer named as adopted, and as left over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    adopted: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left_over: Vec<String>,
    /// What the set's notifier has been told.
    #[serde(default, skip_serializing_if = "troubles::Told::is_empty")]
    told: troubles::Told,
    /// The last answer: the assignment's id, the verdict and the detail.
    said: Option<(String, Verdict, String)>,
}

struct Run<'a> {
    step: &'a Step,
    table: &'a Table,
    cluster: &'a Cluster,
    set: &'a str,
    namespace: String,
    assignment: Assignment,
    memo: Memo,
    /// This set's pins. Like the Packages and the specs, they are kept by name.
    pins: BTreeMap<String, Pin>,
    packages: BTreeMap<String, Package>,
    /// The specs that have been rendered in this step.
    specs: BTreeMap<String, PackageSpec>,
    stamps: stamp::Stamps,
}

/// How the set stands on the cluster.
struct Finding {
    verdict: Verdict,
    detail: String,
    obstacles: Vec<Obstacle>,
    evidence: Evidence,
    next: Next,
}

pub async fn run(step: &Step) -> Result<Next, Failure> {
    let (table, set) = (&step.ports().table, step.key.object.name.as_str());
    let (own, others): (Vec<_>, Vec<_>) =
        Pin::all(table, &step.key.cluster).await?.into_iter().partition(|pin| pin.set == set);
    let Some(assignment) = table.letter::<Assignment>(&set_key(set), &step.key).await? else {
        // The set was forgotten.
        for pin in own.into_iter().filter(|pin| pin.hold != Hold::Released) {
            table.put(&Pin { hold: Hold::Released, ..pin }).await?;
        }
        for letter in table.letters::<Vec<Obstacle>>(PACKAGES, &step.key).await? {
            table.discard(&letter).await?;
        }
        Troubles::default().send(step).await?;
        return Ok(Next::Gone);
    };
    let mut run = Run {
        step,
        table,
        cluster: step.cluster().await?,
        set,
        namespace: namespace_for(&step.key.cluster),
        assignment,
        memo: step.memo()?.unwrap_or_default(),
        pins: own.into_iter().map(|pin| (pin.name.clone(), pin)).collect(),
        packages: BTreeMap::new(),
        specs: BTreeMap::new(),
        stamps: stamp::Stamps::default(),
    };
    let found = run.converge(others).await;
    step.set_memo(&run.memo)?;
    let remedy = found.as_ref().err().map_or("", crate::status::remedy_for);
    let (finding, result) = match found {
        Ok(finding) => {
            let next = finding.next;
            (finding, Ok(next))
        }
        Err(Error::Cluster(error)) if error.is_unreachable() || error.is_conflict() => return Err(error.into()),
        Err(error) => {
            let is_refused =
                matches!(&error, Error::Set(_) | Error::Cluster(ClusterError::Api { code: 403 | 422, .. }));
            let finding = Finding::new(if is_refused { Verdict::Failed } else { Verdict::Updating }, error.detail());
            // A longer backoff would hold up the next assignment too.
            (finding, Err(Failure::new(error.detail()).retry_every(if run.is_open() { SOON * 10 } else { LATER })))
        }
    };
    run.answer(finding).await?;
    step.advise(remedy);
    // After an error, the Packages may not have been read.
    if result.is_ok() {
        run.tell_troubles().await?;
    }
    result
}

impl Finding {
    fn new(verdict: Verdict, detail: String) -> Self {
        Self { verdict, detail, obstacles: Vec::new(), evidence: Evidence::default(), next: Next::Settled }
    }
}

impl Run<'_> {
    async fn converge(&mut self, others: Vec<Pin>) -> Result<Finding, Error> {
        // Before the Packages are read, so that a status which is read is no older than the retry.
        for name in std::mem::take(&mut self.memo.retried) {
            let is_waiting =
                self.table.record(&self.key(&name)).await?.is_some_and(|it| it.has_open_request() && !it.paused);
            self.memo.retried.extend(is_waiting.then_some(name));
        }
        let listed = match self.cluster.list_owned::<Package>(&self.namespace, Owner::new(SET_LABEL, self.set)).await {
            Err(ClusterError::NotServed(_)) => Vec::new(),
            listed => listed?,
        };
        self.packages = listed.into_iter().map(|package| (package.name_any(), package)).collect();
        let uid = self.cluster.uid().await?;
        self.read_stamps().await?;
        if self.stamps.standing == stamp::Standing::Ahead {
            return Ok(Finding::new(Verdict::Failed, stamp::AHEAD.into()));
        }
        let order = if let Task::Update(order) = &self.assignment.task { Some(order.clone()) } else { None };
        if let Some(order) = order.as_ref().filter(|_| self.assignment.id != self.memo.accepted) {
            self.accept(order, others, uid).await?;
            self.memo.baselines.clear();
            self.note_health_before().await?;
        } else if self.pins.values().any(|pin| pin.hold != Hold::Released && pin.uid != uid) {
            return Ok(Finding::new(
                Verdict::Failed,
                "the cluster was rebuilt, and waits for its turn as a latecomer".into(),
            ));
        }
        self.pins.retain(|_, pin| pin.hold != Hold::Released);
        if self.stamps.standing == stamp::Standing::CatchingUp {
            self.stamp().await?;
        }
        self.retire_renamed().await?;
        let blocked = self.write_packages().await?;
        let dropping = self.wake_dropping().await?;
        let mut finding = self.sum_up(&blocked, Hold::Wanted);
        if let Some(refusal) = &self.memo.refusal {
            return Ok(Finding { verdict: Verdict::Failed, detail: refusal.clone(), ..finding });
        }
        if finding.verdict == Verdict::Done && self.is_open() {
            finding = self.check_health().await?;
        } else if finding.verdict == Verdict::Done && matches!(self.memo.said, Some((_, Verdict::Failed, _))) {
            finding = self.still_failing().await?.unwrap_or(finding);
        } else if finding.verdict == Verdict::Updating && self.is_open() {
            finding.evidence.progressed_at = self.progressed_at().await?;
        }
        if let Some(name) = dropping.first().filter(|_| finding.verdict == Verdict::Done) {
            let detail = format!("{name}: deleting the objects that it has dropped");
            finding = Finding { next: Next::After(SOON * 5), ..Finding::new(Verdict::Updating, detail) };
        }
        // What is left over goes last, so that an update which fails has removed nothing.
        if finding.verdict == Verdict::Done && self.pins.values().any(|pin| pin.hold != Hold::Wanted) {
            let blocked = self.remove(order.as_ref().filter(|_| self.is_open())).await?;
            let removal = self.sum_up(&blocked, Hold::Removing);
            let evidence = Evidence { is_queued: removal.evidence.is_queued, ..finding.evidence };
            finding = Finding { next: finding.next, evidence, ..removal };
            finding.next = if blocked.is_empty() { finding.next } else { Next::After(SOON) };
        }
        Ok(finding)
    }

    /// The add-ons that have gone bad. Unless a rollout covers them, they are only named.
    fn degraded(&self) -> Vec<&str> {
        let is_degraded = |pin: &&Pin| pin.keeps() && self.packages.get(&pin.name).is_some_and(Package::is_degraded);
        self.pins.values().filter(is_degraded).map(|pin| pin.name.as_str()).collect()
    }

    /// Once all add-ons have applied, wakes those that have dropped objects, and returns their names.
    async fn wake_dropping(&self) -> Result<Vec<String>, Error> {
        let has_dropped = |pin: &&Pin| pin.keeps() && self.packages.get(&pin.name).is_some_and(Package::has_dropped);
        let mut dropping: Vec<_> = self.pins.values().filter(has_dropped).map(|pin| pin.name.clone()).collect();
        if dropping.is_empty() || !have_applied(self.pins.values(), &self.packages) {
            return Ok(Vec::new());
        }
        let pokes: Vec<_> = dropping.iter().map(|name| Message::Poke { key: self.key(name) }).collect();
        self.step.ports().waker.publish(&pokes).await.map_err(podless_core::Error::from)?;
        dropping.retain(|name| self.counts(name));
        Ok(dropping)
    }

    /// Whether the verdict is about this add-on.
    fn counts(&self, addon: &str) -> bool {
        self.memo.only.as_ref().is_none_or(|only| only.contains(addon))
    }

    /// Sums up the Packages whose pins have this hold. `blocked` says why some could not be written.
    fn sum_up(&self, blocked: &Blocked, hold: Hold) -> Finding {
        let pins = self
            .pins
            .values()
            .filter(|pin| pin.hold == hold || blocked.contains_key(&pin.name) && hold == Hold::Removing)
            .filter(|pin| self.counts(&pin.name));
        let standings = pins.map(|pin| match blocked.get(&pin.name) {
            Some(why) => (pin, Standing::Waiting(why.to_string())),
            None => (pin, judge(pin, self.packages.get(&pin.name), self.memo.retried.contains(&pin.name))),
        });
        let mut standings: Vec<_> = standings.collect();
        standings.sort_by(|one, other| other.1.cmp_urgency(&one.1));
        let ready = standings.iter().filter(|(_, standing)| *standing == Standing::Ready).count();
        let mut finding = match standings.first() {
            Some((pin, Standing::Failed(why))) => Finding::new(Verdict::Failed, format!("{}: {why}", pin.name)),
            Some((pin, Standing::Waiting(why) | Standing::Queued(why) | Standing::Behind(why))) => {
                let count = if hold == Hold::Wanted {
                    format!("{ready} of {} ready", standings.len())
                } else {
                    "pruning".into()
                };
                let is_queued = standings.iter().any(|(_, standing)| matches!(standing, Standing::Queued(_)));
                let evidence = Evidence { is_queued, ready, ..Evidence::default() };
                Finding { evidence, ..Finding::new(Verdict::Updating, format!("{count}; {}: {why}", pin.name)) }
            }
            _ => Finding::new(Verdict::Done, String::new()),
        };
        let unready = standings.iter().filter(|(_, standing)| *standing != Standing::Ready);
        let obstacle = |name: &String| Obstacle {
            object: self.key(name).object,
            problem: blocked.get(name).map(Hindrance::to_string).unwrap_or_default(),
        };
        finding.obstacles = unready.map(|(pin, _)| obstacle(&pin.name)).collect();
        if !blocked.is_empty() || !self.memo.retried.is_empty() {
            let is_paused = self.memo.retried.is_empty() && blocked.values().all(Hindrance::is_pause);
            finding.next = Next::After(match (is_paused, self.is_open()) {
                (true, _) => LATER,
                (false, true) if blocked.values().any(|it| *it == Hindrance::CrdNotServed) => SOON / 5,
                (false, true) => SOON,
                (false, false) => SOON * 10,
            });
        }
        finding
    }

    /// Whether the set's key still waits for a verdict.
    fn is_open(&self) -> bool {
        let is_final = |(id, verdict, _): &(String, Verdict, String)| *id == self.assignment.id && verdict.is_final();
        self.assignment.task != Task::Keep && !self.memo.said.as_ref().is_some_and(is_final)
    }

    async fn answer(&mut self, mut finding: Finding) -> Result<(), podless_core::Error> {
        let degraded = self.degraded().join(", ");
        if finding.verdict == Verdict::Done && !degraded.is_empty() {
            finding.detail = format!("degraded: {degraded}");
        }
        let said = Some((self.assignment.id.clone(), finding.verdict, finding.detail.clone()));
        let is_ahead = self.stamps.standing == stamp::Standing::Ahead;
        let has_lost = self.memo.left_over.iter().any(|name| !self.pins.contains_key(name));
        let has_progressed = finding.evidence.progressed_at > self.memo.said_progress;
        let is_news = said != self.memo.said || finding.evidence.is_queued != self.memo.said_queued;
        let is_due = self.is_open() && (is_news || has_progressed);
        if is_due || has_lost || is_ahead && !self.memo.said_ahead {
            let letters = if finding.verdict.is_final() { self.read_kept().await? } else { Vec::new() };
            let held = Held { adopted: self.adopted().await, ..self.held() };
            let (adopted, left_over) = (held.adopted.clone(), held.left_over.clone());
            let (answers, verdict, detail) = (self.assignment.id.clone(), finding.verdict, finding.detail.clone());
            let evidence = finding.evidence.clone();
            self.step.send(set_key(self.set), Receipt { answers, verdict, detail, held, evidence }).await?;
            self.memo.said_progress = self.memo.said_progress.max(finding.evidence.progressed_at);
            self.memo.said_queued = finding.evidence.is_queued;
            (self.memo.said_ahead, self.memo.left_over) = (is_ahead, left_over);
            self.memo.said = if is_due || is_ahead { said } else { self.memo.said.take() };
            self.memo.adopted = adopted.unwrap_or(std::mem::take(&mut self.memo.adopted));
            self.step.set_memo(&self.memo)?;
            for letter in letters {
                self.table.discard(&letter).await?;
            }
        }
        // The rollout stays halted though the cluster has recovered, and `podless why` should still say what for.
        if let (Verdict::Done, Some((_, Verdict::Failed, detail))) = (finding.verdict, &self.memo.said) {
            let now = if degraded.is_empty() { "it is ready now" } else { &finding.detail };
            finding.detail = format!("{now}, and had failed: {detail}");
        }
        let (condition, state) = match finding.verdict {
            Verdict::Done => (Condition::Ready, "done"),
            Verdict::Updating => (Condition::Working, "updating"),
            Verdict::Unknown => (Condition::Working, "held"),
            Verdict::Failed => (Condition::Stalled, "failed"),
        };
        self.step.report_as(condition, state, &finding.detail);
        finding.obstacles.into_iter().for_each(|it| self.step.waits_for(it.object, &it.problem));
        Ok(())
    }

    fn held(&self) -> Held {
        let pins = || self.pins.values().filter(|pin| pin.hold != Hold::Released);
        let cluster = pins().max_by_key(|pin| (pin.hold == Hold::Wanted, pin.since)).map(|pin| pin.cluster.clone());
        let given = pins().map(|pin| Given { name: &pin.name, digest: &pin.addon, cluster: &pin.cluster });
        let Lineup { addons, profiles, .. } = Lineup::new(&cluster.clone().unwrap_or_default(), given);
        let named = |is: &dyn Fn(&Pin) -> bool| pins().filter(|pin| is(pin)).map(|pin| pin.name.clone()).collect();
        Held {
            uid: self.memo.uid.clone(),
            specs: self.memo.specs.clone(),
            addons,
            left_over: named(&|pin| pin.hold != Hold::Wanted),
            cluster,
            profiles,
            not_installed: named(&|pin| !self.packages.get(&pin.name).is_some_and(Package::has_installed)),
            not_applied: named(&|pin| !have_applied([pin], &self.packages)),
            ahead: self.stamps.on_cluster.filter(|_| self.stamps.standing == stamp::Standing::Ahead),
            adopted: None,
            kept: self.memo.kept.clone(),
        }
    }

    /// Notes in the memo what the Packages say that they have kept, and returns their letters.
    async fn read_kept(&mut self) -> Result<Vec<Letter<Vec<Obstacle>>>, podless_core::Error> {
        let (rollout, memo) = (self.assignment.rollout, &mut self.memo);
        if memo.kept_in != Some(rollout) {
            memo.kept.clear();
        }
        let letters = self.table.letters::<Vec<Obstacle>>(PACKAGES, &self.step.key).await?;
        memo.kept.extend(letters.iter().map(|letter| (letter.from.object.name.clone(), list_all(&letter.body))));
        memo.kept_in = (!memo.kept.is_empty()).then_some(rollout);
        Ok(letters)
    }

    fn key(&self, package: &str) -> Key {
        Key { object: ObjectRef::new("Package", &self.namespace, package), ..self.step.key.clone() }
    }
}
