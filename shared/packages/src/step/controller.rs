//! One step for one bundle controller: fetch the newest bundle for its cluster, and say whether it is the active one.

use kube::{ResourceExt, api::PartialObjectMeta};
use podless_bundles::{
    BundleName, ControllerState, ControllerStatus, Minor, PackageBundle, PackageBundleController, Trust,
};
use podless_core::{Cluster, Condition, Failure, Next, Step, util::text::describe};
use podless_helm::{
    registry::{Address, Registry},
    values::Mask,
};
use podless_sets::package::SYSTEM_NAMESPACE;

use super::{bundle::MISPLACED_REMEDY, schedule, target::TargetCluster};
use crate::{
    anywhere::{Anywhere, upkeep},
    error::Error,
    resolve::{check_minor, cluster_minor, unchecked_minor},
    status::Outcome,
    system_secrets::SystemSecrets,
};

enum Synced {
    /// No bundle was active, so the latest becomes so.
    Activate(String),
    Connected,
    Healthy {
        latest: Option<String>,
    },
}

/// Why a step failed, which decides whether the state changes.
enum Trouble {
    Disconnected(Error),
    Other(Error),
}

impl<E: Into<Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

pub async fn run(registry: &Registry, step: &Step) -> Result<Next, Failure> {
    let (hub, object) = (step.cluster().await?, &step.key.object);
    let Some(mut controller) = hub.get::<PackageBundleController>(&object.namespace, &object.name).await? else {
        return Ok(Next::Gone);
    };
    let (old, spec) = (controller.status.clone().unwrap_or_default(), controller.spec.clone());
    let in_order = |(state, detail)| ControllerStatus { state: Some(state), detail, spec: Some(spec.clone()) };
    // Only a step that succeeds takes a snapshot.
    let failed = |state, error: Error| {
        let failure = schedule::failure(&spec, old.spec.is_some(), &error.detail());
        let outcome = Outcome::from_error(&error, &Mask::default());
        let status = ControllerStatus { state, detail: failure.to_string(), ..old.clone() };
        (status, Err(failure), (outcome.condition_after(step.failures), outcome.remedy))
    };

    let (status, result, (condition, remedy)) = if object.namespace == SYSTEM_NAMESPACE {
        match (Sync { registry, step, hub, controller: &controller }).run().await {
            Ok(Synced::Activate(latest)) => {
                hub.update(&mut controller, |controller| controller.spec.active_bundle = latest).await?;
                return Ok(Next::Now);
            }
            Ok(Synced::Connected) => {
                (in_order((ControllerState::Active, String::new())), Ok(Next::Now), (Condition::Working, ""))
            }
            Ok(Synced::Healthy { latest }) => (
                in_order(schedule::state(&spec.active_bundle, latest.as_deref())),
                Ok(Next::After(schedule::interval(&spec))),
                (Condition::Ready, ""),
            ),
            Err(Trouble::Disconnected(error)) => failed(Some(ControllerState::Disconnected), error),
            Err(Trouble::Other(error)) => failed(old.state, error),
        }
    } else {
        (
            ControllerStatus { state: Some(ControllerState::Ignored), ..old.clone() },
            Ok(Next::Settled),
            (Condition::Stalled, MISPLACED_REMEDY),
        )
    };
    step.report_as(condition, serde_json::json!(status.state).as_str().unwrap_or_default(), &status.detail);
    step.advise(remedy);
    let saved = hub.update_status(&mut controller, |controller| controller.status = Some(status)).await;
    result.and_then(|next| Ok(saved.map(|()| next)?))
}

struct Sync<'a> {
    registry: &'a Registry,
    step: &'a Step,
    hub: &'a Cluster,
    controller: &'a PackageBundleController,
}

