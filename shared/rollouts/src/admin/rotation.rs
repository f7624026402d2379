//! An undo keeps the newest version of each secret and parameter, since an older one may have been revoked.

use std::collections::{BTreeMap, BTreeSet};

use podless_sets::{Addon, Content, Lineup};

use super::{Error, draft::Draft};
use crate::stored::{Log, Rollout};

/// Puts the newest versions into the add-ons that an undo goes back to.
pub(super) struct Rotations {
    /// The add-ons of the last rollout that was no undo.
    newest: Content,
    follows_failure: bool,
    /// For the digest of each add-on that was looked at, the digest of the one that takes its place.
    replaced: BTreeMap<String, String>,
    /// The secrets and parameters that keep their newest version.
    kept: BTreeSet<String>,
}

impl Rotations {
    pub async fn of(draft: &mut Draft<'_>, newest: &Rollout, follows_failure: bool) -> Result<Self, Error> {
        let mut applied = newest.clone();
        if newest.undo.is_some() {
            for summary in draft.blobs.read::<Log>(&newest.log).await?.earlier.iter().rev() {
                applied = draft.blobs.read(&summary.rollout.digest).await?;
                if applied.undo.is_none() {
                    break;
                }
            }
        }
        let newest = draft.library.read_content(&draft.blobs, &applied.content).await?.clone();
        Ok(Self { newest, follows_failure, replaced: BTreeMap::new(), kept: BTreeSet::new() })
    }

    pub async fn in_lineup(&mut self, draft: &mut Draft<'_>, lineup: Lineup) -> Result<Lineup, Error> {
        let mut addons = (*lineup.addons).clone();
        for (name, digest) in &mut addons {
            *digest = self.in_addon(draft, name, digest).await?;
        }
        Ok(Lineup { addons: addons.into(), ..lineup })
    }

    /// Takes the digest of a content, and returns that of the one to use.
    pub async fn in_content(&mut self, draft: &mut Draft<'_>, digest: &str) -> Result<String, Error> {
        let before = draft.library.read_content(&draft.blobs, digest).await?.clone();
        let mut content = before.clone();
        for (name, listed) in &mut content.addons {
            listed.digest = self.in_addon(draft, name, &listed.digest).await?;
        }
        Ok(if content == before { digest.into() } else { draft.library.add_content(content)? })
    }

    /// For the undo's change list.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.kept.iter().map(|key| format!("keep the newest version of {key}, since an older one may be revoked"))
    }

    async fn in_addon(&mut self, draft: &mut Draft<'_>, name: &str, digest: &str) -> Result<String, Error> {
        let Some(listed) = self.newest.addons.get(name).filter(|listed| listed.digest != digest) else {
            return Ok(digest.into());
        };
        if !self.replaced.contains_key(digest) {
            let old = draft.library.read_addon(&draft.blobs, digest).await?.clone();
            let new = draft.library.read_addon(&draft.blobs, &listed.digest).await?;
            let rotated = rotated(&old, new, self.follows_failure);
            self.kept.extend(rotated.keys().cloned());
            let replacement = if rotated.is_empty() {
                digest.into()
            } else {
                draft.library.add_addon(Addon { versions: old.versions.into_iter().chain(rotated).collect(), ..old })?
            };
            self.replaced.insert(digest.into(), replacement);
        }
        Ok(self.replaced[digest].clone())
    }
}

/// The versions of the new add-on that the old one is to take.
fn rotated(old: &Addon, new: &Addon, follows_failure: bool) -> BTreeMap<String, Option<String>> {
    let is_only_change = || Addon { versions: new.versions.clone(), ..old.clone() } == *new;
    if follows_failure && is_only_change() {
        return BTreeMap::new();
    }
    let is_rotated = |(key, version): &(&String, &Option<String>)| {
        version.is_some() && old.versions.get(*key).is_some_and(|old| old.is_some() && old != *version)
    };
    new.versions.iter().filter(is_rotated).map(|(key, version)| (key.clone(), version.clone())).collect()
}

#[cfg(test)]
mod tests {
    use podless_sets::Layer;

    use super::*;

    #[test]
    fn a_rotation_is_taken_back_only_if_it_was_the_only_change_and_failed() {
        let addon = |version: Option<&str>, layers| Addon {
            versions: [("Parameter a".into(), version.map(String::from))].into(),
            layers: vec![Layer::default(); layers],
            ..Addon::default()
        };
        for (new, follows_failure, is_kept) in [
            (addon(Some("2"), 1), false, true),
            (addon(Some("2"), 1), true, false),
            (addon(Some("2"), 2), true, true),
            (addon(Some("1"), 2), false, false),
            (addon(None, 2), false, false),
        ] {
            assert_eq!(!rotated(&addon(Some("1"), 1), &new, follows_failure).is_empty(), is_kept, "{new:?}");
        }
    }
}
