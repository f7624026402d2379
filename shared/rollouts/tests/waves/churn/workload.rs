//! A workload and its pods, as its controller, the scheduler and the kubelets would show them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use podless_helm::values::Mask;
use podless_release::health::{self, Restarts, Seen, Trouble};
use serde_json::{Value, json};

use super::cluster::Nodes;

/// Kubernetes evicts a pod this long after its node was lost.
const EVICTION_DELAY: i64 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    DaemonSet,
    Deployment,
    StatefulSet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crashes,
    /// Only the oldest pod crashes.
    OneCrashes,
    CannotPull,
    NeverReady,
    Unschedulable,
    /// Its pods restart every two minutes, and are ready whenever anyone looks.
    KilledForMemory,
    /// More pods of the `DaemonSet` crash than its `maxUnavailable` allows.
    AgentsCrash,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::KilledForMemory,
        Self::AgentsCrash,
        Self::Crashes,
        Self::OneCrashes,
        Self::CannotPull,
        Self::NeverReady,
        Self::Unschedulable,
    ];
}

#[derive(Clone, Copy)]
struct Pod {
    uid: u64,
    node: usize,
    created: i64,
    scheduled: i64,
    ready: i64,
    /// When it crashed, which a healthy pod does once at most.
    crashed: Option<i64>,
    /// When its node was lost.
    lost: Option<i64>,
}

/// All that a pod's JSON depends on.
#[derive(Clone, Copy, PartialEq)]
struct Look {
    uid: u64,
    node: Option<usize>,
    is_ready: bool,
    since: i64,
    waiting: Option<&'static str>,
    restarts: i64,
    evicted: Option<i64>,
}

pub struct Workload {
    kind: Kind,
    pub replicas: usize,
    pub fault: Option<(Fault, i64)>,
    pods: Vec<Pod>,
    /// The pods as they were last shown. Making their JSON anew for each look would take most of the test's time.
    looks: Vec<Look>,
    shown: Vec<Value>,
}

impl Pod {
    fn is_evicted(&self, kind: Kind, now: i64) -> bool {
        kind != Kind::DaemonSet && self.lost.is_some_and(|lost| lost + EVICTION_DELAY <= now)
    }
}

impl Workload {
    pub fn new(kind: Kind, replicas: usize) -> Self {
        Self { kind, replicas, fault: None, pods: Vec::new(), looks: Vec::new(), shown: Vec::new() }
    }

    pub fn evict(&mut self, random: &mut fastrand::Rng) {
        self.pods.remove(random.usize(..self.pods.len()));
    }

    pub fn restart_once(&mut self, random: &mut fastrand::Rng, now: i64) {
        let index = random.usize(..self.pods.len());
        let pod = &mut self.pods[index];
        pod.crashed = pod.crashed.or((pod.ready < now && pod.lost.is_none()).then_some(now));
    }

    /// Deletes the pods of nodes that are gone, and makes as many as are wanted.
    pub fn control(&mut self, nodes: &Nodes, random: &mut fastrand::Rng, now: i64) {
        self.pods.retain_mut(|pod| nodes.get(&pod.node).map(|lost| pod.lost = *lost).is_some());
        let (kind, ready_nodes) = (self.kind, || nodes.iter().filter(|(_, lost)| lost.is_none()).map(|it| *it.0));
        // A StatefulSet replaces a pod only once it is gone, and a Deployment as soon as it is evicted.
        let counted = self.pods.iter().filter(|pod| kind == Kind::StatefulSet || !pod.is_evicted(kind, now)).count();
        let homes: Vec<_> = match kind {
            Kind::DaemonSet if self.pods.len() == nodes.len() => return,
            Kind::DaemonSet => {
                let taken: BTreeSet<_> = self.pods.iter().map(|pod| pod.node).collect();
                ready_nodes().filter(|node| !taken.contains(node)).collect()
            }
            _ if counted > self.replicas => return self.pods.truncate(self.pods.len() - 1),
            _ => (counted..self.replicas).filter_map(|_| random.choice(ready_nodes().collect::<Vec<_>>())).collect(),
        };
        for node in homes {
            // One pod in four waits for the autoscaler to add a node.
            let scheduled = now + if kind != Kind::DaemonSet && random.u8(..4) == 0 { random.i64(60..150) } else { 0 };
            let (uid, ready) = (random.u64(..), scheduled + random.i64(5..120));
            self.pods.push(Pod { uid, node, created: now, scheduled, ready, crashed: None, lost: None });
        }
    }

