//! A cluster's nodes, and the ordinary things that happen to them and to its pods. Times are seconds of Unix time.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use podless_release::health::{Restarts, Trouble};

use super::workload::{Fault, Kind, Workload};

const TICK: i64 = 10;
/// A node lives for two hours on average, which is far less than even a spot instance does.
const TICKS_PER_NODE: usize = 720;

/// Each node's number, with the time at which it was lost, if it was.
pub type Nodes = BTreeMap<usize, Option<i64>>;

pub struct Cluster {
    random: fastrand::Rng,
    now: i64,
    nodes: Nodes,
    size: usize,
    /// When nodes will become ready, and when lost ones will be removed.
    joining: Vec<i64>,
    leaving: Vec<(i64, usize)>,
    numbered: usize,
    workloads: [Workload; 4],
}

impl Cluster {
    pub fn new(size: usize, random: fastrand::Rng, now: Timestamp) -> Self {
        let kinds = [(Kind::DaemonSet, 0), (Kind::Deployment, 1), (Kind::Deployment, 4), (Kind::StatefulSet, 3)];
        let mut cluster = Self {
            random,
            now: now.as_second() - 3_600,
            nodes: (0..size).map(|number| (number, None)).collect(),
            size,
            joining: Vec::new(),
            leaving: Vec::new(),
            numbered: size,
            workloads: kinds.map(|(kind, replicas)| Workload::new(kind, replicas)),
        };
        cluster.control();
        cluster.now = now.as_second();
        cluster
    }

    pub fn put_in(&mut self, fault: Fault, now: Timestamp) {
        let workload = match fault {
            Fault::AgentsCrash => 0,
            // A pod that is replaced takes its count of restarts with it, so this needs several pods.
            Fault::KilledForMemory => self.random.usize(2..4),
            _ => self.random.usize(1..4),
        };
        self.workloads[workload].fault = Some((fault, now.as_second()));
    }

    /// The index of each workload that is not healthy, its trouble, and whether it has ready pods.
    pub fn troubles(&mut self, now: Timestamp, baseline: Option<&Restarts>) -> Vec<(usize, Trouble, bool)> {
        while self.now + TICK <= now.as_second() {
            self.now += TICK;
            self.churn();
            self.control();
        }
        let lost: BTreeSet<_> =
            self.nodes.iter().filter(|(_, lost)| lost.is_some()).map(|it| it.0.to_string()).collect();
        let judged = self.workloads.iter_mut().map(|workload| workload.judge(&self.nodes, &lost, baseline, self.now));
        judged.enumerate().filter_map(|(index, (trouble, has_ready))| Some((index, trouble?, has_ready))).collect()
    }

    pub fn restarts(&mut self) -> Restarts {
        self.workloads.iter_mut().flat_map(|workload| workload.restarts(self.now)).collect()
    }

    fn churn(&mut self) {
        let (random, now) = (&mut self.random, self.now);
        if random.usize(..TICKS_PER_NODE) < self.size {
            let ready: Vec<_> = self.nodes.iter().filter(|(_, lost)| lost.is_none()).map(|it| *it.0).collect();
            let node = ready[random.usize(..ready.len())];
            match random.u8(..3) {
                _ if ready.len() < 3 => {}
                // It dies, and the cloud takes up to nine minutes to notice.
                0 => {
                    self.nodes.insert(node, Some(now));
                    self.leaving.push((now + random.i64(60..540), node));
                }
                _ => drop(self.nodes.remove(&node)),
            }
            self.joining.extend((self.nodes.len() <= self.size * 11 / 10 + 2).then(|| now + random.i64(60..150)));
        }
        // The autoscaler adds up to a twentieth of the nodes at once.
        if random.usize(..180) == 0 {
            self.joining.extend((0..=random.usize(..=self.size / 20)).map(|_| now + random.i64(60..90)));
        }
        for _ in self.joining.extract_if(.., |at| *at <= now) {
            self.nodes.insert(self.numbered, None);
            self.numbered += 1;
        }
        for (_, node) in self.leaving.extract_if(.., |(at, _)| *at <= now) {
            self.nodes.remove(&node);
        }
        match random.usize(..120) {
            0..4 => self.workloads[2].replicas = random.usize(2..10),
            4..6 => self.workloads[random.usize(..4)].evict(random),
            6 => self.workloads[random.usize(..4)].restart_once(random, now),
            _ => {}
        }
    }

    fn control(&mut self) {
        for workload in &mut self.workloads {
            workload.control(&self.nodes, &mut self.random, self.now);
        }
    }
}
