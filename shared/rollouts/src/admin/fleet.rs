//! The clusters that a file is checked against.

use podless_core::{
    Ports,
    store::{Damaged, Registration},
};
use podless_sets::{Content, Interned, PACKAGES, Profile};

use super::{Error, Set};
use crate::{
    Claim, Fleet,
    stored::{Member, Rollout},
};

pub async fn fleet(ports: &Ports) -> Result<Fleet, Error> {
    let mut fleet = Fleet { clusters: clusters(ports).await?, ..Fleet::default() };
    for set in Set::all(ports).await? {
        let blobs = set.blobs(ports);
        let rollout: Rollout = blobs.read(&set.head.rollout.digest).await?;
        let content: Content = blobs.read(&rollout.content).await?;
        let claim = |addon: &String, is_left_over| Claim { addon: addon.clone(), set: set.name.clone(), is_left_over };
        for (name, placed) in rollout.clusters(&blobs).await? {
            let selected = content.addons.iter().filter(|(_, addon)| addon.clusters.matches(&placed.entry.cluster));
            fleet.add_claims(name, selected.map(|(addon, _)| claim(addon, false)));
        }
        let add = |Member { cluster, held, .. }| {
            fleet
                .add_claims(cluster.name, held.addons.keys().map(|addon| claim(addon, held.left_over.contains(addon))));
        };
        Member::visit(&ports.table, &set.name, add).await?;
    }
    Ok(fleet)
}

impl Fleet {
    pub fn add_claims(&mut self, cluster: String, more: impl IntoIterator<Item = Claim>) {
        let claims = self.claims.entry(cluster).or_default();
        *claims = Interned::new(claims.iter().cloned().chain(more).collect());
    }
}

/// Those that have `packages`. A registration that cannot be read is an error, and never a smaller fleet.
pub(super) async fn clusters(ports: &Ports) -> Result<Vec<Profile>, podless_core::Error> {
    let mut clusters = Vec::new();
    let add = |row: Result<Registration, Damaged>| {
        clusters.extend(row.map(|it| it.reconcilers.contains(PACKAGES).then(|| Profile::of(&it))).transpose());
    };
    ports.table.visit_clusters(add).await?;
    Ok(clusters.into_iter().collect::<Result<_, _>>()?)
}
