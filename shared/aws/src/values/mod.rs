//! Values for releases, from Secrets Manager and Parameter Store.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_ssm::{operation::describe_parameters::DescribeParametersOutput, types::ParameterStringFilter};
use futures::{StreamExt, stream};
use podless_core::{
    ports::{
        PortError, SecretError,
        values::{Service, ValueStore},
    },
    util::text::describe,
};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use crate::secrets::{content, not_read};

mod prefixes;

pub use prefixes::Prefixes;

/// Parameter Store allows an account 40 reads a second. An engine on one machine reads at this pace.
const ENGINE_PACE: Duration = Duration::from_millis(30);
/// A stack runs ten functions at once by default, and they share those reads.
const FUNCTION_PACE: Duration = Duration::from_millis(300);
/// The most names that one filter of `DescribeParameters` takes.
const BATCH: usize = 50;
const AT_ONCE: usize = 8;
const MAX_KEPT: usize = 200;

/// By default it allows any name, and looks for AWS credentials only once a name is asked for.
#[derive(Default)]
pub struct AwsValues {
    config: Option<SdkConfig>,
    prefixes: Option<Prefixes>,
    clients: OnceCell<Clients>,
    /// A version never changes, so a warm function reads it once for all clusters.
    kept: Mutex<BTreeMap<(Service, String, String), Vec<u8>>>,
    next_parameter_at: Mutex<Option<Instant>>,
}

struct Clients {
    secrets: aws_sdk_secretsmanager::Client,
    parameters: aws_sdk_ssm::Client,
}

impl AwsValues {
    pub fn of_stack(config: &SdkConfig, prefixes: Prefixes) -> Self {
        Self { config: Some(config.clone()), prefixes: Some(prefixes), ..Self::default() }
    }

    async fn clients(&self) -> &Clients {
        let connect = || async {
            let config = match &self.config {
                Some(config) => config.clone(),
                None => Box::pin(crate::config().load()).await,
            };
            let secrets = aws_sdk_secretsmanager::Client::new(&config);
            Clients { secrets, parameters: aws_sdk_ssm::Client::new(&config) }
        };
        self.clients.get_or_init(connect).await
    }

    fn check(&self, name: &str) -> Result<(), SecretError> {
        self.prefixes.as_ref().map_or(Ok(()), |prefixes| prefixes.check(name))
    }

    async fn secret_version(&self, name: &str) -> Result<String, SecretError> {
        self.check(name)?;
        let described = self.clients().await.secrets.describe_secret().secret_id(name).send().await;
        let described = described.map_err(|error| not_read(name, error))?;
        let mut versions = described.version_ids_to_stages.into_iter().flatten();
        let current = versions.find(|(_, stages)| stages.iter().any(|stage| stage == "AWSCURRENT"));
        let current = current.filter(|_| described.deleted_date.is_none());
        current.map(|(version, _)| version).ok_or_else(|| SecretError::Missing(name.into()))
    }

    async fn parameter_versions(&self, names: &[String]) -> Vec<Result<String, SecretError>> {
        let allowed = names.iter().filter(|name| self.check(name).is_ok()).cloned().collect();
        let found = self.describe_parameters(allowed).await.map_err(|error| describe(&*error));
        let version = |name: &String| {
            self.check(name)?;
            let found =
                found.as_ref().map_err(|cause| PortError::new(format!("looking up {name:?}"), cause.clone()))?;
            found.get(name.trim_start_matches('/')).cloned().ok_or_else(|| SecretError::Missing(name.clone()))
        };
        names.iter().map(version).collect()
    }

    /// A parameter that is deleted and made again starts at 1, so its version here is `NUMBER@TIME`.
    async fn describe_parameters(
        &self,
        names: Vec<String>,
    ) -> Result<BTreeMap<String, String>, Box<dyn std::error::Error + Send + Sync>> {
        let mut versions = BTreeMap::new();
        if names.is_empty() {
            return Ok(versions);
        }
        let filter = ParameterStringFilter::builder().key("Name").option("Equals").set_values(Some(names)).build()?;
        let request = self.clients().await.parameters.describe_parameters().parameter_filters(filter).max_results(50);
        let pages = request.into_paginator().send().try_collect().await?;
        for found in pages.iter().flat_map(DescribeParametersOutput::parameters) {
            let (name, time) = (found.name().unwrap_or_default(), found.last_modified_date.map_or(0, |it| it.secs()));
            versions.insert(name.trim_start_matches('/').into(), format!("{}@{time}", found.version));
        }
        Ok(versions)
    }

