//! Turns a new assignment into pins. If any add-on is refused, the cluster keeps all that it has.

use std::collections::BTreeMap;

use podless_core::store::{Blobs, Stored};
use podless_sets::{
    Addon, Content, Profile, Rendered, Specs, Task, folder,
    package::{Package, PackageSpec},
};

use super::Run;
use crate::{
    error::{Error, SetError},
    pin::{Hold, Pin, Withheld},
};

impl Run<'_> {
    /// `others` are the other sets' pins, and `uid` is the cluster's.
    pub(super) async fn accept(&mut self, mut others: Vec<Pin>, uid: Option<String>) -> Result<(), Error> {
        // Pins with another UID were for the cluster that had this name before.
        others.retain(|pin| pin.uid == uid);
        for (_, pin) in self.pins.extract_if(.., |_, pin| pin.uid != uid).collect::<Vec<_>>() {
            self.table.delete::<Pin>(&pin.address()).await?;
        }
        if std::mem::replace(&mut self.memo.uid, uid) != self.memo.uid {
            self.memo.specs.clear();
        }
        self.memo.refusal = match self.wanted(&others).await {
            Ok((wanted, specs)) => {
                self.pin(wanted).await?;
                self.memo.specs = specs.digest();
                None
            }
            Err(Error::Set(refusal)) => {
                self.specs.clear();
                Some(Error::Set(refusal).detail())
            }
            Err(error) => return Err(error),
        };
        self.memo.accepted.clone_from(&self.assignment.id);
        Ok(())
    }

    async fn wanted(&mut self, others: &[Pin]) -> Result<(BTreeMap<String, Pin>, Specs), Error> {
        let (mut wanted, mut specs) = (BTreeMap::new(), Specs::default());
        let Task::Update { content, cluster, .. } = self.assignment.task.clone() else { return Ok((wanted, specs)) };
        let blobs = self.table.blobs(&folder(self.set));
        let content: Content = blobs.read(&content).await?;
        for (name, listed) in content.addons.into_iter().filter(|(_, listed)| listed.clusters.matches(&cluster)) {
            let rendered = render(&blobs, &listed.digest, &cluster).await?;
            specs.add(&name, Some(&rendered));
            let withheld = Withheld::of(&rendered, self.pins.get(&name), self.assignment.rollout);
            let spec = Withheld::spec(&rendered, withheld.as_ref());
            self.find(&name).await?;
            let theirs = others.iter().find(|pin| pin.name == name);
            check_owner(&name, &spec, self.pins.get(&name), theirs, self.packages.get(&name))?;
            let (digest, before) = (Pin::digest(&spec), self.pins.get(&name));
            let pin = Pin {
                name: name.clone(),
                set: self.set.into(),
                hold: Hold::Wanted,
                // What was left over has not been proven by the rollouts since.
                since: before
                    .filter(|pin| pin.spec == digest && pin.hold == Hold::Wanted)
                    .map_or(self.assignment.rollout, |pin| pin.since),
                spec: digest,
                addon: listed.digest,
                cluster: cluster.clone(),
                uid: self.memo.uid.clone(),
                withheld,
            };
            self.specs.insert(name.clone(), spec);
            wanted.insert(name, pin);
        }
        Ok((wanted, specs))
    }

    async fn pin(&mut self, mut wanted: BTreeMap<String, Pin>) -> Result<(), Error> {
        for pin in self.pins.values().filter(|pin| pin.hold == Hold::Wanted) {
            wanted.entry(pin.name.clone()).or_insert_with(|| Pin { hold: Hold::LeftOver, ..pin.clone() });
        }
        for (name, pin) in wanted {
            if self.pins.get(&name) != Some(&pin) {
                self.table.put(&pin).await?;
            }
            // It has failed with this very spec before, and that says nothing about this rollout.
            let is_stuck =
                |package: &Package| pin.allows(&package.spec) && package.status.is_some() && !package.is_ready();
            // A prune that is called off would otherwise wait for the backoff of its failed uninstall.
            if pin.hold == Hold::Wanted && self.packages.get(&name).is_some_and(|it| is_stuck(it) || it.is_deleted()) {
                self.step.ports().wake(&self.key(&name)).await?;
                self.memo.retried.push(name.clone());
            }
            self.pins.insert(name, pin);
        }
        Ok(())
    }

    /// Looks for a Package that does not have the set's label.
    pub(super) async fn find(&mut self, name: &str) -> Result<(), Error> {
        if !self.packages.contains_key(name) {
            let found = self.cluster.get::<Package>(&self.namespace, name).await?;
            self.packages.extend(found.map(|package| (name.into(), package)));
        }
        Ok(())
    }
}

/// Reads an add-on from its blob, and renders it for the cluster.
pub async fn render(blobs: &Blobs, addon: &str, cluster: &Profile) -> Result<Rendered, Error> {
    let addon: Addon = blobs.read(addon).await?;
    Ok(addon.render(cluster).map_err(|source| SetError::Render { addon: addon.name.clone(), source })?)
}

/// `ours` is this set's pin for the name, and `theirs` another set's.
pub fn check_owner(
    name: &str,
    spec: &PackageSpec,
    ours: Option<&Pin>,
    theirs: Option<&Pin>,
    live: Option<&Package>,
) -> Result<(), SetError> {
    let is_ours = |live: &Package| ours.is_some_and(|pin| pin.hold != Hold::Released || pin.allows(&live.spec));
    match theirs.map(|pin| (pin.hold, pin)) {
        Some((Hold::Wanted | Hold::Removing, pin)) => {
            Err(SetError::OtherSet { addon: name.into(), set: pin.set.clone() })
        }
        _ if spec.adopt => Ok(()),
        Some((Hold::LeftOver, _)) => Err(SetError::NotOurs(name.into())),
        _ if live.is_none_or(is_ours) => Ok(()),
        _ => Err(SetError::NotOurs(name.into())),
    }
}
