use std::{path::PathBuf, process::ExitCode, sync::Arc};

fn main() -> ExitCode {
    // Helm and Kustomize travel in the function's zip.
    let root = PathBuf::from(std::env::var_os("LAMBDA_TASK_ROOT").unwrap_or_default());
    let programs = podless_sources::Programs { helm: root.join("bin/helm"), kustomize: root.join("bin/kustomize") };
    let sources = podless_sources::Sources::new(programs, Arc::new(podless_aws::Ecr::default()));
    podless_aws::lambda::serve(sources)
}
