//! The add-ons and contents of one set that have been read, or are about to be stored. A blob never changes.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::{Error, store::Blobs, util::digest_of};
use podless_sets::{
    Addon, ChartSource, Content, Given, Lineup, Listed, Manifests, Order, RenderError, Rendered, Selector, Specs,
    is_stored,
};

/// Everything is kept by its digest.
#[derive(Clone, Debug, Default)]
pub struct Library {
    addons: BTreeMap<String, Addon>,
    contents: BTreeMap<String, Content>,
    /// `None` for manifests that are in a mirror, and not in the table.
    manifests: BTreeMap<String, Option<Manifests>>,
    /// The archives that are not in the table yet.
    archives: BTreeMap<String, Vec<u8>>,
}

impl Library {
    /// Takes in a file's add-ons and their archives, and returns the digest of its content.
    pub fn add_file(&mut self, addons: &[Addon], archives: &[Vec<u8>]) -> Result<String, Error> {
        let mut content = Content::default();
        for addon in addons {
            let digest = self.add_addon(addon.clone())?;
            content.addons.insert(addon.name.clone(), Listed { digest, clusters: addon.clusters.clone() });
        }
        self.archives.extend(archives.iter().map(|archive| (digest_of(archive), archive.clone())));
        self.add_content(content)
    }

    pub fn add_addon(&mut self, addon: Addon) -> Result<String, Error> {
        let digest = digest_of(&Blobs::encode(&addon)?);
        self.addons.insert(digest.clone(), addon);
        Ok(digest)
    }

    pub fn add_content(&mut self, content: Content) -> Result<String, Error> {
        let digest = digest_of(&Blobs::encode(&content)?);
        self.contents.insert(digest.clone(), content);
        Ok(digest)
    }

    /// An order for just this lineup, whatever its add-ons' selectors say.
    pub fn order_for(&mut self, lineup: Lineup) -> Result<Order, Error> {
        let listed = |digest: &String| Listed { digest: digest.clone(), clusters: Selector::default() };
        let addons = lineup.addons.iter().map(|(name, digest)| (name.clone(), listed(digest))).collect();
        let mut order =
            Order { content: self.add_content(Content { addons })?, cluster: lineup.cluster, ..Order::default() };
        order.terms.profiles = lineup.profiles;
        Ok(order)
    }

    pub async fn read_content(&mut self, blobs: &Blobs, digest: &str) -> Result<&Content, Error> {
        if !self.contents.contains_key(digest) {
            self.contents.insert(digest.into(), blobs.read(digest).await?);
        }
        Ok(&self.contents[digest])
    }

    pub async fn read_lineup(&mut self, blobs: &Blobs, order: &Order) -> Result<Lineup, Error> {
        Ok(order.lineup(self.read_content(blobs, &order.content).await?))
    }

    pub async fn read_addon(&mut self, blobs: &Blobs, digest: &str) -> Result<&Addon, Error> {
        if !self.addons.contains_key(digest) {
            self.addons.insert(digest.into(), blobs.read(digest).await?);
        }
        Ok(&self.addons[digest])
    }

    /// Reads an add-on, and also its plain manifests.
    pub async fn read_whole(&mut self, blobs: &Blobs, digest: &str) -> Result<(), Error> {
        let plain = |it: &ChartSource| it.origin.is_plain().then(|| (it.digest.clone(), is_stored(&it.address)));
        for (chart, is_stored) in
            self.read_addon(blobs, digest).await?.sources.iter().filter_map(plain).collect::<Vec<_>>()
        {
            if !self.manifests.contains_key(&chart) {
                let archive = match self.archives.get(&chart) {
                    None if is_stored => Some(blobs.get(&chart).await?),
                    archive => archive.cloned(),
                };
                self.manifests.insert(chart, archive.and_then(Manifests::read));
            }
        }
        Ok(())
    }

    /// It is empty unless the content has been read.
    pub fn lineup(&self, order: &Order) -> Lineup {
        self.contents.get(&order.content).map(|content| order.lineup(content)).unwrap_or_default()
    }

    pub fn addon(&self, digest: &str) -> Option<&Addon> {
        self.addons.get(digest)
    }

    pub fn render(&self, given: Given<'_>) -> Result<Rendered, RenderError> {
        self.addon(given.digest).ok_or(RenderError::NoSource)?.render(given.cluster)
    }

    pub fn manifests(&self, rendered: &Rendered) -> Option<&Manifests> {
        self.manifests.get(&rendered.spec.chart.as_ref()?.digest)?.as_ref()
    }

    /// The digest of a lineup's specs, and the first add-on that cannot be rendered.
    pub async fn specs(
        &mut self,
        blobs: &Blobs,
        lineup: &Lineup,
    ) -> Result<(String, Option<(String, RenderError)>), Error> {
        let (mut specs, mut failure) = (Specs::default(), None);
        for given in lineup.all().collect::<Vec<_>>() {
            let rendered = self.read_addon(blobs, given.digest).await?.render(given.cluster);
            specs.add(given.name, rendered.as_ref().ok());
            failure = failure.or(rendered.err().map(|error| (given.name.into(), error)));
        }
        Ok((specs.digest(), failure))
    }

    /// Stores these contents with their add-ons and charts, or notes that rollout `number` needs them too.
    pub async fn store(&mut self, blobs: &Blobs, contents: BTreeSet<String>, number: u64) -> Result<(), Error> {
        let (mut addons, mut charts) = (BTreeSet::new(), BTreeSet::new());
        for digest in contents {
            let content = self.read_content(blobs, &digest).await?;
            addons.extend(content.addons.values().map(|listed| listed.digest.clone()));
            blobs.put(&Blobs::encode(content)?, number).await?;
        }
        for digest in addons {
            let addon = self.read_addon(blobs, &digest).await?;
            charts.extend(addon.sources.iter().filter(|it| is_stored(&it.address)).map(|it| it.digest.clone()));
            // An earlier podless may have written the same add-on in other bytes.
            if !blobs.renew(&digest, number).await? {
                blobs.put(&Blobs::encode(addon)?, number).await?;
            }
        }
        for chart in charts {
            match self.archives.get(&chart) {
                Some(archive) => drop(blobs.put(archive, number).await?),
                None => drop(blobs.renew(&chart, number).await?),
            }
        }
        Ok(())
    }
}
