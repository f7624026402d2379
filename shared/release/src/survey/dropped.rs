//! What must be known of an object before it is deleted: who else has it, and what would go with it.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{ResourceExt, api::PartialObjectMeta};
use podless_helm::{
    manifest::{items, owner, set_owner, text},
    records::History,
};
use serde_json::{Value, json};

use super::Surveyor;
use crate::{
    error::Error,
    facts::{Context, Found},
    rules::claim::taken_from,
};

impl Surveyor<'_> {
    pub(super) async fn read_dropped(&mut self, context: &Context, unwanted: &mut [Found]) -> Result<(), Error> {
        for found in unwanted {
            let Some(live) = found.live.clone().filter(|live| owner(live).is_some()) else { continue };
            if found.kind() == "Namespace" {
                let releases = History::all(self.cluster, &found.object.reference.name).await?;
                found.is_shared = releases.iter().any(|it| (&*it.namespace, &*it.release) != context.owner());
            }
            if found.kind() == "StatefulSet" && self.options.keeps_data && context.chart.is_none() {
                self.read_claims(found, &live).await?;
            }
            for giver in taken_from(&live).rev().filter(|giver| context.owns(&live) && *giver != context.owner()) {
                if found.heir.is_none() {
                    found.heir = self.as_rendered_by(giver, found).await?;
                }
            }
        }
        Ok(())
    }

    /// The object as another release's deployed revision has it, with that release's marks.
    async fn as_rendered_by(&mut self, release: (&str, &str), found: &Found) -> Result<Option<Value>, Error> {
        let history = History::read(self.cluster, release.0, release.1).await?;
        let Some(deployed) = history.base().filter(|base| base.is_deployed()) else { return Ok(None) };
        let content = deployed.content(self.cluster).await?;
        let namesakes =
            content.objects()?.iter().filter(|body| body["metadata"]["name"] == found.object.reference.name);
        let objects = self.discovery.locate(self.cluster, namesakes.cloned().collect(), release.0).await?;
        let mut body = objects.into_iter().find(|object| object.key() == found.object.key()).map(|object| object.body);
        if let Some(body) = &mut body {
            set_owner(body, release);
        }
        Ok(body)
    }

    /// A claim is named after its template, its `StatefulSet` and its pod's number.
    async fn read_claims(&mut self, found: &mut Found, live: &Value) -> Result<(), Error> {
        let reference = &found.object.reference;
        let templates = items(&live["spec"]["volumeClaimTemplates"]);
        let starts: Vec<_> =
            templates.map(|it| format!("{}-{}-", text(&it["metadata"]["name"]), reference.name)).collect();
        if starts.is_empty() {
            return Ok(());
        }
        for claim in self.cluster.list::<PartialObjectMeta<PersistentVolumeClaim>>(&reference.namespace).await? {
            let name = claim.name_any();
            let is_named =
                starts.iter().any(|it| name.strip_prefix(it).is_some_and(|rest| rest.parse::<u32>().is_ok()));
            if is_named || claim.owner_references().iter().any(|owner| live["metadata"]["uid"] == owner.uid) {
                let body = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": claim.metadata});
                let object = self.discovery.locate_one(self.cluster, body.clone(), &reference.namespace).await?;
                found.claims.push((object.outline(), body));
            }
        }
        Ok(())
    }
}
