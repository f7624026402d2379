//! Whether the objects of a Package with `wait` have become healthy, and whether they still are.

use std::time::Duration;

use jiff::Timestamp;
use podless_core::{settings, util::delay};
use podless_helm::{
    object::Object,
    records::{Mark, Revision},
};
use podless_release::health::{Examined, Examiner, Grade, Reading, Trouble, Vigil, has_health, updated_and_ready};
use podless_sets::package::Package;

use super::{
    Impaired, Observer, Unhealthy,
    watched::{keeps_pods, name_of},
};
use crate::error::Error;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
const ABSENT: &str = "it does not exist";

/// How long an object may be settling with no progress. The Package's own step refuses a timeout that is mistyped.
pub fn timeout_of(package: &Package) -> Duration {
    settings::duration(&package.spec.timeout).unwrap_or(DEFAULT_TIMEOUT)
}

/// For a release that has been healthy. An absent object that keeps no pods running is left to the look for drift.
pub(super) fn fail_absent(examined: &mut [Examined<'_>]) {
    let is_absent = |it: &&mut Examined| it.live.is_none() && it.object.collection().is_some_and(|it| keeps_pods(&it));
    for absent in examined.iter_mut().filter(is_absent) {
        absent.trouble = Some(Trouble::new(Grade::Failing, ABSENT));
    }
}

impl Observer<'_> {
    /// For a revision that has not been healthy yet. `None` if it is now.
    pub(super) async fn unhealthy(&mut self, newest: &Revision, now: Timestamp) -> Result<Option<Unhealthy>, Error> {
        let objects = self.judged_objects(newest).await?;
        let mut examined = self.examine_new(newest, &objects, Reading::Waiting).await?;
        if examined.iter().all(|it| it.trouble.is_none()) {
            self.memo.waiting = None;
            self.watched().failing.clear();
            return Ok(None);
        }

        let (ready, memo) = (examined.iter().flat_map(|it| &it.live).map(updated_and_ready).sum(), &mut *self.memo);
        let known = memo.waiting.filter(|(revision, _)| *revision == newest.number());
        let (_, since) = *memo.waiting.insert(known.unwrap_or((newest.number(), now)));
        if known.is_none() || ready > memo.most_ready {
            (memo.most_ready, memo.progressed_at) = (ready, known.map(|_| now));
            self.cache.has_progressed = known.is_some();
        }
        // An add-on often crashes until its neighbours are up, so only what is final fails before the timeout.
        let timeout = timeout_of(self.package).saturating_add(delay::until(since, memo.progressed_at.unwrap_or(since)));
        let is_final = examined.iter().flat_map(|it| &it.trouble).any(|trouble| trouble.grade == Grade::Final);
        let (waited, mask) = (delay::until(since, now), self.mask());
        let has_failed = waited >= timeout || is_final;
        if has_failed {
            let explained = self.examine_new(newest, &objects, Reading::Explaining).await?;
            if explained.iter().all(|it| it.trouble.is_none()) {
                self.memo.waiting = None;
                return Ok(None);
            }
            examined = explained;
        }
        let workloads = examined.iter().filter_map(|it| it.obstacle(&mask)).collect();
        let rolls_back = has_failed && self.package.rolls_back() && newest.is(Mark::Unproven);
        let rollback = if rolls_back { self.plan_rollback(now).await? } else { None };
        Ok(Some(Unhealthy { workloads, waited, timeout, has_failed, rollback }))
    }

    /// For a revision that has been healthy.
    pub(super) async fn failing(&mut self, newest: &Revision, now: Timestamp) -> Result<Impaired, Error> {
        let objects = self.judged_objects(newest).await?;
        let mut examined = self.examine(&objects, Reading::Watching).await?;
        fail_absent(&mut examined);
        self.cache.compare |= examined.iter().any(|it| it.live.is_none() && !it.object.expires());
        let name = |it: &Examined| Some(name_of(&it.object.collection()?, &it.object.reference));
        let troubles: Vec<_> = examined.iter().filter_map(|it| name(it).zip(it.trouble.as_ref())).collect();
        let settling_since = self.memo.waiting.filter(|(revision, _)| *revision == newest.number()).map(|it| it.1);
        let before = Vigil { failing: std::mem::take(&mut self.watched().failing), settling_since };
        let (vigil, mask) = (before.after(&troubles, timeout_of(self.package), now), self.mask());
        let failing = examined.iter().filter(|it| name(it).is_some_and(|name| vigil.failing.contains(&name)));
        let failing = failing.filter_map(|it| it.obstacle(&mask)).collect();
        self.memo.waiting = vigil.settling_since.map(|since| (newest.number(), since));
        self.watched().failing = vigil.failing;
        Ok(Impaired { failing, is_settling: self.memo.waiting.is_some(), ..Impaired::default() })
    }

    /// The objects that have health. It notes them for the scans.
    async fn judged_objects(&mut self, newest: &Revision) -> Result<Vec<Object>, Error> {
        self.timeout()?;
        let (package, checks) = (self.package, &self.package.spec.health_checks);
        let (objects, watched) = (self.objects(newest, |body| has_health(body, checks)).await?, self.watched());
        (watched.checks, watched.timeout) = (checks.clone(), timeout_of(package));
        watched.judged.clear();
        for (collection, object) in objects.iter().filter_map(|object| object.collection().zip(Some(object))) {
            let name = name_of(&collection, &object.reference);
            watched.judged.entry(collection).or_default().insert(name);
        }
        Ok(objects)
    }

    /// A Job that has a TTL and is gone counts as done, unless its TTL is still withheld.
    async fn examine_new<'o>(
        &self,
        newest: &Revision,
        objects: &'o [Object],
        reading: Reading<'_>,
    ) -> Result<Vec<Examined<'o>>, Error> {
        let mut examined = self.examine(objects, reading).await?;
        for absent in
            examined.iter_mut().filter(|it| it.live.is_none() && (newest.holds_jobs() || !it.object.expires()))
        {
            absent.trouble = Some(Trouble::settling(None, ABSENT));
        }
        Ok(examined)
    }

    async fn examine<'o>(&self, objects: &'o [Object], reading: Reading<'_>) -> Result<Vec<Examined<'o>>, Error> {
        let mask = self.mask();
        let examined =
            Examiner::new(self.cluster, &mask, reading).examine(objects, &self.package.spec.health_checks).await;
        examined.map_err(|source| self.objects_error("checking the health", source))
    }
}
