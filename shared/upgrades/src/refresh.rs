//! One refresh: read the object, ask the provider, and carry out the plan.

use std::time::Duration;

use kube::{ResourceExt, api::DeleteParams};
use podless_core::{
    Cluster, Step,
    util::{
        delay,
        text::{ERROR_LIMIT, describe, shorten},
    },
};

use crate::{
    Answer, Memo, OBJECT_NAME, OCM_TIMEOUT, Outcome,
    api::{UpgradeConfig, UpgradeConfigSpec},
    config::{Config, ConfigError, Provider},
    error::Error,
    memo::Replacement,
    ocm,
    plan::{self, ConfigChange, Resume},
};

/// How long the old object may take to go.
const REPLACEMENT_TIME: Duration = Duration::from_mins(1);

pub async fn run(step: &Step, config: &Result<Config, ConfigError>, memo: &mut Memo) -> Answer {
    let refreshed = async { Refresh { step, cluster: step.cluster().await?, memo }.run(config).await };
    refreshed.await.unwrap_or_else(|error| {
        let error = describe(&error);
        tracing::warn!(error, "refresh failed");
        Outcome::Failed.because(shorten(&error, ERROR_LIMIT))
    })
}

enum Asked {
    NoSource,
    /// `None` if no upgrade is scheduled.
    Wanted(Option<UpgradeConfigSpec>),
}

struct Refresh<'a> {
    step: &'a Step,
    cluster: &'a Cluster,
    memo: &'a mut Memo,
}

impl Refresh<'_> {
    async fn run(&mut self, config: &Result<Config, ConfigError>) -> Result<Answer, Error> {
        let object = self.read().await?;
        let resumed = self.memo.pending.as_ref().map(|pending| plan::resume(pending, object.as_ref(), self.step.now()));
        match resumed {
            Some(Resume::Wait) => return Ok(waiting()),
            Some(Resume::GiveUp) => {
                self.memo.pending = None;
                return Err(Error::StillThere);
            }
            Some(Resume::Forget) => self.memo.pending = None,
            Some(Resume::Create) | None => {}
        }
        let wanted = match (self.ask(config, object.as_ref()).await, &self.memo.pending) {
            (Ok(Asked::Wanted(wanted)), _) => wanted,
            (_, Some(pending)) => Some(pending.spec.clone()),
            (Ok(Asked::NoSource), None) => return Ok(Outcome::NotConfigured.because("configManager.source is not set")),
            (Err(error), None) => return Err(error),
        };
        // What the provider says now takes the saved spec's place.
        self.memo.pending = self.memo.pending.take().zip(wanted.clone()).map(|(old, spec)| Replacement { spec, ..old });

        match plan::plan(object.as_ref(), wanted) {
            ConfigChange::Keep => Ok(Outcome::Unchanged
                .because(object.map_or_else(|| "no upgrade is scheduled".into(), |object| summary(&object.spec)))),
            ConfigChange::Create(spec) => self.create(spec).await,
            ConfigChange::Delete(object) => {
                self.delete(object, DeleteParams::default()).await?;
                let held = if object.finalizers().is_empty() { "" } else { ", but a finalizer still holds it" };
                Ok(Outcome::Changed.because(format!("removed the {}{held}", summary(&object.spec))))
            }
            ConfigChange::Replace(old, spec) => self.replace(old, spec).await,
        }
    }

    async fn ask(&self, config: &Result<Config, ConfigError>, object: Option<&UpgradeConfig>) -> Result<Asked, Error> {
        Ok(match config.as_ref().map_err(Clone::clone)?.provider()? {
            None => Asked::NoSource,
            Some(Provider::Local) => Asked::Wanted(plan::local(object)),
            Some(Provider::Ocm { base, upgrade_type }) => {
                let timeout = self.step.settings().get(&OCM_TIMEOUT)?;
                // The other half is for acting on the answer, or for counting the failure.
                let allowed = self.step.time_left() / 2;
                let asked = tokio::time::timeout(allowed, ocm::wanted(self.cluster, base, upgrade_type, timeout));
                Asked::Wanted(asked.await.map_err(|_| ocm::OcmError::TooSlow)??)
            }
        })
    }

    async fn replace(&mut self, old: &UpgradeConfig, spec: UpgradeConfigSpec) -> Result<Answer, Error> {
        self.cluster
            .dry_run_create(&self.object(spec.clone()))
            .await
            .map_err(Error::doing("trying out a new spec for"))?;
        let deadline = delay::after(self.step.now(), REPLACEMENT_TIME);
        self.memo.pending = Some(Replacement { spec: spec.clone(), old_uid: old.uid(), deadline });
        self.step.save_memo(self.memo).await?;
        self.delete(old, DeleteParams::default().grace_period(0)).await?;
        if self.read().await?.is_some() { Ok(waiting()) } else { self.create(spec).await }
    }

    async fn read(&self) -> Result<Option<UpgradeConfig>, Error> {
        self.cluster.get(&self.step.key.object.namespace, OBJECT_NAME).await.map_err(Error::doing("reading"))
    }

    fn object(&self, spec: UpgradeConfigSpec) -> UpgradeConfig {
        let mut object = UpgradeConfig::new(OBJECT_NAME, spec);
        object.metadata.namespace = Some(self.step.key.object.namespace.clone());
        object
    }

    async fn create(&mut self, spec: UpgradeConfigSpec) -> Result<Answer, Error> {
        let created = self.cluster.create(&self.object(spec)).await;
        // A spec that was refused is tried again only if the provider still wants it.
        if created.as_ref().err().is_none_or(|error| matches!(error.code(), Some(400 | 403 | 422))) {
            self.memo.pending = None;
        }
        Ok(Outcome::Changed.because(summary(&created.map_err(Error::doing("creating"))?.spec)))
    }

    /// The upgrade may have begun, or the object been edited, while the provider was asked.
    async fn delete(&self, object: &UpgradeConfig, params: DeleteParams) -> Result<(), Error> {
        if plan::is_terminating(object) {
            return Ok(());
        }
        self.cluster.delete_unchanged(object, params).await.map_err(Error::doing("deleting"))
    }
}

fn waiting() -> Answer {
    Outcome::Waiting.because("the old UpgradeConfig is being deleted")
}

fn summary(spec: &UpgradeConfigSpec) -> String {
    let release = if spec.desired.version.is_empty() { &spec.desired.image } else { &spec.desired.version };
    format!("upgrade to {release} at {}", spec.upgrade_at)
}
