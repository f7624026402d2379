//! A Package with hooks, and the dependency that it brings with it.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{ResourceExt, api::ListParams};
use podless_core::Key;
use podless_packages::Packages;
use podless_sets::package::State;
use podless_testbed::{
    Chart, ControlPlane, Crds, Kubelet, Result,
    crashes::{self, Rig, Story, Wish},
    packages::{Site, public_key},
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

/// Each run of a hook has an image and an argument that no other run has, unless it is a repeat.
const HOOKS: &str = r#"
{{- range $event, $name := dict "pre-install" "generateName: before-" "post-upgrade" "name: after" }}
---
apiVersion: v1
kind: Pod
metadata:
  {{ $name }}
  annotations: {helm.sh/hook: {{ $event }}, helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'}
spec:
  restartPolicy: Never
  containers: [{name: hook, image: '{{ $event }}:{{ $.Release.Revision }}', args: [x{{ randAlphaNum 12 }}]}]
{{- end }}
"#;

#[tokio::test]
async fn packages() -> Result<()> {
    let plane = crashes::leak(ControlPlane::start(&[Crds::Ours("packages")]).await?);
    let web = |version| Chart::new("web", version).needs("db").file("templates/hooks.yaml", HOOKS);
    let charts = [web("2.0.0"), web("1.0.0"), Chart::new("db", "1.0.0")];
    crashes::test::<Shop>("packages", Box::leak(Box::new(Site::new(plane, "c", &charts).await?))).await
}

/// All runs use the one site, since each ends by deleting what it made. It lists the hooks that have run.
struct Shop(&'static Site<'static>, Mutex<Vec<Value>>);

fn version(spec: u8) -> &'static str {
    if spec == 1 { "1.0.0" } else { "2.0.0" }
}

impl Story for Shop {
    type Stage = Site<'static>;
    const AT_ONCE: usize = 1;

    async fn begin(site: &'static Site<'static>) -> Result<(Self, Rig)> {
        let helm: PathBuf = xtask::KUBERNETES.bin()?.join("helm");
        let rig =
            Rig::new(|| Packages::new(helm.clone()), site.plane, "c", &[("EKSA_PUBLIC_KEY", public_key())]).await?;
        // The bundle and its controller are stepped first, so that every run starts alike.
        let story = Self(site, Mutex::default());
        rig.settle(&story, Wish::Gone, None).await?;
        Ok((story, rig))
    }

    async fn play_others(&self) -> Result<()> {
        let kubelet = Kubelet::new(self.0.plane, &self.0.target).await?;
        for pod in kubelet.waiting().await? {
            kubelet.exit(&pod, 0).await?;
            let (run, mut runs) = (json!(pod.spec)["containers"][0].take(), self.1.lock().await);
            let run = json!([run["image"], run["args"]]);
            ensure!(!runs.contains(&run), "the hook {run} ran twice");
            runs.push(run);
        }
        Ok(())
    }

    fn owns(&self, _: &Key) -> bool {
        true
    }

    async fn ask(&self, wish: Wish) -> Result<()> {
        match wish {
            Wish::Spec(spec) => {
                self.0.apply("web", json!({"packageVersion": version(spec), "config": format!("spec: {spec}")})).await
            }
            Wish::Bad => self.0.apply("web", json!({"packageVersion": "9.9.9", "config": "a: ["})).await,
            Wish::Gone => {
                for package in self.0.packages().list(&ListParams::default()).await? {
                    self.0.delete(&package.name_any()).await?;
                }
                Ok(())
            }
        }
    }

    async fn has(&self, wish: Wish) -> Result<()> {
        let Wish::Spec(spec) = wish else {
            let traces = self.traces().await?;
            ensure!(traces == json!({"packages": [], "objects": [], "releases": []}), "left: {traces}");
            return Ok(());
        };
        let (found, values) = self.0.live("web").await?.context("no release")?;
        ensure!(found == version(spec) && values["spec"] == spec, "it has {found} and {values}");
        for name in ["web", "db"] {
            ensure!(self.0.status(name).await?.state == Some(State::Installed), "{name} is not installed");
        }
        Ok(())
    }

    async fn traces(&self) -> Result<Value> {
        let (site, cluster) = (self.0, self.0.plane.cluster().await?);
        let packages = site.packages().list(&ListParams::default()).await?.into_iter().map(|package| {
            let status = json!(package.status);
            let conditions = status["conditions"].as_array().into_iter().flatten();
            let conditions: Vec<_> = conditions.map(|one| json!([one["type"], one["status"], one["reason"]])).collect();
            json!([
                package.name_any(),
                package.finalizers(),
                package.spec,
                status["state"],
                status["detail"],
                status["currentVersion"],
                conditions
            ])
        });
        let objects =
            cluster.list::<ConfigMap>(&site.target).await?.into_iter().map(|map| json!([map.name_any(), map.data]));
        // An attempt that was cut short stays in the history as failed. None may be pending, and only one deployed.
        let mut releases: Vec<_> = cluster
            .list::<Secret>(&site.target)
            .await?
            .iter()
            .map(|record| json!([record.labels().get("name"), record.labels().get("status")]))
            .collect();
        releases.retain(|release| !matches!(release[1].as_str(), Some("failed" | "superseded")) || packages.len() == 0);
        Ok(
            json!({"packages": packages.collect::<Vec<_>>(), "objects": objects.collect::<Vec<_>>(), "releases": releases}),
        )
    }
}
