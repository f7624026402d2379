//! The life of one container: waiting, running, terminated, and perhaps waiting again.

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
};

use super::{play::Play, second, time};

/// How many seconds a container runs before it crashes or finishes its work.
const RUN_TIME: i64 = 1;
/// For how many seconds `ErrImagePull` shows, before `ImagePullBackOff`.
const PULL_TIME: i64 = 3;
/// The exit code after `SIGKILL`.
const KILLED: i32 = 137;
/// Ends the id of a container that was started slowly. No other part of a status tells how a container was started.
const SLOW_MARK: &str = "-slow";

#[derive(Clone, Copy, PartialEq)]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
}

impl RestartPolicy {
    /// The exit code of a container that has ended and will not be restarted.
    pub fn final_code(self, status: &ContainerStatus) -> Option<i32> {
        let code = terminated(status.state.as_ref())?.exit_code;
        (self == Self::Never || (self == Self::OnFailure && code == 0)).then_some(code)
    }
}

pub struct Container<'a> {
    pub image: &'a str,
    pub play: Play,
    pub policy: RestartPolicy,
    /// What keeps the container from starting. A container that is running goes on.
    pub obstacle: Option<ContainerStateWaiting>,
    pub pod_uid: &'a str,
    pub pod_started: i64,
}

impl Container<'_> {
    /// Moves the status on by one state at most. Returns when it will next change by itself.
    pub fn advance(&self, status: &mut ContainerStatus, now: i64) -> Option<i64> {
        if self.policy.final_code(status).is_some() {
            return None;
        }
        if let Some(started) = running_since(status) {
            return self.run(status, started, now);
        }
        if terminated(status.state.as_ref()).is_some() {
            status.last_state = status.state.take();
        }
        self.start_or_wait(status, now)
    }

    fn start_or_wait(&self, status: &mut ContainerStatus, now: i64) -> Option<i64> {
        status.image = self.image.into();
        let last_exit = terminated(status.last_state.as_ref()).and_then(|last| second(last.finished_at.as_ref()));
        let pulled = last_exit.unwrap_or(self.pod_started) + PULL_TIME;
        let backoff = backoff(status.restart_count);
        let (reason, due) = match (&self.obstacle, self.play, last_exit) {
            (Some(obstacle), ..) => (obstacle.clone(), None),
            (_, Play::PullError, _) if now < pulled => (
                waiting("ErrImagePull", Some(format!("failed to pull image {:?}: not found", self.image))),
                Some(pulled),
            ),
            (_, Play::PullError, _) => {
                (waiting("ImagePullBackOff", Some(format!("Back-off pulling image {:?}", self.image))), None)
            }
            (_, Play::Crash { .. }, Some(exit)) if now < exit + backoff => {
                let message = format!("back-off {backoff}s restarting failed container={}", status.name);
                (waiting("CrashLoopBackOff", Some(message)), Some(exit + backoff))
            }
            _ => return self.start(status, now),
        };
        status.state = Some(ContainerState { waiting: Some(reason), ..ContainerState::default() });
        due
    }

    fn start(&self, status: &mut ContainerStatus, now: i64) -> Option<i64> {
        status.restart_count += i32::from(has_run(status));
        let mark = if matches!(self.play, Play::Slow { .. }) { SLOW_MARK } else { "" };
        status.container_id = Some(format!("played://{}-{}-{}{mark}", self.pod_uid, status.name, status.restart_count));
        status.image_id = self.image.into();
        let running = Some(ContainerStateRunning { started_at: time(now) });
        status.state = Some(ContainerState { running, ..ContainerState::default() });
        status.started = Some(true);
        self.run(status, now, now)
    }

    fn run(&self, status: &mut ContainerStatus, started: i64, now: i64) -> Option<i64> {
        let is_service = self.policy == RestartPolicy::Always;
        let started_slowly = status.container_id.as_ref().is_some_and(|id| id.ends_with(SLOW_MARK));
        let has_old_image = status.image != self.image && self.policy != RestartPolicy::Never;
        // When the container is ready, and when and how it exits.
        let (ready, exit) = match self.play {
            _ if has_old_image => (None, Some((now, KILLED))),
            Play::PullError => (None, Some((now, KILLED))),
            Play::Slow { .. } if is_service && !started_slowly => (None, Some((now, KILLED))),
            Play::Slow { seconds } if is_service => (Some(started + seconds), None),
            Play::Slow { seconds } => (Some(started), Some((started + seconds, 0))),
            Play::Run => (Some(started), (!is_service).then_some((started + RUN_TIME, 0))),
            Play::Crash { code } => (None, Some((started + RUN_TIME, code))),
            Play::Restart { every } => (Some(started), Some((started + every, 1))),
            Play::Unready => (None, None),
        };
        if let Some((_, code)) = exit.filter(|(at, _)| *at <= now) {
            terminate(status, code, now);
            // The restart comes in the same write, so that the container is ready whenever someone looks.
            if matches!(self.play, Play::Restart { .. }) && self.policy != RestartPolicy::Never {
                return self.advance(status, now);
            }
            return None;
        }
        status.ready = ready.is_some_and(|at| at <= now);
        ready.filter(|at| *at > now).or(exit.map(|(at, _)| at))
    }
}

/// As the kubelet's: the first restart comes at once, the second after 10 s, and the wait doubles up to five minutes.
fn backoff(restarts: i32) -> i64 {
    if restarts == 0 { 0 } else { (5 << restarts.clamp(1, 6)).min(300) }
}

pub fn waiting(reason: &str, message: Option<String>) -> ContainerStateWaiting {
    ContainerStateWaiting { reason: Some(reason.into()), message }
}

/// The first status that a kubelet reports of a container.
pub fn created(name: &str, image: &str, reason: ContainerStateWaiting) -> ContainerStatus {
    ContainerStatus {
        name: name.into(),
        image: image.into(),
        started: Some(false),
        state: Some(ContainerState { waiting: Some(reason), ..ContainerState::default() }),
        last_state: Some(ContainerState::default()),
        ..ContainerStatus::default()
    }
}

/// A container that has terminated already keeps its exit code.
pub fn terminate(status: &mut ContainerStatus, code: i32, now: i64) {
    if terminated(status.state.as_ref()).is_some() {
        return;
    }
    let terminated = ContainerStateTerminated {
        container_id: status.container_id.clone(),
        exit_code: code,
        reason: Some(if code == 0 { "Completed" } else { "Error" }.into()),
        started_at: time(running_since(status).unwrap_or(now)),
        finished_at: time(now),
        ..ContainerStateTerminated::default()
    };
    status.state = Some(ContainerState { terminated: Some(terminated), ..ContainerState::default() });
    (status.ready, status.started) = (false, Some(false));
}

/// Whether the container is running or has ever run.
pub fn has_started(status: &ContainerStatus) -> bool {
    running_since(status).is_some() || terminated(status.state.as_ref()).is_some() || has_run(status)
}

fn has_run(status: &ContainerStatus) -> bool {
    terminated(status.last_state.as_ref()).is_some()
}

fn running_since(status: &ContainerStatus) -> Option<i64> {
    second(status.state.as_ref()?.running.as_ref()?.started_at.as_ref())
}

fn terminated(state: Option<&ContainerState>) -> Option<&ContainerStateTerminated> {
    state?.terminated.as_ref()
}
