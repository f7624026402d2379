//! Chooses what a person does next. It leans toward what people would do, and sometimes does anything.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use crate::{Addon, CLUSTERS, Command, Content, Env, File, Flaw, LEGACY, SETS, Step, Verb, model::Model};

const CHARTS: [&str; 3] = ["web", "db", "op"];

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many commands follow the first rollout.
    pub length: usize,
    /// Whether the system can let hours pass, and can stop the clock in the middle of a rollout.
    pub has_virtual_clock: bool,
}

pub struct Story {
    rng: Rng,
    options: Options,
    queue: VecDeque<Step>,
    /// Each set's file as it has been after each edit.
    files: BTreeMap<&'static str, Vec<File>>,
    /// If the first set follows Git, whether its source prunes.
    source: Option<bool>,
    has_two_sets: bool,
    /// The last number that an edit has used.
    edition: u32,
}

impl Story {
    pub fn new(seed: u64, options: Options) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (source, has_two_sets) = ((rng.u8(..4) == 0).then(|| rng.bool()), rng.u8(..3) == 0);
        let gates =
            File { soak: rng.u8(..5) == 0, approve: rng.u8(..3) > 0, rolls_back: rng.u8(..3) == 0, ..File::default() };
        let files = SETS.map(|set| (set, vec![gates.clone()])).into();
        let mut story = Self { rng, options, queue: VecDeque::new(), files, source, has_two_sets, edition: 0 };
        for (index, name) in CLUSTERS.into_iter().enumerate() {
            if story.rng.u8(..4) > 0 {
                story.push(Command::Label(name, if index < 2 { Env::Dev } else { Env::Prod }));
            }
        }
        let mut file = gates;
        file.addons.extend([story.addon("web"), story.addon("db")]);
        file.addons.values_mut().take(1).for_each(|addon| addon.shared = Some("shared".into()));
        story.offer(SETS[0], file, false, None);
        story
    }

    pub fn next(&mut self, model: &Model) -> Option<Step> {
        if self.queue.is_empty() {
            self.options.length = self.options.length.checked_sub(1)?;
            self.go_on(model);
        }
        self.queue.pop_front()
    }

    fn push(&mut self, command: Command) {
        self.queue.push_back(Step { command, haste: None, is_repeated: false });
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn go_on(&mut self, model: &Model) {
        let set = if self.has_two_sets && self.chance(40) { SETS[1] } else { SETS[0] };
        match self.obvious(set, model) {
            Some(verb) => self.push(Command::Set(set, verb)),
            None if self.chance(18) => self.change_fleet(model),
            None if self.chance(33) && !model.sets[set].rollouts.is_empty() => self.steer(set, model),
            None => self.edit_and_offer(set),
        }
        let Some(last) = self.queue.back().cloned() else { return };
        let is_for_set = matches!(last.command, Command::Set(..));
        if self.options.has_virtual_clock && is_for_set && self.chance(15) {
            self.queue.back_mut().into_iter().for_each(|step| step.haste = Some(self.rng.u64(..12)));
        } else if self.chance(20) && !matches!(last.command, Command::Wait) {
            self.queue.push_back(Step { is_repeated: true, ..last });
        } else if self.source.is_some() && self.chance(50) {
            self.offer(SETS[0], self.file(SETS[0]), false, None);
        }
    }

    /// What the status asks for, most of the time.
    fn obvious(&mut self, set: &str, model: &Model) -> Option<Verb> {
        let status = &model.sets[set].status;
        let failed = CLUSTERS.into_iter().find(|name| matches!(status.state_of(name), "failed" | "unreachable"));
        let verb = match status.state.as_str() {
            "awaiting approval" => Verb::Approve { rollout: self.chance(80).then_some(status.number) },
            "soaking" => Verb::SkipSoak,
            "paused" => Verb::Resume,
            "halted" if self.chance(40) => Verb::Skip(failed?),
            "halted" => Verb::Undo { to: None, prune: self.chance(25) },
            _ => return None,
        };
        self.chance(55).then_some(verb)
    }

    fn change_fleet(&mut self, model: &Model) {
        if !model.is_at_rest {
            self.push(Command::Rest);
        }
        let (name, env) = (self.pick(&CLUSTERS), self.pick(&[Env::Dev, Env::Prod, Env::Prod]));
        let away = model.fleet.iter().find(|(_, cluster)| cluster.is_down).map(|(name, _)| *name);
        let command = match (away, self.rng.u8(..10)) {
            (_, 0) if self.options.has_virtual_clock => Command::Wait,
            (Some(away), _) => Command::Up(away),
            _ if model.fleet[name].env.is_none() => Command::Label(name, env),
            (_, ..5) => Command::Down(name),
            (_, 5..7) => Command::Remove(name),
            _ => Command::Label(name, env),
        };
        self.push(command);
    }

    fn steer(&mut self, set: &'static str, model: &Model) {
        let number = self.rng.u64(1..=model.sets[set].status.number);
        let verb = match self.rng.u8(..14) {
            0..2 => Verb::Approve { rollout: self.rng.bool().then_some(number) },
            2 => Verb::Pause,
            3 => Verb::Resume,
            4..7 => Verb::Skip(self.pick(&CLUSTERS)),
            7..11 => Verb::Undo { to: None, prune: self.chance(30) },
            _ => Verb::Undo { to: Some(number), prune: self.chance(30) },
        };
        self.push(Command::Set(set, verb));
    }

    fn file(&self, set: &str) -> File {
        self.files[set].last().cloned().unwrap_or_default()
    }

    fn offer(&mut self, set: &'static str, file: File, prune: bool, only: Option<String>) {
        self.files.entry(set).or_default().push(file.clone());
        let verb = match self.source.filter(|_| set == SETS[0]) {
            Some(prune) => Verb::Sync { file, prune, retry: only.is_none() && self.chance(10), only },
            None => Verb::Apply { file, prune, only },
        };
        self.push(Command::Set(set, verb));
    }

    fn edit_and_offer(&mut self, set: &'static str) {
        let (mut file, mut edited) = (self.file(set), None);
        if self.has_two_sets && self.chance(35) && self.give_away(set) {
            return;
        }
        for _ in 0..self.rng.u8(1..3) {
            edited = self.edit(set, &mut file);
        }
        let (prune, only) = (self.chance(40), edited.filter(|_| self.chance(20)));
        self.offer(set, file, prune, only);
    }

    /// Moves an add-on to the other set, as the manual says to, and then prunes the first.
    fn give_away(&mut self, from: &'static str) -> bool {
        let to = SETS[usize::from(from == SETS[0])];
        let (mut giver, mut taker) = (self.file(from), self.file(to));
        let free = giver.addons.iter().filter(|(_, addon)| addon.shared.is_none()).map(|(name, _)| name.clone());
        let Some((name, addon)) =
            self.rng.choice(free.collect::<Vec<_>>()).and_then(|it| giver.addons.remove_entry(&it))
        else {
            return false;
        };
        taker.addons.insert(name, Addon { adopt: true, ..addon });
        // An earlier file would put the add-on into both sets.
        self.files.clear();
        self.offer(from, giver.clone(), false, None);
        self.offer(to, taker, false, None);
        self.offer(from, giver, true, None);
        true
    }

    /// Returns the name of the add-on that it has edited, if there is one.
    fn edit(&mut self, set: &str, file: &mut File) -> Option<String> {
        self.edition += 1;
        let (edition, name) = (self.edition, self.rng.choice(file.addons.keys()).cloned());
        let old = name.clone().and_then(|name| file.addons.get(&name).cloned());
        let (name, mut addon) = match (self.rng.u8(..22), name.zip(old)) {
            (0..3, _) | (_, None) => self.new_addon(set, file)?,
            (3..9, Some((name, old))) => {
                (name, Addon { content: Content { version: edition, ..old.content }, flaw: None, ..old })
            }
            (9..12, Some((name, old))) => {
                (name, Addon { content: Content { value: edition, ..old.content }, flaw: None, ..old })
            }
            (12..14, Some((name, old))) => {
                let cluster = self.chance(70).then(|| self.pick(&CLUSTERS));
                let flaw = Some(Flaw { cluster, is_late: self.rng.bool() });
                (name, Addon { content: Content { version: edition, value: edition }, flaw, ..old })
            }
            (14..16, Some((name, _))) => return file.addons.remove(&name).map(|_| name),
            (16..18, Some((name, old))) => {
                file.addons.remove(&name);
                let (new, adopt) = (format!("{}{edition}", old.chart), self.chance(60));
                (new.clone(), Addon { release: if adopt { old.release } else { new }, adopt, ..old })
            }
            (18, Some((name, old))) => {
                (name, Addon { env: self.pick(&[None, Some(Env::Dev), Some(Env::Prod)]), ..old })
            }
            (19, Some((name, old))) => {
                let giver = file.addons.iter_mut().find(|(other, addon)| addon.shared.is_some() && **other != name)?;
                giver.1.content.value = edition;
                let (edited, shared) =
                    (if self.rng.bool() { giver.0.clone() } else { name.clone() }, giver.1.shared.take());
                file.addons.insert(name, Addon { content: Content { value: edition, ..old.content }, shared, ..old });
                return Some(edited);
            }
            (20, _) => {
                let gate =
                    [&mut file.soak, &mut file.approve, &mut file.rolls_back].into_iter().nth(self.rng.usize(..3))?;
                *gate = !*gate;
                return None;
            }
            _ => {
                *file = self.rng.choice(self.files.get(set)?)?.clone();
                return None;
            }
        };
        addon.adopt |= addon.release != name;
        file.addons.insert(name.clone(), addon);
        Some(name)
    }

    /// Two add-ons with one chart would fight over its Namespace, PVC or CRD, so only the first set has those charts.
    fn new_addon(&mut self, set: &str, file: &File) -> Option<(String, Addon)> {
        let other = self.file(SETS[usize::from(set == SETS[0])]);
        let all = || file.addons.values().chain(other.addons.values());
        let chart = self.pick(&CHARTS);
        if self.chance(30) && all().all(|addon| addon.release != LEGACY) && set == SETS[0] {
            let addon = Addon { release: LEGACY.into(), adopt: true, ..self.addon(LEGACY).1 };
            return Some((LEGACY.into(), addon));
        }
        let is_free = set == SETS[0] && all().all(|addon| addon.chart != chart);
        (file.addons.len() < 4).then(|| self.addon(if is_free { chart } else { "plain" }))
    }

    fn addon(&mut self, chart: &'static str) -> (String, Addon) {
        self.edition += 1;
        let (name, content) = (format!("{chart}{}", self.edition), Content { version: self.edition, value: 0 });
        (name.clone(), Addon { chart, release: name, adopt: false, content, env: None, flaw: None, shared: None })
    }
}
