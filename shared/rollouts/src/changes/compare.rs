//! What an order would change on one cluster.

use std::collections::BTreeSet;

use podless_core::{Error, store::Blobs};
use podless_sets::{Given, Held, Lineup, Order, Removal, Rendered};

use super::{Change, Kind};
use crate::{library::Library, stored::Member};

/// Stands in for the places that differ, on a cluster that is ahead of the table or for a spec that cannot be rendered.
const UNKNOWN: &str = "what differs is not known";

/// What a cluster has, as far as the table knows.
#[derive(Default)]
pub struct Holdings {
    held: Held,
    /// What it has said that it was given.
    given: Lineup,
    /// What it last had in good order. An add-on that has not been applied since is still like that.
    good: Lineup,
    /// What the orders give that it has not answered, and may have taken.
    possible: Vec<Lineup>,
}

impl Holdings {
    /// The contents of the member's unanswered orders must be in the library.
    pub fn of(member: Option<&Member>, library: &Library) -> Self {
        let Some(member) = member else { return Self::default() };
        let (past, given) = (member.past(), member.lineup());
        let good = past.good.as_ref().or(past.before.as_ref()).map(|good| good.lineup.clone()).unwrap_or_default();
        let possible =
            past.unanswered.iter().map(|order| given.with(&library.lineup(order), |it| order.terms.covers(it)));
        Self { held: member.held.clone(), possible: possible.collect(), given, good }
    }

    /// Also reads all else that [`between`] needs for this order.
    pub async fn read(
        member: Option<&Member>,
        order: &Order,
        library: &mut Library,
        blobs: &Blobs,
    ) -> Result<Self, Error> {
        for order in member.map(|member| member.past().unanswered.clone()).unwrap_or_default() {
            library.read_content(blobs, &order.content).await?;
        }
        let (holdings, gets) = (Self::of(member, library), library.read_lineup(blobs, order).await?);
        for digest in holdings.compared_with(&gets) {
            library.read_whole(blobs, &digest).await?;
        }
        Ok(holdings)
    }

    /// The digests of the add-ons that must be rendered to compare the two. Most are the same on both sides.
    fn compared_with(&self, gets: &Lineup) -> BTreeSet<String> {
        let mut digests = BTreeSet::new();
        for name in self.names().chain(gets.addons.keys().map(String::as_str)) {
            let (new, olds) = (gets.get(name), self.candidates(name));
            if self.held.ahead.is_some() || new.is_none() || olds.iter().any(|old| *old != new) {
                digests.extend(olds.into_iter().chain([new, self.any(name)]).flatten().map(|it| it.digest.to_owned()));
            }
        }
        digests
    }

    /// The add-ons that it has or may have. A name may come more than once.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&self.given].into_iter().chain(&self.possible).flat_map(|lineup| lineup.addons.keys()).map(String::as_str)
    }

    /// The add-on as the cluster has it, or else as it may have it.
    pub fn any(&self, name: &str) -> Option<Given<'_>> {
        [&self.given].into_iter().chain(&self.possible).find_map(|lineup| lineup.get(name))
    }

    pub fn is_installed(&self, name: &str) -> bool {
        self.given.has(name) && !self.held.not_installed.iter().any(|it| it == name)
    }

    /// Whether the add-on has taken over a release, or may have.
    pub fn has_adopted(&self, name: &str, library: &Library) -> bool {
        let adopts = self.any(name).and_then(|given| library.render(given).ok()).is_some_and(|it| it.spec.adopt);
        match &self.held.adopted {
            Some(adopted) if self.is_installed(name) => adopted.iter().any(|it| it == name),
            _ => adopts,
        }
    }

    /// What the add-on may be on the cluster, the most likely first. `None` stands for its absence.
    fn candidates(&self, name: &str) -> Vec<Option<Given<'_>>> {
        let earlier = match self.held.not_applied.iter().any(|it| it == name) {
            true if self.is_installed(name) => self.good.get(name).map(Some),
            true => Some(None),
            false => None,
        };
        let possible = self.possible.iter().filter_map(|lineup| lineup.get(name)).map(Some);
        earlier.into_iter().chain([self.given.get(name)]).chain(possible).collect()
    }
}

