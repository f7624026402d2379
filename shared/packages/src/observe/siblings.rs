//! What the other add-ons of a Package's set mean to its objects: which they let go of, and whether they have applied.

use std::collections::BTreeMap;

use kube::ResourceExt;
use podless_core::{Owner, store::Blobs};
use podless_helm::{chart::Chart, records::History, render::Renderer, values::Values};
use podless_release::{Contested, Key};
use podless_sets::{
    Profile, Removal,
    forecast::Proposed,
    package::{Package, PackageSpec, Placement, SET_LABEL},
};

use super::{Cache, Memo, Observer, Purpose};
use crate::{
    error::Error,
    pin::{Hold, Pin, Withheld, render},
    resolve::resolve,
};

/// For a plan: the file that is to be applied, which counts in place of the pins.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub blobs: &'a Blobs,
    /// The digest of the [`Proposed`] set.
    pub digest: &'a str,
    pub cluster: &'a Profile,
}

/// What a sibling is to be.
enum Future {
    /// It has left the file, so any other add-on may have its objects.
    Leaving,
    /// Its spec, the values that the spec leaves out, and its chart if that is not at its address yet.
    Staying(Box<PackageSpec>, Values, Option<Box<Chart>>),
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
                let wanted = match Box::pin(self.wanted_by(history)).await {
                    Err(Error::Cluster(error)) => return Err(error.into()),
                    // A sibling whose chart cannot be rendered keeps what it has.
                    wanted => wanted.ok().flatten(),
                };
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
        let (spec, withheld, chart) = match self.future_of(&pin).await? {
            Future::Leaving => return Ok(Some(Vec::new())),
            Future::Independent => return Ok(None),
            Future::Staying(spec, withheld, chart) => (spec, withheld, chart),
        };
        let mut package = Package::new(name, *spec);
        package.metadata.namespace = Some(namespace.into());
        let placement = Placement { cluster: self.hub.name(), deprecated: false };
        let desired = resolve(&package, placement, self.hub, None, self.settings, None).await?.with(withheld);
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
        let objects = if newest.is_deployed() && sibling.is_desired(&newest, &desired).await? {
            sibling.objects(&newest, |_| true).await?
        } else {
            let chart = sibling.chart(&desired).await?;
            let crds = chart.crds(desired.config()?.as_given()).map_err(|source| sibling.loading(source))?;
            let content = sibling.render_desired(&desired, &chart, &crds).await?;
            sibling.locate_objects(sibling.all_objects(&content)?).await?
        };
        Ok(Some(objects.iter().map(podless_helm::object::Object::key).collect()))
    }

    async fn future_of(&self, pin: &Pin) -> Result<Future, Error> {
        if let Some(Proposal { blobs, digest, cluster }) = self.proposal {
            let Proposed { content, only, archives } = blobs.read(digest).await?;
            if only.is_none_or(|only| only.contains(&pin.name)) {
                let listed = content.addons.get(&pin.name).filter(|listed| listed.clusters.matches(cluster));
                let Some(listed) = listed else { return Ok(Future::Leaving) };
                let rendered = render(blobs, &listed.digest, cluster).await?;
                let chart = match rendered.spec.chart.as_ref().and_then(|chart| archives.get(&chart.digest)) {
                    Some(archive) => {
                        Some(Chart::read(blobs.get(archive).await?).map_err(|it| self.loading(it))?.into())
                    }
                    None => None,
                };
                return Ok(Future::Staying(Withheld::spec(&rendered, None).into(), rendered.withheld, chart));
            }
        }
        Ok(match pin.hold {
            Hold::Wanted => {
                let (spec, withheld) = pin.spec(&self.renderer.step.ports().table).await?;
                Future::Staying(spec.into(), withheld, None)
            }
            Hold::LeftOver | Hold::Removing if pin.removal() != Some(Removal::Rename) => Future::Leaving,
            _ => Future::Independent,
        })
    }
}

/// Whether each add-on that is wanted has written the objects of its pinned spec. `packages` are by name.
pub fn have_applied<'a>(pins: impl IntoIterator<Item = &'a Pin>, packages: &BTreeMap<String, Package>) -> bool {
    let has_applied = |pin: &Pin| packages.get(&pin.name).is_some_and(|it| pin.allows(&it.spec) && it.has_applied());
    pins.into_iter().filter(|pin| pin.hold == Hold::Wanted).all(has_applied)
}
