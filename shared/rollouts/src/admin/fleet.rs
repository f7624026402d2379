//! The clusters that a file is checked against.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use podless_core::{
    Ports,
    store::{Access, Damaged, Registration},
};
use podless_sets::{Content, Interned, PACKAGES, Profile};

use super::{Error, Set};
use crate::{
    Claim, Fleet,
    stored::{Member, Rollout},
};

const DESCRIBED_AT_ONCE: usize = 8;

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

/// Asks EKS of the clusters that no engine has reached yet. On a state folder, none may have run before the first `apply`.
///
/// A cluster that EKS does not describe stays as it is, and is a mistake only for a file that needs the answer.
pub async fn describe_unreached(ports: &Ports, fleet: &mut Fleet) -> Result<(), Error> {
    let registered = ports.table.clusters().await?.into_iter();
    let on_eks = registered.filter_map(|it| if let Access::Eks(eks) = it.access { Some((it.name, eks)) } else { None });
    let on_eks: &BTreeMap<_, _> = &on_eks.collect();
    let pending = fleet.clusters.iter_mut().filter(|it| it.eks.is_none()).map(|cluster| async move {
        if let Some(eks) = on_eks.get(&cluster.name).map(|it| it.used_by(PACKAGES)).filter(|it| !it.lacks_role()) {
            cluster.learn(&eks.name, ports.eks.describe_cluster(&eks).await.ok().map(|described| described.facts));
        }
    });
    stream::iter(pending).buffered(DESCRIBED_AT_ONCE).collect::<()>().await;
    Ok(())
}

impl Fleet {
    pub fn add_claims(&mut self, cluster: String, more: impl IntoIterator<Item = Claim>) {
        let claims = self.claims.entry(cluster).or_default();
        *claims = Interned::new(claims.iter().cloned().chain(more).collect());
    }
}

/// Those that have `packages`. A registration that cannot be read is an error, and never a smaller fleet.
pub(super) async fn clusters(ports: &Ports) -> Result<Vec<Profile>, podless_core::Error> {
    let mut rows = Vec::new();
    let add = |row: Result<Registration, Damaged>| {
        let read =
            |it: Registration| it.reconcilers.contains(PACKAGES).then(|| (Profile::of(&it), Profile::eks_name(&it)));
        rows.extend(row.map(read).transpose());
    };
    ports.table.visit_clusters(add).await?;
    let rows = rows.into_iter().collect::<Result<Vec<_>, _>>()?;
    let bindings = if rows.iter().any(|(_, eks)| eks.is_some()) { ports.table.bindings().await? } else { Vec::new() };
    let mut facts: BTreeMap<_, _> = bindings.into_iter().filter_map(|it| Some((it.name, it.eks?))).collect();
    let learn = |(mut cluster, eks_name): (Profile, Option<String>)| {
        if let Some(eks_name) = eks_name {
            cluster.learn(&eks_name, facts.remove(&cluster.name));
        }
        cluster
    };
    Ok(rows.into_iter().map(learn).collect())
}
