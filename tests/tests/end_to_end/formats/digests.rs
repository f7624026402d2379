//! The table holds digests of Packages' specs. If this build rendered a stored add-on to another digest, upgrading
//! podless would start a rollout, or leave a Package that its pin does not allow.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use podless_core::{format, store::Blobs};
use podless_packages::stored::Pin;
use podless_rollouts::stored::{Head, Member, Placed, Rollout};
use podless_sets::{
    Addon, Content, Held, Profile, ROLLOUTS, Receipt, Specs, cluster_key, folder, package::PackageSpec,
};
use podless_testbed::Result;
use serde_json::Value;

use super::{
    clusters, rows,
    sample::{CLUSTERS, Sample},
};

#[tokio::test]
async fn the_add_ons_of_93eba83_render_to_the_digests_that_it_stored() -> Result<()> {
    for name in ["93eba83/state-folder", "93eba83/stack"] {
        check(&Sample::fixture(name)?).await.context(name)?;
    }
    Ok(())
}

pub async fn check(sample: &Sample) -> Result<()> {
    let (table, rows) = sample.table().await?;
    let (mut planned, mut members, mut pinned) = (0, 0, 0);
    for record in table.records(ROLLOUTS, "").await? {
        let (set, head) = (&record.key.object.name, Head::of(&record.request)?.context("a set has no rollout")?);
        let blobs = table.blobs(&folder(set));
        for digest in rows::rollouts(&blobs, &head).await? {
            let rollout: Rollout = blobs.read(&digest).await?;
            let content: Content = blobs.read(&rollout.content).await?;
            for (name, Placed { entry, .. }) in rollout.clusters(&blobs).await? {
                let given = content.addons.iter().filter(|(_, listed)| listed.clusters.matches(&entry.cluster));
                let found = digest_of_specs(&blobs, given.map(|(_, listed)| &listed.digest), &entry.cluster).await?;
                ensure!(found == entry.specs, "rollout {} of {set} would give {name} other specs", rollout.number);
                planned += 1;
            }
        }
        for (name, member) in Member::all(&table, set).await? {
            // While a cluster is being updated, only its unread answer says what it holds.
            let answer = table.letter::<Receipt>(&cluster_key(set, &name), &record.key).await?;
            let Held { specs, addons, left_over, .. } = answer.map_or(member.held, |answer| answer.held);
            let wanted = addons.iter().filter(|(name, _)| !left_over.contains(name)).map(|(_, digest)| digest);
            let found = digest_of_specs(&blobs, wanted, &member.cluster).await?;
            ensure!(found == specs, "{name} would hold other specs of {set}");
            members += 1;
        }
    }

    let objects: BTreeMap<String, Vec<Value>> = sample.json(CLUSTERS)?;
    for row in rows.iter().filter(|row| row.address.partition.starts_with("data/packages/pin/")) {
        let pin: Pin = format::decode(&row.body)?;
        let addon: Addon = table.blobs(&folder(&pin.set)).read(&pin.addon).await?;
        let rendered = addon.render(&pin.cluster)?.spec;
        ensure!(pin.allows(&rendered), "{} does not allow what is rendered: {rendered:?}", row.address);

        let is_pinned = |it: &&Value| it["kind"] == "Package" && clusters::text(&it["metadata"]["name"]) == pin.name;
        let package = objects[&pin.cluster.name].iter().find(is_pinned).context("a pin has no Package")?;
        let live: PackageSpec = serde_json::from_value(package["spec"].clone())?;
        ensure!(pin.allows(&live), "{} does not allow what the cluster holds: {live:?}", row.address);
        pinned += 1;
    }
    assert_eq!((planned, members, pinned), (24, 9, 15));
    Ok(())
}

/// `addons` are the digests of their blobs.
async fn digest_of_specs(blobs: &Blobs, addons: impl Iterator<Item = &String>, cluster: &Profile) -> Result<String> {
    let mut specs = Specs::default();
    for digest in addons {
        let addon: Addon = blobs.read(digest).await?;
        specs.add(&addon.name, Some(&addon.render(cluster)?));
    }
    Ok(specs.digest())
}
