//! Takes add-ons off the cluster: those that are pruned, cancelled, given back or renamed.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DeleteParams};
use podless_core::store::Stored;
use podless_helm::records::{History, Mark};
use podless_sets::{
    Order, Removal, Task,
    package::{Package, SET_LABEL},
};

use super::{
    Run,
    hindrance::Hindrance,
    write::{Blocked, in_order},
};
use crate::{
    error::Error,
    pin::{Hold, Pin},
};

impl Run<'_> {
    /// Deletes the Packages of renamed add-ons. Their releases stay, for their successors.
    pub(super) async fn retire_renamed(&mut self) -> Result<(), Error> {
        for pin in self.pins.values().filter(|it| it.removal() == Some(Removal::Rename)).cloned().collect::<Vec<_>>() {
            self.find(&pin.name).await?;
            match self.packages.get(&pin.name).cloned() {
                None => self.unpin(&pin).await?,
                Some(package) if !package.is_deleted() && !self.is_paused(&pin.name).await? => {
                    self.stamp().await?;
                    self.cluster.delete(&package, DeleteParams::default()).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// The add-on that this one was renamed from, for as long as its Package is there.
    pub(super) fn awaited_predecessor(&self, name: &str) -> Option<String> {
        let old = self.pins.get(self.pins.get(name)?.predecessor.as_ref()?)?;
        (old.removal() == Some(Removal::Rename)).then(|| old.name.clone())
    }

    /// Dependants go first. Without an order, it only finishes the removals that have begun.
    pub(super) async fn remove(&mut self, order: Option<&Order>) -> Result<Blocked, Error> {
        let (mut due, mut removals, mut blocked) = (BTreeMap::new(), BTreeMap::new(), Blocked::new());
        let leaving = self.pins.values().filter(|pin| matches!(pin.hold, Hold::LeftOver | Hold::Removing));
        for pin in leaving.cloned().collect::<Vec<_>>() {
            self.find(&pin.name).await?;
            let package = self.packages.get(&pin.name);
            let asked =
                order.and_then(|it| it.removal(&pin.name, package.map(|it| it.spec.release()).unwrap_or_default()));
            let Some(removal) = pin.removal().or(asked) else { continue };
            match package {
                None if pin.hold == Hold::Removing => self.unpin(&pin).await?,
                Some(package) if package.is_deleted() && pin.hold == Hold::Removing => {}
                Some(package) if pin.hold != Hold::Removing && !self.applies(removal, package).await? => {}
                _ if self.is_paused(&pin.name).await? => drop(blocked.insert(pin.name, Hindrance::Paused)),
                // Only a Package that has its finalizer uninstalls anything.
                Some(package) if package.has_finalizer() && !package.is_deleted() => {
                    removals.insert(pin.name.clone(), removal);
                    due.insert(pin.name, package.spec.clone());
                }
                _ => drop(blocked.insert(pin.name, Hindrance::Remaking)),
            }
        }
        for (name, _) in in_order(&due).into_iter().rev().filter(|_| blocked.is_empty()) {
            self.stamp().await?;
            let Some((pin, package)) = self.pins.get_mut(name).zip(self.packages.get(name)) else { continue };
            (pin.hold, pin.removal) = (Hold::Removing, removals.get(name).copied());
            self.table.put(pin).await?;
            self.cluster.delete(package, DeleteParams::default()).await?;
        }
        Ok(blocked)
    }

    /// The add-ons whose releases were there before the set had them. `None` if the cluster does not say.
    pub(super) async fn adopted(&self) -> Option<Vec<String>> {
        if self.memo.adopted.is_empty() && !self.packages.values().any(|package| package.spec.adopt) {
            return Some(Vec::new());
        }
        let releases = History::labelled(self.cluster, SET_LABEL, self.set).await.ok()?;
        let is_adopted = |package: &Package| {
            match releases.iter().find(|it| (&*it.namespace, &*it.release) == package.spec.release()) {
                Some(history) => history.revisions.iter().any(|revision| revision.is(Mark::Adopted)),
                // The Package has been taken over, and its release has yet to get the set's label.
                None => package.spec.adopt && package.has_installed(),
            }
        };
        Some(self.packages.values().filter(|package| is_adopted(package)).map(ResourceExt::name_any).collect())
    }

    /// An undo goes by the release itself, and uninstalls none that was adopted.
    /// An add-on that has been installed, and adopted no release, is left over.
    async fn applies(&self, removal: Removal, package: &Package) -> Result<bool, Error> {
        let is_undo = matches!(&self.assignment.task, Task::Update(order) if order.terms.is_undo);
        if removal == Removal::Uninstall && !is_undo {
            return Ok(true);
        }
        let history = History::read(self.cluster, &package.spec.target_namespace, package.release_name()).await?;
        let is_anothers = history.other_owner(&package.as_owner()).is_some();
        let is_adopted = history.revisions.iter().any(|revision| revision.is(Mark::Adopted))
            || !is_anothers && history.newest().is_some_and(|newest| package.is_being_taken_over(newest));
        let is_installed = package.has_installed() || history.last_good().is_some();
        // A Package that the set has just made again has yet to take its release back.
        let is_remade =
            is_anothers && history.newest().and_then(|it| it.owner()).is_some_and(|it| it[1] == package.name_any());
        Ok(match removal {
            Removal::Uninstall => !is_adopted,
            _ if is_remade => false,
            Removal::Return if is_adopted => true,
            _ => is_anothers || !is_installed,
        })
    }

    async fn unpin(&mut self, pin: &Pin) -> Result<(), Error> {
        self.table.delete::<Pin>(&pin.address()).await?;
        self.pins.remove(&pin.name);
        Ok(())
    }
}
