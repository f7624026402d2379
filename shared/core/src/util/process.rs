//! Child processes that cannot outlive the step that started them.

use std::{
    io,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
};

/// More than this is an error, since the caller parses it. Standard error is only quoted, so it is cut instead.
const STDOUT_LIMIT: u64 = 64 << 20;
const STDERR_LIMIT: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("cannot run {program}")]
    Io { program: String, source: io::Error },
    #[error("stopped after {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("{0} printed more than {mib} MiB", mib = STDOUT_LIMIT >> 20)]
    TooMuchOutput(String),
}

/// Where a program is. Children run in another folder and with no `PATH`, so a bare name is looked up here.
pub fn find(program: &Path) -> PathBuf {
    let on_path =
        || std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file());
    let found = if program.components().count() == 1 { on_path() } else { Some(program.into()) };
    found.and_then(|found| std::path::absolute(found).ok()).unwrap_or_else(|| program.into())
}

/// Runs `command` in a process group of its own.
///
/// The group is killed and the child reaped before this returns, and also if the future is dropped. On Linux the child
/// is killed as well if this process dies.
pub async fn run(mut command: Command, limit: Duration) -> Result<Output, ProcessError> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let io_error = |source| ProcessError::Io { program: program.clone(), source };
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    confine(&mut command);

    let child = command.spawn().map_err(io_error)?;
    let leader = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let mut group = Group { child, leader };
    let (stdout, stderr) = (group.child.stdout.take(), group.child.stderr.take());
    let (stdout, stderr) = (read(stdout, STDOUT_LIMIT + 1), read(stderr, STDERR_LIMIT));
    let finished = tokio::time::timeout(limit, async { futures::try_join!(stdout, stderr, group.child.wait()) }).await;
    let (stdout, stderr, status) = finished.map_err(|_| ProcessError::TimedOut(limit))?.map_err(io_error)?;
    if stdout.len() as u64 > STDOUT_LIMIT {
        return Err(ProcessError::TooMuchOutput(program));
    }
    Ok(Output { status, stdout, stderr })
}

async fn read(stream: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    if let Some(mut stream) = stream {
        (&mut stream).take(limit).read_to_end(&mut kept).await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(kept)
}

struct Group {
    child: Child,
    leader: Option<Pid>,
}

impl Drop for Group {
    fn drop(&mut self) {
        let Some(leader) = self.leader else { return };
        // These calls fail only if there is nothing left to stop.
        let _ = kill_process_group(leader, Signal::KILL);
        if self.child.id().is_some() {
            let _ = kill_process(leader, Signal::KILL);
            // Blocks for the moment that a killed process takes to go, since the lease must outlast it.
            let _ = waitpid(Some(leader), WaitOptions::empty());
        }
    }
}

/// Gives the child a process group of its own, and has it killed if we die.
///
/// Errors are ignored: Lambda refuses `PR_SET_PDEATHSIG` with `EPERM`, but ends a dead function's other
/// processes itself. The signal is tied to the spawning thread, which lasts as long as the runtime.
#[allow(unsafe_code)]
fn confine(command: &mut Command) {
    use rustix::process::{getpid, getppid, setpgid};
    let parent = getpid();
    let prepare = move || {
        let _ = setpgid(None, None);
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        // The parent may have died before the line above took effect.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[tokio::test]
    async fn output_and_status_come_back() {
        let output = run(shell("echo out; echo err >&2; exit 3"), Duration::from_mins(1)).await.unwrap();
        assert_eq!((output.status.code(), &*output.stdout, &*output.stderr), (Some(3), &b"out\n"[..], &b"err\n"[..]));
    }

    #[tokio::test]
    async fn long_output_is_whole_or_an_error() {
        let print = |bytes| run(shell(&format!("head -c {bytes} /dev/zero")), Duration::from_mins(1));
        assert_eq!(print(STDOUT_LIMIT).await.unwrap().stdout.len() as u64, STDOUT_LIMIT);
        assert!(matches!(print(STDOUT_LIMIT + 1).await, Err(ProcessError::TooMuchOutput(_))));
    }

    #[tokio::test]
    async fn endless_work_is_stopped() {
        let result = run(shell("sleep 600"), Duration::from_millis(50)).await;
        assert!(matches!(result, Err(ProcessError::TimedOut(_))));
    }

    #[tokio::test]
    async fn an_abandoned_child_is_gone_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = shell("echo $$ > new; mv new pid; exec sleep 600");
        command.current_dir(&folder);
        let started = async {
            loop {
                match std::fs::read_to_string(folder.path().join("pid")) {
                    Ok(pid) => break Pid::from_raw(pid.trim().parse().unwrap()).unwrap(),
                    Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        };
        let pid = tokio::select! {
            ended = run(command, Duration::from_mins(1)) => panic!("the child ended by itself: {ended:?}"),
            pid = started => pid,
        };
        assert!(rustix::process::test_kill_process(pid).is_err());
    }
}
