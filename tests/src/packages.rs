//! A cluster that is set up for Packages, and ways to see what became of them.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
};
use podless_bundles::{
    Entry, EntrySource, PackageBundle, PackageBundleController, PackageBundleSpec, PrivateKey, Version,
};
use podless_sets::package::{Package, PackageStatus, State};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Chart, ControlPlane, Registry, Run, eventually, podless};

pub const SYSTEM: &str = "eksa-packages";

static KEY: LazyLock<PrivateKey> = LazyLock::new(PrivateKey::generate);

/// The key that this process signs its bundles with. Every engine that the test bed starts trusts it.
pub fn public_key() -> &'static str {
    static PUBLIC: LazyLock<String> = LazyLock::new(|| KEY.public_key().unwrap_or_default());
    &PUBLIC
}

pub fn sign(bundle: &mut PackageBundle) -> Result<()> {
    Ok(KEY.sign(bundle)?)
}

/// One cluster name's share of a control plane: its namespaces, its bundle controller and its bundle.
pub struct Site<'a> {
    pub plane: &'a ControlPlane,
    pub registry: Registry,
    pub cluster: String,
    /// Where its Packages are.
    pub namespace: String,
    /// Where their releases go, unless they say otherwise.
    pub target: String,
    pub bundle: String,
    client: Client,
}

/// A line of `helm history`.
#[derive(Debug, Deserialize)]
pub struct Revision {
    pub revision: u32,
    pub status: String,
    pub chart: String,
}

impl<'a> Site<'a> {
    pub async fn new(plane: &'a ControlPlane, cluster: &str, charts: &[Chart]) -> Result<Self> {
        let site = Self {
            plane,
            registry: Registry::start().await?,
            cluster: cluster.into(),
            namespace: format!("{SYSTEM}-{cluster}"),
            target: format!("apps-{}", fastrand::u32(100_000..1_000_000)),
            bundle: format!("v1-34-{}", fastrand::u32(100_000..1_000_000)),
            client: plane.client().await?,
        };
        for namespace in [SYSTEM, &site.namespace, &site.target] {
            plane.create_namespace(namespace).await?;
        }
        site.publish(charts).await?;
        site.set_controller(json!({})).await?;
        Ok(site)
    }

    /// Pushes the charts, and returns a signed bundle of them. Of those with one name, the first is the latest.
    pub async fn make_bundle(&self, name: &str, charts: &[Chart]) -> Result<PackageBundle> {
        let version = async |chart: &Chart| {
            let archive = chart.package().await?;
            let schema = podless_bundles::ConfigSchema::pack(
                &podless_helm::chart::Chart::read(std::fs::read(&archive)?)?.schema,
            );
            let (digest, dependencies) =
                (self.registry.push_archive("charts", &archive).await?, chart.dependencies.clone());
            anyhow::Ok(Version { name: chart.version.clone(), digest, schema, dependencies, images: Vec::new() })
        };
        let mut packages: Vec<Entry> = Vec::new();
        for (chart, version) in charts.iter().zip(futures::future::try_join_all(charts.iter().map(version)).await?) {
            if let Some(entry) = packages.iter_mut().find(|entry| entry.name == chart.name) {
                entry.source.versions.push(version);
            } else {
                let source =
                    EntrySource { registry: String::new(), repository: chart.name.clone(), versions: vec![version] };
                packages.push(Entry { name: chart.name.clone(), workloadonly: false, source });
            }
        }
        let mut bundle = PackageBundle::new(name, PackageBundleSpec { packages, ..PackageBundleSpec::default() });
        bundle.metadata.namespace = Some(SYSTEM.into());
        sign(&mut bundle)?;
        Ok(bundle)
    }

    /// Makes these charts the whole of the site's bundle.
    pub async fn publish(&self, charts: &[Chart]) -> Result<()> {
        let (bundle, params) = (self.make_bundle(&self.bundle, charts).await?, PatchParams::apply("test").force());
        Api::<PackageBundle>::namespaced(self.client.clone(), SYSTEM)
            .patch(&self.bundle, &params, &Patch::Apply(bundle))
            .await?;
        Ok(())
    }

    /// `podless bundle push`, to the repository `bundles`. It becomes the latest, whatever its number.
    pub async fn push_bundle(&self, bundle: &PackageBundle) -> Result<()> {
        let registry = format!("--registry={}/charts", self.registry.host);
        podless()?
            .args(["bundle", "push", "-", &registry, "--repository=bundles", "--force"])
            .feed(&json!(bundle).to_string())
            .await
            .map(drop)
    }

    pub async fn stored_bundle(&self) -> Result<PackageBundle> {
        Ok(Api::namespaced(self.client.clone(), SYSTEM).get(&self.bundle).await?)
    }

    /// Edits the stored bundle, and signs it again.
    pub async fn edit_bundle(&self, edit: impl FnOnce(&mut PackageBundle) + Send) -> Result<()> {
        let mut edited = self.stored_bundle().await?;
        edit(&mut edited);
        sign(&mut edited)?;
        self.edit_bundle_unsigned(|stored| {
            (stored.spec, stored.metadata.annotations) = (edited.spec, edited.metadata.annotations);
        })
        .await
    }

