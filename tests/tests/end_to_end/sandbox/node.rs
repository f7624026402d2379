//! The tables in `podless-node` have every state. These tests show that the real API server and controllers agree.

use podless_testbed::{Kubelet, Result};
use serde_json::{Value, json};

use super::{Site, object, pod, pod_spec, reserved_node};

const READY: &str = "{.status.conditions[?(@.type=='Ready')].status}";
const WAITING: &str = "{.status.containerStatuses[0].state.waiting.reason}";

fn workload(kind: &str, name: &str, pod_spec: &Value, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": name}});
    spec["template"] = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec});
    object("apps/v1", kind, name, &spec)
}

#[tokio::test]
async fn each_word_works_in_an_image_and_on_a_running_pod() -> Result<()> {
    let site = Site::new("words").await?;
    let words = ["run", "pull-error", "crash", "restart-2s", "slow-3s", "unready", "crush"];
    site.apply(&words.map(|word| pod(word, &format!("app:podless-play-{word}")))).await?;
    site.shows("pod/run", READY, "True").await?;
    site.shows("pod/pull-error", WAITING, "ImagePullBackOff").await?;
    site.shows("pod/crash", WAITING, "CrashLoopBackOff").await?;
    site.shows("pod/crush", WAITING, "CreateContainerConfigError").await?;
    site.shows("events --field-selector=involvedObject.name=crush", "{.items[*].reason}", "UnknownWord").await?;
    site.shows("pod/unready", &format!("{{.status.phase}} {READY}"), "Running False").await?;
    let restarted = "{.status.containerStatuses[?(@.restartCount>1)].lastState.terminated.exitCode}";
    site.shows("pod/restart-2s", &format!("{restarted} {READY}"), "1 True").await?;
    site.shows("pod/slow-3s", READY, "True").await?;
    let times = "{.status.containerStatuses[0].state.running.startedAt},\
                 {.status.conditions[?(@.type=='Ready')].lastTransitionTime}";
    let times = site.kubectl(&format!("get pod/slow-3s -o=jsonpath={times}")).await?;
    let times: Vec<jiff::Timestamp> = times.split(',').map(str::parse).collect::<Result<_, _>>()?;
    assert!(times[1].as_second() - times[0].as_second() >= 3, "{times:?}");

    site.kubectl("annotate pod/run podless/play=crash").await?;
    site.kubectl("annotate pod/crash pod/pull-error podless/play=run").await?;
    site.shows("pod/run", WAITING, "CrashLoopBackOff").await?;
    site.shows("pod/crash", READY, "True").await?;
    site.shows("pod/pull-error", READY, "True").await?;
    site.kubectl("delete pods --all --timeout=20s").await.map(drop)
}

#[tokio::test]
async fn a_rolling_update_keeps_the_old_pods_until_the_new_ones_are_ready() -> Result<()> {
    let site = Site::new("rolling").await?;
    let web = |image| workload("Deployment", "web", &pod_spec(image), json!({"replicas": 2}));
    let balancer = object("v1", "Service", "web", &json!({"type": "LoadBalancer", "ports": [{"port": 80}]}));
    let counts = "{.status.replicas} {.status.updatedReplicas} {.status.availableReplicas}";
    site.apply(&[web("web:1"), balancer]).await?;
    site.shows("deployment/web", counts, "2 2 2").await?;
    site.shows("service/web", "{.status.loadBalancer.ingress[*].ip}", "127.0.0.1").await?;

    site.apply(&[web("web:podless-play-pull-error")]).await?;
    site.shows("pods", "{.items[*].status.containerStatuses[0].state.waiting.reason}", "ImagePullBackOff").await?;
    site.shows("deployment/web", counts, "3 1 2").await?;
    site.apply(&[web("web:3")]).await?;
    site.shows("pods", "{.items[*].spec.containers[0].image}", "web:3 web:3").await?;
    site.shows("deployment/web", counts, "2 2 2").await
}

