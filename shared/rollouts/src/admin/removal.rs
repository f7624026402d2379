//! Dropping what no rollout needs any more, and forgetting a set.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::{
    Error, Message, Ports,
    store::{Blobs, Record, Stored},
};
use podless_sets::{Addon, Content, cluster_key, folder, notification::Subscription, set_key, stored_address};

use super::Set;
use crate::stored::{KEPT, Member, Progress, Rollout};

/// Drops the blobs that none of the last rollouts needs, no latecomer may get, and no cluster has or may go back to.
///
/// `newest` is the digest of the newest rollout.
pub async fn drop_unneeded(ports: &Ports, set: &str, newest: &str, progress: &Progress) -> Result<(), Error> {
    let Some(oldest) = (progress.number + 1).checked_sub(KEPT).filter(|oldest| *oldest > 1) else { return Ok(()) };
    let (blobs, members) = (ports.table.blobs(&folder(set)), Member::all(&ports.table, set).await?);
    let (mut kept, mut addons, mut contents) = (BTreeSet::new(), held_addons(&members), BTreeSet::new());
    for member in members.values() {
        let past = member.past();
        let lineups = past.good.iter().chain(&past.before).flat_map(|good| [&good.lineup, good.proven()]);
        addons.extend(lineups.flat_map(|lineup| lineup.addons.values().cloned()));
        contents.extend(member.terms.file.clone());
        contents.extend(past.unanswered.iter().map(|order| order.content.clone()));
    }
    let interrupted = blobs.read::<Rollout>(newest).await?.hot_fix.and_then(|hot_fix| hot_fix.interrupted);
    for needed in progress.proven().chain(&interrupted).filter(|needed| needed.number < oldest).collect::<Vec<_>>() {
        let rollout: Rollout = blobs.read(&needed.digest).await?;
        contents.extend(rollout.contents(&rollout.clusters(&blobs).await?));
        kept.extend(rollout.rosters.into_iter().flat_map(|roster| roster.pages).chain([needed.digest.clone()]));
    }
    for content in contents {
        addons.extend(blobs.read::<Content>(&content).await?.addons.into_values().map(|listed| listed.digest));
        kept.insert(content);
    }
    kept.extend(stored_charts(&blobs, set, &addons).await?);
    blobs.sweep(oldest, |digest| kept.contains(digest) || addons.contains(digest)).await
}

impl Set {
    /// Drops all but the charts that its Packages still name. The set's steps must have been stopped.
    ///
    /// It is safe to repeat, since the record goes after the clusters are let go.
    pub async fn forget(&self, ports: &Ports) -> Result<(), Error> {
        let (table, blobs, key) = (&ports.table, self.blobs(ports), set_key(&self.name));
        let members = Member::all(table, &self.name).await?;
        let mut addons = held_addons(&members);
        // A cluster that has not answered may have taken any of its rollout's add-ons.
        for content in
            members.values().filter(|it| it.held.specs.is_empty()).map(|it| &it.content).collect::<BTreeSet<_>>()
        {
            let listed = blobs.read::<Content>(content).await.map(|content| content.addons).unwrap_or_default();
            addons.extend(listed.into_values().map(|listed| listed.digest));
        }
        for chart in stored_charts(&blobs, &self.name, &addons).await? {
            blobs.renew(&chart, u64::MAX).await?;
        }
        for (name, member) in &members {
            let theirs = cluster_key(&self.name, name);
            table.withdraw(&key, &theirs).await?;
            table.withdraw(&theirs, &key).await?;
            ports.waker.publish(&[Message::Poke { key: theirs }]).await?;
            table.delete::<Member>(&member.address()).await?;
        }
        Subscription::default().store(ports, &self.name).await?;
        table.delete::<Record>(&key.address()).await?;
        blobs.sweep(u64::MAX, |_| false).await
    }
}

fn held_addons(members: &BTreeMap<String, Member>) -> BTreeSet<String> {
    members.values().flat_map(|member| member.held.addons.values().cloned()).collect()
}

async fn stored_charts(blobs: &Blobs, set: &str, addons: &BTreeSet<String>) -> Result<Vec<String>, Error> {
    let (mut charts, stored) = (Vec::new(), stored_address(set));
    for digest in addons {
        let sources = blobs.read::<Addon>(digest).await?.sources.into_iter();
        charts.extend(sources.filter(|source| source.address == stored).map(|source| source.digest));
    }
    Ok(charts)
}
