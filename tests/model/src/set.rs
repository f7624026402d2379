//! What the model knows of one set, and the two rules that concern one set at a time.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::{
    Addon, CLUSTERS, Content, Env, File, Reply, Verb,
    fault::{Fault, Rule},
    file::{Catalogue, Lineup},
    fleet::Fleet,
    rollout::{Gates, Kind, Rollout, contents},
    shown::{Change, ChangeList, Listed, Status},
};

#[derive(Default)]
pub struct Set {
    /// The first has the number 1.
    pub rollouts: Vec<Rollout>,
    pub status: Status,
    /// The newest rollout comes first.
    pub history: Vec<Listed>,
    pub members: BTreeMap<&'static str, Member>,
    /// What its source has at the head of its branch. It also syncs whenever the fleet changes.
    pushed: File,
    soaked: BTreeSet<(String, Content)>,
    /// A rollout was superseded while it awaited approval, so an approval without a number may be meant for that one.
    is_displaced: bool,
}

#[derive(Default)]
pub struct Member {
    /// What it had when it was done with the newest rollout, if it is.
    good: Option<Lineup>,
    /// What an undo must give it.
    before: Option<Lineup>,
    /// The add-ons that a person has been told may change there.
    pub announced: BTreeSet<String>,
    /// It has joined or come back, and may catch up with a rollout whose list did not name it.
    pub is_late: bool,
    /// An update has failed or was cut short there, so podless cannot know what it has.
    is_in_doubt: bool,
    /// The first rollout that has come to it.
    pub first: Option<u64>,
}

impl Set {
    pub fn new() -> Self {
        Self { members: CLUSTERS.map(|name| (name, Member::default())).into(), ..Self::default() }
    }

    /// Takes in an action that podless has accepted. It counts for the rollout that was the newest then.
    pub fn act(&mut self, verb: &Verb, reply: &Reply) {
        let Some(newest) = self.rollouts.last_mut() else { return };
        match verb {
            Verb::Approve { rollout } if rollout.map_or(!self.is_displaced, |it| it == self.status.number) => {
                (newest.gates.is_approved, self.is_displaced) = (true, false);
                let Some(list) = reply.approved.as_ref().and_then(|it| ChangeList::deserialize(it).ok()) else {
                    return;
                };
                let wave = self.status.waves.iter().filter(|wave| wave.name == "prod").flat_map(|wave| &wave.clusters);
                for cluster in wave.filter(|cluster| cluster.state == "pending") {
                    let Some(member) = self.members.get_mut(cluster.name.as_str()) else { continue };
                    member.announced.retain(|_| member.is_in_doubt);
                    member.announced.extend(list.on(&cluster.name).map(|change| change.addon.clone()));
                }
            }
            Verb::Skip(cluster) => drop(newest.skipped.insert(cluster)),
            Verb::SkipSoak => newest.gates.is_soaked = true,
            _ => {}
        }
    }

    /// Takes in the rollouts that have begun in this step. `verb` is the step's, if it was a command for this set.
    pub fn begin(&mut self, history: Vec<Listed>, mut verb: Option<&Verb>, fleet: &Fleet, mut is_at_rest: bool) {
        let known = self.rollouts.len();
        if let Some(Verb::Sync { file, .. }) = verb {
            self.pushed = file.clone();
        }
        for listed in history.iter().rev().skip(known) {
            let was_complete = history.iter().any(|it| it.number + 1 == listed.number && it.state == "complete");
            self.is_displaced = self.status.state == "awaiting approval" || self.is_displaced && !was_complete;
            // Unless the step's command has started it, the rollout before has been at work in this step.
            let is_undo = listed.actions.first().is_some_and(|it| it.to.is_some());
            is_at_rest &= verb.is_some_and(|verb| is_undo == matches!(verb, Verb::Undo { .. }));
            let mut rollout = match (listed.actions.first().and_then(|it| it.to), verb.take()) {
                (Some(to), Some(Verb::Undo { to: Some(_), .. })) => self.undo_to(to, fleet),
                (Some(to), _) => self.undo(to, was_complete, fleet),
                (None, Some(Verb::Apply { file, only, .. } | Verb::Sync { file, only, .. })) => {
                    self.apply(file, only.clone(), was_complete, fleet)
                }
                (None, _) => self.apply(&self.pushed.clone(), None, was_complete, fleet),
            };
            rollout.list.clone_from(&listed.change_list);
            for (name, member) in &mut self.members {
                let (cluster, list) = (&fleet[name], listed.change_list.iter().flat_map(|list| list.on(name)));
                member.is_in_doubt |= !is_at_rest;
                member.good = None;
                member.announced.retain(|_| member.is_in_doubt);
                member.announced.extend(list.map(|change| change.addon.clone()));
                rollout.frozen.extend(cluster.env.map(|env| (*name, env)));
                rollout.listed_for.extend((!member.is_in_doubt).then(|| (*name, cluster.before.releases.clone())));
            }
            self.rollouts.push(rollout);
            is_at_rest = false;
        }
        self.history = history;
    }

