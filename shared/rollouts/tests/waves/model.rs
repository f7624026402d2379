//! The model test on the virtual clock. `end_to_end` plays the same kind of story on real API servers.

use std::{num::NonZeroUsize, thread, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use podless_core::Id;
use podless_model::{CLUSTERS, Command, File, LEGACY, Live, Options, Reply, SETS, Step, System, Verb as Asked};
use podless_rollouts::{
    Fleet, Proposal, Scope,
    admin::{self, Applied, Error, Seen, Set, Undoing},
    policy::{Policy, Wave},
    stored::Verb,
};
use podless_sets::{ROLLOUTS, Selector};
use podless_sources::{Memo, Offer, Outcome, Retry};
use serde_json::{Value, json};

use crate::{World, is_full, played::Release, wave};

const BY: &str = "tester";
const REST: Duration = Duration::from_mins(2);
/// The longest pause between two looks for a cluster that has been down.
const RETURN: Duration = Duration::from_mins(10);
/// All the rests of a story together are shorter.
const SOAK: Duration = Duration::from_hours(3);

pub struct Virtual {
    world: World,
    /// The head of the first set's repository, if that set has a source.
    commit: Option<Commit>,
    memo: Memo,
}

struct Commit {
    file: File,
    at: Timestamp,
    prune: bool,
}

fn proposal(set: &str, file: &File) -> Proposal {
    let addon = |(name, addon): (&String, &podless_model::Addon)| {
        let (version, origin) = (format!("{}.0.0", addon.content.version), json!({"chart": addon.chart}));
        let source =
            json!({"origin": origin, "address": "oci://r/c", "digest": version, "version": version, "values": {}});
        let (spec, clusters) = (addon.spec(name), addon.env.map_or(json!({}), |env| json!({"env": [env.as_str()]})));
        let layer = json!({"clusters": {}, "origin": origin, "spec": spec, "values": [addon.values()]});
        serde_json::from_value(json!({"name": name, "clusters": clusters, "layers": [layer], "sources": [source]}))
            .unwrap()
    };
    let mut addons: Vec<podless_sets::Addon> = file.addons.iter().map(addon).collect();
    for addon in &mut addons {
        addon.layers[0].spec.insert("targetNamespace".into(), json!("apps"));
    }
    let canary = Wave { name: "canary".into(), soak: SOAK * file.soak.into(), max_unreachable: 1, ..wave("dev") };
    let prod = Wave { approve: file.approve, max_unreachable: 1, clusters: Selector::default(), ..wave("prod") };
    let policy = Policy { waves: vec![canary, prod], deadline: Duration::from_mins(30), rolls_back: file.rolls_back };
    Proposal { name: set.into(), addons, policy, ..Proposal::default() }
}

/// Reading a file refuses this, before anything is applied.
fn takes_from_another_set(set: &str, file: &File, fleet: &Fleet) -> bool {
    let mut claims = fleet.clusters.iter().filter_map(|it| fleet.claims.get(&it.name).map(|claims| (it, claims)));
    claims.any(|(cluster, claims)| {
        claims.iter().filter(|claim| claim.set != set).any(|claim| {
            let ours = file
                .addons
                .get(&claim.addon)
                .filter(|it| it.env.is_none_or(|env| env.as_str() == cluster.labels["env"]));
            ours.is_some_and(|addon| !(addon.adopt && claim.is_left_over))
        })
    })
}

impl Virtual {
    pub fn new() -> Self {
        let mut world = World::new();
        world.pace = Some(Duration::from_secs(4));
        for name in CLUSTERS {
            world.clusters.entry(name.into()).or_default().releases.insert(LEGACY.into(), Release::default());
        }
        Self { world, commit: None, memo: Memo::default() }
    }

    async fn sync(&mut self, retry: Option<&Retry>, is_asked: bool) -> Result<Option<Outcome>, Error> {
        let (ports, fleet) = (&self.world.ports, admin::fleet(&self.world.ports).await?);
        let Some(commit) = self.commit.as_ref().filter(|it| !takes_from_another_set(SETS[0], &it.file, &fleet)) else {
            return Ok(None);
        };
        let proposal = &Proposal { commit: Some("head".into()), ..proposal(SETS[0], &commit.file) };
        let offer = Offer {
            proposal,
            committed_at: commit.at,
            clusters: &fleet.clusters,
            prune: commit.prune,
            retry,
            is_asked,
        };
        let set = Set::read(ports, SETS[0]).await?;
        match offer.held(ports, set.as_ref(), &mut self.memo).await? {
            None => offer.apply(ports, set).await.map(Some),
            held => Ok(held),
        }
    }

    /// Does what the command does, up to where it would follow a rollout.
    async fn command(&mut self, name: &str, verb: &Asked) -> Result<Reply, Error> {
        let (ports, mut reply) = (&self.world.ports.clone(), Reply { succeeded: true, ..Reply::default() });
        let (set, fleet) = (Set::read(ports, name).await?, admin::fleet(ports).await?);
        let known = || set.clone().ok_or(Error::NoSet);
        let (verb, rollout) = match verb {
            Asked::Apply { file, .. } if takes_from_another_set(name, file, &fleet) => {
                return Ok(Reply { said: "an add-on belongs to another set".into(), ..Reply::default() });
            }
            Asked::Apply { file, prune, only } => {
                let scope = Scope { prune: *prune, only: only.clone().map(|only| [only].into()) };
                let applied =
                    admin::apply(ports, set.clone(), &proposal(name, file), &fleet.clusters, &scope, BY).await?;
                if matches!(applied, Applied::Running(_) | Applied::Unchanged(_)) {
                    known()?.retry_failed(ports, BY).await?;
                }
                return Ok(Reply { said: format!("{applied:?}"), ..reply });
            }
            Asked::Sync { file, prune, only, retry } => {
                let pushed = Commit { file: file.clone(), at: ports.now(), prune: *prune };
                self.commit = self.commit.take().filter(|head| head.file == *file).or(Some(pushed));
                let (rollout, only) = (set.as_ref().map_or(0, Set::number), only.clone().map(|only| [only].into()));
                let retry =
                    (*retry || only.is_some()).then(|| Retry { id: Id::random(), rollout, by: BY.into(), only });
                let outcome = self.sync(retry.as_ref(), true).await?;
                return Ok(Reply { said: format!("{outcome:?}"), ..reply });
            }
            Asked::Undo { to, prune } => {
                return known()?
                    .undo(ports, &Undoing { to: *to, prune: *prune, ..Undoing::default() }, BY)
                    .await
                    .map(|_| reply);
            }
            Asked::Approve { rollout } => (Verb::Approve { wave: "prod".into() }, *rollout),
            Asked::Pause => (Verb::Pause, None),
            Asked::Resume => (Verb::Resume, None),
            Asked::Skip(cluster) => (Verb::Skip { cluster: (*cluster).into() }, None),
            Asked::SkipSoak => (Verb::SkipSoak { wave: "canary".into() }, None),
        };
        reply.approved = known()?.act(ports, verb, Seen { rollout, list: None }, BY).await?.map(|list| json!(list));
        Ok(reply)
    }
}

impl System for Virtual {
    fn run(&mut self, step: &Step) -> Reply {
        let (runtime, world) = (self.world.runtime.handle().clone(), &mut self.world);
        let _entered = runtime.enter();
        match &step.command {
            Command::Label(name, env) => world.label(name, env.as_str()),
            Command::Remove(name) => {
                world.aside(world.table().unregister(name));
                world.aside(world.ports.wake_all(ROLLOUTS));
            }
            Command::Down(name) => world.set_down(name, true),
            Command::Up(name) => {
                world.set_down(name, false);
                world.pass(RETURN);
            }
            Command::Wait => world.pass(SOAK),
            Command::Rest | Command::Set(..) => {}
        }
        let work = async {
            match &step.command {
                Command::Set(name, verb) => self.command(name, verb).await,
                _ => self.sync(None, false).await.map(|_| Reply::default()),
            }
        };
        let reply = Box::pin(work).now_or_never().unwrap().unwrap_or_else(|error| match error {
            Error::Core(error) => Reply { breakdown: Some(format!("{error:?}")), ..Reply::default() },
            refusal => Reply { said: refusal.to_string(), ..Reply::default() },
        });
        self.world.pass(step.haste.map_or(REST, Duration::from_secs));
        reply
    }

    fn show(&mut self, set: &str) -> Option<[Value; 2]> {
        let (world, ports) = (&self.world, &self.world.ports);
        let set = world.aside(Set::read(ports, set))?;
        assert_eq!(set.error, None);
        Some([json!(world.aside(set.status(ports))), json!(world.aside(set.list_in_full(ports)))])
    }

    fn live(&mut self, cluster: &str) -> Live {
        let played = self.world.clusters.get_mut(cluster).unwrap();
        Live {
            releases: played.releases.iter().map(|(name, release)| (name.clone(), release.content)).collect(),
            objects: played
                .releases
                .iter()
                .map(|(name, it)| (format!("ConfigMap/{name}"), it.uid.to_string()))
                .collect(),
            passing: std::mem::take(&mut played.written),
        }
    }
}

fn play(seed: u64) -> Result<usize, String> {
    fastrand::seed(seed);
    podless_model::play(&mut Virtual::new(), seed, Options { length: 20, has_virtual_clock: true })
}

/// `PODLESS_SEED` is the first seed. Of the stories that break a rule, the shortest is told.
#[test]
fn random_stories_break_none_of_the_five_rules() {
    let first = std::env::var("PODLESS_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    let (count, lanes) =
        (if is_full() { 5_000 } else { 150 }, thread::available_parallelism().map_or(1, NonZeroUsize::get));
    let outcomes: Vec<_> = thread::scope(|scope| {
        let lane =
            |lane| scope.spawn(move || (first..first + count).skip(lane).step_by(lanes).map(play).collect::<Vec<_>>());
        (0..lanes).map(lane).collect::<Vec<_>>().into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    let mut stories: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    stories.sort_by_key(|story| story.len());
    let faults: Vec<_> = stories.iter().filter_map(|story| story.lines().last()).collect();
    assert!(stories.is_empty(), "{}\n\n{}", stories[0], faults.join("\n"));
    let rollouts: usize = outcomes.iter().flatten().sum();
    println!("{count} stories started {rollouts} rollouts");
    assert!(rollouts > 5 * outcomes.len(), "the stories have started only {rollouts} rollouts");
}
