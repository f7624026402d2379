//! A stack or a state folder, with the same ports either way.

use std::time::Duration;

use podless_core::{
    Key, Ports, Settings,
    store::{Access, Record, Registration},
    util::text::shorten,
};

use crate::{
    error::{Error, LockError},
    event::{Event, Observer},
    reconcilers::Reconcilers,
    stack::{DeployedStack, StackError},
};

const STEP_POLL: Duration = Duration::from_millis(500);

pub struct Backend {
    pub ports: Ports,
    /// The defaults that the reconcilers run with.
    pub settings: Settings,
    pub reconcilers: Reconcilers,
    /// `None` for a state folder.
    pub stack: Option<DeployedStack>,
    folder: Option<Folder>,
}

/// What a backend knows of a state folder. The caller opens the folder, so that a function need not link SQLite.
pub struct Folder {
    pub lock: Box<dyn EngineLock>,
    /// The cluster that `podless run` was last started for, or empty if it was started for none.
    pub own_cluster: String,
}

/// The lock that an engine holds on a state folder while it runs.
pub trait EngineLock: Send + Sync {
    fn is_held(&self) -> Result<bool, LockError>;

    /// Why the folder may be out of date, as words that follow the engine's name, such as `is not running`.
    fn problem(&self) -> Result<Option<String>, LockError>;
}

impl Backend {
    pub async fn on_stack(name: &str, reconcilers: &Reconcilers) -> Result<Self, StackError> {
        let stack = DeployedStack::look_up(name, reconcilers).await?;
        let (ports, settings) = (stack.resources.ports(&stack.config, None), stack.settings.clone());
        Ok(Self { ports, settings, reconcilers: reconcilers.clone(), stack: Some(stack), folder: None })
    }

    pub fn on_folder(folder: Folder, ports: Ports, settings: Settings, reconcilers: &Reconcilers) -> Self {
        Self { ports, settings, reconcilers: reconcilers.clone(), stack: None, folder: Some(folder) }
    }

    /// Whether the reconciler is switched on. In a state folder, every reconciler is.
    pub(crate) fn has(&self, reconciler: &str) -> bool {
        self.stack.as_ref().is_none_or(|stack| !stack.switched_off.contains(&reconciler))
    }

    /// Refuses work that no function would ever pick up.
    pub fn require(&self, reconcilers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(), Error> {
        let off = reconcilers.into_iter().find(|name| !self.has(name.as_ref()));
        off.map_or(Ok(()), |name| Err(Error::SwitchedOff(name.as_ref().into())))
    }

    /// Whether `podless run` registered this cluster for itself.
    pub(crate) fn was_run_on(&self, cluster: &Registration) -> bool {
        matches!(cluster.access, Access::Files { .. })
            || self.folder.as_ref().is_some_and(|folder| folder.own_cluster == cluster.name)
    }

    /// Why the records may be out of date, as a sentence. `overdue` names the clusters whose scans are late.
    pub(crate) fn engine_problem(&self, overdue: &[&str]) -> Result<Option<String>, Error> {
        let problem = if let Some(folder) = &self.folder {
            folder.lock.problem().map_err(Error::Lock)?.map(|problem| format!("`podless run` {problem}"))
        } else {
            let names = shorten(&overdue.join(", "), 200);
            (!names.is_empty()).then(|| format!("The scans of {names} have stopped (see `podless doctor`)"))
        };
        Ok(problem.map(|problem| format!("{problem}, so what follows may be out of date.")))
    }

    /// Whether this is a state folder on which no engine runs.
    pub fn is_idle(&self) -> Result<bool, Error> {
        let Some(folder) = &self.folder else { return Ok(false) };
        Ok(!folder.lock.is_held().map_err(Error::Lock)?)
    }

    /// Who is acting, for a rollout's record.
    pub async fn caller(&self) -> Result<String, Error> {
        match &self.stack {
            Some(stack) => Ok(podless_aws::caller(&stack.config).await?),
            None => Ok(whoami::username().unwrap_or_else(|_| "unknown".into())),
        }
    }

    pub async fn cluster(&self, name: &str) -> Result<Registration, Error> {
        self.ports.table.cluster(name).await?.ok_or_else(|| Error::UnknownCluster(name.into()))
    }

    /// The cluster of that name, or all clusters if no name is given.
    pub(crate) async fn clusters(&self, name: Option<&str>) -> Result<Vec<Registration>, Error> {
        match name {
            Some(name) => Ok(vec![self.cluster(name).await?]),
            None => Ok(self.ports.table.clusters().await?),
        }
    }

    /// Waits until none of the records that `read` returns has a step running.
    pub async fn wait_for_steps(
        &self,
        read: impl AsyncFn() -> Result<Vec<Record>, Error>,
        observer: Observer<'_>,
    ) -> Result<(), Error> {
        let mut announced = false;
        loop {
            let (last, now) = (read().await?.iter().filter_map(|record| record.lease_until).max(), self.ports.now());
            let Some(until) = last.filter(|until| *until > now) else { return Ok(()) };
            if !std::mem::replace(&mut announced, true) {
                observer(&Event::WaitingForSteps { now, until })?;
            }
            tokio::time::sleep(STEP_POLL).await;
        }
    }

    /// Pauses a key, and waits for its running step to end, so that its rows can be deleted.
    pub(crate) async fn stop_steps(&self, key: &Key, observer: Observer<'_>) -> Result<(), Error> {
        self.ports.pause(key, true).await?;
        if self.is_idle()? {
            return Ok(());
        }
        self.wait_for_steps(async || Ok(self.ports.table.record(key).await?.into_iter().collect()), observer).await
    }
}
