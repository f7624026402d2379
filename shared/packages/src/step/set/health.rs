//! A Package's `Ready` may be old, so before the set answers, it looks at the add-ons that the rollout covers.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use podless_core::{Next, util::delay};
use podless_release::health::{Grade, Reading, Restarts, Trouble};
use podless_sets::{
    Evidence, Soak, Task, Verdict,
    package::{Package, Reason},
};
use serde::{Deserialize, Serialize};

use super::{Finding, Run, SOON};
use crate::{
    error::Error,
    observe::{
        Memo as PackageMemo,
        soak::{Sample, Symptom, sample},
        timeout_of,
        watched::DriftFound,
    },
    status::list,
};

/// The memo must stay small. With more containers than this that have ever restarted, an add-on's restarts are not counted.
const MAX_RESTARTED: usize = 3_000;

/// How an add-on was when the soak began.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    revision: u64,
    restarts: Option<Restarts>,
}

/// What the answer is for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Occasion {
    Update,
    MidSoak,
    /// The end of a soak, or the look at an earlier wave before a later one begins.
    Proof,
}

/// What the symptoms of one add-on amount to. `first_seen` is when this assignment first met any.
fn weigh(
    occasion: Occasion,
    symptoms: &[Symptom],
    timeout: Duration,
    first_seen: Timestamp,
    now: Timestamp,
) -> Verdict {
    let is_time_up = delay::until(first_seen, now) >= timeout;
    match occasion {
        _ if symptoms.is_empty() => Verdict::Done,
        // An add-on often crashes for a while after something that it needs has been replaced.
        Occasion::Update if !is_time_up => Verdict::Updating,
        _ if symptoms.iter().any(|it| it.trouble.has_failed(timeout, first_seen, now)) => Verdict::Failed,
        Occasion::MidSoak => Verdict::Done,
        // A large cluster may never be still, and pods that keep becoming ready are no fault.
        _ if is_time_up && symptoms.iter().all(|it| it.has_ready_pods) => Verdict::Done,
        _ => Verdict::Updating,
    }
}

