//! Runs the Helm program, with none of our environment and a limit on its time.

use std::{io, path::Path, time::Duration};

use podless_core::{
    Cluster, ClusterError, Step,
    cluster::Kubeconfig,
    util::process::{self, ProcessError},
};
use tokio::process::Command;

use crate::records::Content;

/// We prune history ourselves: Helm's limit might delete the revision that we would roll back to.
const KEEP_HISTORY: &str = "--history-max=0";
/// The API server validates what is applied. Helm would fetch and parse megabytes of schemas to find that out.
const SKIP_OPENAPI: &str = "--disable-openapi-validation";
/// Ignores what the chart rendered, and answers with our file.
const POST_RENDERER: &str = "{apiVersion: v1, name: edited, version: 1.0.0, type: postrenderer/v1, runtime: subprocess, \
                             runtimeConfig: {platformCommand: [{command: /bin/cat, args: [edited.yaml]}]}}";
/// Keeps what the chart rendered, and answers with no object, so that Helm checks none against the cluster.
const CAPTURING_RENDERER: &str = "{apiVersion: v1, name: captured, version: 1.0.0, type: postrenderer/v1, runtime: subprocess, \
    runtimeConfig: {platformCommand: [{command: /bin/sh, args: [-c, '/bin/cat > captured.yaml; echo \"# none\"']}]}}";
const STEP_LIMIT: &str = "the stack's FunctionTimeout, or STEP_TIMEOUT of podless run";
/// Variables that make Helm quicker, and change nothing that it does.
pub const HELM_TUNING: [(&str, &str); 3] = [
    // Four times Go's default, so that a short run hardly collects garbage.
    ("GOGC", "400"),
    // A soft limit. Near it Go collects more often, so that a huge chart still fits the function.
    ("GOMEMLIMIT", "256MiB"),
    // Helm holds part of kubectl, which unpacks its translations at each start. The French ones are a sixtieth the
    // size of the English, and hold only help texts that Helm never prints.
    ("LANG", "fr_FR.UTF-8"),
];
/// Helm is told of a limit this much shorter than ours, so that it usually gives up by itself and says why.
const WIND_DOWN: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum HelmError {
    /// `limit` is the time that it ran out of, and the setting behind that.
    #[error("{reason}")]
    Refused { reason: String, limit: Option<(Duration, &'static str)> },
    #[error("Helm printed something other than a release")]
    Unreadable,
    #[error(transparent)]
    Process(#[from] ProcessError),
    #[error("preparing Helm's files")]
    Files(#[from] io::Error),
    #[error(transparent)]
    Credentials(#[from] ClusterError),
}

impl HelmError {
    /// Whether the chart could not be rendered with the values, which trying again will not change.
    pub fn is_about_rendering(&self) -> bool {
        let signs = ["execution error at", "error calling", "executing", "parse error", "meet the specifications"];
        signs.iter().any(|sign| self.says(sign))
    }

    /// Whether the API server found an object invalid, which trying again will not change either.
    pub fn is_about_validity(&self) -> bool {
        self.says("\" is invalid: ") || self.says("failed to create typed patch object")
    }

    pub fn says(&self, text: &str) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason.contains(text))
    }
}

/// Runs Helm for one release. Without a [`Cluster`], it can only render.
#[derive(Clone, Copy)]
pub struct Helm<'a> {
    program: &'a Path,
    step: &'a Step,
    kubeconfig: &'a Kubeconfig,
}

/// The release that a call is about.
pub struct Release<'a> {
    pub release: &'a str,
    pub namespace: &'a str,
    pub timeout: Duration,
    /// The setting that `timeout` came from.
    pub timeout_name: &'static str,
    pub hooks: bool,
}

pub enum Call<'a> {
    Apply(Apply<'a>),
    Rollback { revision: u64, client_side: bool },
    Test,
    Uninstall,
}

/// An install or an upgrade.
#[derive(Default)]
pub struct Apply<'a> {
    pub is_install: bool,
    /// An install reuses the name of one that failed or was uninstalled.
    pub replace: bool,
    pub archive: &'a [u8],
    pub values: String,
    pub labels: String,
    pub client_side: bool,
    /// Takes the place of what the chart renders, hooks included.
    pub manifest: Option<&'a str>,
}

