//! A pod's status: its containers in their order, and the phase and conditions that follow from them.

use k8s_openapi::api::core::v1::{self as api, ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodStatus};

use super::{
    container::{self, Container, RestartPolicy, waiting},
    containers,
    needs::Need,
    play::Play,
    second, time,
};
use crate::ADDRESS;

/// The exit code after `SIGTERM`.
const INTERRUPTED: i32 = 143;

/// One container of a pod, with its status.
struct Member<'a> {
    spec: &'a api::Container,
    is_init: bool,
    policy: RestartPolicy,
    status: ContainerStatus,
}

impl Member<'_> {
    fn is_sidecar(&self) -> bool {
        self.is_init && self.policy == RestartPolicy::Always
    }

    fn final_code(&self) -> Option<i32> {
        self.policy.final_code(&self.status)
    }

    /// Whether the containers after this one have to wait for it.
    fn blocks(&self) -> bool {
        self.is_init && if self.is_sidecar() { self.status.started != Some(true) } else { self.final_code() != Some(0) }
    }
}

fn members(pod: &Pod) -> Vec<Member<'_>> {
    let statuses = || {
        let lists = pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
        lists.flatten().flatten()
    };
    let members = containers(pod).map(|(spec, is_init)| {
        let policy = match (is_init, restart_policy(pod)) {
            (true, _) if spec.restart_policy.as_deref() == Some("Always") => RestartPolicy::Always,
            (true, RestartPolicy::Always) => RestartPolicy::OnFailure,
            (_, policy) => policy,
        };
        let new = || container::created(&spec.name, spec.image.as_deref().unwrap_or_default(), preparing(pod, None));
        let status = statuses().find(|status| status.name == spec.name).cloned().unwrap_or_else(new);
        Member { spec, is_init, policy, status }
    });
    members.collect()
}

fn restart_policy(pod: &Pod) -> RestartPolicy {
    match pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) {
        Some("Never") => RestartPolicy::Never,
        Some("OnFailure") => RestartPolicy::OnFailure,
        _ => RestartPolicy::Always,
    }
}

fn preparing(pod: &Pod, message: Option<String>) -> api::ContainerStateWaiting {
    let has_init = containers(pod).any(|(_, is_init)| is_init);
    waiting(if has_init { "PodInitializing" } else { "ContainerCreating" }, message)
}

/// The next status of a pod on a ready node, and when that status will next change by itself.
pub fn advance(pod: &Pod, missing: &[Need], now: i64) -> (PodStatus, Option<i64>) {
    let mut members = members(pod);
    let Some(pod_started) = second(pod.status.as_ref().and_then(|status| status.start_time.as_ref())) else {
        return (summarize(pod, members, now), None);
    };
    let unmounted = missing.iter().find(|need| need.container.is_none()).filter(|_| !has_started(&members));
    let (was_initialized, mut is_blocked, mut due) = (is_initialized(&members), false, Vec::new());
    for member in &mut members {
        let play = Play::of(pod, member.spec, member.is_init);
        let unset = missing.iter().find(|need| need.container.as_ref() == Some(&member.spec.name));
        let obstacle = if is_blocked || unmounted.is_some() {
            Some(preparing(pod, unmounted.map(Need::to_string)))
        } else {
            let problem = play.as_ref().err().map(ToString::to_string).or_else(|| unset.map(Need::to_string));
            problem.map(|message| waiting("CreateContainerConfigError", Some(message)))
        };
        let container = Container {
            image: member.spec.image.as_deref().unwrap_or_default(),
            play: play.unwrap_or(Play::Run),
            policy: member.policy,
            obstacle,
            pod_uid: pod.metadata.uid.as_deref().unwrap_or_default(),
            pod_started,
        };
        due.extend(container.advance(&mut member.status, now));
        is_blocked |= !was_initialized && member.blocks();
    }
    (summarize(pod, members, now), due.into_iter().min())
}

/// The status of a pod whose main containers have exited with `code`, and are not restarted whatever its policy says.
pub fn ended(pod: &Pod, code: i32, now: i64) -> PodStatus {
    let mut members = members(pod);
    for member in &mut members {
        container::terminate(&mut member.status, if member.is_init { 0 } else { code }, now);
        if !member.is_sidecar() {
            member.policy = RestartPolicy::Never;
        }
    }
    summarize(pod, members, now)
}

/// The status of a deleted pod. A service shuts down in good order, while a Job's work must not count as done.
pub fn stopped(pod: &Pod, now: i64) -> PodStatus {
    ended(pod, if restart_policy(pod) == RestartPolicy::Always && is_ready(pod) { 0 } else { INTERRUPTED }, now)
}

pub fn unschedulable(mut status: PodStatus, message: String, now: i64) -> PodStatus {
    set_condition(&mut status, "PodScheduled", Err((Some("Unschedulable"), Some(message))), now);
    status
}

/// Nobody reports on the containers of a dead node. The control plane only takes the pod's readiness away.
pub fn out_of_reach(mut status: PodStatus, now: i64) -> PodStatus {
    if is_true(&status, "Ready") {
        set_condition(&mut status, "Ready", Err((None, None)), now);
    }
    status
}

