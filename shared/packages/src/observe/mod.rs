//! Finds out where a Package's release stands. It reads clusters through a [`Reader`], so it cannot write.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use podless_core::{ClusterError, Obstacle, Settings, cluster::Reader, settings, util::delay};
use podless_helm::{
    chart::{Chart, ChartError},
    command::{Helm, Release},
    manifest::{self, Discovery, Object, ObjectError},
    records::{Content, History, Mark, Revision},
    registry::{Address, Registry},
    values::{Mask, Secrets, ValuesKind},
};
use podless_sets::package::{Package, Source};
use serde_json::Value;

use crate::{
    config::Config,
    error::{Conflict, Error, SpecError},
    pin::StoredCharts,
    resolve::Desired,
    settings::HELM_TIMEOUT,
    system_secrets::SystemSecrets,
};

mod adoption;
mod drift;
mod health;
mod locate;
mod memo;
mod neighbours;
mod preview;
mod records;
mod release;
mod removal;
mod render;
pub mod soak;

pub use adoption::Adoption;
pub use drift::Drift;
pub use memo::Memo;
pub use neighbours::{Acyclic, Dependencies, Neighbours, order};
pub use preview::{Change, Operation, Preview, holds_data};
pub use records::RecordEdit;
pub use removal::Remains;
pub use render::Rendering;

/// How far to look. Each level costs more, and is of use only once the step has got that far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    /// The release's records and objects, and the dependencies.
    Release,
    /// Also the chart, as far as its `crds/` if it has any.
    Crds,
    /// Also all that the next Helm call would do.
    Preview,
}

#[derive(Debug, Default)]
pub struct Observed {
    pub release: ReleaseState,
    /// Looked at only if the release must change, or `spec.dependsOn` has.
    pub dependencies: Dependencies,
    /// What applying the chart's `crds/` would change.
    pub crds: Vec<Change>,
    /// What the next install, upgrade or uninstall would change.
    pub preview: Preview,
    pub rendering: Rendering,
}

/// The revision to roll back to, and what that would change.
#[derive(Debug, Default)]
pub struct Rollback(pub u64, pub Preview);

#[derive(Debug, Default)]
pub enum ReleaseState {
    /// It has no revision that was deployed, so the next Helm call is an install.
    #[default]
    Absent,
    /// Someone else's release has its name.
    Foreign(Conflict),
    Adoptable(Adoption),
    /// Someone else's Helm call is working on it, and is taken for dead at this time.
    Locked(Timestamp),
    /// A Helm call was stopped, and left its revision pending.
    Interrupted,
    /// The last upgrade failed. It has a rollback, if the Package asks for that.
    Failed(Option<Box<Rollback>>),
    /// The upgrade to what is desired failed, and the release is back at `version`.
    RolledBack {
        cause: String,
        version: String,
    },
    /// Someone made this revision by hand, and podless has lost its record of whether the Package was paused for that.
    ByHand(u64),
    /// Its stored manifest has API versions that the cluster no longer serves.
    Obsolete(Vec<RecordEdit>),
    /// The original controller made it, and its records do not say yet where its objects are.
    Strayed(Vec<RecordEdit>),
    /// It has another chart, other values or other patches.
    OutOfSync,
    Unhealthy(Unhealthy),
    /// The Package asks for `helm test`, which this revision has not passed.
    Untested,
    /// It is as desired, which its records do not say yet.
    Unconfirmed,
    Drifted(Vec<Drift>),
    InSync,
    /// The Package is deleted. These others still need its release, and some may be staying.
    Needed {
        by: Vec<Obstacle>,
        staying: bool,
    },
    /// The Package is deleted, and its release is still there.
    Unwanted,
    /// The Package is deleted, and Helm has uninstalled its release.
    Remains(Remains),
    /// The Package is deleted. This namespace went before it, with the records that tell what else to delete.
    Lost(String),
    /// The Package is deleted, and has nothing left to remove.
    Uninstalled,
}

#[derive(Debug, Default)]
pub struct Unhealthy {
    pub workloads: Vec<Obstacle>,
    pub waited: Duration,
    pub timeout: Duration,
    /// The time is up, or a workload has failed for good.
    pub has_failed: bool,
    /// Set once it has failed, if the Package asks for that.
    pub rollback: Option<Box<Rollback>>,
}

