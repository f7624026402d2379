//! The sets, each with its clusters' versions.

use podless_core::{Ports, util::text::describe};
use podless_rollouts::admin::{Catalogue, Error, Inventory, Set};

#[derive(Default)]
pub struct Sets {
    pub all: Vec<KnownSet>,
    /// Why a set, or every set, is missing from `all`.
    pub problem: Option<String>,
}

pub struct KnownSet {
    pub set: Set,
    pub inventory: Inventory,
    catalogue: Catalogue,
}

impl Sets {
    /// Reads the sets' records, and the clusters' rows of each set whose record has changed.
    ///
    /// A damaged row only becomes the `problem`, since the rest of the fleet can be shown without its set.
    pub async fn update(&mut self, ports: &Ports) -> Result<(), Error> {
        let mut before = std::mem::take(self).all;
        let sets = Set::all(ports).await;
        for set in self.tolerate(sets, "The sets")?.unwrap_or_default() {
            let mut catalogue = match before.extract_if(.., |known| known.set.name == set.name).next() {
                Some(known) if known.set == set => {
                    self.all.push(known);
                    continue;
                }
                known => known.map(|known| known.catalogue).unwrap_or_default(),
            };
            let inventory = set.inventory(ports, &mut catalogue).await;
            let inventory = self.tolerate(inventory, &format!("Set {}", set.name))?;
            self.all.extend(inventory.map(|inventory| KnownSet { set, inventory, catalogue }));
        }
        Ok(())
    }

    fn tolerate<T>(&mut self, read: Result<T, Error>, what: &str) -> Result<Option<T>, Error> {
        match read {
            Err(Error::Core(error @ (podless_core::Error::Row { .. } | podless_core::Error::Memo(_)))) => {
                self.problem = Some(format!("{what} cannot be shown: {}.", describe(&error)));
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}
