//! Pushes bundles. All are checked first, so that a refusal leaves the registry as it was.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use podless_addons::charts::{Artifact, Client};
use podless_bundles::{BundleName, Minor, PackageBundle, SignatureError};
use podless_helm::registry::Address;

use super::files::text_of;
use crate::output::print;

/// A stored bundle holds its spec twice, and etcd takes 1.5 MiB.
const SIZE_LIMIT: usize = 600 * 1024;

/// Bundles that have passed every check, each with its tags.
pub struct Publication {
    address: Address,
    bundles: Vec<(Vec<String>, Artifact)>,
}

impl Publication {
    /// `force` skips the checks against what the registry holds.
    pub async fn check(
        client: &Client,
        address: Address,
        bundles: &[PackageBundle],
        force: bool,
    ) -> anyhow::Result<Self> {
        let mut by_minor = BTreeMap::<_, BTreeMap<_, _>>::new();
        for bundle in bundles {
            let name = bundle.name_any();
            let parsed = BundleName::parse(&name).with_context(|| format!("{name:?} is not a name like v1-34-1"))?;
            let is_signed = podless_bundles::verify(bundle, "") != Err(SignatureError::Missing);
            ensure!(is_signed, "{name} is not signed, so no cluster would take it");
            check_size(bundle)?;
            by_minor.entry(parsed.minor).or_default().insert((parsed.build, name), bundle);
        }
        let mut checked = Vec::new();
        for (minor, bundles) in by_minor {
            let mut latest = if force { None } else { latest(client, &address, minor).await? };
            for (at, ((build, name), bundle)) in bundles.iter().enumerate() {
                let stored = if force { None } else { published(client, &address, name).await? };
                ensure!(
                    stored.as_ref().is_none_or(|stored| text_of(stored) == text_of(bundle)),
                    "{address}:{name} is published already, with other content, and clusters never fetch a bundle \
                     twice; build it with a new number"
                );
                let mut tags = vec![name.clone()];
                match latest.as_ref().filter(|latest| number(latest) > *build) {
                    Some(newer) if stored.is_none() && at + 1 == bundles.len() => bail!(
                        "{name} is older than {}, so no cluster would be offered it; build it with --build {}",
                        newer.name_any(),
                        number(newer).saturating_add(1)
                    ),
                    Some(_) => {}
                    None => {
                        latest.iter().try_for_each(|before| check_versions(before, bundle))?;
                        latest = (!force).then(|| (*bundle).clone());
                        tags.push(minor.latest_tag());
                    }
                }
                checked.push((tags, Artifact::bundle(text_of(bundle))));
            }
        }
        Ok(Self { address, bundles: checked })
    }

    pub async fn push(self, client: &Client) -> anyhow::Result<()> {
        for (tags, artifact) in &self.bundles {
            client.push(&self.address, tags, artifact).await?;
            print(&format!("pushed {}:{}", self.address, tags.join(" and :")))?;
        }
        Ok(())
    }
}

pub fn check_size(bundle: &PackageBundle) -> anyhow::Result<()> {
    let (name, size) = (bundle.name_any(), text_of(bundle).len());
    ensure!(size <= SIZE_LIMIT, "{name} has {} KiB, and a cluster can store 600; keep fewer versions", size >> 10);
    Ok(())
}

pub fn number(bundle: &PackageBundle) -> u64 {
    BundleName::parse(&bundle.name_any()).map_or(0, |name| name.build)
}

pub async fn latest(client: &Client, address: &Address, minor: Minor) -> anyhow::Result<Option<PackageBundle>> {
    published(client, address, &minor.latest_tag()).await
}

async fn published(client: &Client, address: &Address, tag: &str) -> anyhow::Result<Option<PackageBundle>> {
    let text = client.published(address, tag).await?;
    text.map(|(_, text)| podless_bundles::parse(&text)).transpose().with_context(|| format!("reading {address}:{tag}"))
}

/// A version must keep its digest from one bundle to the next, even if its tag was moved in its own registry.
fn check_versions(before: &PackageBundle, bundle: &PackageBundle) -> anyhow::Result<()> {
    let known: BTreeMap<_, _> = digests(before).collect();
    match digests(bundle).find(|(version, digest)| known.get(version).is_some_and(|known| known != digest)) {
        Some(((chart, version), _)) => bail!(
            "{chart} {version} is another chart than it was in {}; list a new version. --force publishes it, which \
             upgrades even the Packages that are pinned to it",
            before.name_any()
        ),
        None => Ok(()),
    }
}

fn digests(bundle: &PackageBundle) -> impl Iterator<Item = ((&str, &str), &str)> {
    bundle.spec.packages.iter().flat_map(|entry| {
        entry.source.versions.iter().map(|version| ((&*entry.name, &*version.name), &*version.digest))
    })
}