    fn apply(&mut self, file: &File, only: Option<String>, was_complete: bool, fleet: &Fleet) -> Rollout {
        if was_complete {
            self.members.values_mut().for_each(|member| member.before = member.good.take());
        }
        let mut rollout =
            Rollout { kind: only.map_or(Kind::Whole, Kind::HotFix), file: file.clone(), ..Rollout::default() };
        rollout.brings =
            [Env::Dev, Env::Prod].iter().flat_map(|env| contents(&rollout.lineup(*env)).collect::<Vec<_>>()).collect();
        rollout.wants = fleet.iter().filter_map(|(name, it)| Some((*name, rollout.lineup(it.env?)))).collect();
        rollout
    }

    fn undo(&mut self, to: u64, was_complete: bool, fleet: &Fleet) -> Rollout {
        if !was_complete && self.rollouts.last().is_some_and(|newest| newest.kind == Kind::UndoTo(to)) {
            return self.undo_to(to, fleet);
        }
        let wants = self.members.iter().filter(|(name, _)| fleet[*name].env.is_some());
        let wants = wants.filter_map(|(name, member)| Some((*name, member.before.clone()?))).collect();
        Rollout { kind: Kind::Undo, wants, file: self.gates_back_to(to), ..Rollout::default() }
    }

    fn undo_to(&mut self, to: u64, fleet: &Fleet) -> Rollout {
        self.members.values_mut().for_each(|member| member.before = None);
        let earlier = || self.rollouts.iter().zip(1..=to).map(|(rollout, _)| rollout);
        let target = earlier().last().filter(|target| target.kind == Kind::Whole).cloned().unwrap_or_default();
        let mut wants = target.wants;
        wants.retain(|name, _| fleet[name].env.is_some() && !target.excused.contains(name));
        Rollout {
            kind: Kind::UndoTo(to),
            wants,
            brings: earlier().flat_map(|rollout| rollout.brings.clone()).collect(),
            file: File { approve: self.rollouts.last().is_some_and(|it| it.file.approve), ..File::default() },
            gates: Gates { is_soaked: true, ..Gates::default() },
            ..Rollout::default()
        }
    }

    fn gates_back_to(&self, to: u64) -> File {
        let target = self.rollouts.iter().zip(1..=to).last();
        File { approve: target.is_some_and(|(target, _)| target.file.approve), ..File::default() }
    }

    /// An undo need not bring back a release that another set has adopted.
    pub fn give_up(&mut self, adopted: &BTreeSet<String>) {
        let undos = self.rollouts.iter_mut().filter(|it| matches!(it.kind, Kind::Undo | Kind::UndoTo(_)));
        undos
            .flat_map(|it| it.wants.values_mut())
            .for_each(|wants| wants.retain(|_, it| !adopted.contains(&it.release)));
    }

    /// Opens the gates that the clusters have now earned.
    pub fn watch(&mut self, fleet: &Fleet, first: usize) {
        for rollout in self.rollouts.iter_mut().skip(first) {
            rollout.excused.extend(fleet.iter().filter(|(_, it)| !it.is_reachable()).map(|(name, _)| *name));
            rollout.watch_canaries(fleet, &mut self.soaked);
        }
    }

    /// What is undone may still be in flight, so it loses its gates only once podless has come to rest.
    pub fn revoke_undone(&mut self) {
        let Some(undo) = self.history.iter().find(|it| it.actions.first().is_some_and(|first| first.to.is_some()))
        else {
            return;
        };
        for (rollout, number) in self.rollouts.iter_mut().zip(1..undo.number) {
            rollout.is_undone = Some(number) > undo.actions[0].to;
        }
    }