/// Each add-on that the order changes, by name. All that it needs must be in the library: see [`Holdings::read`].
pub fn between(has: &Holdings, order: &Order, library: &Library) -> Vec<Change> {
    let gets = library.lineup(order);
    let mut leaving: Vec<_> = has.names().filter(|name| order.terms.covers(name) && !gets.has(name)).collect();
    leaving.sort_unstable();
    leaving.dedup();
    let rendered = |given| Side { given, rendered: library.render(given).ok(), library };
    let mut leaving: Vec<_> = leaving.into_iter().filter_map(|name| has.any(name)).map(rendered).collect();

    let mut changes = Vec::new();
    for given in gets.all().filter(|given| order.terms.covers(given.name)) {
        let olds: Vec<_> = has.candidates(given.name).into_iter().filter(|old| *old != Some(given)).collect();
        if olds.is_empty() && has.held.ahead.is_none() {
            continue;
        }
        let new = rendered(given);
        let predecessor = leaving.iter().position(|old| new.takes_release_of(old, order.terms.is_undo));
        changes.extend(match predecessor {
            Some(index) => Some(new.renamed(&leaving.remove(index))),
            None if has.held.ahead.is_some() => {
                Some(Change { differs: vec![UNKNOWN.into()], ..new.change(Kind::Change) })
            }
            None => olds.into_iter().find_map(|old| new.after(old.map(rendered).as_ref())),
        });
    }
    changes.extend(leaving.iter().filter_map(|old| old.removed_by(order)));
    changes.sort();
    changes
}

/// An add-on before or after a change.
struct Side<'a> {
    given: Given<'a>,
    /// `None` if it cannot be rendered for the cluster.
    rendered: Option<Rendered>,
    library: &'a Library,
}

impl Side<'_> {
    fn version(&self) -> Option<String> {
        let origin = self.library.addon(self.given.digest)?.origin_for(self.given.cluster);
        self.rendered.as_ref().filter(|_| !origin.is_plain()).map(|it| it.spec.package_version.clone())
    }

    fn change(&self, action: Kind) -> Change {
        let addon = self.given.name.into();
        Change { addon, action, from: None, to: self.version(), differs: Vec::new(), renamed_from: None }
    }

    /// `None` if it comes to the same as the old one.
    fn after(&self, old: Option<&Self>) -> Option<Change> {
        let Some(old) = old else {
            let adopts = self.rendered.as_ref().is_some_and(|it| it.spec.adopt);
            return Some(self.change(if adopts { Kind::Adopt } else { Kind::Install }));
        };
        let Some((before, after)) = old.rendered.as_ref().zip(self.rendered.as_ref()) else {
            return Some(Change { from: old.version(), differs: vec![UNKNOWN.into()], ..self.change(Kind::Change) });
        };
        let manifests = self.library.manifests(before).zip(self.library.manifests(after));
        let (differs, from) = (after.differences(before, manifests.map(Into::into)), old.version());
        let action = match from.clone().zip(self.version()) {
            Some((from, to)) if from != to && after.is_older_than(before) => Kind::Downgrade,
            Some((from, to)) if from != to => Kind::Upgrade,
            _ if differs.is_empty() && from == self.version() => return None,
            _ => Kind::Change,
        };
        Some(Change { from, differs, ..self.change(action) })
    }

    fn takes_release_of(&self, old: &Self, is_undo: bool) -> bool {
        let both = self.rendered.as_ref().zip(old.rendered.as_ref());
        both.is_some_and(|(new, old)| (new.spec.adopt || is_undo) && new.release() == old.release())
    }

    fn renamed(&self, old: &Self) -> Change {
        let mut change = self.after(Some(old)).unwrap_or_else(|| self.change(Kind::Rename));
        // A chart of manifests has its add-on's name, so it differs even if no object does.
        let is_plain = change.to.is_none();
        change
            .differs
            .retain(|field| !(matches!(field.as_str(), "releaseName" | "adopt") || is_plain && field == "chart"));
        Change { action: Kind::Rename, from: old.version(), renamed_from: Some(old.given.name.into()), ..change }
    }

    fn removed_by(&self, order: &Order) -> Option<Change> {
        let release = self.rendered.as_ref().map(Rendered::release).unwrap_or_default();
        let action = match order.removal(self.given.name, release)? {
            Removal::Uninstall => Kind::Uninstall,
            Removal::Cancel => Kind::Cancel,
            Removal::Return => Kind::Return,
            Removal::Rename => return None,
        };
        Some(Change { from: self.version(), to: None, ..self.change(action) })
    }
}