impl Release<'_> {
    /// Shortens the timeout to what the step has left for the call.
    pub fn fit_into(&mut self, time: Duration) {
        (self.timeout, self.timeout_name) = (self.timeout, self.timeout_name).min((time, STEP_LIMIT));
    }
}

impl Call<'_> {
    /// How its errors begin.
    pub fn doing(&self) -> &'static str {
        match self {
            Self::Apply(Apply { is_install: true, .. }) => "installing",
            Self::Apply(_) => "upgrading",
            Self::Rollback { .. } => "rolling back",
            Self::Test => "testing",
            Self::Uninstall => "uninstalling",
        }
    }
}

impl<'a> Helm<'a> {
    pub fn new(program: &'a Path, step: &'a Step, cluster: &'a Cluster) -> Self {
        Self { program, step, kubeconfig: &cluster.connection().kubeconfig }
    }

    /// The revision that an install or an upgrade would make, rendered for the cluster with `lookup` working.
    pub async fn render(&self, target: &Release<'_>, apply: &Apply<'_>) -> Result<Content, HelmError> {
        // Who owns what is judged afterwards, with more care than Helm's plain refusal.
        let printed = self
            .apply(self.step.scratch_dir()?.path(), target, apply, &["--dry-run=server", "--take-ownership"])
            .await?;
        serde_json::from_slice(&printed).map_err(|_| HelmError::Unreadable)
    }

    /// Like [`Helm::render`], for a chart whose kinds the cluster need not serve. `lookup` finds nothing without
    /// `looks_up`. Helm lays the text out afresh on its way, which can add a line break to a folded string.
    pub async fn render_unchecked(
        &self,
        target: &Release<'_>,
        apply: &Apply<'_>,
        looks_up: bool,
    ) -> Result<Content, HelmError> {
        let (folder, dry_run) =
            (self.step.scratch_dir()?, if looks_up { "--dry-run=server" } else { "--dry-run=client" });
        tokio::fs::create_dir_all(folder.path().join("plugins/captured")).await?;
        tokio::fs::write(folder.path().join("plugins/captured/plugin.yaml"), CAPTURING_RENDERER).await?;
        self.apply(folder.path(), target, apply, &[dry_run, "--post-renderer=captured"]).await?;
        let captured = tokio::fs::read_to_string(folder.path().join("captured.yaml")).await?;
        Content::from_post_renderer(&captured).map_err(|_| HelmError::Unreadable)
    }

    /// Returns what Helm printed, which for an install or an upgrade is the new revision in JSON.
    ///
    /// It writes, so it takes the cluster that can be written.
    pub async fn call(&self, _: &Cluster, target: &Release<'_>, call: &Call<'_>) -> Result<Vec<u8>, HelmError> {
        let scratch = self.step.scratch_dir()?;
        let folder = scratch.path();
        match call {
            Call::Apply(apply) => self.apply(folder, target, apply, &[]).await,
            Call::Rollback { revision, client_side } => {
                let revision = revision.to_string();
                let arguments = [&["rollback", target.release, &revision, KEEP_HISTORY], apply_method(*client_side)];
                self.run(folder, target, &arguments.concat(), &[]).await
            }
            Call::Test => self.run(folder, &Release { hooks: true, ..*target }, &["test", target.release], &[]).await,
            // The records say which objects to wait for. We delete them afterwards.
            Call::Uninstall => self.run(folder, target, &["uninstall", target.release, "--keep-history"], &[]).await,
        }
    }

    async fn apply(
        &self,
        folder: &Path,
        target: &Release<'_>,
        apply: &Apply<'_>,
        flags: &[&str],
    ) -> Result<Vec<u8>, HelmError> {
        let mut arguments = match apply {
            Apply { is_install: false, .. } => vec!["upgrade", "--reset-values", KEEP_HISTORY],
            Apply { replace: false, .. } => vec!["install", "--skip-crds"],
            Apply { replace: true, .. } => vec!["install", "--skip-crds", "--replace"],
        };
        let labels = format!("--labels={}", apply.labels);
        arguments.extend([target.release, "./chart.tgz", "--values=values.json", "--output=json", SKIP_OPENAPI]);
        arguments.extend(flags.iter().chain(apply_method(apply.client_side)));
        arguments.extend((!apply.labels.is_empty()).then_some(labels.as_str()));
        let mut files = vec![("chart.tgz", apply.archive), ("values.json", apply.values.as_bytes())];
        if let Some(manifest) = apply.manifest {
            arguments.push("--post-renderer=edited");
            files.extend([
                ("plugins/edited/plugin.yaml", POST_RENDERER.as_bytes()),
                ("edited.yaml", manifest.as_bytes()),
            ]);
        }
        self.run(folder, target, &arguments, &files).await
    }

