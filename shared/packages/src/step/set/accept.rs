//! Turns a new assignment into pins. If any add-on is refused, the cluster keeps all that it has.

use std::collections::BTreeMap;

use podless_core::store::Stored;
use podless_sets::{Content, Order, Removal, Specs, cluster_key, folder, package::Package};

use super::{Run, check_owner, stamp::Standing};
use crate::{
    error::Error,
    pin::{Hold, Pin, Withheld, render},
};

impl Run<'_> {
    /// `others` are the other sets' pins, and `uid` is the cluster's.
    pub(super) async fn accept(
        &mut self,
        order: &Order,
        mut others: Vec<Pin>,
        uid: Option<String>,
    ) -> Result<(), Error> {
        // Pins with another UID were for the cluster that had this name before.
        others.retain(|pin| pin.uid == uid);
        // After a restore, a pin that the cluster's Package does not match is from before a later rollout.
        let is_stale = |name: &String, pin: &mut Pin| {
            let is_matched = self.packages.get(name).is_some_and(|package| pin.allows(&package.spec));
            pin.uid != uid || self.stamps.standing == Standing::CatchingUp && !is_matched
        };
        for (_, pin) in self.pins.extract_if(.., is_stale).collect::<Vec<_>>() {
            self.table.delete::<Pin>(&pin.address()).await?;
        }
        if std::mem::replace(&mut self.memo.uid, uid) != self.memo.uid {
            self.memo.specs.clear();
        }
        self.memo.refusal = match self.wanted(order, &others).await {
            Ok((mut wanted, specs)) => {
                let renamed = self.renamed(order, &mut wanted, &others).await?;
                self.pin(order, wanted, renamed).await?;
                self.tell_givers(&others).await?;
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
        self.memo.only.clone_from(&order.terms.only);
        Ok(())
    }

    /// The pins that the order gives, and the specs of all add-ons that are then wanted.
    async fn wanted(&mut self, order: &Order, others: &[Pin]) -> Result<(BTreeMap<String, Pin>, Specs), Error> {
        let (mut wanted, mut specs, blobs) = (BTreeMap::new(), Specs::default(), self.table.blobs(&folder(self.set)));
        for pin in self.pins.values().filter(|pin| pin.hold == Hold::Wanted && !order.terms.covers(&pin.name)) {
            specs.add(&pin.name, Some(&render(&blobs, &pin.addon, &pin.cluster).await?));
        }
        let lineup = order.lineup(&blobs.read::<Content>(&order.content).await?);
        for given in lineup.all().filter(|given| order.terms.covers(given.name)) {
            let (name, rendered) = (given.name.to_owned(), render(&blobs, given.digest, given.cluster).await?);
            specs.add(&name, Some(&rendered));
            let withheld = Withheld::of(&rendered, self.pins.get(&name), self.assignment.rollout);
            let spec = Withheld::spec(&rendered, withheld.as_ref());
            self.find(&name).await?;
            let theirs = others.iter().find(|pin| pin.name == name);
            let is_lost =
                |live: &&Package| self.stamps.standing == Standing::CatchingUp && live.set() == Some(self.set);
            let live = self.packages.get(&name).filter(|live| !is_lost(live));
            check_owner(self.cluster, &name, (&spec, &rendered.withheld), self.pins.get(&name), theirs, live).await?;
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
                addon: given.digest.into(),
                cluster: given.cluster.clone(),
                uid: self.memo.uid.clone(),
                withheld,
                removal: None,
                file: order.terms.file.clone(),
                predecessor: before.and_then(|pin| pin.predecessor.clone()),
            };
            self.specs.insert(name.clone(), spec);
            wanted.insert(name, pin);
        }
        Ok((wanted, specs))
    }

    /// Finds the add-ons that have left the file and whose releases others take, and returns their new pins.
    async fn renamed(
        &self,
        order: &Order,
        wanted: &mut BTreeMap<String, Pin>,
        others: &[Pin],
    ) -> Result<Vec<Pin>, Error> {
        let takers: Vec<_> = self.specs.iter().filter(|(_, spec)| spec.adopt || order.terms.is_undo).collect();
        let own = self.pins.values().filter(|pin| pin.hold != Hold::Released && order.terms.covers(&pin.name));
        let mut leaving: Vec<_> = own.chain(others.iter().filter(|pin| pin.hold == Hold::LeftOver)).collect();
        leaving.retain(|pin| !wanted.contains_key(&pin.name) && !takers.is_empty());
        let mut renamed = Vec::new();
        for old in leaving {
            let spec = old.spec(self.table).await?.0;
            let taker =
                takers.iter().find(|(_, new)| new.release() == spec.release() && (new.adopt || old.set == self.set));
            if let Some(new) = taker.and_then(|(name, _)| wanted.get_mut(*name)) {
                new.predecessor = Some(old.name.clone());
                renamed.push(Pin {
                    set: self.set.into(),
                    hold: Hold::Removing,
                    removal: Some(Removal::Rename),
                    ..old.clone()
                });
            }
        }
        Ok(renamed)
    }

    async fn pin(&mut self, order: &Order, mut wanted: BTreeMap<String, Pin>, renamed: Vec<Pin>) -> Result<(), Error> {
        for pin in self.pins.values().filter(|pin| pin.hold == Hold::Wanted && order.terms.covers(&pin.name)) {
            wanted.entry(pin.name.clone()).or_insert_with(|| Pin {
                hold: Hold::LeftOver,
                file: order.terms.file.clone(),
                ..pin.clone()
            });
        }
        wanted.extend(renamed.into_iter().map(|pin| (pin.name.clone(), pin)));
        for (name, pin) in wanted {
            if self.pins.get(&name) != Some(&pin) {
                self.table.put(&pin).await?;
            }
            // It has failed with this very spec before, and that says nothing about this rollout.
            let is_stuck =
                |package: &Package| pin.allows(&package.spec) && package.status.is_some() && !package.is_ready();
            // A prune that is called off would otherwise wait for the backoff of its failed uninstall.
            if pin.hold == Hold::Wanted && self.packages.get(&name).is_some_and(|it| is_stuck(it) || it.is_deleted()) {
                self.retry(&name).await?;
            }
            self.pins.insert(name, pin);
        }
        // A removal that has failed is tried again too.
        let removing = self.pins.values().filter(|pin| pin.hold == Hold::Removing && order.terms.covers(&pin.name));
        let failed = removing.filter(|pin| self.packages.get(&pin.name).is_some_and(Package::is_deleted));
        for name in failed.map(|pin| pin.name.clone()).collect::<Vec<_>>() {
            self.retry(&name).await?;
        }
        Ok(())
    }

    /// Wakes the sets whose pins have become this one's, so that they no longer count those add-ons as left over.
    async fn tell_givers(&self, others: &[Pin]) -> Result<(), Error> {
        for pin in others.iter().filter(|pin| pin.hold == Hold::LeftOver && self.pins.contains_key(&pin.name)) {
            self.step.ports().wake(&cluster_key(&pin.set, &self.step.key.cluster)).await?;
        }
        Ok(())
    }

    pub(super) async fn retry(&mut self, name: &str) -> Result<(), Error> {
        self.step.ports().wake(&self.key(name)).await?;
        self.memo.retried.push(name.into());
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
