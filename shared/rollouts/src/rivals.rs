//! What the other sets are to adopt. A set does not uninstall that.

use std::collections::BTreeSet;

use podless_core::{Error, store::Table};
use podless_sets::{Addon, Content, Profile, ROLLOUTS, Terms, folder};

use crate::stored::{Head, Rollout};

/// The add-ons that say `adopt` in the newest rollout of another set.
#[derive(Clone, Debug, Default)]
pub struct Rivals(Vec<Addon>);

impl Rivals {
    /// A record that cannot be read is an error, and never one set fewer.
    pub async fn of(table: &Table, set: &str) -> Result<Self, Error> {
        let mut addons = Vec::new();
        for record in table.all_records(ROLLOUTS, "").await? {
            let record = record?;
            let Some(head) = Head::of(&record.request)?.filter(|_| record.key.object.name != set) else { continue };
            let blobs = table.blobs(&folder(&record.key.object.name));
            let rollout: Rollout = blobs.read(&head.rollout.digest).await?;
            for listed in blobs.read::<Content>(&rollout.content).await?.addons.values() {
                let addon: Addon = blobs.read(&listed.digest).await?;
                addons.extend(addon.layers.iter().any(|layer| layer.spec.contains_key("adopt")).then_some(addon));
            }
        }
        Ok(Self(addons))
    }

    /// The names of the add-ons and the releases that they adopt on this cluster.
    pub fn adopted_on(&self, cluster: &Profile) -> BTreeSet<String> {
        let specs = self.0.iter().filter(|it| it.clusters.matches(cluster)).filter_map(|it| it.render(cluster).ok());
        let specs = specs.map(|rendered| rendered.spec).filter(|spec| spec.adopt);
        specs.flat_map(|spec| Terms::names(&spec.package_name, spec.release())).collect()
    }
}