impl Run<'_> {
    /// For a set whose Packages all say that they are ready, or have been.
    pub(super) async fn check_health(&mut self) -> Result<Finding, Error> {
        if matches!(self.assignment.task, Task::Update(_))
            && let Some(name) = self.wake_supplied().await?
        {
            let detail = format!("{name}: taking its new values");
            return Ok(Finding { next: Next::After(SOON), ..Finding::new(Verdict::Updating, detail) });
        }
        let (now, changed, id) = (self.step.now(), self.changed(), self.assignment.id.clone());
        let first_seen = self.memo.unsettled.take().filter(|(of, _)| *of == id).map_or(now, |(_, since)| since);
        let mut worst = Finding::new(Verdict::Done, String::new());
        let (mut evidence, mut baselines, mut unhealthy) = (Evidence::default(), BTreeMap::new(), Vec::new());
        for (name, package) in self.covered().into_iter().filter_map(|name| self.packages.get_key_value(&name)) {
            let is_changed = changed.contains(name);
            let Some(sample) = self.sample(package).await? else { continue };
            let found = if let Some(why) = self.why_unknown(package, &sample).await?.filter(|_| is_changed) {
                Finding::new(Verdict::Unknown, format!("{name} {why}"))
            } else {
                let obstacles: Vec<_> = sample.symptoms.iter().map(|it| it.obstacle.clone()).collect();
                let verdict = weigh(self.occasion(), &sample.symptoms, timeout_of(package), first_seen, now);
                unhealthy.extend((verdict != Verdict::Done).then(|| name.clone()));
                let detail = format!("{name} is not healthy: {}", list(&obstacles));
                Finding { obstacles, ..Finding::new(verdict, detail) }
            };
            worst = if urgency(found.verdict) > urgency(worst.verdict) { found } else { worst };
            if self.assignment.soak.is_some() {
                baselines.extend(self.note_soak(name, is_changed, sample, &mut evidence));
            }
        }
        let (only, memo) = (self.memo.only.clone(), &mut self.memo);
        memo.unhealthy
            .retain(|name| only.as_ref().is_some_and(|only| !only.contains(name)) && !unhealthy.contains(name));
        memo.unhealthy.extend(unhealthy);
        memo.unsettled = (worst.verdict == Verdict::Updating).then_some((id, first_seen));
        if worst.verdict != Verdict::Done {
            return Ok(Finding { next: Next::After(SOON * 5), ..worst });
        }
        self.keep_baselines(baselines);
        Ok(Finding { evidence, ..worst })
    }

    /// When an add-on that is awaited last made progress.
    pub(super) async fn progressed_at(&self) -> Result<Option<Timestamp>, Error> {
        let is_awaited = |package: &&Package| {
            package.status.iter().flat_map(|status| &status.conditions).any(|it| Reason::WorkloadsNotReady.is_in(it))
        };
        let mut latest = None;
        for package in self.packages.values().filter(is_awaited) {
            latest = latest.max(self.memo_of(package).await?.progressed_at);
        }
        Ok(latest)
    }

    fn occasion(&self) -> Occasion {
        match (&self.assignment.task, self.assignment.soak) {
            (Task::Update(_), _) => Occasion::Update,
            (_, Some(Soak::Runs)) => Occasion::MidSoak,
            _ => Occasion::Proof,
        }
    }

    /// `None` if there is nothing to look at.
    async fn sample(&self, package: &Package) -> Result<Option<Sample>, Error> {
        let is_plain_update = self.occasion() == Occasion::Update && self.assignment.soak.is_none();
        if is_plain_update && !package.spec.wait && !package.is_degraded() {
            return Ok(None);
        }
        let before = self.memo.baselines.get(&package.name_any()).and_then(|baseline| baseline.restarts.as_ref());
        let reading = if self.assignment.soak.is_some() { Reading::Soaking(before) } else { Reading::Watching };
        let mut sample = sample(self.cluster, package, reading).await?;
        if package.is_degraded()
            && self.memo_of(package).await?.watched.is_some_and(|it| it.drift == DriftFound::Deletion)
        {
            let says = package.status.as_ref().map(|status| status.detail.clone()).unwrap_or_default();
            sample.symptoms.push(Symptom::of_release(&sample.history, Trouble::new(Grade::Failing, says)));
        }
        Ok(Some(sample))
    }

    /// Why a check cannot tell whether the rollout's change of this add-on is good.
    async fn why_unknown(&self, package: &Package, sample: &Sample) -> Result<Option<&'static str>, Error> {
        Ok(if self.occasion() == Occasion::Update {
            None
        } else if self.is_paused(&package.name_any()).await? {
            Some("is paused")
        } else {
            let is_replaced = sample.history.newest().is_none_or(podless_helm::records::Revision::is_by_hand);
            is_replaced.then_some("no longer has the rollout's revision")
        })
    }

    /// Adds to the evidence, and returns a new baseline if the add-on's soak begins with this sample.
    fn note_soak(
        &self,
        name: &str,
        is_changed: bool,
        sample: Sample,
        evidence: &mut Evidence,
    ) -> Option<(String, Baseline)> {
        let (revisions, baseline) = (&sample.history.revisions, self.memo.baselines.get(name));
        let revision = revisions.last()?.number();
        let was_interrupted = baseline.is_some_and(|Baseline { revision: first, .. }| {
            revision < *first || revisions.iter().any(|it| it.number() > *first && it.is_by_hand())
        });
        if is_changed {
            evidence.was_interrupted |= was_interrupted;
            match sample.idle {
                Some(workload) => drop(evidence.idle.insert(name.into(), list(&[workload]))),
                None => drop(evidence.ran.insert(name.into())),
            }
        }
        (baseline.is_none() || was_interrupted)
            .then(|| (name.into(), Baseline { revision, restarts: Some(sample.restarts) }))
    }

    fn keep_baselines(&mut self, new: BTreeMap<String, Baseline>) {
        let (all, mut room) = (&mut self.memo.baselines, MAX_RESTARTED);
        all.extend(new);
        all.retain(|_, _| self.assignment.soak != Some(Soak::Ends));
        for Baseline { restarts, .. } in all.values_mut() {
            restarts.take_if(|restarts| restarts.len() > room);
            room -= restarts.as_ref().map_or(0, BTreeMap::len);
        }
    }

    async fn memo_of(&self, package: &Package) -> Result<PackageMemo, Error> {
        let record = self.table.record(&self.key(&package.name_any())).await?;
        Ok(PackageMemo::of(record.and_then(|record| serde_json::from_value(record.memo).ok()), package))
    }
}

fn urgency(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Done => 0,
        Verdict::Updating => 1,
        Verdict::Unknown => 2,
        Verdict::Failed => 3,
    }
}

#[cfg(test)]
mod tests {
    use super::{Occasion::*, *};

    #[test]
    fn each_symptom_has_one_verdict_on_each_occasion() {
        use Verdict::{Done, Failed, Updating};
        let at = |minute: i64| Timestamp::from_second(60 * minute).unwrap();
        let settling = |began, progressed| Grade::Settling { began: Some(at(began)), progressed: Some(at(progressed)) };
        // It is minute 100, and the timeout is five minutes.
        for (grade, has_ready_pods, first_seen, expected) in [
            (Grade::Failing, true, 100, [Updating, Failed, Failed]),
            (Grade::Failing, true, 95, [Failed, Failed, Failed]),
            (settling(99, 0), true, 100, [Updating, Done, Updating]),
            (settling(95, 0), true, 100, [Updating, Failed, Failed]),
            (settling(50, 99), true, 95, [Done, Done, Done]),
            (settling(99, 0), false, 95, [Updating, Done, Updating]),
            (Grade::Settling { began: None, progressed: None }, true, 95, [Failed, Failed, Failed]),
        ] {
            let symptom = [Symptom { has_ready_pods, ..Symptom::of_release(&<_>::default(), Trouble::new(grade, "")) }];
            let verdict = |occasion| weigh(occasion, &symptom, Duration::from_mins(5), at(first_seen), at(100));
            assert_eq!([Update, MidSoak, Proof].map(verdict), expected, "{grade:?}, first seen at {first_seen}");
        }
    }
}