    async fn read_parameter(&self, name: &str, version: &str) -> Result<Vec<u8>, SecretError> {
        let pace = if self.prefixes.is_some() { FUNCTION_PACE } else { ENGINE_PACE };
        let turn = {
            let mut next = self.next_parameter_at.lock().await;
            let turn = next.map_or_else(Instant::now, |next| next.max(Instant::now()));
            *next = Some(turn + pace);
            turn
        };
        tokio::time::sleep_until(turn).await;
        let number = version.split_once('@').map_or(version, |(number, _)| number);
        let request = self.clients().await.parameters.get_parameter().name(format!("{name}:{number}"));
        let found = request.with_decryption(true).send().await.map_err(|error| not_read(name, error))?;
        Ok(found.parameter.and_then(|parameter| parameter.value).unwrap_or_default().into_bytes())
    }

    async fn read_secret(&self, name: &str, version: &str) -> Result<Vec<u8>, SecretError> {
        let request = self.clients().await.secrets.get_secret_value().secret_id(name).version_id(version);
        request.send().await.map(content).map_err(|error| not_read(name, error))
    }
}

#[async_trait]
impl ValueStore for AwsValues {
    async fn versions(&self, service: Service, names: &[String]) -> Vec<Result<String, SecretError>> {
        if service == Service::SecretsManager {
            let pending: Vec<_> = names.iter().map(|name| self.secret_version(name)).collect();
            return stream::iter(pending).buffered(AT_ONCE).collect().await;
        }
        let mut versions = Vec::new();
        for batch in names.chunks(BATCH) {
            versions.extend(self.parameter_versions(batch).await);
        }
        versions
    }

    async fn read(&self, service: Service, name: &str, version: &str) -> Result<Vec<u8>, SecretError> {
        self.check(name)?;
        let key = (service, name.to_owned(), version.to_owned());
        if let Some(value) = self.kept.lock().await.get(&key) {
            return Ok(value.clone());
        }
        let value = match service {
            Service::SecretsManager => self.read_secret(name, version).await?,
            Service::ParameterStore => self.read_parameter(name, version).await?,
        };
        let mut kept = self.kept.lock().await;
        if kept.len() == MAX_KEPT {
            kept.clear();
        }
        kept.insert(key, value.clone());
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use aws_credential_types::Credentials;
    use serde_json::json;
    use wiremock::{Mock, MockServer, ResponseTemplate, matchers::header};

    use super::*;

    #[tokio::test]
    async fn a_thousand_clusters_read_a_parameter_once_and_other_parameters_wait_their_turn() {
        let server = MockServer::start().await;
        let reply = ResponseTemplate::new(200).set_body_json(json!({"Parameter": {"Value": "v"}}));
        Mock::given(header("x-amz-target", "AmazonSSM.GetParameter")).respond_with(reply).mount(&server).await;
        let config = crate::config().endpoint_url(server.uri()).region("eu-west-1");
        let config = config.credentials_provider(Credentials::new("a", "b", None, None, "test")).load().await;
        let (values, began) = (AwsValues::of_stack(&config, Prefixes::new("podless/hub/", "")), Instant::now());
        for name in std::iter::repeat_n("shared", 1000).chain(["a", "b"]) {
            let name = format!("/podless/hub/values/{name}");
            assert_eq!(values.read(Service::ParameterStore, &name, "3@17").await.unwrap(), b"v");
        }
        assert!(began.elapsed() >= FUNCTION_PACE * 2);
        assert!(values.read(Service::ParameterStore, "/other", "1@17").await.is_err());

        let requests = server.received_requests().await.unwrap();
        let asked = json!({"Name": "/podless/hub/values/shared:3", "WithDecryption": true});
        assert_eq!((requests.len(), requests[0].body_json::<serde_json::Value>().unwrap()), (3, asked));
    }
}
