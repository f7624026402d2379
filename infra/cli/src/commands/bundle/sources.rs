//! Finds each listed chart, and notes those that must be mirrored. It pushes nothing.

use std::collections::{BTreeMap, HashMap};

use anyhow::{bail, ensure};
use podless_addons::charts::{Artifact, Client, Metadata, Packer, Repository, has_same_files, read_chart};
use podless_bundles::{Entry, EntrySource, Version};
use podless_helm::{chart::Chart, registry::Address};

use super::list::Item;
use crate::output::print;

pub struct ChartSources<'a> {
    client: &'a Client,
    mirror: &'a str,
    packer: Packer<'a>,
    /// A version in the mirror may be replaced.
    force: bool,
    /// By URL and chart.
    repositories: HashMap<(String, String), Repository>,
    /// By name and tag.
    unmirrored: BTreeMap<(String, String), Artifact>,
}

impl<'a> ChartSources<'a> {
    pub fn new(client: &'a Client, mirror: &'a str, packer: Packer<'a>, force: bool) -> Self {
        Self { client, mirror, packer, force, repositories: HashMap::new(), unmirrored: BTreeMap::new() }
    }

    /// What the entries need in the mirror, by name and tag.
    pub fn into_unmirrored(self) -> BTreeMap<(String, String), Artifact> {
        self.unmirrored
    }

    pub async fn entry(&mut self, item: &Item) -> anyhow::Result<Entry> {
        let scheme = item.from.split_once("://").map(|(scheme, _)| scheme);
        ensure!(
            matches!(scheme, None | Some("oci" | "http" | "https")),
            "`from` is an oci:// address, an https:// repository or a folder"
        );
        let (address, registry, repository) = if scheme == Some("oci") {
            let address = Address::parse(&item.from, "")?;
            (address.clone(), address.host, address.repository)
        } else {
            // With no registry of its own, the entry follows the bundle controller's to any copy of the mirror.
            (Address::parse(self.mirror, &item.name)?, String::new(), item.name.clone())
        };
        let mut local = if scheme.is_none() { Some(self.package(&item.from)?) } else { None };
        let names = match &local {
            Some((own, _)) if item.versions.is_empty() => vec![own.clone()],
            Some((own, _)) if !item.versions.contains(own) => {
                bail!("the folder holds version {own}, which is not among `versions`")
            }
            _ => item.versions.clone(),
        };
        ensure!(!names.is_empty(), "list its `versions`, the newest first");

        let mut versions = Vec::new();
        for name in names {
            // A tag cannot hold a plus sign, so Helm writes an underscore.
            let tag = name.replace('+', "_");
            let fetched = match scheme {
                Some("http" | "https") => Some(read_chart(self.download(item, &name).await?)?),
                // A folder's older versions are in the mirror from earlier builds.
                _ => local.take_if(|(own, _)| *own == name).map(|(_, chart)| chart),
            };
            let (digest, chart) = if let Some(chart) = fetched {
                (self.mirrored(&item.name, &address, tag, &chart).await?, chart)
            } else {
                let (digest, archive) = self.client.find_chart(&address, &tag).await?;
                (digest, read_chart(archive)?)
            };
            print(&format!("{} {name} is {address}@{digest}", item.name))?;
            versions.push(Version {
                name,
                digest,
                schema: podless_bundles::ConfigSchema::pack(&chart.schema),
                dependencies: item.dependencies.clone(),
                images: Vec::new(),
            });
        }
        Ok(Entry {
            name: item.name.clone(),
            workloadonly: item.workload_only,
            source: EntrySource { registry, repository, versions },
        })
    }

    /// The chart's digest in the mirror. What is there already stays, so that Packages pinned to it do not upgrade.
    async fn mirrored(&mut self, name: &str, address: &Address, tag: String, chart: &Chart) -> anyhow::Result<String> {
        match self.client.published(address, &tag).await? {
            Some((digest, archive)) if has_same_files(&archive, &chart.archive)? => return Ok(digest),
            Some(_) if !self.force => bail!(
                "{address}:{tag} is published already, with other files; give the chart a new version in its \
                 Chart.yaml. --force replaces it, which upgrades even the Packages that are pinned to it"
            ),
            _ => {}
        }
        let artifact = Artifact::chart(chart)?;
        let digest = artifact.digest();
        let twin = self.unmirrored.insert((name.into(), tag.clone()), artifact);
        ensure!(twin.is_none_or(|twin| twin.digest() == digest), "two different charts would both be {address}:{tag}");
        Ok(digest)
    }

    async fn download(&mut self, item: &Item, version: &str) -> anyhow::Result<Vec<u8>> {
        let name = item.chart.as_ref().unwrap_or(&item.name);
        let key = (item.from.clone(), name.clone());
        if !self.repositories.contains_key(&key) {
            self.repositories
                .insert(key.clone(), Repository::open(&item.from, [name.clone()].into(), None, self.client).await?);
        }
        Ok(self.repositories[&key].download(name, version, self.client).await?.archive)
    }

    /// The folder's version, and its chart.
    fn package(&self, folder: &str) -> anyhow::Result<(String, Chart)> {
        let chart = read_chart(self.packer.pack(folder)?)?;
        Ok((Metadata::of(&chart)?.version, chart))
    }
}
