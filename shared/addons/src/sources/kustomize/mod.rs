//! Builds a folder with the real Kustomize.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use podless_core::util::{
    process::{self, ProcessError},
    text::describe,
};
use podless_helm::values::to_file;
use serde_json::{Value, json};
use tokio::process::Command;

use super::location::Overlay;
use crate::home::Home;

mod substitute;
mod tree;

use tree::Tree;

const BUILD_TIME: Duration = Duration::from_mins(2);

/// Why a folder cannot be built.
pub struct Refusal {
    /// The file and the line that are the cause, if they are known.
    pub at: Option<(PathBuf, u64)>,
    pub message: String,
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self { at: None, message }
    }
}

/// The objects, as YAML.
pub async fn build(overlay: &Overlay, program: &Path, home: Home<'_>) -> Result<String, Refusal> {
    let shown = overlay.folder.display();
    let folder = overlay.folder.canonicalize().map_err(|error| format!("cannot read {shown}: {error}"))?;
    let mut tree = Tree::new(home, &folder);
    tree.add_folder(&folder)?;
    let mut fields = Value::Object(overlay.kustomization.0.clone());
    let (scratch, mut target) = (tempfile::tempdir().map_err(|error| error.to_string())?, folder.clone());
    if !overlay.kustomization.is_empty() {
        target = scratch.path().canonicalize().map_err(|error| error.to_string())?;
        // Kustomize takes no absolute path for a folder.
        let relative = |path: &Path| {
            json!("../".repeat(target.iter().count() - 1) + path.to_string_lossy().trim_start_matches('/'))
        };
        for component in fields.get_mut("components").and_then(Value::as_array_mut).into_iter().flatten() {
            *component = relative(&tree.add(&folder, component.as_str().unwrap_or_default())?);
        }
        fields["resources"] = json!([relative(&folder)]);
        std::fs::write(target.join("kustomization.yaml"), to_file(&fields)).map_err(|error| error.to_string())?;
    }

    let mut command = Command::new(program);
    // A function's environment holds its AWS credentials. With no `PATH`, Kustomize cannot run Git either.
    command.env_clear().env("HOME", scratch.path()).env("TMPDIR", scratch.path()).arg("build");
    // Like Flux, this lets a kustomization name a file in another folder, but only if every such path has been checked.
    command
        .args((!tree.has_unchecked_paths).then_some("--load-restrictor=LoadRestrictionsNone"))
        .arg("--")
        .arg(&target);
    let output = process::run(command, BUILD_TIME).await.map_err(|error| match error {
        ProcessError::Io { .. } => format!("{}; install Kustomize, or name it in PODLESS_KUSTOMIZE", describe(&error)),
        other => format!("kustomize build {shown}: {other}"),
    })?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let cause = stderr.split_once("Error: ").map_or(&*stderr, |(_, cause)| cause);
        return Err(format!("kustomize build {shown}: {}", without_literals(cause.trim())).into());
    }
    let built = String::from_utf8_lossy(&output.stdout);
    substitute::check_secrets(&built, &overlay.substitute)?;
    Ok(substitute::all(&built, &overlay.substitute)?)
}

/// If a generator's entry cannot be read, Kustomize quotes it and all its neighbours, which may be passwords.
fn without_literals(cause: &str) -> String {
    match cause.split_once("loading KV pairs") {
        Some((start, _)) => {
            format!("{start}a generator has an entry that is not KEY=VALUE, or a key that is not valid")
        }
        None => cause.into(),
    }
}

/// The folder's kustomization, if it has one.
pub fn file_in(folder: &Path) -> Option<PathBuf> {
    ["kustomization.yaml", "kustomization.yml", "Kustomization"]
        .into_iter()
        .map(|name| folder.join(name))
        .find(|it| it.is_file())
}
