//! Whether a sync applies what it has read. Unlike a person, it would do so every few minutes.

use podless_rollouts::admin::{Comparison, Likeness};

use crate::source::Outcome;

/// The newest rollout.
#[derive(Clone, Copy, Debug)]
pub struct Newest {
    pub number: u64,
    pub is_halted: bool,
    pub is_paused: bool,
    /// The commit was there before this rollout began, and has not been applied.
    pub has_waited: bool,
}

/// What a person has asked of this sync.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asked {
    Nothing,
    Sync,
    Retry,
    HotFix,
}

/// Why the set is to be left alone, if it is.
pub fn hold(newest: Newest, found: &Comparison, prune: bool, asked: Asked) -> Option<Outcome> {
    let (is_same, retry) = (found.newest == Likeness::Same, asked == Asked::Retry);
    let undone = found.undone.filter(|(_, undone)| match undone {
        Likeness::Different => false,
        // A new label must not bring a bad version back. But if the add-ons were not what was undone, it is a change.
        Likeness::SameAddons => found.newest == Likeness::Different,
        Likeness::Same => !is_same,
    });
    match undone {
        _ if asked == Asked::HotFix => None,
        Some((number, _)) if !retry => Some(Outcome::Undone(number)),
        _ if is_same && newest.is_halted && !retry => Some(Outcome::Halted(newest.number)),
        _ if is_same && !newest.is_halted && (found.newest_prunes || !prune) => Some(Outcome::Unchanged(newest.number)),
        _ if newest.is_paused => Some(Outcome::Paused(newest.number)),
        _ if found.holds_source && newest.has_waited && !retry => Some(Outcome::Held(newest.number)),
        _ if found.would_interrupt && asked == Asked::Nothing => Some(Outcome::HotFix(newest.number)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{Likeness::*, Outcome::*, *};

    #[test]
    fn each_situation_has_one_answer() {
        for (flags, newest, undone, expected) in [
            ("", Different, None, None),
            ("", SameAddons, None, None),
            ("", Same, None, Some(Unchanged(3))),
            ("retry", Same, None, Some(Unchanged(3))),
            // Pruning is tried once, even if a skipped cluster keeps something.
            ("prune", Same, None, None),
            ("prune pruned", Same, None, Some(Unchanged(3))),
            ("pruned", Same, None, Some(Unchanged(3))),
            ("halted", Same, None, Some(Halted(3))),
            ("halted prune", Same, None, Some(Halted(3))),
            ("halted retry", Same, None, None),
            ("halted", SameAddons, None, None),
            ("halted", Different, None, None),
            ("paused", Same, None, Some(Unchanged(3))),
            ("paused", Different, None, Some(Paused(3))),
            ("paused prune", Same, None, Some(Paused(3))),
            ("paused halted retry", Same, None, Some(Paused(3))),
            // A version was undone.
            ("", Different, Some(Same), Some(Undone(2))),
            ("", Different, Some(SameAddons), Some(Undone(2))),
            ("halted", Different, Some(Same), Some(Undone(2))),
            ("retry", Different, Some(Same), None),
            ("retry paused", Different, Some(Same), Some(Paused(3))),
            ("", Different, Some(Different), None),
            ("", Same, Some(Different), Some(Unchanged(3))),
            // Only a variable or a wave was undone.
            ("", SameAddons, Some(Same), Some(Undone(2))),
            ("", SameAddons, Some(SameAddons), None),
            ("", Same, Some(SameAddons), Some(Unchanged(3))),
            // A commit waited for a pause, and the paused rollout was undone.
            ("holds waited", Different, Some(Different), Some(Held(3))),
            ("holds waited sync", Different, Some(Different), Some(Held(3))),
            ("holds waited retry", Different, Some(Different), None),
            ("holds", Different, Some(Different), None),
            ("waited", Different, Some(Different), None),
            // Only a person interrupts a hot fix, and nothing holds one up.
            ("fixing", Different, None, Some(HotFix(3))),
            ("fixing sync", Different, None, None),
            ("only paused halted", Different, Some(Same), None),
            // The undo led to what the file gives.
            ("", Same, Some(Same), Some(Unchanged(3))),
        ] {
            let has = |flag| flags.split(' ').any(|it| it == flag);
            let found = Comparison {
                newest,
                newest_prunes: has("pruned"),
                undone: undone.map(|it| (2, it)),
                content: String::new(),
                holds_source: has("holds"),
                would_interrupt: has("fixing"),
            };
            let asked = [("sync", Asked::Sync), ("retry", Asked::Retry), ("only", Asked::HotFix)];
            let asked = asked.into_iter().find(|(flag, _)| has(flag)).map_or(Asked::Nothing, |(_, asked)| asked);
            let newest =
                Newest { number: 3, is_halted: has("halted"), is_paused: has("paused"), has_waited: has("waited") };
            assert_eq!(hold(newest, &found, has("prune"), asked), expected, "{flags:?} {found:?}");
        }
    }
}
