//! What the other add-ons of a Package's set mean to its objects: which they let go of, and whether they have applied.

use std::collections::BTreeMap;

use kube::ResourceExt;
use podless_core::{Owner, store::Blobs};
use podless_helm::{chart::Chart, object::Object, records::History, render::Renderer, values::Values};
use podless_release::{Contested, Key, Moving};
use podless_sets::{
    Profile, Removal, folder,
    forecast::Proposed,
    package::{Package, PackageSpec, Placement, SET_LABEL},
};
use serde_json::Value;

use super::{Cache, Memo, Observer, Purpose};
use crate::{
    error::Error,
    pin::{Hold, Pin, Withheld, render},
    resolve::{Desired, resolve},
};

/// For a plan: the file that is to be applied, which counts in place of the pins.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub blobs: &'a Blobs,
    /// The digest of the [`Proposed`] set.
    pub digest: &'a str,
    pub cluster: &'a Profile,
}

struct Sibling {
    spec: PackageSpec,
    /// The values that the spec leaves out.
    withheld: Values,
    /// Its chart, if that is not at its address yet.
    chart: Option<Chart>,
}

/// What a sibling is to be.
enum Future {
    /// It has left the file, so any other add-on may have its objects.
    Leaving,
    Staying(Box<Sibling>),
    /// The set has no say in it.
    Independent,
}

