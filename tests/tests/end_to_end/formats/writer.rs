//! The scenario that writes a release's samples. `tests/fixtures/93eba83/README.md` says how to run it for a release.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, ensure};
use podless_core::{format, ports::Row, store::Record};
use podless_testbed::{
    Chart, Result, Run, Stack, eventually,
    fleet::{Fleet, GitServer},
    scratch,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    clusters, digests, rows,
    sample::{self, CLUSTERS, DATABASE, DUMP, OUTPUT, REPOSITORY, Sample, wait_for},
};

/// The flags of `source add`, after the URL.
pub const SOURCE_FLAGS: &str = "--branch main --path monitoring.yaml --every 1h --prune";
/// No sweep runs unless a test asks for one.
pub const PARAMETERS: &[(&str, &str)] =
    &[("SweepSchedule", "rate(1 day)"), ("RetryFirst", "1s"), ("RolloutCheckInterval", "1s")];

const FILES: [(&str, &str); 5] = [
    ("platform.yaml", include_str!("files/platform.yaml")),
    ("values.yaml", include_str!("files/values.yaml")),
    ("issuers.yaml", include_str!("files/issuers.yaml")),
    ("tools.yaml", include_str!("files/tools.yaml")),
    ("monitoring.yaml", include_str!("files/monitoring.yaml")),
];

#[tokio::test]
#[ignore = "runs with --full"]
async fn a_new_sample_of_a_state_folder_opens() -> Result<()> {
    let (sample, scenario) = (new_sample("state-folder")?, Scenario::start(None).await?);
    let engine = scenario.fleet.run(&[]).await?;
    Box::pin(scenario.play()).await?;
    // The engine lets its steps finish. Whether a step counts as running would depend on the clock.
    engine.process().signal(Signal::TERM)?;
    eventually("the engine to end", || async { (!engine.process().is_alive()).then_some(()).context("it runs") })
        .await?;
    scenario.save(&sample).await?;
    // The last connection to close has moved the write-ahead log into the file.
    sample.write(DATABASE, &fs::read(scenario.fleet.folder.join("state").join(DATABASE))?)?;
    check(&sample).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn a_new_sample_of_a_stack_opens() -> Result<()> {
    let program = PathBuf::from(podless_testbed::podless()?.get_program());
    let stack = Stack::deploy_built(&program, &[PARAMETERS, &[Stack::WEBHOOK]].concat()).await?;
    let (sample, scenario) = (new_sample("stack")?, Scenario::start(Some(&stack)).await?);
    Box::pin(scenario.play()).await?;
    for reconciler in ["sources", "rollouts", "packages"] {
        stack.set_inbox(reconciler, false).await?;
    }
    // The output must be of the very rows that are saved.
    let save = || async {
        let items = scan(&stack).await?;
        ensure!(!records(&sample::rows_of_items(&items)?)?.iter().any(|it| it.lease_until.is_some()), "a step runs");
        scenario.save(&sample).await?;
        ensure!(scan(&stack).await? == items, "the table is still changing");
        Ok(items.iter().map(|item| item.to_string() + "\n").collect::<String>())
    };
    sample.write(DUMP, eventually("the stack to rest", save).await?.as_bytes())?;
    check(&sample).await
}

/// Makes the sample's folder in `PODLESS_SAMPLES`, or else in a temporary one.
fn new_sample(backend: &str) -> Result<Sample> {
    let parent = std::env::var_os("PODLESS_SAMPLES").map_or_else(|| scratch("samples"), |it| Ok(it.into()))?;
    let folder = std::path::absolute(parent.join(backend))?;
    ensure!(!folder.exists(), "{} exists, and a sample is never written again", folder.display());
    fs::create_dir_all(&folder)?;
    Ok(Sample(folder))
}

async fn check(sample: &Sample) -> Result<()> {
    let (table, rows) = sample.table().await?;
    rows::open_whole(&table, &rows).await?;
    digests::check(sample).await
}

async fn scan(stack: &Stack) -> Result<Vec<Value>> {
    let table = json!({"TableName": stack.resources().table});
    let mut page = stack.emulator.call("dynamodb", "DynamoDB_20120810.Scan", &table).await?;
    ensure!(page.get("LastEvaluatedKey").is_none(), "the table has more than one page");
    let mut items: Vec<Value> = serde_json::from_value(page["Items"].take())?;
    items.sort_by_key(|item| (item["pk"].to_string(), item["sk"].to_string()));
    Ok(items)
}

fn records(rows: &[Row]) -> Result<Vec<Record>> {
    let records = rows.iter().filter(|row| row.address.partition.starts_with("record/"));
    records.map(|row| Ok(format::decode(&row.body)?)).collect()
}

struct Scenario<'a> {
    fleet: Fleet<'a>,
    stack: Option<&'a Stack>,
    planes: clusters::Planes,
    /// It serves the fleet's folder `repository`, which holds the files of all the sets.
    git: GitServer,
}

