//! What a terminal needs in order to use the sandbox, and none of the user's own clusters, accounts or Helm settings.

use std::{fmt, fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use podless_testbed::{ControlPlane, Registry, kustomize, podless, scratch, tool};
use serde_json::{Value, json};

/// Each of these variables would override one that the sandbox sets.
const UNSET: [&str; 4] = [
    "HELM_KUBEAPISERVER HELM_KUBECONTEXT HELM_KUBETOKEN HELM_KUBECAFILE HELM_KUBEASUSER HELM_KUBEASGROUPS",
    "HELM_KUBETLS_SERVER_NAME HELM_NAMESPACE HELM_DRIVER HELM_PLUGINS PODLESS_HELM",
    "HELM_REGISTRY_CONFIG HELM_REPOSITORY_CONFIG HELM_REPOSITORY_CACHE HELM_CONTENT_CACHE",
    "AWS_PROFILE AWS_DEFAULT_PROFILE AWS_SESSION_TOKEN AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
];

/// The sandbox has no AWS. A command with `--stack` fails at port 0, on which nothing can listen.
const NO_AWS: [&str; 3] = [
    "AWS_ENDPOINT_URL=http://127.0.0.1:0 AWS_EC2_METADATA_DISABLED=true AWS_REGION=us-east-1",
    "AWS_ACCESS_KEY_ID=sandbox AWS_SECRET_ACCESS_KEY=sandbox",
    "AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null",
];

pub struct Environment {
    contexts: Vec<String>,
    registry: String,
    /// The lines of the file, for a POSIX shell.
    lines: Vec<String>,
    /// The file's path, quoted for a shell.
    file: String,
}

impl Environment {
    /// Writes a folder with the kubeconfig, links to the programs, and the file to `source`.
    pub fn write(clusters: &[(String, ControlPlane)], registry: &Registry) -> Result<Self> {
        let folder = std::path::absolute(scratch("sandbox")?)?;
        fs::write(folder.join("kubeconfig"), format!("{:#}\n", kubeconfig(clusters)?))?;
        // The programs' own folders have more in them, which would hide the user's programs of the same names.
        fs::create_dir(folder.join("bin"))?;
        for command in [podless()?, tool("helm")?, tool("kubectl")?, tool("crane")?, kustomize()?] {
            let program = std::path::absolute(command.get_program())?;
            symlink(&program, folder.join("bin").join(program.file_name().context("a program has no name")?))?;
        }

        let mut lines = vec![
            format!("export SANDBOX={} SANDBOX_REGISTRY={}", quoted(&folder)?, registry.host),
            r#"export PATH="$SANDBOX/bin:$PATH""#.into(),
            r#"export KUBECONFIG="$SANDBOX/kubeconfig" KUBECACHEDIR="$SANDBOX/kubectl" KUBERC=off"#.into(),
            r#"export HELM_CONFIG_HOME="$SANDBOX/helm" HELM_CACHE_HOME="$SANDBOX/helm" HELM_DATA_HOME="$SANDBOX/helm""#
                .into(),
            r#"export DOCKER_CONFIG="$SANDBOX/docker""#.into(),
            // podless refuses a list that ends with a comma.
            r#"NO_PROXY="${NO_PROXY:-${no_proxy:-}}"; export NO_PROXY="127.0.0.1${NO_PROXY:+,$NO_PROXY}""#.into(),
        ];
        lines.extend(NO_AWS.map(|variables| format!("export {variables}")));
        lines.extend(UNSET.map(|variables| format!("unset {variables}")));
        let file = folder.join("env");
        fs::write(&file, lines.join("\n") + "\n")?;
        let contexts = clusters.iter().map(|(name, _)| name.clone()).collect();
        Ok(Self { contexts, registry: registry.host.clone(), lines, file: quoted(&file)? })
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { contexts, registry, lines, file } = self;
        writeln!(out, "\nThe environment, to paste into another terminal:\n\n  {}\n", lines.join("\n  "))?;
        writeln!(out, "Or, with the same effect:\n\n  source {file}\n")?;
        let current = contexts.first().map(String::as_str).unwrap_or_default();
        writeln!(out, "Contexts: {}. The current one is {current}.", contexts.join(", "))?;
        writeln!(out, "Registry: oci://{registry}")?;
        writeln!(out, "The sandbox is ready. Ctrl-C stops it and deletes its clusters.")
    }
}

/// One context for each cluster. The certificates are part of the file, so that a copy of it works anywhere.
fn kubeconfig(clusters: &[(String, ControlPlane)]) -> Result<Value> {
    let (mut contexts, mut servers, mut users) = (Vec::new(), Vec::new(), Vec::new());
    for (name, plane) in clusters {
        let own: Value = serde_json::from_slice(&fs::read(plane.kubeconfig())?)?;
        let cluster = &own["clusters"][0]["cluster"];
        let authority = cluster["certificate-authority"].as_str().context("a kubeconfig names no certificate")?;
        let authority = BASE64_STANDARD.encode(fs::read(plane.kubeconfig().with_file_name(authority))?);
        contexts.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
        servers.push(
            json!({"name": name, "cluster": {"server": cluster["server"], "certificate-authority-data": authority}}),
        );
        users.push(json!({"name": name, "user": own["users"][0]["user"]}));
    }
    let current = clusters.first().map(|(name, _)| name);
    Ok(json!({"apiVersion": "v1", "kind": "Config", "current-context": current,
        "contexts": contexts, "clusters": servers, "users": users}))
}

fn quoted(path: &Path) -> Result<String> {
    let text =
        path.to_str().with_context(|| format!("{} is not UTF-8; set TMPDIR to another folder", path.display()))?;
    Ok(shlex::try_quote(text)?.into_owned())
}
