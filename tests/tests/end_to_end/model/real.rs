//! Podless as the model meets it: commands on a state folder, and what the API servers hold.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace, PersistentVolumeClaim},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use podless_core::{Condition, Ports};
use podless_local::StateDir;
use podless_model::{CLUSTERS, Command, Content, File, LEGACY, Live, Reply, Step, System, Verb};
use podless_rollouts::{admin::Set, stored::Phase};
use podless_sets::PACKAGES;
use podless_testbed::{
    Daemon, Finished, Result, Run,
    fleet::{Fleet, GitServer},
};
use serde_json::Value;

use super::files;

const POLL: Duration = Duration::from_millis(100);
/// How often in a row podless must be found at rest, since a message may be on its way.
const QUIET_POLLS: usize = 3;
const PATIENCE: Duration = Duration::from_mins(3);

pub struct Real {
    fleet: Fleet<'static>,
    ports: Ports,
    git: Option<GitServer>,
    /// The clusters that are registered and not paused.
    reachable: BTreeSet<&'static str>,
    is_any_down: bool,
    _engine: Daemon,
}

impl Real {
    pub async fn start() -> Result<Self> {
        let mut fleet = Fleet::new(None)?;
        fleet.put(&files::chart(LEGACY, 0))?;
        for name in CLUSTERS {
            let mut helm = fleet.add(name, "").await?.helm()?;
            helm.current_dir(&fleet.folder).args(["install", LEGACY, "./charts/legacy", "--create-namespace"]);
            helm.args(["--set=value=0", "-n", &fleet.namespace]).read().await?;
            fleet.expect(&format!("cluster remove {name}"), 0).await?;
        }
        let (ports, engine) = (StateDir::open(&fleet.folder.join("state"))?.ports(None), fleet.run(&[]).await?);
        Ok(Self { fleet, ports, git: None, reachable: BTreeSet::new(), is_any_down: false, _engine: engine })
    }

    fn write(&self, folder: &str, set: &str, file: &File) -> Result<()> {
        for addon in file.addons.values() {
            let path = self.fleet.folder.join(folder).join(files::chart_folder(addon));
            files::chart(addon.chart, addon.content.version).write(&path)?;
        }
        self.fleet.write(&format!("{folder}/addons.yaml"), &files::text(set, file))
    }

    /// Commits the file if it is a new one. Returns the command that adds the source, if there is none yet.
    async fn push(&mut self, set: &str, file: &File, prune: &str) -> Result<Option<String>> {
        self.write("repo", set, file)?;
        let is_first = self.git.is_none();
        if is_first {
            self.git = Some(GitServer::start(&self.fleet.folder.join("repo")).await?);
        }
        let git = self.git.as_ref().context("no repository")?;
        if !git.git("status --porcelain").await?.is_empty() {
            git.commit().await?;
        }
        Ok(is_first.then(|| format!("source add {set} --git {} --every 12h {prune}", git.url)))
    }

    async fn line(&mut self, set: &str, verb: &Verb) -> Result<String> {
        let flag = |flag: &'static str, is_on: bool| if is_on { flag } else { "" };
        let option = |flag: &str, value: Option<String>| value.map(|it| format!("{flag} {it}")).unwrap_or_default();
        let number = |flag, number: &Option<u64>| option(flag, number.map(|it| it.to_string()));
        Ok(match verb {
            Verb::Apply { file, prune, only } => {
                self.write(set, set, file)?;
                let (prune, hasty) = (flag("--prune", *prune), flag("--no-wait", file.soak || self.is_any_down));
                format!("apply -f {set}/addons.yaml {prune} {} {hasty}", option("--only", only.clone()))
            }
            Verb::Sync { file, prune, only, retry } => {
                let sync = format!("source sync {set} {} {}", option("--only", only.clone()), flag("--retry", *retry));
                self.push(set, file, flag("--prune", *prune)).await?.unwrap_or(sync)
            }
            Verb::Approve { rollout } => {
                format!("rollout approve {set} --wave prod -o json {}", number("--rollout", rollout))
            }
            Verb::Pause => format!("rollout pause {set}"),
            Verb::Resume => format!("rollout resume {set}"),
            Verb::Skip(cluster) => format!("rollout skip {set} --cluster {cluster}"),
            Verb::SkipSoak => format!("rollout skip {set} --soak"),
            Verb::Undo { to, prune } => {
                format!("rollout undo {set} --no-wait {} {}", number("--to", to), flag("--prune", *prune))
            }
        })
    }

