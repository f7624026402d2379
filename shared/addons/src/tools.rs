//! What reading a file needs besides the file and the fleet.

use std::path::{Path, PathBuf};

use podless_core::{ports::values::ValueStore, util::process};

use crate::{cache::Cache, charts::Client};

#[derive(Clone, Debug)]
pub struct Programs {
    /// It packs the charts that are folders.
    pub helm: PathBuf,
    pub kustomize: PathBuf,
}

impl Programs {
    /// Kustomize is the program that `PODLESS_KUSTOMIZE` names, or else the one on `PATH`.
    pub fn with_helm(helm: PathBuf) -> Self {
        let kustomize = std::env::var_os("PODLESS_KUSTOMIZE").unwrap_or_else(|| "kustomize".into());
        Self { helm, kustomize: process::find(Path::new(&kustomize)) }
    }
}

#[derive(Clone, Copy)]
pub struct Tools<'a> {
    pub client: &'a Client,
    pub programs: &'a Programs,
    pub values: &'a dyn ValueStore,
    pub cache: &'a Cache,
}
