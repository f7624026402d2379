//! Reads what the judge needs. A healthy object costs no call beyond its own, except in a soak.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::{Event, Node, Pod},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use podless_core::{
    ClusterError, ObjectRef, Obstacle,
    cluster::{Collection, Reader, Selection},
};
use podless_helm::{
    health_check::HealthCheck,
    kinds::is_custom_group,
    manifest::{condition, identity, items, text},
    object::{Object, all},
    values::Mask,
};
use serde_json::Value;

use super::{
    judge, pod,
    seen::{Restarts, Seen, is_workload},
    trouble::Trouble,
    workload,
};

/// What the objects are looked at for, which says how much is read.
#[derive(Clone, Copy)]
pub enum Reading<'a> {
    /// A new revision is awaited. Until its time is up, only a `DaemonSet`'s pods can change the verdict.
    Waiting,
    /// A new revision has not become healthy, and people are to be told why.
    Explaining,
    /// The revision has been healthy.
    Watching,
    /// Every workload's pods are read, and their restarts are counted from these. Without them, they are only noted.
    Soaking(Option<&'a Restarts>),
}

pub struct Examiner<'a> {
    cluster: &'a Reader,
    mask: &'a Mask,
    reading: Reading<'a>,
    lost_nodes: Option<BTreeSet<String>>,
    /// By the name of the CRD.
    printed: BTreeMap<String, Vec<String>>,
    /// The restarts of all the pods that it has read.
    pub restarts: Restarts,
}

pub struct Examined<'a> {
    pub object: &'a Object,
    pub live: Option<Value>,
    pub trouble: Option<Trouble>,
}

impl Examined<'_> {
    /// `None` if the object is healthy.
    pub fn obstacle(&self, mask: &Mask) -> Option<Obstacle> {
        Some(mask.obstacle(&self.object.reference, self.trouble.as_ref()?.problem.clone()))
    }
}

impl<'a> Examiner<'a> {
    pub fn new(cluster: &'a Reader, mask: &'a Mask, reading: Reading<'a>) -> Self {
        Self { cluster, mask, reading, lost_nodes: None, printed: BTreeMap::new(), restarts: Restarts::new() }
    }

