//! The rollouts that are refused, since they uninstall something and look like an accident.

use std::collections::BTreeSet;

use super::{Error, draft::Draft};
use crate::{
    changes::{ChangeList, Kind},
    stored::Rollout,
};

impl Draft<'_> {
    /// It compares with the newest rollout and the last complete one, so that the first of two steps must complete.
    pub async fn check_removals(&mut self, list: &ChangeList) -> Result<(), Error> {
        let changes = list.changes();
        let gone: BTreeSet<_> = changes.iter().filter(|it| it.action == Kind::Uninstall).map(|it| &it.addon).collect();
        let Some(first) = gone.first().map(ToString::to_string) else { return Ok(()) };
        let mut earlier = Vec::from_iter(self.newest.clone());
        if let Some(base) = self.set.progress.base.as_ref().filter(|base| base.number != self.set.number()) {
            earlier.push(self.blobs.read::<Rollout>(&base.digest).await?);
        }
        let content = self.library.read_content(&self.blobs, &self.rollout.content).await?.clone();
        let selects_any =
            |selector: &podless_sets::Selector| self.clusters.values().any(|it| selector.matches(&it.entry.cluster));
        for earlier in earlier {
            if let Some(loss) = self.loosened(&earlier.policy) {
                return Err(Error::LoosensGate { addon: first, loss });
            }
            let before = self.library.read_content(&self.blobs, &earlier.content).await?;
            for (name, listed) in content.addons.iter().filter(|(name, _)| gone.contains(name)) {
                let is_edited = before.addons.get(name).is_none_or(|old| old.clusters != listed.clusters);
                if is_edited && !selects_any(&listed.clusters) {
                    return Err(Error::SelectsNothing(name.clone()));
                }
            }
        }
        let is_kept = |name: &String| {
            content.addons.get(name).is_some_and(|it| selects_any(&it.clusters)) || !gone.contains(name)
        };
        let members = self.members.iter().filter(|(name, _)| self.clusters.contains_key(*name));
        let keeps_any = members.flat_map(|(_, member)| member.held.addons.keys()).any(is_kept);
        if self.rollout.commit.is_some() && !keeps_any { Err(Error::PrunesAll) } else { Ok(()) }
    }
}
