//! A cluster that is only played. It does with an order what the `packages` reconciler would, to releases in memory.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use podless_model::Content;
use podless_sets::{Given, Held, Lineup, Order, Profile, Removal, Rendered, Specs, Verdict, package::PackageSpec};
use serde_json::Value;

#[derive(Debug, Default)]
pub struct Played {
    pub uid: Option<String>,
    /// The version that it was last given.
    pub version: String,
    /// When it finished each assignment, by id.
    pub finished: BTreeMap<String, Timestamp>,
    /// By set.
    pub tasks: BTreeMap<String, Task>,
    /// By add-on.
    pins: BTreeMap<String, Pin>,
    pub releases: BTreeMap<String, Release>,
    /// All content that has been written.
    pub written: BTreeSet<(String, Content)>,
    /// The sets that have not been told yet that another has adopted what they had left over.
    pub robbed: BTreeSet<String>,
    installs: usize,
}

/// The last assignment that it took of one set.
#[derive(Debug, Default)]
pub struct Task {
    pub id: String,
    /// When it will answer by itself.
    pub due: Option<Timestamp>,
    only: Option<BTreeSet<String>>,
    specs: String,
    is_refused: bool,
}

#[derive(Clone, Debug)]
struct Pin {
    set: String,
    digest: String,
    cluster: Profile,
    rendered: Rendered,
    is_left_over: bool,
    has_installed: bool,
    has_applied: bool,
}

#[derive(Debug, Default)]
pub struct Release {
    pub content: Content,
    pub uid: usize,
    /// The add-on that it belongs to.
    owner: Option<String>,
    /// What it had when it was adopted from Helm.
    adopted: Option<Content>,
}