    fn look(&self, index: usize, pod: &Pod, now: i64) -> Look {
        let evicted = pod.lost.filter(|_| pod.is_evicted(self.kind, now)).map(|lost| lost + EVICTION_DELAY);
        let (uid, node) = (pod.uid, Some(pod.node));
        let restarts = pod.crashed.is_some().into();
        let unready = |since, waiting| Look { uid, node, is_ready: false, since, waiting, restarts, evicted };
        let back = pod.crashed.map(|crashed| crashed + 30);
        let healthy = match pod.lost {
            Some(lost) => unready(if pod.ready <= lost { lost } else { pod.created }, None),
            None if now < pod.scheduled => Look { node: None, ..unready(pod.created, None) },
            None if now < pod.ready => unready(pod.scheduled, Some("ContainerCreating")),
            None if back.is_some_and(|back| now < back) => unready(pod.crashed.unwrap(), None),
            None => Look { is_ready: true, ..unready(back.unwrap_or(pod.ready), None) },
        };
        let Some((fault, began)) = self.fault.filter(|_| pod.lost.is_none() && pod.scheduled <= now) else {
            return healthy;
        };
        let since = began.max(pod.created);
        match fault {
            Fault::OneCrashes if index > 0 => healthy,
            Fault::AgentsCrash if index > 2 => healthy,
            Fault::Crashes | Fault::OneCrashes | Fault::AgentsCrash => unready(since, Some("CrashLoopBackOff")),
            Fault::CannotPull => unready(since, Some("ImagePullBackOff")),
            Fault::NeverReady => unready(since, None),
            Fault::Unschedulable => Look { node: None, ..unready(since, None) },
            Fault::KilledForMemory => Look { restarts: (now - since) / 120, ..healthy },
        }
    }

    fn show(&mut self, now: i64) -> &[Value] {
        let looks: Vec<_> = self.pods.iter().enumerate().map(|(index, pod)| self.look(index, pod, now)).collect();
        let before = self.looks.drain(..).zip(self.shown.drain(..));
        let mut before: std::collections::BTreeMap<_, _> = before.map(|it| (it.0.uid, it)).collect();
        let shown =
            |look: &Look| before.remove(&look.uid).filter(|old| old.0 == *look).map_or_else(|| pod(look), |old| old.1);
        (self.shown, self.looks) = (looks.iter().map(shown).collect(), looks);
        &self.shown
    }

    pub fn restarts(&mut self, now: i64) -> Restarts {
        health::restarts_of(self.show(now))
    }

    /// Like the examiner, it reads the pods in a soak, and otherwise only if the status says that something is missing.
    pub fn judge(
        &mut self,
        nodes: &Nodes,
        lost_nodes: &BTreeSet<String>,
        restarts_before: Option<&Restarts>,
        now: i64,
    ) -> (Option<Trouble>, bool) {
        let looks = self.pods.iter().enumerate().map(|(index, pod)| self.look(index, pod, now));
        let (all, ready) = looks
            .filter(|it| it.evicted.is_none())
            .fold((0, 0), |(all, ready), it| (all + 1, ready + usize::from(it.is_ready)));
        // A lost node has a taint, so a DaemonSet no longer counts it.
        let wanted = nodes.len() - lost_nodes.len();
        let status = if self.kind == Kind::DaemonSet {
            json!({"desiredNumberScheduled": wanted, "currentNumberScheduled": wanted, "updatedNumberScheduled": wanted, "numberAvailable": ready, "numberReady": ready})
        } else {
            json!({"replicas": all, "updatedReplicas": all, "readyReplicas": ready, "availableReplicas": ready})
        };
        let live = json!({"apiVersion": "apps/v1", "kind": format!("{:?}", self.kind), "spec": {"replicas": self.replicas}, "status": status});
        let (mask, has_ready_pods) = (Mask::default(), health::updated_and_ready(&live) > 0);
        if restarts_before.is_none() && health::judge(&Seen::only(&live), &mask).is_none() {
            return (None, has_ready_pods);
        }
        let seen = Seen { pods: Some(self.show(now)), lost_nodes, restarts_before, ..Seen::only(&live) };
        (health::judge(&seen, &mask), has_ready_pods)
    }
}

fn pod(look: &Look) -> Value {
    let since = Timestamp::from_second(look.since).unwrap();
    let state = look.waiting.map_or(json!({"running": {}}), |reason| json!({"waiting": {"reason": reason}}));
    let status = match look.node {
        None => {
            json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]})
        }
        Some(_) => json!({
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": if look.is_ready { "True" } else { "False" }, "lastTransitionTime": since}],
            "containerStatuses": [{"name": "app", "state": state, "restartCount": look.restarts}],
        }),
    };
    let metadata = json!({"name": "pod", "uid": look.uid, "creationTimestamp": since, "deletionTimestamp": look.evicted.map(|at| Timestamp::from_second(at).unwrap())});
    json!({"metadata": metadata, "spec": {"nodeName": look.node.map(|node| node.to_string())}, "status": status})
}