pub fn has_ended(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
}

/// Whether a container may be about to start, so that the pod's needs matter.
pub fn is_starting(pod: &Pod) -> bool {
    let is_idle = |member: &Member| member.status.started != Some(true) && member.final_code().is_none();
    !pod.status.as_ref().is_some_and(has_ended) && members(pod).iter().any(is_idle)
}

fn is_ready(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| is_true(status, "Ready"))
}

fn has_started(members: &[Member]) -> bool {
    members.iter().any(|member| container::has_started(&member.status))
}

/// A sidecar that crashes later does not undo the initialization.
fn is_initialized(members: &[Member]) -> bool {
    !members.iter().any(Member::blocks) || members.iter().any(|it| !it.is_init && container::has_started(&it.status))
}

fn phase(members: &[Member]) -> &'static str {
    let main = || members.iter().filter(|member| !member.is_init);
    let has_failed = |member: &Member| member.final_code().is_some_and(|code| code != 0);
    if members.iter().any(|member| member.is_init && has_failed(member)) {
        "Failed"
    } else if !main().all(|member| container::has_started(&member.status)) {
        "Pending"
    } else if !main().all(|member| member.final_code().is_some()) {
        "Running"
    } else if main().any(has_failed) {
        "Failed"
    } else {
        "Succeeded"
    }
}

fn summarize(pod: &Pod, mut members: Vec<Member>, now: i64) -> PodStatus {
    let mut status = pod.status.clone().unwrap_or_default();
    status.phase = Some(phase(&members).into());
    status.start_time = status.start_time.or_else(|| time(now));
    for member in members.iter_mut().filter(|member| member.is_init) {
        if !member.is_sidecar() {
            member.status.ready = member.final_code() == Some(0);
        } else if has_ended(&status) {
            container::terminate(&mut member.status, 0, now);
        }
    }
    if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) {
        (status.host_ip, status.host_ips) = (Some(ADDRESS.into()), Some(vec![HostIP { ip: ADDRESS.into() }]));
        (status.pod_ip, status.pod_ips) = (Some(ADDRESS.into()), Some(vec![PodIP { ip: ADDRESS.into() }]));
        set_condition(&mut status, "PodScheduled", Ok(()), now);
    }
    set_conditions(pod, &members, &mut status, now);
    let list = |is_init| -> Vec<_> {
        members.iter().filter(|member| member.is_init == is_init).map(|member| member.status.clone()).collect()
    };
    status.init_container_statuses = Some(list(true)).filter(|list| !list.is_empty());
    status.container_statuses = Some(list(false));
    status
}

/// A condition is true, or else it is false with a reason and a message.
type Verdict = Result<(), (Option<&'static str>, Option<String>)>;

fn set_conditions(pod: &Pod, members: &[Member], status: &mut PodStatus, now: i64) {
    let blame = |reason, what: &str, is_to_blame: &dyn Fn(&Member) -> bool| -> Verdict {
        let names: Vec<_> = members.iter().filter(|it| is_to_blame(it)).map(|it| it.spec.name.as_str()).collect();
        let message = format!("containers with {what} status: [{}]", names.join(" "));
        if names.is_empty() { Ok(()) } else { Err((Some(reason), Some(message))) }
    };
    let has_sandbox = if has_started(members) && !has_ended(status) { Ok(()) } else { Err((None, None)) };
    let initialized = blame("ContainersNotInitialized", "incomplete", &|it| it.blocks() && !is_initialized(members));
    let containers_ready = match status.phase.as_deref() {
        Some("Succeeded") => Err((Some("PodCompleted"), None)),
        Some("Failed") => Err((Some("PodFailed"), None)),
        _ => blame("ContainersNotReady", "unready", &|it| (!it.is_init || it.is_sidecar()) && !it.status.ready),
    };
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    let gates_open = gates.find(|gate| !is_true(status, &gate.condition_type)).map_or(Ok(()), |gate| {
        Err((Some("ReadinessGatesNotReady"), Some(format!("readiness gate {:?} is not True", gate.condition_type))))
    });
    set_condition(status, "PodReadyToStartContainers", has_sandbox, now);
    set_condition(status, "Initialized", initialized, now);
    set_condition(status, "Ready", containers_ready.clone().and(gates_open), now);
    set_condition(status, "ContainersReady", containers_ready, now);
}

fn set_condition(status: &mut PodStatus, name: &str, verdict: Verdict, now: i64) {
    let conditions = status.conditions.get_or_insert_default();
    let index = conditions.iter().position(|condition| condition.type_ == name).unwrap_or_else(|| {
        conditions.push(PodCondition { type_: name.into(), ..PodCondition::default() });
        conditions.len() - 1
    });
    let (condition, value) = (&mut conditions[index], if verdict.is_ok() { "True" } else { "False" });
    if condition.status != value {
        (condition.status, condition.last_transition_time) = (value.into(), time(now));
    }
    let (reason, message) = verdict.err().unwrap_or_default();
    (condition.reason, condition.message) = (reason.map(String::from), message);
}

fn is_true(status: &PodStatus, name: &str) -> bool {
    status.conditions.iter().flatten().any(|condition| condition.type_ == name && condition.status == "True")
}
