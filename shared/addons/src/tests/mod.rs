//! Whole files through [`load`], with the real Helm and servers on loopback.

use std::{fs, path::PathBuf, process::Command, sync::Arc, time::Duration};

use podless_core::{async_trait, ports::PortError};
use podless_outbound::{EcrLogins, Login};
use podless_rollouts::{Fleet, Proposal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Client, Loaded, Options, Problems, charts::pack, load};

mod file;
mod local;
mod registries;
mod remote;

struct NoEcr;

#[async_trait]
impl EcrLogins for NoEcr {
    async fn login(&self, _: &str) -> Result<Login, PortError> {
        unreachable!("no test names ECR")
    }

    async fn create_repository(&self, _: &str, _: Option<&str>, _: &str) -> Result<(), PortError> {
        unreachable!("no test names ECR")
    }
}

fn client() -> Client {
    Client::new(None, Duration::from_secs(30), Arc::new(NoEcr)).unwrap()
}

fn tool(name: &str) -> PathBuf {
    xtask::CLIENTS.bin().unwrap().join(name)
}

fn archive(name: &str, version: &str) -> Vec<u8> {
    let metadata = json!({"apiVersion": "v2", "name": name, "version": version}).to_string();
    pack(&[(format!("{name}/Chart.yaml").into(), metadata.into())].into()).unwrap()
}

/// A folder that has the chart `web.tgz`, and a fleet of `dev` and `prod`.
struct Desk {
    folder: TempDir,
    fleet: Fleet,
}

impl Desk {
    fn new() -> Self {
        let vars = json!({"n": 1_000_000, "zones": ["a"], "odd": "\"{{ x }}\" <no value>\\\n"});
        let clusters = json!([
            {"name": "dev", "labels": {"env": "dev", "on": "010"}, "vars": vars},
            {"name": "prod", "labels": {"env": "prod"}},
        ]);
        let fleet = Fleet { clusters: serde_json::from_value(clusters).unwrap(), ..Fleet::default() };
        let desk = Self { folder: tempfile::tempdir().unwrap(), fleet };
        desk.write("web.tgz", archive("web", "1.10.0"));
        desk
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    async fn load(&self, text: impl AsRef<[u8]>) -> Result<Loaded, Problems> {
        fn sendable<T: Send>(future: T) -> T {
            future
        }
        self.write("addons.yaml", text);
        let (file, options) = (self.folder.path().join("addons.yaml"), Options { helm: tool("helm") });
        sendable(load(&file, &self.fleet, &mut client(), &options)).await
    }

    async fn proposal(&self, text: impl AsRef<[u8]>) -> Proposal {
        self.load(text).await.unwrap_or_else(|problems| panic!("{problems}")).proposal
    }

    /// The first add-on's spec on the cluster of this index.
    fn spec(&self, proposal: &Proposal, cluster: usize) -> Value {
        proposal.addons[0].render(&self.fleet.clusters[cluster]).unwrap().written
    }

    /// Exactly these problems, each known by how it starts.
    async fn refuses(&self, text: &str, expected: &[&str]) {
        let problems = self.load(text).await.err().map(|problems| problems.to_string()).unwrap_or_default();
        let problems = problems.replace(&format!("{}/", self.folder.path().display()), "");
        let lines: Vec<_> = problems.lines().map(|line| line.trim_start_matches("addons.yaml:")).collect();
        let fits = lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, it)| line.starts_with(it));
        assert!(fits, "expected {expected:#?}, and got\n{problems}");
    }

    /// What it prints, if it succeeds.
    fn helm(&self, arguments: &[&str]) -> Result<String, String> {
        let mut helm = Command::new(tool("helm"));
        let homes =
            ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "DOCKER_CONFIG"].map(|it| (it, self.folder.path().join(it)));
        let output = helm.args(arguments).current_dir(&self.folder).envs(homes).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

fn stored(proposal: &Proposal) -> Value {
    json!([proposal.name, proposal.addons, proposal.charts, proposal.policy])
}