impl Observer<'_> {
    /// The objects that this Package may take, since their releases belong to its set and are not to have them.
    pub(super) async fn yielded(&mut self, contested: Vec<Contested>) -> Result<Vec<Key>, Error> {
        let (mut by_owner, mut yielded) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for object in contested.into_iter().filter(|_| self.is_in_set()) {
            by_owner.entry(object.owner.clone()).or_default().push(object);
        }
        for ((namespace, release), mut objects) in by_owner {
            let history = History::read(self.cluster, &namespace, &release).await?;
            if history.newest().is_none() {
                objects.retain(|object| object.was_kept);
            } else {
                // A sibling whose chart cannot be rendered keeps what it has.
                let wanted = unless_broken(Box::pin(self.wanted_by(history)).await)?;
                objects.retain(|object| wanted.as_ref().is_some_and(|wanted| !wanted.contains(&object.key)));
            }
            yielded.extend(objects.into_iter().map(|object| object.key));
        }
        Ok(yielded)
    }

    /// Whether every other add-on of the set has written the objects that it is to have.
    pub(super) async fn have_siblings_applied(&self) -> Result<bool, Error> {
        let Some(own) = self.pin.filter(|pin| pin.keeps() && self.cache.purpose == Purpose::Step) else {
            return Ok(true);
        };
        let mut pins = Pin::all(&self.renderer.step.ports().table, self.hub.name()).await?;
        pins.retain(|pin| pin.set == own.set && pin.name != own.name);
        if pins.is_empty() {
            return Ok(true);
        }
        let namespace = self.package.namespace().unwrap_or_default();
        let packages = self.hub.list_owned::<Package>(&namespace, Owner::new(SET_LABEL, &own.set)).await?;
        Ok(have_applied(&pins, &packages.into_iter().map(|package| (package.name_any(), package)).collect()))
    }

    fn is_in_set(&self) -> bool {
        self.proposal.is_some() || self.pin.is_some_and(Pin::keeps)
    }

    /// The objects that a release is to have. `None` if it is no sibling's.
    async fn wanted_by(&self, history: History) -> Result<Option<Vec<Key>>, Error> {
        let (step, Some(newest)) = (self.renderer.step, history.newest().cloned()) else { return Ok(None) };
        let Some([namespace, name, _]) = newest.owner() else { return Ok(None) };
        let is_near = self.package.namespace().as_deref() == Some(namespace);
        let pin = Pin::read(&step.ports().table, self.hub.name(), name).await?;
        let Some(pin) = pin.filter(|pin| is_near && self.package.set() == Some(&pin.set)) else { return Ok(None) };
        match self.future_of(&pin).await? {
            Future::Leaving => Ok(Some(Vec::new())),
            Future::Independent => Ok(None),
            Future::Staying(addon) => self.objects_of(*addon, history).await.map(Some),
        }
    }

    /// For a hot fix: the objects that the file gives to the add-ons which it leaves as they are.
    pub(super) async fn moving(&self) -> Result<Moving, Error> {
        let (table, mut moving) = (&self.renderer.step.ports().table, Vec::new());
        let (blobs, cluster, file) = match (self.proposal, self.pin) {
            (Some(Proposal { blobs, digest, cluster }), _) => (blobs.clone(), cluster, blobs.read(digest).await?),
            (None, Some(Pin { set, cluster, file: Some(file), .. })) => {
                let blobs = table.blobs(&folder(set));
                let content = blobs.read(file).await?;
                (blobs, cluster, Proposed { content, only: Some([].into()), archives: [].into() })
            }
            _ => return Ok(Moving::None),
        };
        let is_left_out = |name: &String| file.only.as_ref().is_some_and(|only| !only.contains(name));
        for (name, listed) in
            file.content.addons.iter().filter(|it| is_left_out(it.0) && it.1.clusters.matches(cluster))
        {
            let pin = Pin::read(table, self.hub.name(), name).await?;
            if *name == self.package.name_any() || pin.is_some_and(|pin| pin.addon == listed.digest) {
                continue;
            }
            let addon = self.sibling(&blobs, &listed.digest, cluster, &file).await?;
            let (namespace, release) = addon.spec.release();
            let history = History::read(self.cluster, namespace, release).await?;
            let Some(objects) = unless_broken(Box::pin(self.objects_of(addon, history)).await.map(Some))? else {
                return Ok(Moving::Unknown);
            };
            moving.extend(objects);
        }
        Ok(Moving::These(moving))
    }

    /// For a prune: the CRDs that the chart has besides its templates. They stay, and are to be named.
    pub(super) async fn own_crds(&self) -> Result<Vec<Value>, Error> {
        let read = async |sibling: &mut Observer<'_>, desired: &Desired| {
            let chart = sibling.chart(desired).await?;
            chart.crds(desired.config()?.as_given()).map_err(|source| sibling.loading(source))
        };
        let addon = Sibling { spec: self.package.spec.clone(), withheld: Values::new(), chart: None };
        unless_broken(Box::pin(self.look_as(addon, History::default(), read)).await)
    }

    async fn objects_of(&self, addon: Sibling, history: History) -> Result<Vec<Key>, Error> {
        let newest = history.newest().filter(|newest| newest.is_deployed()).cloned();
        let read = async |sibling: &mut Observer<'_>, desired: &Desired| {
            if let Some(newest) = &newest
                && sibling.is_desired(newest, desired).await?
            {
                return sibling.objects(newest, |_| true).await;
            }
            let chart = sibling.chart(desired).await?;
            let crds = chart.crds(desired.config()?.as_given()).map_err(|source| sibling.loading(source))?;
            let content = sibling.render_desired(desired, &chart, &crds).await?;
            Ok(sibling.locate_objects(sibling.all_objects(&content)?).await?)
        };
        Ok(self.look_as(addon, history, read).await?.iter().map(Object::key).collect())
    }

    /// Reads something as the step of that add-on's Package would.
    async fn look_as<T>(
        &self,
        Sibling { spec, withheld, chart }: Sibling,
        history: History,
        read: impl AsyncFnOnce(&mut Observer<'_>, &Desired) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut package = Package::new(&spec.package_name.clone(), spec);
        package.metadata.namespace = self.package.namespace();
        let placement = Placement { cluster: self.hub.name(), deprecated: false };
        let desired = resolve(&package, placement, self.hub, None, self.renderer.step, None).await?.with(withheld);
        let mut sibling = Observer {
            package: &package,
            desired: Some(&desired),
            renderer: Renderer { ..self.renderer },
            memo: &mut Memo::default(),
            cache: Cache { history, chart: chart.map(Into::into), ..Cache::default() },
            pin: None,
            proposal: None,
            ..*self
        };
        read(&mut sibling, &desired).await
    }

    async fn sibling(&self, blobs: &Blobs, digest: &str, cluster: &Profile, file: &Proposed) -> Result<Sibling, Error> {
        let rendered = render(blobs, digest, cluster).await?;
        let chart = match rendered.spec.chart.as_ref().and_then(|chart| file.archives.get(&chart.digest)) {
            Some(archive) => Some(Chart::read(blobs.get(archive).await?).map_err(|it| self.loading(it))?),
            None => None,
        };
        Ok(Sibling { spec: Withheld::spec(&rendered, None), withheld: rendered.withheld, chart })
    }

    async fn future_of(&self, pin: &Pin) -> Result<Future, Error> {
        if let Some(Proposal { blobs, digest, cluster }) = self.proposal {
            let file: Proposed = blobs.read(digest).await?;
            if file.only.as_ref().is_none_or(|only| only.contains(&pin.name)) {
                let listed = file.content.addons.get(&pin.name).filter(|listed| listed.clusters.matches(cluster));
                let Some(listed) = listed else { return Ok(Future::Leaving) };
                return Ok(Future::Staying(self.sibling(blobs, &listed.digest, cluster, &file).await?.into()));
            }
        }
        Ok(match pin.hold {
            Hold::Wanted => {
                let (spec, withheld) = pin.spec(&self.renderer.step.ports().table).await?;
                Future::Staying(Sibling { spec, withheld, chart: None }.into())
            }
            Hold::LeftOver | Hold::Removing if pin.removal() != Some(Removal::Rename) => Future::Leaving,
            _ => Future::Independent,
        })
    }
}

/// Another add-on's chart or values must not stop this one. A cluster that does not answer still does.
fn unless_broken<T: Default>(read: Result<T, Error>) -> Result<T, Error> {
    match read {
        Err(error @ Error::Cluster(_)) => Err(error),
        read => Ok(read.unwrap_or_default()),
    }
}

/// Whether each add-on that is wanted has written the objects of its pinned spec. `packages` are by name.
pub fn have_applied<'a>(pins: impl IntoIterator<Item = &'a Pin>, packages: &BTreeMap<String, Package>) -> bool {
    let has_applied = |pin: &Pin| packages.get(&pin.name).is_some_and(|it| pin.allows(&it.spec) && it.has_applied());
    pins.into_iter().filter(|pin| pin.hold == Hold::Wanted).all(has_applied)
}