    async fn run(
        &self,
        folder: &Path,
        target: &Release<'_>,
        arguments: &[&str],
        files: &[(&str, &[u8])],
    ) -> Result<Vec<u8>, HelmError> {
        tokio::fs::create_dir_all(folder.join("plugins/edited")).await?;
        for (name, content) in files {
            tokio::fs::write(folder.join(name), content).await?;
        }

        // Some of the step's time is kept for saving the result.
        let (limit, setting) =
            (target.timeout, target.timeout_name).min((shortened(self.step.time_left()), STEP_LIMIT));
        let mut command = Command::new(self.program);
        command.env_clear().env("HOME", folder).env("TMPDIR", folder).current_dir(folder);
        command.env("HELM_PLUGINS", folder.join("plugins")).envs(HELM_TUNING).args(arguments);
        command.arg("--kubeconfig=kubeconfig").arg(format!("--namespace={}", target.namespace));
        command.arg(format!("--timeout={}ms", shortened(limit).as_millis()));
        command.args((!target.hooks).then_some("--no-hooks"));
        let (status, reason) = match Box::pin(self.kubeconfig.lend(folder, process::run(command, limit))).await? {
            Ok(output) if output.status.success() => return Ok(output.stdout),
            Ok(output) => (output.status.to_string(), reason(&String::from_utf8_lossy(&output.stderr))),
            Err(ProcessError::TimedOut(_)) => (String::new(), "timed out".into()),
            Err(error) => return Err(error.into()),
        };
        let is_late = reason.contains("deadline exceeded") || reason.contains("timed out");
        let reason = if reason.is_empty() { format!("Helm ended with {status}") } else { reason };
        Err(HelmError::Refused { reason, limit: is_late.then_some((limit, setting)) })
    }
}

/// What `podless run` checks before it starts.
pub async fn check_version(program: &Path) -> Result<(), String> {
    let helm = program.display();
    let output = Command::new(program).env_clear().args(["version", "--short"]).output().await;
    let output = output.map_err(|_| format!("cannot run {helm}; install Helm 4, or name it with --helm"))?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        version if version.trim_start_matches('v').starts_with("4.") => Ok(()),
        version => Err(format!("{helm} has version {version:?}; name a Helm 4 with --helm")),
    }
}

fn apply_method(client_side: bool) -> &'static [&'static str] {
    // Without the force, one `kubectl edit` of a field that the chart sets would block every upgrade.
    if client_side { &["--server-side=false"] } else { &["--server-side=true", "--force-conflicts"] }
}

fn shortened(time: Duration) -> Duration {
    time.saturating_sub(WIND_DOWN.min(time / 4))
}

/// Helm's error on one line, without the warnings before it.
fn reason(stderr: &str) -> String {
    let lines: Vec<_> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let start = lines.iter().position(|line| line.starts_with("Error: ")).unwrap_or(0);
    let text = lines[start..].join(" ");
    ["Error: ", "INSTALLATION FAILED: ", "UPGRADE FAILED: "]
        .iter()
        .fold(&*text, |text, noise| text.trim_start_matches(noise))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_is_the_error_without_the_noise() {
        for (stderr, expected) in [
            (
                "level=WARN msg=\"upgrade failed\"\nError: UPGRADE FAILED: bad values:\n\n- at '/a': no\n",
                "bad values: - at '/a': no",
            ),
            ("Error: INSTALLATION FAILED: boom\n", "boom"),
            ("panic: oh\n", "panic: oh"),
            ("", ""),
        ] {
            assert_eq!(reason(stderr), expected);
        }
    }
}
