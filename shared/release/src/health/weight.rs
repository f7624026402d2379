//! What a release's troubles amount to: for a rollout that looks at it, and for the watch that follows.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use podless_core::util::delay;

use super::trouble::Trouble;

/// When a rollout looks at a release.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    Update,
    MidSoak,
    /// The end of a soak, or the look at an earlier wave before a later one begins.
    Proof,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    Passes,
    Waits,
    Fails,
}

impl Occasion {
    /// Each trouble comes with whether its object has ready pods. `first_seen` is when this look first met any.
    pub fn weigh(
        self,
        troubles: &[(&Trouble, bool)],
        timeout: Duration,
        first_seen: Timestamp,
        now: Timestamp,
    ) -> Weight {
        let is_time_up = delay::until(first_seen, now) >= timeout;
        match self {
            _ if troubles.is_empty() => Weight::Passes,
            // An add-on often crashes for a while after something that it needs has been replaced.
            Self::Update if !is_time_up => Weight::Waits,
            _ if troubles.iter().any(|(trouble, _)| trouble.has_failed(timeout, first_seen, now)) => Weight::Fails,
            Self::MidSoak => Weight::Passes,
            // A large cluster may never be still, and pods that keep becoming ready are no fault.
            _ if is_time_up && troubles.iter().all(|(_, has_ready_pods)| *has_ready_pods) => Weight::Passes,
            _ => Weight::Waits,
        }
    }
}

/// What one look at a release that has been healthy leaves for the next. `Name` stands for an object.
#[derive(Debug)]
pub struct Vigil<Name> {
    /// The objects that make the release degraded.
    pub failing: BTreeSet<Name>,
    /// Since when an object has been settling that does not tell how long it has been.
    pub settling_since: Option<Timestamp>,
}

impl<Name: Ord + Copy> Vigil<Name> {
    /// An object that has failed stays so until it is healthy, since a container in a crash loop seems to be starting
    /// now and then.
    pub fn after(&self, troubles: &[(Name, &Trouble)], timeout: Duration, now: Timestamp) -> Self {
        let first_seen = self.settling_since.unwrap_or(now);
        let (failing, settling): (Vec<(Name, &Trouble)>, Vec<_>) = troubles
            .iter()
            .partition(|(name, trouble)| self.failing.contains(name) || trouble.has_failed(timeout, first_seen, now));
        Self {
            failing: failing.into_iter().map(|(name, _)| name).collect(),
            settling_since: settling.iter().any(|(_, trouble)| trouble.needs_clock()).then_some(first_seen),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Occasion::*, Weight::*, *};
    use crate::health::Grade;

    #[test]
    fn each_trouble_has_one_weight_on_each_occasion() {
        let at = |minute: i64| Timestamp::from_second(60 * minute).unwrap();
        let settling = |began, progressed| Grade::Settling { began: Some(at(began)), progressed: Some(at(progressed)) };
        // It is minute 100, and the timeout is five minutes.
        for (grade, has_ready_pods, first_seen, expected) in [
            (Grade::Failing, true, 100, [Waits, Fails, Fails]),
            (Grade::Failing, true, 95, [Fails, Fails, Fails]),
            (settling(99, 0), true, 100, [Waits, Passes, Waits]),
            (settling(95, 0), true, 100, [Waits, Fails, Fails]),
            (settling(50, 99), true, 95, [Passes, Passes, Passes]),
            (settling(99, 0), false, 95, [Waits, Passes, Waits]),
            (Grade::Settling { began: None, progressed: None }, true, 95, [Fails, Fails, Fails]),
        ] {
            let troubles = [(&Trouble::new(grade, ""), has_ready_pods)];
            let weight =
                |occasion: Occasion| occasion.weigh(&troubles, Duration::from_mins(5), at(first_seen), at(100));
            assert_eq!([Update, MidSoak, Proof].map(weight), expected, "{grade:?}, first seen at {first_seen}");
        }
    }
}
