//! Which add-ons a rollout answers for: those that it changes, those whose values they supply, and all their dependants.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::PartialObjectMeta;
use podless_helm::{
    manifest::owner,
    values::{ValuesKind, ValuesReference},
};
use podless_release::health::Reading;
use podless_sets::package::Package;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Run;
use crate::{
    error::Error,
    observe::{soak, timeout_of},
    pin::{Hold, Pin},
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    /// The last complete rollout when `was_unhealthy` was begun.
    proven: u64,
    /// For the unchanged add-ons that a change may affect: how each was before the first such change came.
    was_unhealthy: BTreeMap<String, bool>,
    /// The unchanged add-ons that have been woken in this update, since changed ones supply their values.
    supplied: BTreeSet<String>,
}

impl Run<'_> {
    /// The add-ons that no complete rollout has proven on this cluster.
    pub(super) fn changed(&self) -> BTreeSet<String> {
        let changed = self.pins.values().filter(|pin| self.is_unproven(pin) && self.counts(&pin.name));
        changed.map(|pin| pin.name.clone()).collect()
    }

    pub(super) fn covered(&self) -> BTreeSet<String> {
        let (changed, coverage) = (self.changed(), &self.memo.coverage);
        let mut covered = self.with_dependants(&changed | &coverage.supplied);
        covered.retain(|name| changed.contains(name) || coverage.was_unhealthy.get(name) != Some(&true));
        covered
    }

    /// It comes before the update's first write, so that what was broken already is not blamed on the rollout.
    pub(super) async fn note_health_before(&mut self) -> Result<(), Error> {
        let (changed, proven) = (self.changed(), self.assignment.proven);
        self.memo.coverage.supplied.clear();
        if std::mem::replace(&mut self.memo.coverage.proven, proven) != proven {
            self.memo.coverage.was_unhealthy.clear();
        }
        let readers = self.bystanders().filter(|(_, package)| !package.spec.values_from.is_empty());
        let mut exposed = self.with_dependants(readers.map(|(name, _)| name).chain(&changed).cloned().collect());
        exposed.retain(|name| !changed.contains(name) && !self.memo.coverage.was_unhealthy.contains_key(name));
        if changed.is_empty() || exposed.is_empty() {
            return Ok(());
        }
        for (name, package) in exposed.iter().filter_map(|name| self.packages.get_key_value(name)) {
            let (sample, now) = (
                soak::sample(self.cluster, &*self.step.ports().values, package, Reading::Watching, None).await,
                self.step.now(),
            );
            // A look that fails must not keep a fix from being applied, and excuses nothing.
            let symptoms = sample.map(|sample| sample.symptoms).unwrap_or_default();
            let has_failed = symptoms.iter().any(|it| it.trouble.has_failed(timeout_of(package), now, now));
            self.memo.coverage.was_unhealthy.insert(name.clone(), has_failed || package.is_degraded());
        }
        Ok(self.step.save_memo(&self.memo).await?)
    }

    /// Wakes the unchanged add-ons whose values may have changed, once for each update. Returns the first.
    pub(super) async fn wake_supplied(&mut self) -> Result<Option<String>, Error> {
        let suppliers = &self.changed() | &self.memo.coverage.supplied;
        let releases =
            suppliers.iter().filter_map(|name| Some(self.packages.get(name)?.spec.release())).collect::<Vec<_>>();
        let mut supplied = Vec::new();
        for (name, package) in self.bystanders().filter(|(name, _)| !suppliers.contains(*name) && !releases.is_empty())
        {
            for source in &package.spec.values_from {
                // A source that is absent may have been deleted by the change.
                let found = self.metadata_of(source).await?;
                if found.as_ref().is_none_or(|found| owner(found).is_some_and(|owner| releases.contains(&owner))) {
                    supplied.push(name.clone());
                    break;
                }
            }
        }
        for name in &supplied {
            self.retry(name).await?;
            self.memo.coverage.supplied.insert(name.clone());
        }
        Ok(supplied.into_iter().next())
    }

    async fn metadata_of(&self, source: &ValuesReference) -> Result<Option<serde_json::Value>, Error> {
        let namespace = if source.namespace.is_empty() { &self.namespace } else { &source.namespace };
        Ok(match source.kind {
            ValuesKind::ConfigMap => {
                self.cluster.get::<PartialObjectMeta<ConfigMap>>(namespace, &source.name).await?.map(|it| json!(it))
            }
            ValuesKind::Secret => {
                self.cluster.get::<PartialObjectMeta<Secret>>(namespace, &source.name).await?.map(|it| json!(it))
            }
            ValuesKind::SecretsManager | ValuesKind::Parameter => None,
        })
    }

    fn is_unproven(&self, pin: &Pin) -> bool {
        pin.hold == Hold::Wanted && (pin.since > self.assignment.proven || self.memo.unhealthy.contains(&pin.name))
    }

    /// The add-ons that neither this rollout has changed, nor one that it has interrupted.
    fn bystanders(&self) -> impl Iterator<Item = (&String, &Package)> {
        let pins = self.pins.values().filter(|pin| pin.hold == Hold::Wanted && !self.is_unproven(pin));
        pins.filter_map(|pin| self.packages.get_key_value(&pin.name))
    }

    fn with_dependants(&self, mut names: BTreeSet<String>) -> BTreeSet<String> {
        loop {
            let needs_one = |package: &Package| package.spec.depends_on.iter().any(|it| names.contains(&it.name));
            let found = self.bystanders().filter(|(name, package)| !names.contains(*name) && needs_one(package));
            let found = found.map(|(name, _)| name.clone()).collect::<Vec<_>>();
            if found.is_empty() {
                return names;
            }
            names.extend(found);
        }
    }
}
