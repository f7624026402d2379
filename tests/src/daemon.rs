//! Long-running processes and temporary files that cannot outlive this process, even if it is killed.
//!
//! This process holds the writing end of one pipe and never writes to it. Each daemon shares its process group with a
//! shell that reads from the pipe, and kills the group when the pipe closes.

use std::{
    fs::{self, File, Permissions},
    io::{PipeReader, PipeWriter},
    net::TcpListener,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock, Mutex, PoisonError,
        atomic::{AtomicU16, Ordering},
    },
    time::Instant,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::Process;

struct Lifeline {
    reader: PipeReader,
    writer: PipeWriter,
    root: PathBuf,
    /// The shell that removes `root`, unless `PODLESS_KEEP_LOGS` is set.
    remover: Mutex<Option<Child>>,
}

fn lifeline() -> Result<&'static Lifeline> {
    static LIFELINE: LazyLock<Result<Lifeline>> = LazyLock::new(|| {
        let (reader, writer) = std::io::pipe()?;
        // The folder holds administrators' tokens.
        let private = Permissions::from_mode(0o700);
        let root = tempfile::Builder::new().prefix("podless-bed-").permissions(private).tempdir()?.keep();
        // The pause lets the daemons die first, so that none writes there any more.
        let remover = || guard(&reader, r#"sleep 1; rm -rf -- "$1""#, &root);
        let remover = Mutex::new(std::env::var_os("PODLESS_KEEP_LOGS").is_none().then(remover).transpose()?);
        Ok(Lifeline { reader, writer, root, remover })
    });
    LIFELINE.as_ref().map_err(|error| anyhow!("setting up the test bed: {error:#}"))
}

/// Starts a shell, in a process group of its own, that runs `script` once the lifeline closes.
fn guard(lifeline: &PipeReader, script: &str, argument: &Path) -> Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("read -r _; {script}"), "guard"]).arg(argument).process_group(0);
    Ok(shell.stdin(lifeline.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}

pub(crate) fn root() -> Result<&'static Path> {
    Ok(&lifeline()?.root)
}

/// A new folder that lasts as long as this process.
pub fn scratch(name: &str) -> Result<PathBuf> {
    Ok(tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(root()?)?.keep())
}

/// Removes every [scratch] folder now, and not a second after this process has ended. Drop all daemons first.
pub fn remove_scratch() -> Result<()> {
    let Lifeline { root, remover, .. } = lifeline()?;
    if let Some(mut remover) = remover.lock().unwrap_or_else(PoisonError::into_inner).take() {
        fs::remove_dir_all(root).with_context(|| format!("removing {}", root.display()))?;
        remover.kill()?;
        remover.wait()?;
    }
    Ok(())
}

/// Hands the lifeline to a process that does nothing, and returns its id. Daemons that are never dropped then last
/// until that process is killed.
pub fn keep_running() -> Result<u32> {
    let mut holder = Command::new("sleep");
    holder.arg(i32::MAX.to_string()).process_group(0).stdout(lifeline()?.writer.try_clone()?);
    Ok(holder.stdin(Stdio::null()).stderr(Stdio::null()).spawn()?.id())
}

/// A loopback port that is free. It lies below the range that the system hands out, so it is likely to stay free.
pub(crate) fn free_port() -> Result<u16> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(12_000..30_000)));
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed)).take(1_000);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("no free port on loopback")
}

/// Dropping it kills the process and its process group.
pub struct Daemon {
    name: String,
    child: Child,
    guard: Child,
    log: PathBuf,
    pub started: Instant,
}

impl Daemon {
    pub fn start(name: &str, command: &mut Command) -> Result<Self> {
        let log = scratch(name)?.join("log");
        let output = File::create(&log)?;
        let guard = guard(&lifeline()?.reader, "kill -s KILL 0", &log)?;
        command.process_group(guard.id().cast_signed()).stdout(output.try_clone()?).stderr(output);
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("starting {name}"))?;
        Ok(Self { name: name.into(), child, guard, log, started })
    }

    /// Fails if the process has ended.
    pub fn check(&self) -> Result<()> {
        ensure!(self.process().is_alive(), "{} has ended. Its log ends with:\n{}", self.name, self.tail());
        Ok(())
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until `check` succeeds. A failure comes with the end of the log.
    pub async fn wait_for<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        mut check: impl FnMut() -> F,
    ) -> Result<T> {
        let unless_dead = || {
            let (alive, checked) = (self.process().is_alive(), check());
            async move { if alive { checked.await.map(Some) } else { Ok(None) } }
        };
        let waited = crate::eventually(what, unless_dead).await;
        waited
            .and_then(|value| value.with_context(|| format!("the process ended before {what}")))
            .with_context(|| format!("its log ends with:\n{}", self.tail()))
    }

    pub fn tail(&self) -> String {
        let log = self.log();
        log[log.ceil_char_boundary(log.len().saturating_sub(4_000))..].into()
    }

    pub fn process(&self) -> Process {
        Process(self.child.id().cast_signed())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // These fail only for what has ended already.
        let _ = kill_process_group(Pid::from_child(&self.guard), Signal::KILL);
        let _ = (self.child.wait(), self.guard.wait());
    }
}
