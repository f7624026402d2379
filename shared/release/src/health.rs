//! Whether an object has done what its spec asks, and if it is a workload that has not, what its pods say.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use podless_core::{
    ClusterError, ObjectRef, Obstacle,
    cluster::{Freshness, Reader},
};
use podless_helm::{
    manifest::{condition, items, text},
    object::{Object, all},
    values::Mask,
};
use serde_json::{Value, json};

#[derive(Debug, PartialEq)]
enum Health {
    Ready,
    Progressing(String),
    /// Waiting will not help.
    Failed(String),
}

pub struct Unhealthy<'a> {
    object: &'a ObjectRef,
    problem: String,
    pub is_final: bool,
    live: Value,
}

/// Of Kubernetes' own kinds, only workloads are waited for. Any other kind may have conditions.
pub fn has_health(body: &Value) -> bool {
    is_workload(body)
        || !matches!(text(&body["apiVersion"]), "v1" | "rbac.authorization.k8s.io/v1" | "apiextensions.k8s.io/v1")
}

fn is_workload(body: &Value) -> bool {
    matches!(
        (text(&body["apiVersion"]), text(&body["kind"])),
        ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch/v1", "Job") | ("v1", "Pod")
    )
}

/// With `may_have_expired`, a Job that has a TTL and is gone counts as done.
pub async fn unhealthy<'a>(
    cluster: &Reader,
    workloads: &'a [Object],
    may_have_expired: bool,
) -> Result<Vec<Unhealthy<'a>>, ClusterError> {
    let lives = all(workloads.iter().map(|workload| workload.live(cluster)).collect()).await?;
    let judged = workloads.iter().zip(lives).filter_map(|(workload, live)| {
        let absent = || {
            if may_have_expired && workload.expires() {
                Health::Ready
            } else {
                Health::Progressing("it does not exist".into())
            }
        };
        let (problem, is_final) = match live
            .as_ref()
            .map_or_else(absent, if is_workload(&workload.body) { judge } else { judge_by_conditions })
        {
            Health::Ready => return None,
            Health::Progressing(problem) => (problem, false),
            Health::Failed(problem) => (problem, true),
        };
        Some(Unhealthy { object: &workload.reference, problem, is_final, live: live.unwrap_or_default() })
    });
    Ok(judged.collect())
}

impl Unhealthy<'_> {
    pub fn obstacle(&self, mask: &Mask) -> Obstacle {
        mask.obstacle(self.object, self.problem.clone())
    }

    /// Its own obstacle, with what the first of its pods that is in trouble says.
    pub async fn explained(&self, cluster: &Reader, mask: &Mask) -> Obstacle {
        explain(cluster, self.object, &self.live, &self.problem, mask).await
    }
}