pub struct Observer<'a> {
    /// Holds the Package.
    pub hub: &'a Reader,
    /// Holds the release.
    pub cluster: &'a Reader,
    /// As it was when the step began.
    pub package: &'a Package,
    /// `None` if the Package is deleted.
    pub desired: Option<&'a Desired>,
    pub helm: Helm<'a>,
    pub registry: &'a Registry,
    pub stored_charts: StoredCharts<'a>,
    pub settings: &'a Settings,
    pub memo: &'a mut Memo,
    pub cache: Cache,
}

/// What a step has read so far. An action keeps up to date whatever it changes, so little is read twice.
#[derive(Default)]
pub struct Cache {
    /// The records in the place where the release is, or is about to go.
    pub history: History,
    /// By revision.
    pub contents: BTreeMap<u64, Arc<Content>>,
    pub neighbours: Neighbours,
    /// It outlasts the step.
    pub acyclic: Acyclic,
    /// Whether to look for drift, even if that is not due.
    pub compare: bool,
    pub purpose: Purpose,
    pub chart: Option<Arc<Chart>>,
    is_located: bool,
    namesakes: Option<Vec<History>>,
    healthy_revision: Option<u64>,
    secrets: Option<Arc<SystemSecrets>>,
    discovery: Discovery,
}

/// What the observing is for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Step,
    /// The chart may have objects of kinds whose CRDs are still to come.
    Plan,
    /// A plan, too, whose records are not yet as Helm needs them for an upgrade. So the chart is rendered as an install.
    PlanAhead,
}