    /// Reads and judges a release's objects. One that does not exist has no trouble, and is for the caller to weigh.
    pub async fn examine<'o>(
        &mut self,
        objects: &'o [Object],
        checks: &[HealthCheck],
    ) -> Result<Vec<Examined<'o>>, ClusterError> {
        let (lives, mut examined) = (all(objects.iter().map(|it| it.live(self.cluster)).collect()).await?, Vec::new());
        for (object, live) in objects.iter().zip(lives) {
            let trouble = match &live {
                Some(live) => self.judge(live, object.plural(), checks).await?,
                None => None,
            };
            examined.push(Examined { object, live, trouble });
        }
        Ok(examined)
    }

    pub async fn judge(
        &mut self,
        live: &Value,
        plural: &str,
        checks: &[HealthCheck],
    ) -> Result<Option<Trouble>, ClusterError> {
        let seen = Seen { check: checks.iter().find(|check| check.is_for(live)), ..Seen::only(live) };
        let by_status = judge(&seen, self.mask);
        let is_new = matches!(self.reading, Reading::Waiting | Reading::Explaining);
        let needs_pods = match self.reading {
            Reading::Waiting => by_status.is_some() && live["kind"] == "DaemonSet",
            Reading::Explaining | Reading::Watching => by_status.is_some(),
            Reading::Soaking(_) => by_status.is_some() || live["kind"] != "Job",
        };
        if seen.check.is_none() && is_workload(live) && needs_pods {
            let (pods, refusal) = self.read_pods(live, by_status.is_some()).await?;
            let restarts_before = if let Reading::Soaking(before) = self.reading { before } else { None };
            let lost_nodes = self.lost_nodes.as_ref().unwrap_or(seen.lost_nodes);
            let seen = Seen { pods: Some(&pods), refusal: refusal.as_deref(), lost_nodes, restarts_before, ..seen };
            return Ok(judge(&seen, self.mask));
        }
        let group = identity(live, "")[0];
        if is_new && by_status.is_none() && is_custom_group(group) && condition(live, "Ready", "True").is_none() {
            let (mask, printed) = (self.mask, self.printed_conditions(&format!("{plural}.{group}"), live).await?);
            return Ok(judge(&Seen { printed, ..seen }, mask));
        }
        Ok(by_status)
    }

    /// A hook's own problem, with what its pods say.
    pub(crate) async fn explain(&mut self, object: &ObjectRef, live: &Value, problem: &str) -> Obstacle {
        // The explanation is a courtesy, and must not hide the failure that it explains.
        let read = if is_workload(live) { self.read_pods(live, true).await.ok() } else { None };
        let (pods, refusal) = read.unwrap_or_default();
        let seen = Seen { pods: Some(&pods), refusal: refusal.as_deref(), ..Seen::only(live) };
        self.mask.obstacle(object, workload::explained(&seen, problem, self.mask))
    }

    /// Returns a workload's pods, and why more of them could not be created.
    async fn read_pods(&mut self, live: &Value, is_short: bool) -> Result<(Vec<Value>, Option<String>), ClusterError> {
        let labels = live["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let labels = labels.map(|(label, value)| format!("{label}={}", text(value))).collect::<Vec<_>>().join(",");
        let place = Selection { namespace: text(&live["metadata"]["namespace"]), ..Selection::default() };
        let pods = if live["kind"] == "Pod" {
            vec![live.clone()]
        } else {
            let own = |pod: Value| pod::belongs_to(&pod, live).then(|| outline(pod));
            let selection = Selection { labels: Some(&labels), ..place };
            self.cluster.list_collection(&Collection::of::<Pod>(), selection, own).await?
        };
        self.restarts.extend(pod::restarts_of(&pods));

        let is_placed = |pod: &Value| pod["spec"]["nodeName"].is_string();
        if self.lost_nodes.is_none() && pods.iter().any(|pod| !pod::is_ready(pod) && is_placed(pod)) {
            let lost = |node: Value| {
                condition(&node, "Ready", "True").is_none().then(|| text(&node["metadata"]["name"]).to_owned())
            };
            let nodes = self.cluster.list_collection(&Collection::of::<Node>(), Selection::default(), lost).await?;
            self.lost_nodes = Some(nodes.into_iter().collect());
        }
        // A Deployment and a ReplicaSet tell of a refusal in their status, and the other kinds only in Events.
        let may_be_refused = matches!(text(&live["kind"]), "DaemonSet" | "StatefulSet" | "Job");
        if !is_short || !may_be_refused || pods.iter().any(|pod| !pod::is_ready(pod)) {
            return Ok((pods, None));
        }
        let fields = format!("involvedObject.uid={},reason=FailedCreate", text(&live["metadata"]["uid"]));
        let message =
            |event: Value| Some((text(&event["lastTimestamp"]).to_owned(), text(&event["message"]).to_owned()));
        let selection = Selection { fields: Some(&fields), ..place };
        let events = self.cluster.list_collection(&Collection::of::<Event>(), selection, message).await?;
        Ok((pods, events.into_iter().max().map(|(_, message)| message)))
    }

    async fn printed_conditions(&mut self, crd: &str, live: &Value) -> Result<&[String], ClusterError> {
        if !self.printed.contains_key(crd) {
            let (fields, version) = (format!("metadata.name={crd}"), text(&live["apiVersion"]).rsplit('/').next());
            let printed = |crd: Value| {
                let served = items(&crd["spec"]["versions"]).find(|it| it["name"].as_str() == version)?;
                Some(items(&served["additionalPrinterColumns"]).filter_map(printed_condition).collect::<Vec<_>>())
            };
            let collection = Collection::of::<CustomResourceDefinition>();
            let selection = Selection { fields: Some(&fields), ..Selection::default() };
            self.printed
                .insert(crd.into(), self.cluster.list_collection(&collection, selection, printed).await?.concat());
        }
        Ok(self.printed.get(crd).map_or(&[], Vec::as_slice))
    }
}

/// The condition's type in a column such as `.status.conditions[?(@.type=="Ready")].status`.
pub(super) fn printed_condition(column: &Value) -> Option<String> {
    let filter = text(&column["jsonPath"]).strip_prefix(".status.conditions[?(@.type")?;
    Some(filter.split(['"', '\'']).nth(1)?.to_owned())
}

/// A `DaemonSet` may have thousands of pods, and most of each is of no use here.
fn outline(mut pod: Value) -> Value {
    pod["spec"] = serde_json::json!({"nodeName": pod["spec"]["nodeName"]});
    for field in ["managedFields", "annotations"] {
        pod["metadata"][field].take();
    }
    pod
}
