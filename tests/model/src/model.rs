//! Follows a story, and checks the rules after each step.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::{
    CLUSTERS, Command, Content, File, LEGACY, Reply, SETS, Step, System, Verb,
    fault::{Fault, Rule},
    file::Catalogue,
    fleet::{Cluster, Fleet},
    rollout::{Kind, Rollout},
    set::Set,
    shown::{Listed, Status},
};

pub struct Model {
    pub fleet: Fleet,
    pub sets: BTreeMap<&'static str, Set>,
    known: Catalogue,
    /// The clusters and objects that have been in an applied file ever since podless was last at rest.
    guarded: BTreeSet<(&'static str, String)>,
    /// A file has been applied with `--prune`. Nothing else may uninstall the release [`LEGACY`].
    may_lose_legacy: bool,
    pub is_at_rest: bool,
    /// The last command came while podless was at work, and was refused or was an undo that halted.
    was_thwarted: bool,
}

/// What has gone wrong with the set that a command is for.
#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    RolledBack,
    /// Its rollout is halted, or has left a cluster behind.
    Unfinished,
}

impl Model {
    pub fn new(system: &mut impl System) -> Self {
        let mut fleet: Fleet = CLUSTERS.map(|name| (name, Cluster::default())).into();
        for (name, cluster) in &mut fleet {
            cluster.look(system.live(name));
        }
        let sets = SETS.map(|name| (name, Set::new())).into();
        Self {
            fleet,
            sets,
            known: Catalogue::default(),
            guarded: BTreeSet::new(),
            may_lose_legacy: false,
            is_at_rest: true,
            was_thwarted: false,
        }
    }

    pub fn rollouts(&self) -> usize {
        self.sets.values().map(|set| set.rollouts.len()).sum()
    }

    pub fn check(&mut self, step: &Step, reply: &Reply, system: &mut impl System) -> Result<(), Fault> {
        let (was, rollouts) = (self.trouble(&step.command), self.rollouts());
        let is_early = !self.is_at_rest;
        self.note(&step.command, reply);
        self.fleet.iter_mut().for_each(|(name, cluster)| cluster.look(system.live(name)));
        let firsts: Vec<_> = self.sets.values().map(|set| set.rollouts.len().saturating_sub(1)).collect();
        let mut statuses = Vec::new();
        for ((name, set), first) in self.sets.iter_mut().zip(&firsts) {
            let Some([status, history]) = system.show(name) else { continue };
            let read = serde_json::from_value::<Status>(status).and_then(|status| {
                statuses.push((*name, status));
                serde_json::from_value::<Vec<Listed>>(history)
            });
            Rule::Truth.holds(read.is_ok(), || format!("the JSON is not as documented: {read:?}"))?;
            let verb =
                if let Command::Set(own, verb) = &step.command { Some(verb).filter(|_| own == name) } else { None };
            set.begin(read.unwrap_or_default(), verb, &self.fleet, self.is_at_rest);
            set.watch(&self.fleet, *first);
        }
        for name in SETS {
            let adopted = self.adopted_from(name);
            self.sets.entry(name).or_default().give_up(&adopted);
        }
        let outcomes = [self.check_gates(), self.check_announced(), self.check_data(step, &firsts)];
        self.is_at_rest = step.haste.is_none();
        for (name, status) in statuses {
            let spared = self.adopted_from(name);
            let Some(set) = self.sets.get_mut(name) else { continue };
            let checked = set.check_truth(status, &self.fleet, self.is_at_rest);
            if outcomes.iter().all(Result::is_ok) {
                checked.and_then(|()| set.check_list(&self.fleet, &self.known, &spared))?;
            }
            if self.is_at_rest {
                set.revoke_undone();
            }
        }
        outcomes.into_iter().collect::<Result<(), _>>()?;
        self.check_success(step, reply)?;
        // What stood in a command's way may have ended with the work that was under way, so its repeat is a new try.
        if step.is_repeated && !self.was_thwarted {
            self.check_repeat(step, was, rollouts)?;
        }
        self.was_thwarted = is_early && self.is_thwarted(&step.command, reply, rollouts);
        Ok(())
    }