impl Played {
    /// `rendered` has what the order gives, with each add-on's digest and the labels that it was rendered with.
    pub fn take(&mut self, set: &str, order: &Order, rendered: &[(Given<'_>, Rendered)]) {
        let is_taken = |(given, new): &(Given<'_>, Rendered)| {
            self.pins.get(given.name).is_some_and(|pin| pin.set != set && !(pin.is_left_over && new.spec.adopt))
        };
        let task = self.tasks.entry(set.into()).or_default();
        (task.is_refused, task.only) = (rendered.iter().any(is_taken), order.terms.only.clone());
        if task.is_refused {
            return;
        }
        for (_, pin) in self.pins.iter_mut().filter(|(name, pin)| pin.set == set && order.terms.covers(name)) {
            pin.is_left_over = true;
        }
        for (given, rendered) in rendered {
            let (old, rendered) = (self.pins.get(given.name), rendered.clone());
            self.version.clone_from(&rendered.spec.package_version);
            if let Some(old) = old.filter(|old| old.set != set) {
                self.robbed.insert(old.set.clone());
                self.releases
                    .get_mut(old.rendered.release().1)
                    .into_iter()
                    .for_each(|it| it.adopted = Some(it.content));
            }
            let pin = Pin {
                set: set.into(),
                digest: given.digest.into(),
                cluster: given.cluster.clone(),
                is_left_over: false,
                has_installed: old.is_some_and(|old| old.has_installed),
                has_applied: old.is_some_and(|old| old.has_applied && old.rendered == rendered),
                rendered,
            };
            self.pins.insert(given.name.into(), pin);
        }
        for (given, new) in rendered {
            self.rename(set, order, given.name, &new.spec);
        }
        let mut specs = Specs::default();
        self.wanted(set).for_each(|(name, pin)| specs.add(name, Some(&pin.rendered)));
        self.tasks.entry(set.into()).or_default().specs = specs.digest();
    }

    fn rename(&mut self, set: &str, order: &Order, new: &str, spec: &PackageSpec) {
        let gives_way = |name: &String, pin: &mut Pin| {
            let may_take = if pin.set == set {
                order.terms.covers(name) && (spec.adopt || order.terms.is_undo)
            } else {
                spec.adopt
            };
            may_take && pin.is_left_over && pin.rendered.release() == spec.release()
        };
        for (_, old) in self.pins.extract_if(.., gives_way) {
            self.robbed.extend((old.set != set).then(|| old.set.clone()));
            let Some(release) = self.releases.get_mut(spec.release().1) else { continue };
            release.owner = Some(new.into());
            release.adopted = if old.set == set { release.adopted } else { Some(release.content) };
        }
    }

    fn wanted(&self, set: &str) -> impl Iterator<Item = (&String, &Pin)> {
        self.pins.iter().filter(move |(_, pin)| pin.set == set && !pin.is_left_over)
    }

    /// Applies the set's pins. If they all succeed, it removes what `order` says to.
    pub fn work(&mut self, set: &str, order: Option<&Order>) -> Verdict {
        for name in self
            .pins
            .iter()
            .filter(|(_, it)| it.set == set && !it.has_applied)
            .map(|it| it.0.clone())
            .collect::<Vec<_>>()
        {
            self.apply(&name);
        }
        let Task { only, is_refused, .. } = &self.tasks[set];
        let has_failed =
            |(name, pin): (&String, &Pin)| !pin.has_applied && only.as_ref().is_none_or(|it| it.contains(name));
        if *is_refused || self.wanted(set).any(has_failed) {
            return Verdict::Failed;
        }
        for (name, pin) in self.pins.clone().into_iter().filter(|(_, pin)| pin.set == set && pin.is_left_over) {
            if let Some(removal) = order.and_then(|order| order.removal(&name, pin.rendered.release())) {
                self.remove(&name, &pin, removal);
            }
        }
        Verdict::Done
    }

    /// A version that starts with `bad` fails. So does the value `fail`, on the cluster that `failOn` names or on all.
    fn apply(&mut self, name: &str) {
        let pin = self.pins.get_mut(name).unwrap();
        let (spec, values) = (&pin.rendered.spec, serde_json::from_str::<Value>(&pin.rendered.spec.config).unwrap());
        let is_here = values["failOn"].as_str().is_none_or(|cluster| cluster == pin.cluster.name);
        let (release, flaw) = (spec.release().1, values["fail"].as_str().filter(|_| is_here));
        let may_have = |it: &Release| it.owner.as_ref().map_or(spec.adopt, |owner| owner == name);
        if spec.package_version.starts_with("bad")
            || flaw == Some("early")
            || !self.releases.get(release).is_none_or(may_have)
        {
            return;
        }
        self.installs += 1;
        let new = Release { uid: self.installs, owner: Some(name.into()), ..Release::default() };
        let found = self.releases.entry(release.into()).or_insert(new);
        if found.owner.replace(name.into()).is_none() {
            found.adopted = Some(found.content);
        }
        let version = spec.package_version.split('.').next().and_then(|it| it.parse().ok()).unwrap_or_default();
        found.content = Content { version, value: serde_json::from_value(values["value"].clone()).unwrap_or_default() };
        self.written.insert((release.into(), found.content));
        pin.has_applied = flaw.is_none();
        pin.has_installed |= pin.has_applied;
    }

    fn remove(&mut self, name: &str, pin: &Pin, removal: Removal) {
        let release = pin.rendered.release().1;
        match (self.releases.get_mut(release).filter(|it| it.owner.as_deref() == Some(name)), removal) {
            (None, _) => {}
            (Some(Release { content, owner, adopted: adopted @ Some(_), .. }), Removal::Return) => {
                (*content, *owner) = (adopted.take().unwrap(), None);
            }
            (Some(found), Removal::Return | Removal::Cancel) if pin.has_installed || found.adopted.is_some() => return,
            (Some(_), _) => drop(self.releases.remove(release)),
        }
        self.pins.remove(name);
    }

    pub fn held(&self, set: &str) -> Held {
        let pins = || self.pins.iter().filter(|(_, pin)| pin.set == set);
        let cluster = pins().max_by_key(|(_, pin)| !pin.is_left_over).map(|(_, pin)| pin.cluster.clone());
        let given = pins().map(|(name, pin)| Given { name, digest: &pin.digest, cluster: &pin.cluster });
        let Lineup { addons, profiles, .. } = Lineup::new(&cluster.clone().unwrap_or_default(), given);
        let named = |is: fn(&Pin) -> bool| pins().filter(|(_, pin)| is(pin)).map(|(name, _)| name.clone()).collect();
        let is_adopted = |pin: &Pin| self.releases.get(pin.rendered.release().1).is_some_and(|it| it.adopted.is_some());
        Held {
            uid: self.uid.clone(),
            specs: self.tasks[set].specs.clone(),
            addons,
            cluster,
            profiles,
            left_over: named(|pin| pin.is_left_over),
            not_installed: named(|pin| !pin.has_installed),
            not_applied: named(|pin| !pin.has_applied && !pin.is_left_over),
            adopted: Some(pins().filter(|(_, pin)| is_adopted(pin)).map(|(name, _)| name.clone()).collect()),
            ..Held::default()
        }
    }
}