impl<'a> Scenario<'a> {
    async fn start(stack: Option<&'a Stack>) -> Result<Self> {
        let (fleet, planes) = (Fleet::new(stack)?, clusters::start().await?);
        for (size, (name, plane)) in planes.iter().enumerate() {
            let flags =
                format!("--label env={name} --label team=shop --var size={size} --var domain={name}.example.com");
            let mut add = fleet.podless(&format!("cluster add {name} {flags} --set RETRY_MAX=10m"))?;
            add.env("KUBECONFIG", plane.kubeconfig()).read().await?;
            plane.apply(include_str!("files/shared.yaml")).await?;
        }
        for (name, text) in FILES {
            fleet.write(&format!("repository/{name}"), text)?;
        }
        let git = GitServer::start(&fleet.folder.join("repository")).await?;
        let scenario = Self { fleet, stack, planes, git };
        for name in ["web", "tool", "agent"] {
            scenario.put_chart(name, "1.0.0")?;
        }
        Ok(scenario)
    }

    async fn play(&self) -> Result<()> {
        self.leave_platform_awaiting_approval().await?;
        self.leave_tools_in_flight().await?;
        self.leave_monitoring_halted().await?;
        // Whatever it finds, it leaves its checkups in the table.
        self.fleet.podless("doctor")?.finish("").await.map(drop)
    }

    async fn leave_platform_awaiting_approval(&self) -> Result<()> {
        let (fleet, apply) = (&self.fleet, "apply -f repository/platform.yaml");
        self.run(&[apply, "rollout approve platform --wave staging", "rollout approve platform --wave prod"]).await?;
        wait_for(fleet, "platform", "1 complete: dev done, staging done, prod done").await?;

        // The API server refuses this port, so Helm keeps a failed revision.
        self.edit("platform.yaml", "port: null", "port: 99999")?;
        fleet.expect(apply, 1).await?;
        wait_for(fleet, "platform", "3 complete: prod done, staging done, dev done").await?;

        self.edit("platform.yaml", "port: 99999", "port: null")?;
        self.edit("issuers.yaml", "days: 90", "days: 30")?;
        self.put_chart("web", "1.1.0")?;
        self.run(&[apply, "rollout approve platform --wave staging"]).await?;
        wait_for(fleet, "platform", "4 awaiting approval: dev done, staging done, prod pending").await
    }

