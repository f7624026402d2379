//! The trait that a controller implements, and what its steps return.

use std::{fmt, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Map, Value, json};

use super::{Inspection, Ports, Step, rbac::Rights};
use crate::{
    cluster::{Cluster, ClusterError},
    error::Error,
    model::{
        Next, ObjectRef, Owner, Settings, Watch,
        settings::{Declared, SettingError},
    },
    ports::SecretError,
    util::text::{ERROR_LIMIT, describe, shorten},
};

#[async_trait]
pub trait Reconciler: Send + Sync + 'static {
    /// The name in keys, on the command line and in the template.
    fn name(&self) -> &'static str;

    /// What can wake a step. Kind names must differ within one reconciler.
    fn watches(&self, settings: &Settings) -> Vec<Watch>;

    /// Reads afresh, decides, acts, and says what comes next.
    ///
    /// A step never sleeps or polls. It may be killed after any call and run again, so each effect must be idempotent.
    async fn step(&self, step: &Step) -> Result<Next, Failure>;

    /// Maps a change to the keys it concerns besides the object's own and its owner's, which the engine finds.
    ///
    /// Missing a key here only delays its step until the next scan.
    async fn route(
        &self,
        _object: &ObjectRef,
        _owner: Option<&Owner>,
        _cluster: &Cluster,
    ) -> Result<Route, ClusterError> {
        Ok(Route::Keys(Vec::new()))
    }

    /// Answers a request from the bus, as a rule by storing it with [`Ports::request`]. It runs outside any step.
    ///
    /// A refusal is an answer too. After an error the request is delivered again.
    async fn answer(&self, _request: &Value, _ports: &Ports, _settings: &Settings) -> Result<Value, Error> {
        Ok(json!({"outcome": "refused", "message": format!("{} takes no requests", self.name())}))
    }

    /// Keys that every cluster has, whether or not such an object exists. The scan starts them.
    fn standing_keys(&self, _settings: &Settings) -> Vec<ObjectRef> {
        Vec::new()
    }

    /// What each scan looks at besides the watched objects. One scan in every ten minutes is thorough.
    fn inspection(&self, _is_thorough: bool) -> Option<Box<dyn Inspection>> {
        None
    }

    /// What steps may do in a cluster besides reading what is watched.
    fn rights(&self, _settings: &Settings) -> Rights {
        Rights::Only(Vec::new())
    }

    /// The finalizers that steps put on the reconciled kinds.
    fn finalizers(&self) -> &'static [&'static str] {
        &[]
    }

    fn crds(&self) -> Vec<CustomResourceDefinition> {
        Vec::new()
    }

    fn settings(&self) -> &'static [&'static dyn Declared] {
        &[]
    }

    /// The reconcilers that it exchanges [letters](crate::store::Letter) with. Each of them must name it too.
    ///
    /// Its function may then also keep rows under `data/NAME/`, and read those of its peers. It may also read the records
    /// of their keys outside any cluster.
    fn peers(&self) -> &'static [&'static str] {
        &[]
    }

    /// The reconcilers that it gives work to as a person would, with [blobs](crate::store::Blobs) and a request.
    ///
    /// Its function may then write the records of their keys outside any cluster, and add blobs under `data/THEIRS/`.
    /// It may also read the rest of that folder, and keep rows under `data/NAME/`.
    fn directs(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether its steps list the registered clusters. Its keys are then woken when one is added, resumed or removed.
    fn follows_fleet(&self) -> bool {
        false
    }

    /// The IAM actions that its function may take on any resource.
    fn iam_actions(&self) -> &'static [&'static str] {
        &[]
    }

    /// What its role may ask of Secrets Manager and Parameter Store, under the prefixes that the stack allows.
    fn value_access(&self) -> crate::ports::values::ValueAccess {
        crate::ports::values::ValueAccess::None
    }

    /// Its metrics that the dashboard shows under "Needs attention".
    fn alert_metrics(&self) -> &'static [&'static str] {
        &[]
    }

    /// Checks that this machine has what steps need, before `podless run` starts.
    async fn preflight(&self) -> Result<(), String> {
        Ok(())
    }

    /// Tries the server outside the cluster that steps rely on, for `podless doctor`. `None` if there is no such server.
    async fn check_backend(&self, _: &Cluster, _: &Ports, _: &Settings) -> Option<Result<String, String>> {
        None
    }

    /// The flags that it adds to `podless cluster bootstrap`.
    fn bootstrap_flags(&self) -> &'static [Flag] {
        &[]
    }

    /// Objects for that command to create. `flag` gives a flag's value. Users may edit the objects afterwards.
    fn bootstrap(&self, _cluster: &str, _flag: &dyn Fn(&str) -> Option<String>) -> Vec<Value> {
        Vec::new()
    }

    /// What `podless status` shows of a memo. `ago` puts a time into words, such as `5m ago`.
    fn summarize(&self, _memo: &Value, _ago: &dyn Fn(Timestamp) -> String) -> Summary {
        Summary::default()
    }
}

pub struct Flag {
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Added to the object in `-o json`.
    pub fields: Map<String, Value>,
    /// Put before the detail in the table.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Keys(Vec<ObjectRef>),
    /// Let a scan find the keys that read this object.
    Scan,
}

/// A step that did not succeed. The engine retries it with growing delays.
///
/// The text is stored and logged, so it must hold no secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    message: String,
    first_retry: Duration,
    exact: bool,
    /// What a server asked for with `Retry-After`.
    pub(crate) not_before: Duration,
}

impl Failure {
    pub fn new(message: impl AsRef<str>) -> Self {
        Self {
            message: shorten(message.as_ref(), ERROR_LIMIT),
            first_retry: Duration::from_secs(10),
            exact: false,
            not_before: Duration::ZERO,
        }
    }

    /// A failure that quotes `error` and its causes.
    pub fn from_error(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::new(describe(error))
    }

    /// Sets the first delay of the backoff, which is otherwise 10 s.
    pub fn retry_in(self, first_retry: Duration) -> Self {
        Self { first_retry, ..self }
    }

    /// Replaces the backoff with one fixed delay, for an object that gives its own.
    pub fn retry_every(self, delay: Duration) -> Self {
        Self { first_retry: delay, exact: true, ..self }
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.exact
    }

    pub fn first_retry(&self) -> Duration {
        self.first_retry
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        let failure = Self::from_error(&error);
        // Someone else wrote first, so a quick retry with a fresh read is enough.
        if error.is_conflict() { failure.retry_in(Duration::from_secs(1)) } else { failure }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::from_error(&error)
    }
}

impl From<SettingError> for Failure {
    fn from(error: SettingError) -> Self {
        Self::from_error(&error)
    }
}

impl From<SecretError> for Failure {
    fn from(error: SecretError) -> Self {
        Self::from_error(&error)
    }
}