    async fn command(&mut self, command: &Command) -> Result<Reply> {
        let mut may_be_refused = matches!(command, Command::Set(..));
        let line = match command {
            Command::Label(name, env) => {
                self.reachable.insert(name);
                self.fleet.add_again(name, &format!("--label env={}", env.as_str())).await?;
                return Ok(Reply::default());
            }
            Command::Remove(name) => {
                self.reachable.remove(name);
                may_be_refused = self.ports.table.clusters().await?.iter().all(|cluster| cluster.name != *name);
                format!("cluster remove {name}")
            }
            Command::Down(name) => {
                self.is_any_down = self.reachable.remove(name);
                format!("pause --cluster {name}")
            }
            Command::Up(name) => {
                self.is_any_down = !self.reachable.insert(name);
                format!("resume --cluster {name}")
            }
            Command::Wait | Command::Rest => return Ok(Reply::default()),
            Command::Set(set, verb) => self.line(set, verb).await?,
        };
        let ended = tokio::time::timeout(PATIENCE, self.fleet.podless(&line)?.finish("")).await;
        let Finished { code, stdout, stderr } = ended.with_context(|| format!("podless {line} did not end"))??;
        ensure!(code == Some(0) || code == Some(1) && may_be_refused, "podless {line} ended with {code:?}: {stderr}");
        Ok(Reply {
            succeeded: code == Some(0),
            has_followed: line.starts_with("apply") && !line.contains("--no-wait"),
            approved: serde_json::from_str::<Value>(&stdout).ok().and_then(|it| it.get("changeList").cloned()),
            said: format!("$ podless {line}\n{stdout}{stderr}"),
            breakdown: None,
        })
    }

    /// What podless is still at work on, if anything.
    async fn work(&self) -> Result<Option<String>> {
        for set in Set::all(&self.ports).await? {
            let (progress, is_up) = (&set.progress, |name: &str| self.reachable.contains(name));
            let is_back = progress.flights.iter().any(|it| it.phase == Phase::Away && is_up(&it.cluster));
            let goes_on = progress.halt.as_ref().map_or(is_back, |halt| halt.rolls_back);
            if set.is_busy || goes_on || progress.number != set.number() || progress.in_flight().next().is_some() {
                return Ok(Some(format!("{set:?}")));
            }
        }
        let places = self.reachable.iter().map(|cluster| (PACKAGES, *cluster)).chain([("sources", "")]);
        for (reconciler, cluster) in places {
            for record in self.ports.table.all_records(reconciler, cluster).await?.into_iter().flatten() {
                let is_working = record.condition == Condition::Working && record.key.object.kind == "Package";
                if record.has_open_request() || record.lease_until.is_some() || is_working {
                    return Ok(Some(format!("{}: {:?}", record.key, record.last)));
                }
            }
        }
        Ok(None)
    }

    async fn rest(&self) -> Result<()> {
        let (began, mut quiet) = (Instant::now(), 0);
        while quiet < QUIET_POLLS {
            tokio::time::sleep(POLL).await;
            let work = self.work().await?;
            quiet = if work.is_none() { quiet + 1 } else { 0 };
            ensure!(began.elapsed() < PATIENCE, "podless does not come to rest: {}", work.unwrap_or_default());
        }
        Ok(())
    }

    async fn look(&self, cluster: &str) -> Result<Live> {
        let (client, namespace) = (self.fleet.plane(cluster)?.client().await?, &self.fleet.namespace);
        let (mut live, all) = (Live::default(), ListParams::default());
        for map in Api::<ConfigMap>::namespaced(client.clone(), namespace).list(&all).await? {
            if let Some(data) = map.data.as_ref().filter(|data| data.contains_key("version")) {
                let value = serde_json::from_value(serde_json::from_str::<Value>(&data["values"])?["value"].take())?;
                let version = data["version"].trim_end_matches(".0.0").parse()?;
                live.releases.insert(map.name_any(), Content { version, value });
            }
            live.objects.extend(identity(&map));
        }
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace).list(&all).await?;
        live.objects.extend(claims.iter().filter_map(identity));
        let team = Api::<Namespace>::all(client.clone()).get_opt(&format!("team-{namespace}")).await?;
        let crd =
            Api::<CustomResourceDefinition>::all(client).get_opt(&format!("things.{namespace}.example.com")).await?;
        live.objects.extend(team.as_ref().and_then(identity).into_iter().chain(crd.as_ref().and_then(identity)));
        Ok(live)
    }
}

fn identity<K: Resource<DynamicType = ()>>(object: &K) -> Option<(String, String)> {
    let uid = object.uid().filter(|_| object.meta().deletion_timestamp.is_none())?;
    Some((format!("{}/{}", K::kind(&()), object.name_any()), uid))
}

fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Handle::current().block_on(Box::pin(work))
}

impl System for Real {
    fn run(&mut self, step: &Step) -> Reply {
        let reply = wait(async {
            let reply = self.command(&step.command).await?;
            self.rest().await.map(|()| reply)
        });
        reply.unwrap_or_else(|error| Reply { breakdown: Some(format!("{error:#}")), ..Reply::default() })
    }

    fn show(&mut self, set: &str) -> Option<[Value; 2]> {
        wait(async { Ok(Set::read(&self.ports, set).await?) }).unwrap()?;
        let read = async |what| {
            Ok(serde_json::from_str(&self.fleet.podless(&format!("rollout {what} {set} -o json"))?.read().await?)?)
        };
        Some([wait(read("status")).unwrap(), wait(read("list")).unwrap()])
    }

    fn live(&mut self, cluster: &str) -> Live {
        wait(self.look(cluster)).unwrap()
    }
}
