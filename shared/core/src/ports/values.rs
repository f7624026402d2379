//! The port through which a release takes values from Secrets Manager and Parameter Store.

use async_trait::async_trait;

use super::{PortError, SecretError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    SecretsManager,
    ParameterStore,
}

/// What a reconciler's role may ask of those services.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueAccess {
    None,
    Versions,
    Values,
}

#[async_trait]
pub trait ValueStore: Send + Sync {
    /// The current version of each name, in the same order. No value is read.
    async fn versions(&self, service: Service, names: &[String]) -> Vec<Result<String, SecretError>>;

    /// The value of a version that [`ValueStore::versions`] has given.
    async fn read(&self, service: Service, name: &str, version: &str) -> Result<Vec<u8>, SecretError>;
}

/// The port of an engine that has no access to AWS.
pub struct NoValueStore;

#[async_trait]
impl ValueStore for NoValueStore {
    async fn versions(&self, _: Service, names: &[String]) -> Vec<Result<String, SecretError>> {
        names.iter().map(|name| Err(out_of_reach(name))).collect()
    }

    async fn read(&self, _: Service, name: &str, _: &str) -> Result<Vec<u8>, SecretError> {
        Err(out_of_reach(name))
    }
}

fn out_of_reach(name: &str) -> SecretError {
    PortError::new(format!("reading {name:?}"), "this engine has no access to AWS").into()
}