impl Observer<'_> {
    pub async fn observe(&mut self, depth: Depth, now: Timestamp) -> Result<Observed, Error> {
        use ReleaseState::{Absent, ByHand, Failed, OutOfSync, RolledBack};
        let Some(desired) = self.desired else { return self.removal(depth, now).await };
        let mut observed = Observed { release: self.release(desired, now).await?, ..Observed::default() };
        let needs_helm = matches!(observed.release, Absent | Failed(_) | RolledBack { .. } | ByHand(_) | OutOfSync);
        let acted_on = self.package.status.as_ref().and_then(|status| status.spec.as_ref());
        if needs_helm || acted_on.map_or(&[][..], |spec| &spec.depends_on) != self.package.spec.depends_on {
            observed.dependencies = self.dependencies(desired).await?;
        }
        if needs_helm && depth != Depth::Release {
            Box::pin(self.look_ahead(&mut observed, desired, depth, now)).await?;
        }
        Ok(observed)
    }

    pub async fn system_secrets(&mut self) -> Result<Arc<SystemSecrets>, Error> {
        if let Some(secrets) = &self.cache.secrets {
            return Ok(secrets.clone());
        }
        Ok(self.cache.secrets.insert(SystemSecrets::list(self.hub).await?.into()).clone())
    }

    pub async fn chart(&mut self, desired: &Desired) -> Result<Arc<Chart>, Error> {
        if let Some(chart) = &self.cache.chart {
            return Ok(chart.clone());
        }
        let (secrets, Source { repository, digest, .. }) = (self.system_secrets().await?, &desired.source);
        let stored = async {
            if desired.registry.is_empty() { self.stored_charts.pull(repository, digest).await } else { Ok(None) }
        };
        let pulled = async {
            if let Some(archive) = stored.await? {
                return Chart::read(archive);
            }
            let access = secrets.access(self.hub, self.cluster.name(), self.settings).await?;
            let address = match desired.registry.as_str() {
                "" if repository.starts_with("oci://") => Address::parse(repository, "")?,
                "" => return Chart::read(self.registry.download(repository, digest, &access).await?),
                registry => Address::parse(registry, repository)?,
            };
            Chart::read(self.registry.pull_chart(&address, digest, &access).await?)
        };
        let chart = pulled.await.map_err(|source| self.loading(source))?;
        Ok(self.cache.chart.insert(chart.into()).clone())
    }

    pub async fn content(&mut self, revision: &Revision) -> Result<Arc<Content>, Error> {
        if let Some(content) = self.cache.contents.get(&revision.number()) {
            return Ok(content.clone());
        }
        let content = Arc::new(revision.content(self.cluster).await?);
        Ok(self.cache.contents.entry(revision.number()).or_insert(content).clone())
    }

    /// Those of a manifest's objects that `keep` accepts.
    async fn objects(&mut self, manifest: &str, keep: impl Fn(&Value) -> bool) -> Result<Vec<Object>, ObjectError> {
        let bodies = manifest::parse(manifest)?.into_iter().filter(keep).collect();
        Ok(self.locate_objects(bodies).await?)
    }

    pub async fn locate_objects(&mut self, bodies: Vec<Value>) -> Result<Vec<Object>, ClusterError> {
        self.cache.discovery.locate(self.cluster, bodies, &self.cache.history.namespace).await
    }

    /// For when CRDs change which kinds are served.
    pub fn forget_discovery(&mut self) {
        self.cache.discovery = Discovery::default();
    }

    /// `spec.timeout`, if it is set.
    fn timeout(&self) -> Result<Option<Duration>, SpecError> {
        let text = Some(&self.package.spec.timeout).filter(|text| !text.is_empty());
        text.map(|text| settings::duration(text).map_err(|reason| SpecError::Timeout { value: text.clone(), reason }))
            .transpose()
    }

    pub fn target<'history>(&self, history: &'history History) -> Result<Release<'history>, Error> {
        let (timeout, timeout_name) = match self.timeout() {
            Ok(Some(timeout)) => (timeout, "spec.timeout"),
            // A mistyped timeout must not keep a Package from being deleted.
            Err(error) if !self.package.is_deleted() => return Err(error.into()),
            _ => (self.settings.get(&HELM_TIMEOUT)?, "HELM_TIMEOUT, which spec.timeout overrides"),
        };
        let hooks = !self.package.spec.disable_hooks;
        Ok(Release { release: &history.release, namespace: &history.namespace, timeout, timeout_name, hooks })
    }

    /// If someone else's Helm call has left this revision unfinished: until when it gets the time that ours would.
    fn locked_until(&self, revision: &Revision, now: Timestamp) -> Result<Option<Timestamp>, Error> {
        // Our own calls end with their step.
        let is_ours = revision.is_ours() && revision.status() != "uninstalling";
        let until = delay::after(revision.written_at(), self.target(&self.cache.history)?.timeout);
        Ok(Some(until).filter(|until| revision.is_unfinished() && !is_ours && now < *until))
    }

    /// Whether the next revision may hold values from Secrets: from `valuesFrom`, or from the chart's own `lookup`.
    pub fn has_secrets(&self) -> bool {
        self.package.spec.values_from.iter().any(|source| source.kind == ValuesKind::Secret)
            || self.cache.chart.as_ref().is_some_and(|chart| chart.looks_up_secrets())
    }

    /// Whether an earlier revision may hold some. One that was adopted has no mark, so the last spec counts too.
    pub fn had_secrets(&self) -> bool {
        let last = self.package.status.as_ref().and_then(|status| status.spec.as_ref());
        self.cache.history.revisions.iter().any(|revision| revision.is(Mark::SecretValues))
            || last.is_some_and(|spec| spec.values_from.iter().any(|source| source.kind == ValuesKind::Secret))
    }

    /// For whatever Helm or the API server says of this release.
    pub fn mask(&self) -> Mask {
        let (spec, history) = (&self.package.spec, &self.cache.history);
        // An error may also quote an earlier revision, whose Secret has since been changed or dropped.
        let has_secrets = self.had_secrets() || self.has_secrets();
        let secrets = self.desired.and_then(|desired| desired.config.as_ref().ok()?.secrets.clone());
        let config = Config::parse(&spec.config).map(|config| config.as_given().clone()).unwrap_or_default();
        let mut mask = Mask::new(secrets.or_else(|| has_secrets.then(Secrets::default)), &config);
        for name in [&spec.config, &spec.package_name, &self.package.name_any(), &history.release, &history.namespace] {
            mask.allow(name);
        }
        if let Some(chart) = self.cache.chart.as_ref().filter(|_| mask.is_strict()) {
            chart.each_text(|text| mask.allow(text));
        }
        mask
    }

    fn loading(&self, source: ChartError) -> Error {
        Error::Loading { release: self.package.release_name().into(), source }
    }

    pub fn objects_error(&self, doing: &'static str, source: impl Into<ObjectError>) -> Error {
        Error::Objects { doing, release: self.package.release_name().into(), source: source.into() }
    }
}
