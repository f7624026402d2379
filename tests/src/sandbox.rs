//! The real program behind `cargo xtask sandbox`, used as a person would use it.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use crate::{Daemon, Process, command::isolated, eventually, program, scratch};

pub struct Sandbox {
    pub daemon: Daemon,
    /// Its `TMPDIR`, which nothing else uses.
    temporary: PathBuf,
    /// The line that it tells the user to type in another terminal.
    source_line: String,
}

impl Sandbox {
    /// The program, with the tests' cache of tools.
    pub fn command() -> Result<Command> {
        let mut sandbox = program("sandbox")?;
        sandbox.env("PODLESS_CACHE", xtask::cache()?);
        Ok(sandbox)
    }

    pub async fn start(names: &[&str]) -> Result<Self> {
        // The name shows whether the printed paths are quoted.
        let temporary = scratch("it's $temporary")?;
        let mut sandbox = Self::command()?;
        // A proxy that the user has set must not be asked for loopback. Nothing can listen on port 0.
        sandbox.args(names).env("TMPDIR", &temporary).env("HTTPS_PROXY", "http://127.0.0.1:0");
        let daemon = Daemon::start("sandbox", &mut sandbox)?;
        let printed = || async {
            let log = daemon.log();
            let line = log.lines().map(str::trim).find(|line| line.starts_with("source "));
            line.filter(|_| log.contains("Ctrl-C")).map(String::from).context("it has not said so")
        };
        // On a busy machine, each of the two waits may take most of the usual patience.
        let one_is_up = || async { daemon.log().contains(" is up").then_some(()).context("none is") };
        daemon.wait_for("a cluster is up", one_is_up).await?;
        let source_line = daemon.wait_for("the sandbox is ready", printed).await?;
        Ok(Self { daemon, temporary, source_line })
    }

    /// Runs `script` in a terminal that has nothing but the system's programs and the printed environment.
    pub fn shell(&self, script: &str) -> Result<Command> {
        let mut shell = isolated("bash")?;
        shell.args(["-ec", &format!("PATH=/usr/bin:/bin\n{}\n{script}", self.source_line)]);
        shell.env("HTTPS_PROXY", "http://127.0.0.1:0");
        Ok(shell)
    }

    /// Sends the signal to the sandbox alone, and checks that it leaves nothing behind.
    pub async fn stop(&self, signal: Signal) -> Result<()> {
        self.ends_after(self.daemon.process(), signal).await?;
        let said_so = self.daemon.log().ends_with("its clusters are gone.\n");
        ensure!(said_so || signal == Signal::KILL, "{}", self.daemon.tail());
        Ok(())
    }

    /// Sends the signal to the sandbox or one of its children, and checks that every process and folder goes.
    pub async fn ends_after(&self, target: Process, signal: Signal) -> Result<()> {
        let sandbox = self.daemon.process();
        let children = sandbox.children();
        let left = || -> Result<_> {
            let processes = children.iter().filter(|child| child.is_alive()).count();
            let folders = fs::read_dir(&self.temporary)?.count();
            ensure!(processes + folders == 0, "{processes} processes and {folders} folders are left");
            Ok(())
        };
        ensure!(children.len() >= 4 && left().is_err(), "it has nothing to clean up: {}", self.daemon.tail());
        target.signal(signal)?;
        eventually("the sandbox to end", || async { (!sandbox.is_alive()).then_some(()).context("it runs") }).await?;
        // A process that is killed cannot clean up, so shells that it has left do so a moment later.
        if (target, signal) == (sandbox, Signal::KILL) {
            eventually("the clean-up", || async { left() }).await
        } else {
            left()
        }
    }
}