    pub async fn edit_bundle_unsigned(&self, edit: impl FnOnce(&mut PackageBundle) + Send) -> Result<()> {
        let mut bundle = self.stored_bundle().await?;
        edit(&mut bundle);
        // With no version, since a running engine may write the status meanwhile.
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": bundle.metadata.annotations}, "spec": bundle.spec}));
        Api::<PackageBundle>::namespaced(self.client.clone(), SYSTEM)
            .patch(&self.bundle, &PatchParams::default(), &patch)
            .await?;
        Ok(())
    }

    /// Replaces the bundle controller's spec. Unless `spec` says otherwise, it has our bundle, applied by hand.
    pub async fn set_controller(&self, spec: Value) -> Result<()> {
        let registry = format!("{}/charts", self.registry.host);
        let ours = json!({"activeBundle": self.bundle, "defaultRegistry": registry, "bundleRepository": ""});
        self.put::<PackageBundleController>(SYSTEM, &self.cluster, overlaid(ours, spec)).await
    }

    pub async fn controller(&self) -> Result<PackageBundleController> {
        Ok(Api::namespaced(self.client.clone(), SYSTEM).get(&self.cluster).await?)
    }

    /// Waits until a running engine has given the bundle and its controller their status, which Packages wake on.
    pub async fn wait_quiet(&self) -> Result<()> {
        let quiet = || async {
            let (controller, bundle) = (self.controller().await?, self.stored_bundle().await?);
            let status = controller.status.unwrap_or_default();
            ensure!(
                bundle.status.is_some() && status.detail.is_empty() && status.spec == Some(controller.spec),
                "{status:?}"
            );
            Ok(())
        };
        eventually("the bundle and its controller", quiet).await
    }

    /// Creates a Secret, or replaces the keys that were last given.
    pub async fn put_secret(&self, namespace: &str, name: &str, texts: Value) -> Result<()> {
        let encoded = |(key, text): (&String, &Value)| {
            (key.clone(), BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into())
        };
        let data: serde_json::Map<_, _> = texts.as_object().into_iter().flatten().map(encoded).collect();
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data});
        let secrets = Api::<Secret>::namespaced(self.client.clone(), namespace);
        secrets.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(secret)).await?;
        Ok(())
    }

    /// Creates a Package or replaces its spec. Unless `spec` says otherwise, it installs the entry of its own name.
    pub async fn apply(&self, name: &str, spec: Value) -> Result<()> {
        let ours = json!({"packageName": name, "targetNamespace": self.target});
        self.put::<Package>(&self.namespace, name, overlaid(ours, spec)).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.packages().delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    pub fn packages(&self) -> Api<Package> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn status(&self, name: &str) -> Result<PackageStatus> {
        self.packages().get(name).await?.status.context("it has no status")
    }

    /// Waits until a Package's status passes `check`.
    pub async fn wait_for(&self, name: &str, check: impl Fn(&PackageStatus) -> bool) -> Result<PackageStatus> {
        let passes = || async {
            let status = self.status(name).await?;
            ensure!(check(&status), "its status is {status:?}");
            Ok(status)
        };
        eventually(&format!("Package {name}"), passes).await
    }

    pub async fn wait_installed(&self, name: &str) -> Result<PackageStatus> {
        self.wait_for(name, |status| status.state == Some(State::Installed)).await
    }

    pub async fn wait_gone(&self, name: &str) -> Result<()> {
        let gone = || async {
            let package = self.packages().get_opt(name).await?;
            ensure!(package.is_none(), "its status is {:?}", package.map(|package| package.status));
            Ok(())
        };
        eventually(&format!("Package {name} to go"), gone).await
    }

    /// The chart version and the values that a release of a [`Chart`] has put into the cluster.
    pub async fn live(&self, release: &str) -> Result<Option<(String, Value)>> {
        let found = Api::<ConfigMap>::namespaced(self.client.clone(), &self.target).get_opt(release).await?;
        let Some(data) = found.and_then(|found| found.data) else { return Ok(None) };
        Ok(Some((data["version"].clone(), serde_json::from_str(&data["values"])?)))
    }

    /// `helm ARGUMENTS` in the target namespace.
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        self.plane.helm()?.args(arguments).args(["--namespace", &self.target]).read().await
    }

    /// The names that `helm list` shows, whatever their status.
    pub async fn releases(&self) -> Result<Vec<String>> {
        Ok(self.helm(&["list", "--short"]).await?.lines().map(str::to_owned).collect())
    }

    pub async fn history(&self, release: &str) -> Result<Vec<Revision>> {
        Ok(serde_json::from_str(&self.helm(&["history", release, "--output=json"]).await?)?)
    }

    /// The status of each revision, oldest first.
    pub async fn revisions(&self, release: &str) -> Result<Vec<String>> {
        Ok(self.history(release).await?.into_iter().map(|revision| revision.status).collect())
    }

    async fn put<K>(&self, namespace: &str, name: &str, spec: Value) -> Result<()>
    where
        K: podless_core::cluster::Object<Scope = kube::core::NamespaceResourceScope> + std::fmt::Debug,
    {
        let mut object = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}});
        object["spec"] = spec;
        let params = PatchParams::apply("test").force().validation_strict();
        Api::<K>::namespaced(self.client.clone(), namespace).patch(name, &params, &Patch::Apply(object)).await?;
        Ok(())
    }
}

/// `base`, with the top-level fields of `overlay`.
pub fn overlaid(mut base: Value, overlay: Value) -> Value {
    if let (Some(base), Value::Object(overlay)) = (base.as_object_mut(), overlay) {
        base.extend(overlay);
    }
    base
}
