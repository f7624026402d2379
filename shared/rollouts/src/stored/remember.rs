//! How a cluster's row keeps its past up to date.

use std::borrow::Cow;

use podless_sets::Lineup;

use super::{ClusterState, Good, KEPT, Member, Past, past::short};

/// A cluster that is away takes the first order at most, so further ones need not be kept for ever.
const MAX_UNANSWERED: usize = 4;

impl Member {
    /// The add-ons that it has said it has, left over or not.
    pub fn lineup(&self) -> Lineup {
        let cluster = self.held.cluster.clone().unwrap_or_else(|| self.cluster.clone());
        Lineup { addons: self.held.addons.clone(), cluster, profiles: self.held.profiles.clone() }
    }

    /// For a row of format 1 that has none, it is worked out from the last rollout that came to the cluster.
    pub fn past(&self) -> Cow<'_, Past> {
        if let Some(past) = &self.past {
            return Cow::Borrowed(past);
        }
        let (is_done, is_silent) = (self.state == ClusterState::Done, self.held.specs.is_empty());
        let was_sent = is_silent && !self.content.is_empty() && self.state != ClusterState::Pending;
        Cow::Owned(Past {
            touched: self.rollout,
            skipped: if self.state == ClusterState::Skipped { self.rollout } else { 0 },
            good: is_done.then(|| self.as_good()),
            before: None,
            is_interrupted: false,
            failed: Vec::new(),
            ran: Vec::from_iter(is_done.then(|| short(&self.held.specs))),
            unanswered: Vec::from_iter(was_sent.then(|| self.order())),
            unknown_until: self.rollout,
        })
    }

    /// Every change to a row begins with this, since the change could lose what the past is worked out from.
    pub fn past_mut(&mut self) -> &mut Past {
        let past = self.past().into_owned();
        self.held.cluster = Some(self.lineup().cluster).filter(|_| !self.held.addons.is_empty());
        self.past.insert(past)
    }

    fn as_good(&self) -> Good {
        Good { rollout: self.rollout, lineup: self.lineup(), left_over: self.held.left_over.clone(), proven: None }
    }

    /// Notes that its order is about to be sent. An undo of this rollout would take back all that came after `settled`.
    pub fn note_update(&mut self, settled: Option<u64>) {
        let (order, rollout) = (self.order(), self.rollout);
        let past = self.past_mut();
        past.before = past.as_of(settled).cloned();
        past.touched = past.touched.max(rollout);
        if !past.unanswered.contains(&order) {
            past.unanswered.truncate(MAX_UNANSWERED - 1);
            past.unanswered.push(order);
        }
        // Until it answers, nobody knows whether it has taken the update.
        self.held.specs.clear();
    }

    /// Notes that another set has adopted these add-ons, which were left over. No undo asks for them again.
    pub fn note_adopted(&mut self, names: &[String]) {
        let without = |lineup: &Lineup| {
            Lineup::new(&lineup.cluster, lineup.all().filter(|it| !names.iter().any(|name| name == it.name)))
        };
        self.held.addons = without(&self.lineup()).addons;
        self.held.left_over.retain(|name| !names.contains(name));
        let past = self.past_mut();
        for good in past.good.iter_mut().chain(&mut past.before) {
            (good.lineup, good.proven) = (without(&good.lineup), good.proven.as_ref().map(without));
        }
    }

    /// Notes which add-ons have failed, now that the cluster's update has ended.
    pub fn note_failed(&mut self) {
        let (left_over, not_applied) = (self.held.left_over.clone(), self.held.not_applied.clone());
        let failed = &mut self.past_mut().failed;
        failed.retain(|name| left_over.contains(name));
        failed.extend(not_applied);
    }

    /// Notes that what it has is in good order. After a hot fix, that is known only of the hot fix's add-ons.
    pub fn note_done(&mut self) {
        self.note_failed();
        let (now, specs, only) = (self.as_good(), short(&self.held.specs), self.terms.only.clone());
        let (held, not_installed, past) = (self.held.addons.clone(), self.held.not_installed.clone(), self.past_mut());
        let earlier = past.good.as_ref().or(past.before.as_ref()).map(Good::proven).cloned().unwrap_or_default();
        past.good = match only {
            None => Some(now),
            Some(only) => past.before.as_ref().map(|before| {
                let left_over = before.left_over.iter().filter(|name| !only.contains(*name));
                let left_over =
                    left_over.chain(now.left_over.iter().filter(|name| only.contains(*name))).cloned().collect();
                Good { lineup: before.lineup.with(&now.lineup, |name| only.contains(name)), left_over, ..now }
            }),
        };
        if let Some(Good { lineup, left_over, proven, .. }) = &mut past.good {
            let has_failed =
                |name: &&String| not_installed.contains(name) || past.failed.contains(name) && earlier.has(name);
            let failed: Vec<_> = left_over.iter().filter(has_failed).map(String::as_str).collect();
            let ran =
                lineup.all().filter_map(|it| if failed.contains(&it.name) { earlier.get(it.name) } else { Some(it) });
            *proven = Some(Lineup::new(&lineup.cluster, ran)).filter(|proven| proven != lineup);
        }
        past.is_interrupted = past.good.as_ref().is_some_and(|good| good.lineup.addons != held);
        past.ran.retain(|earlier| *earlier != specs);
        past.ran.push(specs);
        past.ran.drain(..past.ran.len().saturating_sub(usize::try_from(KEPT).unwrap_or_default()));
    }
}