#[tokio::test]
async fn a_stateful_set_gets_its_claim_and_a_deleted_namespace_takes_the_volume_along() -> Result<()> {
    let site = Site::new("stateful").await?;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claims = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
    let volumes = "{.items[?(@.spec.claimRef.namespace=='stateful')].spec.claimRef.name}";
    for image in ["db:1", "db:2"] {
        site.apply(&[workload("StatefulSet", "db", &pod_spec(image), claims.clone())]).await?;
        site.shows("pod/db-0", &format!("{{.spec.containers[0].image}} {READY}"), &format!("{image} True")).await?;
    }
    site.shows("statefulset/db", "{.status.updatedReplicas} {.status.readyReplicas}", "1 1").await?;
    site.shows("pvc/data-db-0", "{.status.phase} {.spec.storageClassName}", "Bound standard").await?;
    site.shows("pv", volumes, "data-db-0").await?;
    site.kubectl("delete namespace stateful --timeout=60s").await?;
    site.shows("pv", volumes, "").await
}

#[tokio::test]
async fn a_daemon_set_follows_nodes_that_join_and_die() -> Result<()> {
    let (site, mut spec) = (Site::new("daemons").await?, pod_spec("agent"));
    spec["tolerations"] = json!([{"key": "joiner", "operator": "Exists"}]);
    let counts = "{.status.desiredNumberScheduled} {.status.numberReady}";
    site.apply(&[workload("DaemonSet", "agent", &spec, json!({}))]).await?;
    site.shows("daemonset/agent", counts, "1 1").await?;
    site.apply(&[reserved_node("joiner")]).await?;
    site.shows("daemonset/agent", counts, "2 2").await?;

    site.kubectl("annotate node/joiner podless/play=unready").await?;
    site.shows("node/joiner", READY, "Unknown").await?;
    site.shows("pods --field-selector=spec.nodeName=joiner", &READY.replacen('{', "{.items[*]", 1), "False").await?;
    site.shows("daemonset/agent", "{.status.numberReady}", "1").await?;
    site.kubectl("annotate node/joiner podless/play-").await?;
    site.shows("daemonset/agent", counts, "2 2").await?;
    site.kubectl("delete node/joiner").await?;
    site.shows("daemonset/agent", counts, "1 1").await
}

#[tokio::test]
async fn a_job_succeeds_or_fails_or_waits_for_the_test() -> Result<()> {
    let site = Site::new("jobs").await?;
    let job = |name, image| {
        let mut spec = pod_spec(image);
        spec["restartPolicy"] = json!("Never");
        spec["initContainers"] = json!([{"name": "init", "image": "init"}]);
        object("batch/v1", "Job", name, &json!({"backoffLimit": 0, "template": {"spec": spec}}))
    };
    let (mut brief, ended) = (job("brief", "job"), "{.status.conditions[-1:].type}");
    brief["spec"]["ttlSecondsAfterFinished"] = json!(0);
    site.apply(&[job("good", "job"), job("bad", "podless-play-crash-3"), job("held", "podless-play-unready"), brief])
        .await?;
    site.shows("job/good", ended, "Complete").await?;
    site.shows("job/bad", ended, "Failed").await?;
    site.shows("pods -l job-name=bad", "{.items[*].status.containerStatuses[0].state.terminated.exitCode}", "3")
        .await?;
    site.shows("jobs", "{.items[*].metadata.name}", "bad good held").await?;

    site.shows("pods -l job-name=held", "{.items[*].status.phase}", "Running").await?;
    Kubelet::new(site.plane, site.namespace).await?.exit_job("held", 0).await?;
    site.shows("job/held", ended, "Complete").await
}

#[tokio::test]
async fn a_pod_starts_once_it_has_a_node_and_its_secret() -> Result<()> {
    let (site, mut web) = (Site::new("needs").await?, pod("web", "web"));
    web["spec"]["nodeSelector"] = json!({"disk": "ssd"});
    web["spec"]["containers"][0]["env"] =
        json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]);
    site.apply(&[web]).await?;
    site.shows("pod/web", "{.status.conditions[*].reason}", "Unschedulable").await?;
    site.kubectl("create secret generic db --from-literal=user=web").await?;
    site.kubectl("label node/node-1 disk=ssd").await?;
    site.shows("pod/web", WAITING, "CreateContainerConfigError").await?;
    site.kubectl(r#"patch secret/db --patch={"stringData":{"password":"x"}}"#).await?;
    site.shows("pod/web", READY, "True").await
}