    /// The fourth rule.
    pub fn check_truth(&mut self, status: Status, fleet: &Fleet, is_at_rest: bool) -> Result<(), Fault> {
        self.status = status;
        let (status, Some(newest)) = (&self.status, self.rollouts.last()) else { return Ok(()) };
        for (name, member) in &mut self.members {
            let (state, cluster) = (status.state_of(name), &fleet[name]);
            let is_frozen = newest.frozen.contains_key(name) && !newest.excused.contains(name);
            let wants = newest.wants.get(name).filter(|_| is_frozen || state == "done");
            if status.state == "complete"
                && is_frozen
                && wants.is_some_and(|wants| !wants.is_empty())
                && !member.is_late
            {
                let is_over = matches!(state, "done" | "skipped");
                Rule::Truth.holds(is_over, || format!("the rollout is complete, and {name} is {state:?}"))?;
            }
            for (addon, wanted) in wants.into_iter().flatten().filter(|_| state == "done") {
                let found = cluster.live.releases.get(&wanted.release);
                let is_true = found == Some(&wanted.content) && !wanted.fails_on(name);
                Rule::Truth
                    .holds(is_true, || format!("{name} is done, and its {addon} is {found:?}, not {wanted:?}"))?;
            }
            // A skip gives a cluster nothing, so one that was empty may still install without an approval.
            member.first = member.first.or((!matches!(state, "" | "pending" | "skipped")).then_some(status.number));
            member.is_in_doubt |= matches!(state, "failed" | "updating" | "unreachable");
            member.good = wants.filter(|_| state == "done").cloned();
            if let Kind::HotFix(only) = &newest.kind {
                let release = newest.file.addons.get(only).map(|addon| &addon.release);
                let is_other = |(name, addon): &(String, Addon)| name != only && Some(&addon.release) != release;
                let others = member.before.clone().map(|before| before.into_iter().filter(is_other));
                member.good = others.zip(member.good.take()).map(|(others, fixed)| others.chain(fixed).collect());
            } else if state == "done" && is_at_rest {
                member.is_in_doubt = false;
            }
            member.is_late &= state != "done" || !is_at_rest;
        }
        Ok(())
    }

    /// One half of the second rule: on a cluster that is done, each change of the list has happened.
    ///
    /// `spared` are the releases that another set is to adopt.
    pub fn check_list(&mut self, fleet: &Fleet, known: &Catalogue, spared: &BTreeSet<String>) -> Result<(), Fault> {
        let Some(newest) = self.rollouts.last_mut() else { return Ok(()) };
        for (name, before) in newest.listed_for.extract_if(.., |name, _| self.status.state_of(name) == "done") {
            for change in newest.list.iter().flat_map(|list| list.on(name)).filter(|_| !self.members[name].is_late) {
                let release = &known.releases[&change.addon];
                let [old, new] = [&before, &fleet[name].live.releases].map(|it| it.get(release));
                let is_left_over =
                    self.status.clusters().any(|it| it.name == name && it.left_over.contains(&change.addon));
                let [from, to] = [old, new].map(|content| content.map(|it| format!("{}.0.0", it.version)));
                let uninstalls_it = |other: &Change| {
                    other.action == "uninstall" && known.releases[&other.addon] == *release && other.from == from
                };
                let has_happened = match change.action.as_str() {
                    // A list goes by the version that a cluster was given, even if that has failed there.
                    _ if change.from.as_ref().is_some_and(|from| known.flawed.contains(from)) => true,
                    "uninstall" if spared.contains(release) => true,
                    // Two pruned add-ons may name one release, and only its owner's line has the version that ran.
                    "uninstall" if newest.list.iter().flat_map(|list| list.on(name)).any(uninstalls_it) => to.is_none(),
                    "install" => from.is_none() && to == change.to,
                    "uninstall" | "cancel" => from == change.from && to.is_none(),
                    "adopt" => to == change.to,
                    "return" => from == change.from && !is_left_over,
                    _ => {
                        let is_new_value = old.map(|it| it.value) != new.map(|it| it.value);
                        (&from, &to) == (&change.from, &change.to)
                            && is_new_value == change.differs.iter().any(|path| path == "values.value")
                    }
                };
                Rule::ChangeLists
                    .holds(has_happened, || format!("{name} went from {old:?} to {new:?} for {change:?}"))?;
            }
        }
        Ok(())
    }
}