impl Sync<'_> {
    async fn run(&self) -> Result<Synced, Trouble> {
        let (name, spec) = (self.controller.name_any(), &self.controller.spec);
        upkeep::copy_authority(self.hub, self.controller).await?;
        let target = TargetCluster::connect(self.step, self.hub, &name).await.map_err(Trouble::Disconnected)?;
        let minor = cluster_minor(&target).await.map_err(|error| Trouble::Disconnected(error.into()))?;
        if let Some(of_bundle) = unchecked_minor(self.controller) {
            check_minor(&spec.active_bundle, of_bundle, minor)?;
        }
        let anywhere = Anywhere::detect(self.hub, &SystemSecrets::list(self.hub).await?, &name);
        if let Some(anywhere) = &anywhere {
            anywhere.refresh(self.step.now()).await;
        }

        let latest = self.fetch_latest(minor).await?;
        if spec.active_bundle.is_empty() {
            return Ok(Synced::Activate(latest.ok_or(Error::NoActiveBundle)?));
        }
        let state = self.controller.status.as_ref().and_then(|status| status.state);
        if !matches!(state, Some(ControllerState::Active | ControllerState::UpgradeAvailable)) {
            return Ok(Synced::Connected);
        }
        upkeep::run(self.hub, target.workload(), anywhere.as_ref()).await?;
        self.restore_active().await?;
        Ok(Synced::Healthy { latest })
    }

    /// Stores the newest bundle and returns its name; `None` if bundles are applied by hand.
    async fn fetch_latest(&self, minor: Minor) -> Result<Option<String>, Trouble> {
        if self.controller.spec.bundle_repository.is_empty() {
            return Ok(None);
        }
        let pulled = async {
            let bundle = self.pull(&minor.latest_tag()).await?;
            let name = bundle.name_any();
            BundleName::parse(&name).map_or(Ok(()), |parsed| check_minor(&name, parsed.minor, minor))?;
            Ok(bundle)
        };
        let bundle = pulled.await.map_err(Trouble::Disconnected)?;
        self.store(&bundle).await?;
        Ok(Some(bundle.name_any()))
    }

    async fn restore_active(&self) -> Result<(), Error> {
        let spec = &self.controller.spec;
        let absent = || Error::ActiveBundleAbsent(spec.active_bundle.clone());
        if self.is_stored(&spec.active_bundle).await? {
            return Ok(());
        }
        if spec.bundle_repository.is_empty() {
            return Err(absent());
        }
        let pulled = self.pull(&spec.active_bundle).await;
        let pulled =
            pulled.inspect_err(|error| tracing::warn!(error = error.detail(), "the active bundle cannot be fetched"));
        self.store(&pulled.ok().filter(|bundle| bundle.name_any() == spec.active_bundle).ok_or_else(absent)?).await
    }

    /// Returns only a bundle whose signature holds.
    async fn pull(&self, tag: &str) -> Result<PackageBundle, Error> {
        let spec = &self.controller.spec;
        let secrets = SystemSecrets::list(self.hub).await?;
        let pulled = async {
            let address = Address::parse(spec.registry(), &spec.bundle_repository)?;
            let access = secrets.access(self.hub, &self.controller.name_any(), self.step.settings()).await?;
            self.registry.pull_first_layer(&address, tag, &access).await
        };
        let bundle = podless_bundles::parse(&pulled.await.map_err(|error| Error::PullingBundle(describe(&error)))?)?;
        Trust::from_settings(self.step.settings())?.check_origin(&bundle)?;
        // The namespace is signed, so it cannot be put right here.
        if bundle.metadata.namespace.as_deref() != Some(SYSTEM_NAMESPACE) {
            let reason = format!("its namespace must be {SYSTEM_NAMESPACE}");
            return Err(podless_bundles::Refusal::Invalid { name: bundle.name_any(), reason }.into());
        }
        Ok(bundle)
    }

    async fn store(&self, bundle: &PackageBundle) -> Result<(), Error> {
        if self.is_stored(&bundle.name_any()).await? {
            return Ok(());
        }
        let mut new = PackageBundle { status: None, ..bundle.clone() };
        (new.metadata.uid, new.metadata.resource_version, new.metadata.managed_fields) = (None, None, None);
        Ok(self.hub.ensure(&new).await?)
    }

    async fn is_stored(&self, name: &str) -> Result<bool, Error> {
        Ok(self.hub.get::<PartialObjectMeta<PackageBundle>>(SYSTEM_NAMESPACE, name).await?.is_some())
    }
}
