//! `--stack` or `--state`

use std::{path::PathBuf, sync::Arc};

use anyhow::anyhow;
use clap::Args;
use podless_fleet::{Backend, EngineLock, Folder, LockError, Reconcilers, StackError};
use podless_local::{Options, StateDir, StateError};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct BackendArgs {
    /// The CloudFormation stack that podless was deployed as
    #[arg(long, value_name = "NAME")]
    stack: Option<String>,
    /// The state folder of `podless run`
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

/// A backend, with what a command needs to run an engine on it or to suggest another command.
pub struct Opened {
    pub backend: Backend,
    /// The result of [`BackendArgs::flags`].
    pub flags: String,
    /// `None` for a stack.
    pub state: Option<Arc<StateDir>>,
}

struct StateLock(Arc<StateDir>);

impl BackendArgs {
    pub async fn open(&self, known: &Reconcilers) -> anyhow::Result<Backend> {
        Ok(self.open_whole(known).await?.backend)
    }

    pub async fn open_whole(&self, known: &Reconcilers) -> anyhow::Result<Opened> {
        let Some(path) = &self.state else {
            let backend = open_stack(self.stack.as_deref().unwrap_or_default(), known).await?;
            return Ok(Opened { backend, flags: self.flags(), state: None });
        };
        let state = Arc::new(StateDir::open(path)?);
        let Options { settings, secrets, cluster, .. } = Options::last_used(&state.ports(None).table).await?;
        let ports = podless_aws::with_own_credentials(state.ports(secrets));
        let folder = Folder { lock: Box::new(StateLock(state.clone())), own_cluster: cluster };
        Ok(Opened {
            backend: Backend::on_folder(folder, ports, settings, known),
            flags: self.flags(),
            state: Some(state),
        })
    }

    /// Like [`BackendArgs::open`], but a state folder need not exist yet.
    pub async fn create(&self, known: &Reconcilers) -> anyhow::Result<Backend> {
        self.state.as_deref().map(StateDir::create).transpose()?;
        self.open(known).await
    }

    /// `None` for a state folder that does not exist yet, so that a command which is refused leaves none behind.
    pub async fn open_if_present(&self, known: &Reconcilers) -> anyhow::Result<Option<Backend>> {
        match self.open(known).await {
            Err(error) if matches!(error.downcast_ref(), Some(StateError::Absent(_))) => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.state.is_some()
    }

    /// These flags as they would be typed after another command, with a space before them.
    pub fn flags(&self) -> String {
        let Some(folder) = &self.state else {
            return format!(" --stack {}", self.stack.as_deref().unwrap_or_default());
        };
        format!(" --state {}", shlex::try_quote(&folder.to_string_lossy()).unwrap_or_default())
    }
}

pub async fn open_stack(name: &str, known: &Reconcilers) -> anyhow::Result<Backend> {
    Backend::on_stack(name, known).await.map_err(|error| match error {
        StackError::NotFound { .. } => anyhow!("{error}; check --stack and AWS_REGION, or create it with `sam deploy`"),
        other => other.into(),
    })
}

impl EngineLock for StateLock {
    fn is_held(&self) -> Result<bool, LockError> {
        Ok(self.0.is_held()?)
    }

    fn problem(&self) -> Result<Option<String>, LockError> {
        Ok(self.0.engine_problem()?)
    }
}