    /// `rollouts` is how many there were before the command.
    fn is_thwarted(&self, command: &Command, reply: &Reply, rollouts: usize) -> bool {
        match (command, rollouts < self.rollouts()) {
            (Command::Set(name, Verb::Undo { .. }), true) => self.sets[name].status.state == "halted",
            (Command::Set(..), false) => !reply.succeeded,
            _ => false,
        }
    }

    /// The fifth rule. Applying a file that has failed, or has left a cluster behind, is a new try.
    fn check_repeat(&self, step: &Step, was: Trouble, rollouts: usize) -> Result<(), Fault> {
        let is_apply = matches!(step.command, Command::Set(_, Verb::Apply { .. } | Verb::Sync { .. }));
        let is_retry = is_apply && was == Trouble::RolledBack;
        let is_same = |it: &Cluster| it.before.releases == it.live.releases && it.before.objects == it.live.objects;
        Rule::Repeats.holds(is_retry || self.fleet.values().all(is_same), || "it has changed a cluster".into())?;
        let may_start = is_retry || was == Trouble::Unfinished;
        Rule::Repeats.holds(may_start || rollouts == self.rollouts(), || "it has started a rollout".into())
    }

    /// The releases that a rollout of another set has adopted, or is to adopt.
    fn adopted_from(&self, set: &str) -> BTreeSet<String> {
        let others = self.sets.iter().filter(|(other, _)| **other != set).flat_map(|(_, set)| &set.rollouts);
        others.flat_map(|it| it.file.addons.values()).filter(|it| it.adopt).map(|it| it.release.clone()).collect()
    }

    fn trouble(&self, command: &Command) -> Trouble {
        let Command::Set(name, _) = command else { return Trouble::None };
        let Set { status, history, .. } = &self.sets[name];
        let is_behind = status.clusters().any(|it| matches!(it.state.as_str(), "failed" | "skipped" | "unreachable"));
        match history.get(1).map(|it| it.state.as_str()) {
            Some("rolled back") if !matches!(command, Command::Set(_, Verb::Undo { .. })) => Trouble::RolledBack,
            _ if status.state == "halted" || is_behind => Trouble::Unfinished,
            _ => Trouble::None,
        }
    }