    async fn leave_tools_in_flight(&self) -> Result<()> {
        let (fleet, apply) = (&self.fleet, "apply -f repository/tools.yaml");
        let mut helm = self.planes["dev"].helm()?;
        helm.args(["install", "by-helm", "repository/charts/tool", "--namespace=tools"]);
        helm.current_dir(&fleet.folder).read().await?;
        self.run(&[apply, "rollout approve tools --wave rest"]).await?;
        wait_for(fleet, "tools", "1 complete: dev done, prod done, staging done").await?;

        self.edit("tools.yaml", "level: 1", "level: 2")?;
        self.edit("tools.yaml", "  retired:", "  # retired:")?;
        self.run(&[apply, "rollout pause tools", "rollout resume tools", "rollout skip tools --cluster prod"]).await?;
        // The set's steps stop before the cluster's begin, so that the cluster's answer stays unread.
        self.run(&["pause addonset/tools --cluster staging", "rollout approve tools --wave rest"]).await?;
        wait_for(fleet, "tools", "2 progressing: dev done, prod skipped, staging updating").await?;
        self.run(&["pause rollout/tools", "resume addonset/tools --cluster staging"]).await?;
        let answered = || async {
            let is_answer = |row: &Row| {
                row.address.partition.starts_with("letter/packages/") && row.body.contains(r#""verdict":"done""#)
            };
            self.rows().await?.into_iter().find(is_answer).map(drop).context("there is none")
        };
        eventually("the answer of staging", answered).await
    }

    async fn leave_monitoring_halted(&self) -> Result<()> {
        self.git.commit().await?;
        self.run(&[&format!("source add monitoring --git {} {SOURCE_FLAGS}", self.git.url)]).await?;
        wait_for(&self.fleet, "monitoring", "1 complete: dev done, staging done, prod done").await?;

        // A chart that fails to render makes no revision, however often it is retried.
        self.edit("monitoring.yaml", "fail: null", "fail: the endpoint is missing")?;
        self.put_chart("agent", "2.0.0")?;
        self.git.commit().await?;
        self.run(&["source sync monitoring"]).await?;
        wait_for(&self.fleet, "monitoring", "2 halted: dev done, staging failed, prod pending").await?;
        self.run(&["source sync monitoring"]).await
    }

    /// Saves all but the table.
    async fn save(&self, sample: &Sample) -> Result<()> {
        let mut commands = ["status", "status --addons", "cluster list", "source list"].map(String::from).to_vec();
        for set in ["platform", "tools", "monitoring"] {
            commands.extend(["rollout status ", "rollout list ", "history rollout/"].map(|it| format!("{it}{set}")));
        }
        commands.push("history source/monitoring".into());
        for object in ["addonset/monitoring", "package/agent", "package/web"] {
            commands.push(format!("history {object} --cluster staging"));
        }
        sample.write(OUTPUT, &serde_json::to_vec(&sample::output(&self.fleet, commands).await?)?)?;

        let mut objects = BTreeMap::new();
        for (name, plane) in &self.planes {
            objects.insert(name, clusters::objects(plane).await?);
        }
        sample.write(CLUSTERS, &serde_json::to_vec(&objects)?)?;

        self.git.git(&format!("bundle create ../{REPOSITORY} main")).await?;
        sample.write(REPOSITORY, &fs::read(self.fleet.folder.join(REPOSITORY))?)
    }

    async fn rows(&self) -> Result<Vec<Row>> {
        match self.stack {
            Some(stack) => sample::rows_of_items(&scan(stack).await?),
            None => sample::rows_of_database(&self.fleet.folder.join("state").join(DATABASE)),
        }
    }

    async fn run(&self, commands: &[&str]) -> Result<()> {
        for command in commands {
            self.fleet.podless(command)?.read().await?;
        }
        Ok(())
    }

    fn edit(&self, file: &str, old: &str, new: &str) -> Result<()> {
        let path = self.fleet.folder.join("repository").join(file);
        let text = fs::read_to_string(&path)?;
        ensure!(text.contains(old), "{file} has no {old:?}");
        Ok(fs::write(path, text.replace(old, new))?)
    }

    fn put_chart(&self, name: &str, version: &str) -> Result<()> {
        let chart = Chart::new(name, version).file("templates/more.yaml", include_str!("files/template.yaml"));
        chart.write(&self.fleet.folder.join("repository/charts").join(name))
    }
}
