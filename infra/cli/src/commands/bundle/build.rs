use std::path::PathBuf;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use kube::ResourceExt;
use podless_addons::charts::{Client, Packer};
use podless_bundles::{BundleName, EXCLUDES, Entry, PackageBundle, PackageBundleSpec, RELOCATABLE, to_yaml};
use podless_core::{store::cluster_name, util::text::decode_lossy};
use podless_helm::registry::Address;
use podless_sets::package::{SYSTEM_NAMESPACE, namespace_for};
use serde_json::json;

use super::{
    files::{private_key, text_of, write},
    list::List,
    publish::{self, Publication},
    registry::RegistryArgs,
    sources::ChartSources,
};
use crate::{args::read_bytes, output::print};

/// How many seconds ahead of the clock a default build number may be pushed by earlier builds.
const MAX_LEAD: u64 = 60;

#[derive(Args)]
pub struct BuildArgs {
    /// The list of charts, in YAML
    list: PathBuf,
    /// The folder for the bundles, one for each Kubernetes version
    #[arg(long, value_name = "DIR", default_value = "bundles")]
    out: PathBuf,
    /// The last part of each bundle's name. A greater one is newer [default: the Unix time]
    #[arg(long = "build", value_name = "N")]
    number: Option<u64>,
    /// Sign the bundles with this private key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Push the bundles too
    #[arg(long, requires = "key")]
    push: bool,
    /// Also write NAME.yaml, which has that cluster install every chart. It is never overwritten
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster: Option<String>,
    /// The Helm program, which packages local folders
    #[arg(long, value_name = "PROGRAM", env = "PODLESS_HELM", default_value = "helm")]
    helm: PathBuf,
    #[command(flatten)]
    access: RegistryArgs,
}

impl BuildArgs {
    pub async fn execute(self) -> anyhow::Result<()> {
        // Bytes that are not UTF-8 can only be in a comment or a path, and a wrong path is refused.
        let list = List::parse(&decode_lossy(&read_bytes(&self.list)?));
        let list = list.with_context(|| format!("reading {}", self.list.display()))?;
        let key = self.key.as_deref().map(private_key).transpose()?;
        let (client, force) = (self.access.client()?, self.access.force);
        let packer = Packer { helm: &self.helm, list: &self.list, key: key.as_ref() };
        let (mut sources, mut entries) = (ChartSources::new(&client, &list.registry, packer, force), Vec::new());
        for item in &list.charts {
            entries.push((item, sources.entry(item).await.with_context(|| format!("chart {}", item.name))?));
        }
        let unmirrored = sources.into_unmirrored();

        let address = Address::parse(&list.registry, &list.bundle_repository)?;
        let (build, mut bundles) = (self.number(&client, &address, &list).await?, Vec::new());
        for minor in list.minors() {
            let chosen = entries.iter().filter(|(item, _)| item.is_for(minor)).map(|(_, entry)| entry.clone());
            let mut bundle = bundle(BundleName { minor, build }, chosen.collect());
            key.as_ref().map(|key| key.sign(&mut bundle)).transpose()?;
            publish::check_size(&bundle)?;
            bundles.push(bundle);
        }
        let publication = Publication::check(&client, address, if self.push { &bundles } else { &[] }, force).await?;

        // Nothing is written or pushed before this point.
        std::fs::create_dir_all(&self.out).with_context(|| format!("creating {}", self.out.display()))?;
        for ((name, tag), chart) in unmirrored {
            client.push(&Address::parse(&list.registry, &name)?, &[tag], &chart).await?;
        }
        for bundle in &bundles {
            let path = self.out.join(format!("{}.yaml", bundle.name_any()));
            write(&path, &text_of(bundle))?;
            print(&format!("wrote {}", path.display()))?;
        }
        publication.push(&client).await?;
        self.write_starter(&list)
    }

    /// The Unix time, unless a build of the same second or from a faster clock has taken that.
    async fn number(&self, client: &Client, address: &Address, list: &List) -> anyhow::Result<u64> {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let mut number = self.number.unwrap_or(now);
        if self.number.is_none() && self.push && !self.access.force {
            for minor in list.minors() {
                let taken = publish::latest(client, address, minor).await?.as_ref().map_or(0, publish::number);
                number = if taken < now + MAX_LEAD { number.max(taken + 1) } else { number };
            }
        }
        Ok(number)
    }

    fn write_starter(&self, list: &List) -> anyhow::Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let path = PathBuf::from(format!("{cluster}.yaml"));
        if path.exists() {
            return Ok(print(&format!("kept {}", path.display()))?);
        }
        write(&path, &starter(cluster, list))?;
        Ok(print(&format!("wrote {}", path.display()))?)
    }
}

fn bundle(name: BundleName, packages: Vec<Entry>) -> PackageBundle {
    let mut bundle =
        PackageBundle::new(&name.to_string(), PackageBundleSpec { packages, ..PackageBundleSpec::default() });
    bundle.metadata.namespace = Some(SYSTEM_NAMESPACE.into());
    bundle.annotations_mut().insert(EXCLUDES.into(), BASE64_STANDARD.encode(RELOCATABLE.join("\n") + "\n"));
    bundle
}

/// The namespaces, a bundle controller that follows the registry, and a Package for each chart.
fn starter(cluster: &str, list: &List) -> String {
    let ours = |kind: &str, namespace: &str, name: &str, spec| json!({"apiVersion": "packages.eks.amazonaws.com/v1alpha1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec});
    let own = namespace_for(cluster);
    let mut objects = Vec::from(
        [SYSTEM_NAMESPACE, &own]
            .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})),
    );
    let controller =
        json!({"defaultRegistry": list.registry, "bundleRepository": list.bundle_repository, "createNamespace": true});
    objects.push(ours("PackageBundleController", SYSTEM_NAMESPACE, cluster, controller));
    // Dependencies first, or their dependants would create them in their own namespace.
    let mut names: Vec<&str> = Vec::new();
    let mut waiting: Vec<_> = list.charts.iter().filter(|item| !item.workload_only).collect();
    while !waiting.is_empty() {
        let is_free = |item: &&super::list::Item| !waiting.iter().any(|other| item.dependencies.contains(&other.name));
        let item = waiting.remove(waiting.iter().position(is_free).unwrap_or(0));
        if !names.contains(&item.name.as_str()) {
            names.push(&item.name);
        }
    }
    objects.extend(
        names.iter().map(|name| ours("Package", &own, name, json!({"packageName": name, "targetNamespace": name}))),
    );
    objects.iter().map(to_yaml).collect::<Vec<_>>().join("---\n")
}