    fn note(&mut self, command: &Command, reply: &Reply) {
        let mut edit = |name: &'static str, edit: &dyn Fn(&mut Cluster)| {
            let cluster = self.fleet.entry(name).or_default();
            let was_reachable = cluster.is_reachable();
            edit(cluster);
            for set in self.sets.values_mut().filter(|_| was_reachable != cluster.is_reachable()) {
                set.members.entry(name).or_default().is_late |= !set.rollouts.is_empty();
            }
        };
        match command {
            Command::Label(name, env) => edit(name, &|it| it.env = Some(*env)),
            Command::Remove(name) => edit(name, &|it| it.env = None),
            Command::Down(name) => edit(name, &|it| it.is_down = true),
            Command::Up(name) => edit(name, &|it| it.is_down = false),
            Command::Wait => {
                self.sets.values_mut().filter_map(|it| it.rollouts.last_mut()).for_each(|it| it.gates.is_soaked = true);
            }
            Command::Set(_, Verb::Apply { file, prune, .. } | Verb::Sync { file, prune, .. }) => {
                self.known.add(file);
                self.may_lose_legacy |= prune;
            }
            Command::Set(name, verb) if reply.succeeded => self.sets.entry(name).or_default().act(verb, reply),
            Command::Set(..) | Command::Rest => {}
        }
    }

    /// The first rule.
    fn check_gates(&self) -> Result<(), Fault> {
        for (name, cluster) in &self.fleet {
            for new in cluster.live.passing.difference(&cluster.ran) {
                let allows = |set: &Set| {
                    let is_empty = |number| set.members[name].first.is_none_or(|first| first >= number);
                    let mut bringing = set.rollouts.iter().zip(1..).filter(|(rollout, _)| rollout.brings.contains(new));
                    bringing
                        .any(|(it, number)| cluster.env.is_some_and(|env| it.is_open_for(name, env, is_empty(number))))
                };
                Rule::Gates.holds(self.sets.values().any(allows), || format!("{name} runs {} {}", new.0, new.1))?;
            }
        }
        Ok(())
    }

    /// The other half of the second rule: nothing changes that no list has named.
    fn check_announced(&self) -> Result<(), Fault> {
        for (name, cluster) in &self.fleet {
            let names = |set: &Set, release: &str| {
                let (member, has_no_list) = (&set.members[name], set.rollouts.iter().any(|it| it.list.is_none()));
                let is_late = member.is_late && cluster.live.releases.contains_key(release);
                has_no_list || is_late || member.announced.iter().any(|addon| self.known.releases[addon] == release)
            };
            for release in cluster.changed() {
                let is_named = self.sets.values().any(|set| names(set, release));
                Rule::ChangeLists
                    .holds(is_named, || format!("{release} has changed on {name}, and no list named that"))?;
            }
        }
        Ok(())
    }

    /// The third rule. `firsts` has the index of each set's rollout that was the newest before the step.
    fn check_data(&mut self, step: &Step, firsts: &[usize]) -> Result<(), Fault> {
        let always = |(set, first): (&Set, &usize)| {
            set.rollouts.iter().skip(*first).map(Rollout::objects).reduce(|all, more| &all & &more).unwrap_or_default()
        };
        let wanted: BTreeSet<_> = self.sets.values().zip(firsts).flat_map(always).collect();
        self.guarded.retain(|object| wanted.contains(object));
        for (name, Cluster { before, live, .. }) in &self.fleet {
            for (object, uid) in &before.objects {
                let is_guarded = !object.starts_with("ConfigMap/")
                    || self.guarded.contains(&(*name, object.clone()))
                    || *object == format!("ConfigMap/{LEGACY}") && !self.may_lose_legacy;
                let is_kept = live.objects.get(object) == Some(uid);
                Rule::Data.holds(is_kept || !is_guarded, || format!("{object} was deleted on {name}"))?;
            }
        }
        if step.haste.is_none() {
            self.guarded =
                self.sets.values().filter_map(|set| set.rollouts.last()).flat_map(Rollout::objects).collect();
        }
        Ok(())
    }

    /// The rest of the fourth rule: an `apply` that succeeds, or has nothing to do, has left the file on the clusters.
    fn check_success(&self, step: &Step, reply: &Reply) -> Result<(), Fault> {
        let Command::Set(name, Verb::Apply { file, only: None, .. }) = &step.command else { return Ok(()) };
        let set = &self.sets[name];
        if !reply.succeeded || !self.is_at_rest {
            return Ok(());
        }
        let is_undone = set.rollouts.last().is_some_and(|newest| matches!(newest.kind, Kind::Undo | Kind::UndoTo(_)));
        let has_failed = set.status.state == "halted" || set.status.clusters().any(|it| it.state == "failed");
        Rule::Truth
            .holds(!reply.has_followed || !has_failed, || "apply has succeeded, and a cluster has failed".into())?;
        let is_over = set.status.state == "complete" && (reply.has_followed || !is_undone);
        for (name, cluster) in self.fleet.iter().filter(|_| is_over) {
            let is_owed = matches!(set.status.state_of(name), "done" | "");
            let lacks = lacks(cluster, file).filter(|_| is_owed && cluster.is_reachable());
            Rule::Truth.holds(lacks.is_none(), || format!("the file is applied, and {name} lacks {lacks:?}"))?;
        }
        Ok(())
    }
}

fn lacks(cluster: &Cluster, file: &File) -> Option<(String, Content)> {
    let mut wanted = file.lineup(cluster.env?).into_values().map(|addon| (addon.release, addon.content));
    wanted.find(|(release, content)| cluster.live.releases.get(release) != Some(content))
}

/// Where the sets stand, and what the step has changed.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, set) in &self.sets {
            let Some(newest) = set.history.first() else { continue };
            let clusters: Vec<_> = set.status.clusters().map(|it| format!("{} {}", it.name, it.state)).collect();
            writeln!(f, "    {name} {} {}: {} | {}", newest.number, newest.state, clusters.join(", "), newest.changes)?;
        }
        for (name, cluster) in self.fleet.iter().filter(|(_, cluster)| !cluster.changed().is_empty()) {
            let releases: Vec<_> = cluster.live.releases.iter().map(|(name, it)| format!("{name} {it}")).collect();
            writeln!(f, "    {name} has {}", releases.join(", "))?;
        }
        Ok(())
    }
}
