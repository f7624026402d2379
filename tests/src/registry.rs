//! A real OCI registry, in memory.

use anyhow::{Context, Result, ensure};

use crate::{Chart, Daemon, Run, tool};

pub struct Registry {
    /// `127.0.0.1:PORT`
    pub host: String,
    daemon: Daemon,
}

impl Registry {
    pub async fn start() -> Result<Self> {
        // It chooses its own port, since a test could otherwise reach another test's registry, which stops at any time.
        let daemon = Daemon::start("registry", tool("crane")?.args(["registry", "serve", "--address=127.0.0.1:0"]))?;
        let port = || async {
            let log = daemon.log();
            let said = log.split_once("serving on port ").and_then(|(_, rest)| rest.split_once('\n'));
            Ok(said.context("it has named no port")?.0.parse::<u16>()?)
        };
        let port = daemon.wait_for("the registry listens", port).await?;
        Ok(Self { host: format!("127.0.0.1:{port}"), daemon })
    }

    /// Fails if its process has ended.
    pub fn check(&self) -> Result<()> {
        self.daemon.check()
    }

    /// Packages the chart and pushes it to `<path>/<its name>`, both with Helm. Returns its manifest's digest.
    pub async fn push(&self, path: &str, chart: &Chart) -> Result<String> {
        self.push_archive(path, &chart.package().await?).await
    }

    pub async fn push_archive(&self, path: &str, archive: &std::path::Path) -> Result<String> {
        let target = format!("oci://{}/{path}", self.host);
        let pushed = tool("helm")?.args(["push", "--plain-http"]).arg(archive).arg(target).finish("").await?;
        ensure!(pushed.code == Some(0), "helm push failed: {}", pushed.stderr);
        let digest = pushed.stdout.lines().chain(pushed.stderr.lines()).find_map(|line| line.strip_prefix("Digest: "));
        Ok(digest.context("helm push printed no digest")?.into())
    }

    /// Whether `crane` finds a manifest, given as `REPOSITORY:TAG` or `REPOSITORY@DIGEST`.
    pub async fn has(&self, reference: &str) -> Result<bool> {
        let asked =
            tool("crane")?.args(["manifest", "--insecure", &format!("{}/{reference}", self.host)]).finish("").await?;
        ensure!(asked.code == Some(0) || asked.stderr.contains("_UNKNOWN"), "crane failed: {}", asked.stderr);
        Ok(asked.code == Some(0))
    }
}