/// The object's own problem, with what the first of its pods that is in trouble says.
pub(crate) async fn explain(
    cluster: &Reader,
    object: &ObjectRef,
    live: &Value,
    problem: &str,
    mask: &Mask,
) -> Obstacle {
    let labels = live["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let labels: Vec<_> = labels.map(|(label, value)| (label.as_str(), text(value))).collect();
    let cause = if !is_workload(live) {
        None
    } else if labels.is_empty() {
        pod_trouble(live, mask)
    } else {
        // The explanation is a courtesy, and must not hide the failure that it explains.
        let pods =
            cluster.list_labelled::<Pod>(&object.namespace, &labels, Freshness::Latest).await.unwrap_or_default();
        pods.iter()
            .find_map(|pod| Some(format!("pod {}: {}", mask.name(&pod.name_any()), pod_trouble(&json!(pod), mask)?)))
    };
    mask.obstacle(object, cause.map_or_else(|| problem.into(), |cause| format!("{problem}; {cause}")))
}

/// By the conventions of kstatus, which Flux and Helm follow. A condition's message is left out: it may quote anything.
fn judge_by_conditions(live: &Value) -> Health {
    let (generation, status) = (live["metadata"]["generation"].as_i64(), &live["status"]);
    let is_stale = |part: &Value| part["observedGeneration"].as_i64().is_some_and(|seen| Some(seen) < generation);
    let ready = items(&status["conditions"]).find(|condition| condition["type"] == "Ready");
    let says = |found: &Value| {
        let reason = Some(text(&found["reason"]))
            .filter(|reason| !reason.is_empty() && reason.chars().all(char::is_alphanumeric));
        format!(
            "{} is {}{}",
            text(&found["type"]),
            text(&found["status"]),
            reason.map(|it| format!(": {it}")).unwrap_or_default()
        )
    };
    if live["metadata"]["deletionTimestamp"].is_string() {
        Health::Progressing("it is being deleted".into())
    } else if is_stale(status) || ready.is_some_and(is_stale) {
        Health::Progressing("its controller has not seen the change".into())
    } else if let Some(stalled) = condition(live, "Stalled", "True") {
        Health::Failed(says(stalled))
    } else {
        let unready = condition(live, "Reconciling", "True").or(ready.filter(|ready| ready["status"] != "True"));
        unready.map_or(Health::Ready, |found| Health::Progressing(says(found)))
    }
}

fn judge(live: &Value) -> Health {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let short = |field: &str, wanted: i64, what: &str| {
        (count(field) < wanted).then(|| format!("{} of {wanted} pods are {what}", count(field)))
    };
    // With `OnDelete`, no pod is updated until someone deletes it.
    let rolls = spec["updateStrategy"]["type"] != "OnDelete";
    let problem = match text(&live["kind"]) {
        "Job" if condition(live, "Failed", "True").is_some() => return Health::Failed("it failed".into()),
        "Job" => (condition(live, "Complete", "True").is_none() && spec["suspend"] != true)
            .then(|| "it has not finished".into()),
        "Pod" if status["phase"] == "Failed" => return Health::Failed("it failed".into()),
        "Pod" => (status["phase"] != "Succeeded" && condition(live, "Ready", "True").is_none())
            .then(|| "it is not ready".into()),
        _ if count("observedGeneration") < live["metadata"]["generation"].as_i64().unwrap_or_default() => {
            Some("its controller has not seen the change".into())
        }
        "Deployment" if spec["paused"] == true => None,
        "Deployment" => short("updatedReplicas", replicas, "updated")
            .or_else(|| short("availableReplicas", replicas, "available"))
            .or_else(|| (count("replicas") > count("updatedReplicas")).then(|| "old pods are still running".into())),
        "StatefulSet" => {
            let held = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or_default();
            short("readyReplicas", replicas, "ready")
                .or_else(|| short("updatedReplicas", replicas - held, "updated").filter(|_| rolls))
                .or_else(|| (count("replicas") > replicas).then(|| "its surplus pods have not gone".into()))
        }
        "DaemonSet" => {
            let nodes = count("desiredNumberScheduled");
            short("numberAvailable", nodes, "available")
                .or_else(|| short("updatedNumberScheduled", nodes, "updated").filter(|_| rolls))
        }
        _ => short("availableReplicas", replicas, "available"),
    };
    problem.map_or(Health::Ready, Health::Progressing)
}

/// A container's own message is left out, since it is the tail of its log.
fn pod_trouble(pod: &Value, mask: &Mask) -> Option<String> {
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        return Some(format!("it cannot be scheduled: {}", mask.message(text(&unscheduled["message"]))));
    }
    let mut containers =
        ["initContainerStatuses", "containerStatuses"].iter().flat_map(|list| items(&pod["status"][list]));
    let of_container = containers.find_map(|container| {
        let (name, state) = (mask.name(text(&container["name"])), &container["state"]);
        let code = state["terminated"]["exitCode"].as_i64().filter(|code| *code != 0);
        let exited = code.map(|code| format!("container {name} exited with code {code}"));
        exited.or_else(|| Some(format!("container {name} is in {}", state["waiting"]["reason"].as_str()?)))
    });
    let homeless = pod["status"]["phase"] == "Pending" && pod["spec"]["nodeName"].is_null();
    of_container.or_else(|| homeless.then(|| "it has not been scheduled on any node".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_ready_once_its_rollout_is_done() {
        let is = |name: &str| json!({"conditions": [{"type": name, "status": "True"}]});
        let (two, on_delete) = (json!({"replicas": 2}), json!({"updateStrategy": {"type": "OnDelete"}}));
        for (kind, spec, mut status, expected) in [
            (
                "Deployment",
                &two,
                json!({"observedGeneration": 1, "updatedReplicas": 2, "availableReplicas": 2}),
                "its controller has not seen the change",
            ),
            (
                "Deployment",
                &two,
                json!({"replicas": 3, "updatedReplicas": 1, "availableReplicas": 2}),
                "1 of 2 pods are updated",
            ),
            ("Deployment", &two, json!({"replicas": 2, "updatedReplicas": 2}), "0 of 2 pods are available"),
            (
                "Deployment",
                &two,
                json!({"replicas": 3, "updatedReplicas": 2, "availableReplicas": 2}),
                "old pods are still running",
            ),
            ("Deployment", &two, json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}), ""),
            ("Deployment", &json!({"replicas": 0}), json!({}), ""),
            ("StatefulSet", &two, json!({"readyReplicas": 2, "updatedReplicas": 1}), "1 of 2 pods are updated"),
            (
                "StatefulSet",
                &json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}),
                json!({"readyReplicas": 1}),
                "",
            ),
            (
                "StatefulSet",
                &two,
                json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": 3}),
                "its surplus pods have not gone",
            ),
            ("StatefulSet", &on_delete, json!({"readyReplicas": 1}), ""),
            (
                "DaemonSet",
                &json!({}),
                json!({"desiredNumberScheduled": 3, "numberAvailable": 2}),
                "2 of 3 pods are available",
            ),
            ("DaemonSet", &json!({}), json!({"desiredNumberScheduled": 0}), ""),
            ("Job", &json!({}), json!({}), "it has not finished"),
            ("Job", &json!({}), is("Complete"), ""),
            ("Job", &json!({}), is("Failed"), "failed: it failed"),
            ("Pod", &json!({}), json!({"phase": "Running"}), "it is not ready"),
            ("Pod", &json!({}), is("Ready"), ""),
        ] {
            status.as_object_mut().unwrap().entry("observedGeneration").or_insert(json!(2));
            let seen =
                match judge(&json!({"kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status})) {
                    Health::Ready => String::new(),
                    Health::Progressing(problem) => problem,
                    Health::Failed(problem) => format!("failed: {problem}"),
                };
            assert_eq!(seen, expected, "{kind} {status}");
        }
    }

    #[test]
    fn a_pod_names_its_trouble() {
        let container = |state: Value| json!({"containerStatuses": [{"name": "app", "state": state}]});
        for (status, expected) in [
            (
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no nodes"}]}),
                Some("it cannot be scheduled: no nodes"),
            ),
            (json!({"phase": "Pending"}), Some("it has not been scheduled on any node")),
            (
                container(json!({"waiting": {"reason": "ImagePullBackOff"}})),
                Some("container app is in ImagePullBackOff"),
            ),
            (
                container(json!({"terminated": {"exitCode": 3, "message": "hunter2"}})),
                Some("container app exited with code 3"),
            ),
            (container(json!({"terminated": {"exitCode": 0}})), None),
        ] {
            assert_eq!(pod_trouble(&json!({"status": status}), &Mask::default()).as_deref(), expected);
        }
    }
}
