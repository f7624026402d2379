use k8s_openapi::api::core::v1::ContainerStatus;
use serde_json::{Value, json};

use super::{play::Play, *};

/// An arbitrary time, at which each story begins.
const START: i64 = 1_800_000_000;

fn merge(into: &mut Value, patch: &Value) {
    match (into, patch) {
        (Value::Object(into), Value::Object(patch)) => {
            patch.iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
        }
        (into, patch) => *into = patch.clone(),
    }
}

fn patched<T: serde::Serialize + serde::de::DeserializeOwned>(object: &T, patch: &Value) -> T {
    let mut object = json!(object);
    merge(&mut object, patch);
    serde_json::from_value(object).unwrap()
}

/// The node after the player has done all that it has to do.
fn settled(mut node: Node) -> Node {
    for _ in 0..5 {
        match node::next_step(&node, "v1.34.3", START) {
            node::Step::Leave => return node,
            node::Step::Patch(patch) | node::Step::PatchStatus(patch) => node = patched(&node, &patch),
        }
    }
    panic!("it does not settle: {node:?}");
}

fn node(patch: &Value) -> Node {
    let taints = json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
    let new = patched(&Node::default(), &json!({"metadata": {"name": "one"}, "spec": {"taints": taints}}));
    settled(patched(&new, patch))
}

fn word(word: &str) -> Value {
    json!({"metadata": {"annotations": {ANNOTATION: word}}})
}

fn app(word: &str) -> Value {
    json!([{"name": "app", "image": format!("app:podless-play-{word}")}])
}

/// One pod on one node, with a clock that jumps to whatever is due.
struct Story {
    pod: Pod,
    node: Node,
    missing: Vec<Need>,
    now: i64,
}

impl Story {
    fn new(spec: &Value) -> Self {
        let plain = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
        let pod = patched(&patched(&Pod::default(), &plain), &json!({"spec": spec, "status": {"phase": "Pending"}}));
        Self { pod, node: node(&json!({})), missing: Vec::new(), now: START }
    }

    /// Tells each status up to that second of the story, as `SECOND PHASE CONTAINER...`.
    fn until(&mut self, end: i64) -> String {
        let mut told = Vec::new();
        for _ in 0..100 {
            let (nodes, second) = ([Arc::new(self.node.clone())], self.now - START);
            let missing = if is_starting(&self.pod) { &self.missing[..] } else { &[] };
            match next_step(&self.pod, &Surroundings { nodes: &nodes, missing }, self.now) {
                Step::Bind(node) => self.edit(&json!({"spec": {"nodeName": node}})),
                Step::Report(status) => {
                    self.pod.status = Some(*status);
                    told.push(format!("{second} {}", self.summary()));
                }
                Step::Delete => {
                    self.edit(&json!({"metadata": {"deletionGracePeriodSeconds": 0}}));
                    told.push(format!("{second} deleted"));
                }
                Step::WaitUntil(due) if due <= START + end => self.now = due,
                Step::WaitUntil(_) | Step::Leave => {
                    self.now = START + end;
                    return told.join(", ");
                }
            }
        }
        panic!("it does not settle: {told:?}");
    }

    fn edit(&mut self, patch: &Value) {
        self.pod = patched(&self.pod, patch);
    }

    fn delete(&mut self) {
        self.edit(&json!({"metadata": {"deletionTimestamp": time(self.now), "deletionGracePeriodSeconds": 30}}));
    }

    fn status(&self) -> Value {
        json!(self.pod.status)
    }

