//! Commands that see nothing of the developer's own environment: no kubeconfig, no AWS credentials, no proxy.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use crate::daemon;

pub(crate) fn isolated(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut path = vec![xtask::KUBERNETES.bin()?, xtask::KUSTOMIZE.bin()?, xtask::UTILITIES.bin()?];
    path.extend(["/usr/bin", "/bin"].map(PathBuf::from));
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::join_paths(path)?).env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("HOME", daemon::root()?).env("TMPDIR", daemon::root()?).stdin(Stdio::null());
    Ok(command)
}

/// `kubectl`, `helm`, or another of the pinned programs.
pub fn tool(name: &str) -> Result<Command> {
    isolated(xtask::KUBERNETES.bin()?.join(name))
}

pub fn kustomize() -> Result<Command> {
    isolated(xtask::KUSTOMIZE.bin()?.join("kustomize"))
}

pub fn podless() -> Result<Command> {
    program("podless")
}

/// One of the workspace's own programs.
pub fn program(name: &str) -> Result<Command> {
    isolated(built(name)?)
}

/// Runs `script` as a user would type it, with `podless` and the pinned programs on the path.
pub fn shell(script: &str) -> Result<Command> {
    let mut shell = isolated("/bin/sh")?;
    shell
        .args(["-ec", &format!("PATH=$1:$PATH\n{script}"), "sh"])
        .arg(built("podless")?.parent().context("no folder")?);
    Ok(shell)
}

pub(crate) fn built(name: &str) -> Result<PathBuf> {
    // A test runs from `deps`, one level below the programs.
    let (here, release) = (std::env::current_exe()?, std::env::var_os("PODLESS_PROGRAMS").map(PathBuf::from));
    let folders = release.as_deref().map_or_else(|| here.ancestors().skip(1).take(2).collect(), |folder| vec![folder]);
    let found = folders.into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{name} is not built; `cargo xtask test` builds it"))
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    /// Runs the command with `input` on its standard input, however it ends.
    fn finish(&mut self, input: &str) -> impl Future<Output = Result<Finished>> + Send;

    /// Its output, if it succeeds.
    fn feed(&mut self, input: &str) -> impl Future<Output = Result<String>> + Send;

    fn read(&mut self) -> impl Future<Output = Result<String>> + Send {
        self.feed("")
    }
}

impl Run for Command {
    async fn finish(&mut self, input: &str) -> Result<Finished> {
        let mut command = tokio::process::Command::from(std::mem::replace(self, Command::new("")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child =
            command.spawn().with_context(|| format!("starting {}", command.as_std().get_program().display()))?;
        let mut stdin = child.stdin.take().context("no standard input")?;
        // A command that ends without reading its input tells why in its own output.
        let write = async move { drop(stdin.write_all(input.as_bytes()).await) };
        let ((), output) = tokio::join!(write, child.wait_with_output());
        let (output, text) = (output?, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        Ok(Finished { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }

    async fn feed(&mut self, input: &str) -> Result<String> {
        let program = Path::new(self.get_program()).file_name().unwrap_or_default().to_owned();
        let line = format!("{} {:?}", program.display(), self.get_args().collect::<Vec<_>>());
        let Finished { code, stdout, stderr } = self.finish(input).await?;
        ensure!(code == Some(0), "{line} ended with {code:?}:\n{stdout}{stderr}");
        Ok(stdout)
    }
}
