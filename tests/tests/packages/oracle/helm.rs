//! Carries out a story's actions with real Helm.

use anyhow::{Context, ensure};
use podless_core::util::yaml;
use podless_helm::chart::Identity;
use podless_testbed::{ControlPlane, Finished, Proxy, Result, Run, eventually, tool};
use serde_json::{Value, json};

use super::{
    intended,
    rendering::identity,
    snapshot::{Snapshot, text},
    story::{Action, Apply, Command, Outcome, Story},
};

const SERVER_SIDE: [&str; 2] = ["--server-side=true", "--force-conflicts"];

pub struct Helm<'a> {
    plane: &'a ControlPlane,
    story: &'a Story,
    proxy: Proxy,
    /// It goes through the proxy.
    client: kube::Client,
}

impl<'a> Helm<'a> {
    pub async fn new(plane: &'a ControlPlane, story: &'a Story) -> Result<Self> {
        plane.create_namespace(&story.namespace).await?;
        let proxy = Proxy::start(plane).await?;
        let client = kube::Client::try_from(kube::Config::new(proxy.url.parse()?))?;
        Ok(Self { plane, story, proxy, client })
    }

    pub async fn act(&self, action: &Action, before: &Snapshot) -> Result<Outcome> {
        let (release, mut printed) = (&*self.story.release, Value::Null);
        let failure = match action {
            Action::Apply(apply) => self.apply_as_podless_would(apply, before).await?,
            Action::Edit { path, object } => self.force(path, "someone", object).await.map(|()| None)?,
            Action::Uninstall { .. } | Action::Helm(Command::Uninstall) => self.run(&["uninstall", release]).await?,
            Action::Helm(Command::Upgrade(apply)) => self.apply(&["upgrade", "--reset-values"], apply).await?,
            Action::Helm(Command::Test) => self.run(&["test", release]).await?,
            Action::Helm(Command::Rollback) => {
                self.roll_back(before.newest("superseded").context("there is no revision to go back to")?).await?
            }
            Action::Helm(Command::Read) => {
                printed = self.read().await?;
                None
            }
        };
        let writes = self.proxy.take_calls().into_iter().filter(podless_testbed::Call::is_write).collect();
        Ok(Outcome { failure, printed, writes })
    }

    /// The commands that stand for one attempt of a Package.
    async fn apply_as_podless_would(&self, apply: &Apply, before: &Snapshot) -> Result<Option<String>> {
        let deployed = before.newest("deployed");
        let failure = if let Some(revision) = deployed {
            self.apply_crds(apply, &before.records[&revision], before).await?;
            self.apply(&["upgrade", "--reset-values", "--history-max=0"], apply).await?
        } else {
            self.apply(intended::RETRY_OF_AN_INSTALL, apply).await?
        };
        if let Some(revision) = deployed.filter(|_| failure.is_some() && apply.rolls_back) {
            let second = self.roll_back(revision).await?;
            ensure!(second.is_none(), "helm rollback failed: {second:?}");
        }
        if failure.is_none() && apply.tests { self.run(&["test", &self.story.release]).await } else { Ok(failure) }
    }

    async fn apply(&self, verb: &[&str], apply: &Apply) -> Result<Option<String>> {
        let mut helm = self.command(verb)?;
        helm.arg(&self.story.release).arg(&self.story.archives[apply.archive]).arg("--values=-");
        // The API server validates each object anyway, and fetching its schemas takes most of Helm's time.
        helm.args(SERVER_SIDE).arg("--disable-openapi-validation");
        Ok(failure(helm.finish(&apply.values.to_string()).await?))
    }

    async fn roll_back(&self, revision: u64) -> Result<Option<String>> {
        let arguments = ["rollback", &self.story.release, &revision.to_string(), "--history-max=0"];
        self.run(&[&arguments[..], &SERVER_SIDE].concat()).await
    }

    /// Applies the chart's `crds/` as `helm install` would, and waits until they are served.
    async fn apply_crds(&self, apply: &Apply, deployed: &Value, before: &Snapshot) -> Result<()> {
        let installed: Identity = serde_json::from_value(deployed["chart"]["metadata"].clone())?;
        let goes_back = installed.succeeds(&identity(&self.story.archives[apply.archive])?);
        let shown = tool("helm")?.args(["show", "crds"]).arg(&self.story.archives[apply.archive]).read().await?;
        let cluster = self.plane.cluster().await?;
        for crd in yaml::documents(&shown)?.iter().filter(|document| document.is_object()) {
            let name = text(&crd["metadata"]["name"]);
            let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
            if before.objects.get(&path).is_none_or(|live| intended::crd_is_upgraded(live, crd, goes_back)) {
                self.force(&path, "helm", crd).await?;
            }
            let (group, kind) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
            let is_served = || async {
                podless_helm::object::Discovery::default().find_kind(&cluster, group, kind).await?.context("unserved")
            };
            eventually(name, is_served).await?;
        }
        Ok(())
    }

    /// What Helm prints of the release, apart from the times.
    async fn read(&self) -> Result<Value> {
        let read = async |arguments: &[&str]| self.command(arguments)?.arg(&self.story.release).read().await;
        let without_times = |text: String| {
            let is_time = |line: &&str| line.starts_with("LAST DEPLOYED:") || line.starts_with("Last ");
            json!(text.lines().filter(|line| !is_time(line)).collect::<Vec<_>>().join("\n"))
        };
        let without_update = |text: String| {
            let mut rows: Vec<serde_json::Map<_, _>> = serde_json::from_str(&text)?;
            let mut newest = rows.pop().context("Helm printed no row")?;
            newest.remove("updated");
            anyhow::Ok(newest)
        };
        read(&["status"]).await?;
        Ok(json!({
            "get all": without_times(read(&["get", "all"]).await?),
            "history": without_update(read(&["history", "--output=json"]).await?)?,
            "list": without_update(read(&["list", "--output=json", "--filter"]).await?)?,
        }))
    }

    async fn force(&self, path: &str, manager: &str, object: &Value) -> Result<()> {
        let request = http::Request::patch(format!("{path}?fieldManager={manager}&force=true"));
        let request = request.header("content-type", "application/apply-patch+yaml").body(object.to_string().into())?;
        Ok(self.client.request_text(request).await.map(drop)?)
    }

    async fn run(&self, arguments: &[&str]) -> Result<Option<String>> {
        Ok(failure(self.command(arguments)?.finish("").await?))
    }

    fn command(&self, arguments: &[&str]) -> Result<std::process::Command> {
        let mut helm = tool("helm")?;
        helm.env("KUBECONFIG", &self.proxy.kubeconfig).env("HELM_NAMESPACE", &self.story.namespace);
        helm.envs(podless_helm::render::HELM_TUNING).args(arguments);
        Ok(helm)
    }
}

fn failure(finished: Finished) -> Option<String> {
    (finished.code != Some(0)).then_some(finished.stderr)
}