    fn summary(&self) -> String {
        let describe = |container: &ContainerStatus| {
            let state = container.state.clone().unwrap();
            let exit = state.terminated.map(|terminated| format!("exit-{}", terminated.exit_code));
            let name = state.waiting.and_then(|waiting| waiting.reason).or(exit).unwrap_or("up".into());
            if container.restart_count == 0 { name } else { format!("{name}/{}", container.restart_count) }
        };
        let status = self.pod.status.clone().unwrap();
        let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let phase = if is_ready { "Ready".into() } else { status.phase.clone().unwrap() };
        [phase].into_iter().chain(containers.map(describe)).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn each_word_has_its_story() {
    for (policy, word, expected) in [
        ("Always", "run", "0 Ready up"),
        ("Always", "unready", "0 Running up"),
        ("Always", "slow-20s", "0 Running up, 20 Ready up"),
        ("Always", "pull-error", "0 Pending ErrImagePull, 3 Pending ImagePullBackOff"),
        ("Always", "restart-10s", "0 Ready up, 10 Ready up/1, 20 Ready up/2, 30 Ready up/3"),
        (
            "Always",
            "crash",
            "0 Running up, 1 Running exit-1, 1 Running up/1, 2 Running exit-1/1, 2 Running CrashLoopBackOff/1, \
             12 Running up/2, 13 Running exit-1/2, 13 Running CrashLoopBackOff/2",
        ),
        ("Always", "crush", "0 Pending CreateContainerConfigError"),
        ("Never", "run", "0 Ready up, 1 Succeeded exit-0"),
        ("Never", "slow", "0 Ready up, 30 Succeeded exit-0"),
        ("Never", "unready", "0 Running up"),
        ("Never", "crash-3", "0 Running up, 1 Failed exit-3"),
        ("Never", "restart-5s", "0 Ready up, 5 Failed exit-1"),
        ("Never", "pull-error", "0 Pending ErrImagePull, 3 Pending ImagePullBackOff"),
        ("OnFailure", "run", "0 Ready up, 1 Succeeded exit-0"),
        ("OnFailure", "restart-20s", "0 Ready up, 20 Ready up/1"),
    ] {
        let told = Story::new(&json!({"restartPolicy": policy, "containers": app(word)})).until(30);
        assert_eq!(told, format!("0 Pending ContainerCreating, {expected}"), "{policy} {word}");
    }
}

#[test]
fn a_crash_loop_backs_off_to_five_minutes() {
    let told = Story::new(&json!({"containers": app("crash")})).until(1_000);
    let starts: Vec<_> = told.split(", ").filter_map(|line| Some(line.split_once(" Running up/")?.0)).collect();
    assert_eq!(starts, ["1", "12", "33", "74", "155", "316", "617", "918"]);
}

#[test]
fn a_change_to_a_pod_takes_effect_at_once() {
    let image = |word| json!({"spec": {"containers": app(word)}});
    for (first, change, expected) in [
        ("run", word("unready"), "60 Running up"),
        ("run", word("restart-4s"), "60 Ready up/1, 64 Ready up/2"),
        ("run", word("slow-5s"), "60 Running exit-137, 60 Running up/1, 65 Ready up/1"),
        ("run", word("pull-error"), "60 Running exit-137, 60 Running ErrImagePull, 63 Running ImagePullBackOff"),
        (
            "run",
            word("crash"),
            "60 Running exit-1, 60 Running up/1, 61 Running exit-1/1, 61 Running CrashLoopBackOff/1",
        ),
        ("run", word("crush"), ""),
        ("run", image("unready"), "60 Running exit-137, 60 Running up/1"),
        ("crash", word("run"), "60 Ready up/4"),
        ("pull-error", word("run"), "60 Ready up"),
        ("pull-error", image("run"), "60 Ready up"),
        ("slow-1h", word("run"), "60 Ready up"),
    ] {
        let mut story = Story::new(&json!({"containers": app(first)}));
        story.until(60);
        story.edit(&change);
        assert_eq!(story.until(65), expected, "{first}, then {change}");
    }
}

#[test]
fn init_containers_run_in_order_and_a_sidecar_ends_with_the_job() {
    let init = |name: &str, word: &str| json!({"name": name, "image": format!("podless-play-{word}")});
    let sidecar = json!({"name": "side", "image": "side", "restartPolicy": "Always"});
    for (policy, init, expected) in [
        (
            "Always",
            json!([init("a", "run"), init("b", "slow-5s")]),
            "0 Pending up PodInitializing PodInitializing, 1 Pending exit-0 up PodInitializing, 6 Ready exit-0 exit-0 up",
        ),
        ("Never", json!([init("a", "crash")]), "0 Pending up PodInitializing, 1 Failed exit-1 PodInitializing"),
        (
            "Always",
            json!([init("a", "crash")]),
            "0 Pending up PodInitializing, 1 Pending exit-1 PodInitializing, 1 Pending up/1 PodInitializing, \
             2 Pending exit-1/1 PodInitializing, 2 Pending CrashLoopBackOff/1 PodInitializing",
        ),
        ("Never", json!([sidecar]), "0 Ready up up, 1 Succeeded exit-0 exit-0"),
    ] {
        let told = Story::new(&json!({"restartPolicy": policy, "initContainers": init})).until(10);
        assert_eq!(told.split_once(", ").unwrap().1, expected, "{policy} {init}");
    }
}

#[test]
fn a_restart_shows_in_the_containers_status_and_not_in_the_conditions() {
    let mut story = Story::new(&json!({"containers": app("restart-10s")}));
    story.until(25);
    let (status, at) = (story.status(), |second| json!(time(START + second)));
    let container = &status["containerStatuses"][0];
    assert_eq!((&container["restartCount"], &container["state"]["running"]["startedAt"]), (&json!(2), &at(20)));
    let last = &container["lastState"]["terminated"];
    assert_eq!((&last["exitCode"], &last["startedAt"], &last["finishedAt"]), (&json!(1), &at(10), &at(20)));
    let conditions = ["PodScheduled", "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady"];
    let conditions = conditions.map(|name| json!({"type": name, "status": "True", "lastTransitionTime": at(0)}));
    assert_eq!((&status["conditions"], &status["startTime"]), (&json!(conditions), &at(0)));
}

#[test]
fn a_readiness_gate_holds_a_pod_back() {
    let mut story = Story::new(&json!({"readinessGates": [{"conditionType": "registered"}]}));
    assert_eq!(story.until(5), "0 Pending ContainerCreating, 0 Running up");
    story.edit(&json!({"status": {"conditions": [{"type": "registered", "status": "True"}]}}));
    assert_eq!(story.until(6), "5 Ready up");
}

#[test]
fn a_deleted_pod_stops_and_goes_and_an_interrupted_job_fails() {
    for (policy, word, expected) in [
        ("Always", "run", "5 Succeeded exit-0, 5 deleted"),
        ("Always", "pull-error", "5 Failed exit-143, 5 deleted"),
        ("OnFailure", "slow", "5 Failed exit-143, 5 deleted"),
        ("Never", "run", "5 deleted"),
    ] {
        let mut story = Story::new(&json!({"restartPolicy": policy, "containers": app(word)}));
        story.until(5);
        story.delete();
        assert_eq!(story.until(10), expected, "{policy} {word}");
    }
}

#[test]
fn a_test_can_end_a_pod_whatever_its_restart_policy() {
    for (code, expected) in [(0, "Succeeded exit-0"), (3, "Failed exit-3")] {
        let mut story = Story::new(&json!({"restartPolicy": "OnFailure"}));
        story.pod.status = Some(ended(&story.pod, code, START));
        assert_eq!((story.summary().as_str(), story.until(10).as_str()), (expected, ""));
    }
}

#[test]
fn the_pods_of_a_dead_node_are_not_ready_and_do_not_go() {
    let mut story = Story::new(&json!({}));
    story.until(5);
    story.node = settled(patched(&story.node, &word("unready")));
    assert_eq!(story.until(10), "5 Running up");
    story.node = settled(patched(&story.node, &word("run")));
    assert_eq!(story.until(15), "10 Ready up");

    story.node = settled(patched(&story.node, &word("unready")));
    story.delete();
    assert_eq!(story.until(20), "15 Running up");
}

#[test]
fn a_pod_waits_for_the_objects_that_it_names() {
    let volume = |source: Value| {
        let mut volume = json!({"name": "data"});
        merge(&mut volume, &source);
        json!({"volumes": [volume]})
    };
    let container = |field: &str, entry: Value| json!({"containers": [{"name": "app", field: [entry]}]});
    let key = json!({"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}});
    for (spec, state, message) in [
        (volume(json!({"configMap": {"name": "db"}})), "ContainerCreating", r#"configmap \"db\" not found"#),
        (volume(json!({"secret": {"secretName": "db"}})), "ContainerCreating", r#"secret \"db\" not found"#),
        (volume(json!({"projected": {"sources": [{"secret": {"name": "db"}}]}})), "ContainerCreating", "not found"),
        (volume(json!({"secret": {"secretName": "db", "optional": true}})), "up", ""),
        (container("envFrom", json!({"configMapRef": {"name": "db"}})), "CreateContainerConfigError", "not found"),
        (container("env", key), "CreateContainerConfigError", "couldn't find key password in Secret db"),
    ] {
        let mut story = Story::new(&spec);
        story.edit(&json!({"spec": {"nodeName": "one"}}));
        story.missing = needs::of(&story.pod);
        story.until(5);
        assert!(story.summary().ends_with(state), "{spec}: {}", story.summary());
        assert!(story.status().to_string().contains(message), "{spec}: {}", story.status());
        story.missing.clear();
        story.until(6);
        assert_eq!(story.summary(), "Ready up", "{spec}");
    }
}

#[test]
fn a_pod_is_bound_only_to_a_node_that_fits() {
    let affinity = |term: Value| {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        json!({"affinity": {"nodeAffinity": required}})
    };
    let rule =
        |key: &str, operator: &str, values: &[&str]| json!([{"key": key, "operator": operator, "values": values}]);
    let label = |operator, values| affinity(json!({"matchExpressions": rule("cores", operator, values)}));
    let named = |name| affinity(json!({"matchFields": rule("metadata.name", "In", &[name])}));
    let taint = |effect| json!({"spec": {"taints": [{"key": "gpu", "value": "a", "effect": effect}]}});
    let tolerate = |toleration: Value| json!({"tolerations": [toleration]});
    let (any, cores) = (json!({}), json!({"metadata": {"labels": {"cores": "8"}}}));
    let claim = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]});
    let (unmatched, tainted) = ("1 node(s) didn't match Pod's node affinity/selector.", "taint {gpu: a}.");
    for (spec, node_patch, expected) in [
        (json!({"nodeSelector": {"kubernetes.io/os": "linux"}}), &any, "bound"),
        (json!({"nodeSelector": {"disk": "ssd"}}), &any, unmatched),
        (named("one"), &any, "bound"),
        (named("two"), &any, unmatched),
        (affinity(json!({})), &any, unmatched),
        (label("NotIn", &["8"]), &any, "bound"),
        (label("NotIn", &["8"]), &cores, unmatched),
        (label("Exists", &[]), &any, unmatched),
        (label("DoesNotExist", &[]), &any, "bound"),
        (label("Gt", &["4"]), &cores, "bound"),
        (label("Lt", &["4"]), &cores, unmatched),
        (json!({}), &taint("NoSchedule"), tainted),
        (json!({}), &taint("PreferNoSchedule"), "bound"),
        (tolerate(json!({"operator": "Exists"})), &taint("NoExecute"), "bound"),
        (tolerate(json!({"key": "gpu", "value": "a"})), &taint("NoSchedule"), "bound"),
        (tolerate(json!({"key": "gpu", "value": "b"})), &taint("NoSchedule"), tainted),
        (tolerate(json!({"operator": "Exists", "effect": "NoSchedule"})), &taint("NoExecute"), tainted),
        (json!({}), &json!({"spec": {"unschedulable": true}}), "taint {node.kubernetes.io/unschedulable: }."),
        (json!({}), &word("unready"), "taint {node.kubernetes.io/unreachable: }."),
        (claim, &any, r#"0/1 nodes are available: persistentvolumeclaim "db" is missing or unbound."#),
        (json!({"schedulerName": "other"}), &any, "left"),
        (json!({"schedulingGates": [{"name": "quota"}]}), &any, "left"),
    ] {
        let pod = Story::new(&spec).pod;
        let around = Surroundings { nodes: &[Arc::new(node(node_patch))], missing: &needs::of(&pod) };
        let outcome = match next_step(&pod, &around, START) {
            Step::Bind(_) => "bound".into(),
            Step::Report(status) => status.conditions.unwrap().remove(0).message.unwrap(),
            Step::Leave => "left".into(),
            other => panic!("{spec}: {other:?}"),
        };
        assert!(outcome.ends_with(expected), "{spec} on {node_patch}: {outcome}");
    }
}

#[test]
fn only_a_marked_word_in_an_image_counts() {
    let unknown = |word: &str| Err(UnknownWord::OnPod(word.into()));
    for (image, expected) in [
        ("registry.example/crash/slow-restart:pull-error", Ok(Play::Run)),
        ("podless-play-crash", Ok(Play::Crash { code: 1 })),
        ("registry.example/podless-play-crash-255/app:1.0", Ok(Play::Crash { code: 255 })),
        ("podless-play-pull-error:1.0", Ok(Play::PullError)),
        ("app:1.0-podless-play-slow-1m30s@sha256:00", Ok(Play::Slow { seconds: 90 })),
        ("app:podless-play-restart", Ok(Play::Restart { every: 30 })),
        ("app:podless-play-", unknown("")),
        ("app:podless-play-crash-0", unknown("crash-0")),
        ("app:podless-play-crash-256", unknown("crash-256")),
        ("app:podless-play-slow-10", unknown("slow-10")),
        ("app:podless-play-restart-5ms", unknown("restart-5ms")),
        ("app:podless-play-slow-25h", unknown("slow-25h")),
    ] {
        let pod = Story::new(&json!({"containers": [{"name": "app", "image": image}]})).pod;
        assert_eq!(Play::of(&pod, &pod.spec.as_ref().unwrap().containers[0], false), expected, "{image}");
        assert_eq!(unknown_word(&pod), expected.err(), "{image}");
    }
}

#[test]
fn a_node_with_an_unknown_word_stays_ready() {
    let node = node(&word("crash"));
    assert_eq!(node::is_alive(&node), Err(UnknownWord::OnNode("crash".into())));
    assert!(node::is_ready(&node));
}
