//! Decides when people hear of add-ons in trouble: many clusters in one notification, and a flapping one ever less often.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use podless_core::util::delay::after;
use serde::{Deserialize, Serialize};

/// Clusters that keep joining a fault hold its notification back for this many delays at most.
const MAX_DELAYS: u32 = 8;
/// A recovery must last four times as long after each relapse, and for this many delays at most.
const MAX_CALM: u32 = 40;
/// A case that has been over for this long is forgotten, and so are its relapses.
const MEMORY: Duration = Duration::from_hours(6);

/// An add-on on a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub addon: String,
    pub cluster: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    place: Place,
    since: Timestamp,
    /// `None` while the trouble lasts.
    ended: Option<Timestamp>,
    /// What people last heard is that the add-on is in trouble.
    is_told: bool,
    relapses: u32,
}

/// The cases of one kind of trouble.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cases(Vec<Case>);

/// What people are to be told now.
#[derive(Debug, Default, PartialEq)]
pub struct Turns {
    pub began: Vec<Place>,
    pub ended: Vec<Place>,
    /// When there will be more to tell, if nothing changes.
    pub next: Option<Timestamp>,
}

impl Case {
    /// When the trouble counts as over.
    fn over_at(&self, delay: Duration) -> Option<Timestamp> {
        Some(after(self.ended?, delay.saturating_mul(4_u32.saturating_pow(self.relapses).min(MAX_CALM))))
    }

    /// When it may be told, if it differs from what people last heard.
    fn news_at(&self, delay: Duration) -> Option<Timestamp> {
        if self.is_told { self.over_at(delay) } else { self.ended.is_none().then(|| after(self.since, delay)) }
    }
}

impl Cases {
    /// Takes in where the trouble is now, and notes the turns that it returns as told.
    pub fn advance(&mut self, troubled: &BTreeSet<Place>, delay: Duration, now: Timestamp) -> Turns {
        self.observe(troubled, delay, now);
        let [began, ended] = [false, true].map(|is_told| self.due(is_told, delay).filter(|due| *due <= now));
        let mut turns = Turns::default();
        for case in &mut self.0 {
            let (due, told) = if case.is_told { (ended, &mut turns.ended) } else { (began, &mut turns.began) };
            if case.news_at(delay).zip(due).is_some_and(|(at, due)| at <= due) {
                told.push(case.place.clone());
                case.is_told = !case.is_told;
            }
        }
        Turns { next: [false, true].into_iter().filter_map(|is_told| self.due(is_told, delay)).min(), ..turns }
    }

    fn observe(&mut self, troubled: &BTreeSet<Place>, delay: Duration, now: Timestamp) {
        self.0.retain(|case| case.is_told || case.ended.is_none_or(|ended| now < after(ended, MEMORY)));
        let mut cases: BTreeMap<_, _> = self.0.drain(..).map(|case| (case.place.clone(), case)).collect();
        for place in troubled {
            let new = || Case { place: place.clone(), since: now, ended: None, is_told: false, relapses: 0 };
            let case = cases.entry(place.clone()).or_insert_with(new);
            if let Some(over_at) = case.over_at(delay) {
                // Trouble that returns before it counts as over keeps its age, or a flapping add-on would never be told.
                case.since = if over_at <= now { now } else { case.since };
                (case.ended, case.relapses) = (None, case.relapses.saturating_add(1));
            }
        }
        for case in cases.values_mut().filter(|case| !troubled.contains(&case.place)) {
            case.ended.get_or_insert(now);
        }
        self.0.extend(cases.into_values());
    }

    /// When the next beginnings, or the next ends, are told. The first waits for those that follow it closely.
    fn due(&self, is_told: bool, delay: Duration) -> Option<Timestamp> {
        let cases = self.0.iter().filter(|case| case.is_told == is_told);
        let times: BTreeSet<_> = cases.filter_map(|case| case.news_at(delay)).collect();
        let limit = after(*times.first()?, delay.saturating_mul(MAX_DELAYS - 1));
        times.range(..=limit).copied().reduce(|due, next| if next <= after(due, delay) { next } else { due })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `hours` in steps of ten seconds. Each notification is its second, and how many places began or ended.
    fn told(hours: i64, clusters: i64, is_troubled: impl Fn(i64, i64) -> bool) -> Vec<(i64, &'static str, usize)> {
        let (mut cases, mut told, mut last) = (Cases::default(), Vec::new(), (BTreeSet::new(), None));
        for second in (0..hours * 3600).step_by(10) {
            let troubled = (0..clusters).filter(|cluster| is_troubled(*cluster, second));
            let troubled =
                troubled.map(|cluster| Place { addon: "web".into(), cluster: cluster.to_string() }).collect();
            let now = Timestamp::from_second(second).unwrap();
            // As in the engine, only a letter or the timer brings a step.
            if troubled != last.0 || last.1.is_some_and(|due| due <= now) {
                let Turns { began, ended, next } = cases.advance(&troubled, Duration::from_secs(90), now);
                let turns = [("began", began.len()), ("ended", ended.len())];
                told.extend(turns.into_iter().filter(|it| it.1 > 0).map(|(turn, count)| (second, turn, count)));
                last = (troubled, next);
            }
        }
        told
    }

    #[test]
    fn a_hundred_clusters_with_one_fault_make_one_notification() {
        // Scans see a workload within a minute, and drift within ten.
        for (spread, began, ended) in [(60, 150, 1950), (600, 690, 2490)] {
            let is_troubled = |cluster, second| (0..1800).contains(&(second - cluster * spread / 100));
            assert_eq!(told(1, 100, is_troubled), [(began, "began", 100), (ended, "ended", 100)]);
        }
    }

    #[test]
    fn a_fault_that_keeps_spreading_is_told_in_time() {
        assert_eq!(told(1, 60, |cluster, second| second >= cluster * 60)[0], (690, "began", 11));
    }

    #[test]
    fn an_old_fault_hides_no_new_one_and_no_recovery() {
        let is_troubled = |cluster, second| cluster == 0 || (1000..2000).contains(&second);
        assert_eq!(told(1, 2, is_troubled), [(90, "began", 1), (1090, "began", 1), (2090, "ended", 1)]);
    }

    #[test]
    fn trouble_that_is_over_within_the_delay_is_not_told() {
        assert_eq!(told(2, 1, |_, second| second % 3600 < 60), []);
    }

    #[test]
    fn a_flapping_addon_is_told_and_does_not_flood() {
        for (down, up) in [(60, 60), (60, 120), (120, 120), (120, 300), (300, 1200), (600, 3000)] {
            let told = told(14, 1, |_, second| second < 12 * 3600 && second % (down + up) < down);
            assert!(matches!(told.len(), 2 | 4 | 6 | 8), "{down} s down, {up} s up: {told:?}");
            assert!(told.iter().map(|it| it.1).eq(["began", "ended"].into_iter().cycle().take(told.len())));
        }
    }

    #[test]
    fn what_people_last_heard_comes_true_after_any_history() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let history: Vec<_> = (0..5 * 60).map(|_| random.u8(0..4) == 0).collect();
            let is_troubled =
                |cluster: i64, second: i64| history[usize::try_from(cluster * 60 + (second / 70).min(59)).unwrap()];
            let told = told(3, 5, is_troubled);
            let sum = |turn| told.iter().filter(|it| it.1 == turn).map(|it| it.2).sum::<usize>();
            let left = (0..5).filter(|cluster| is_troubled(*cluster, 3 * 3600)).count();
            assert_eq!(sum("began") - sum("ended"), left, "seed {seed}");
        }
    }
}
