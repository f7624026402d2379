//! Finds a deployed stack's resources and parameters in CloudFormation.

use aws_config::SdkConfig;
use aws_credential_types::provider::{ProvideCredentials, error::CredentialsError};
use aws_sdk_cloudformation::{
    error::{ProvideErrorMetadata, SdkError},
    operation::describe_stacks::DescribeStacksError,
};
use podless_aws::Stack;
use podless_core::{Reconciler, Settings};

use crate::reconcilers::{Reconcilers, pascal_case, switch};

pub struct DeployedStack {
    pub name: String,
    pub config: SdkConfig,
    pub resources: Stack,
    /// `None` if the stack was deployed without a webhook.
    pub webhook_url: Option<String>,
    /// Steps at once, for each reconciler.
    pub concurrency: u32,
    /// The settings that the stack's parameters give.
    pub(crate) settings: Settings,
    pub(crate) switched_off: Vec<&'static str>,
}

#[derive(Debug, thiserror::Error)]
pub enum StackError {
    #[error("no AWS region is set; set AWS_REGION, or AWS_PROFILE")]
    NoRegion,
    #[error("no AWS credentials were found; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")]
    NoCredentials,
    #[error("the AWS credentials cannot be used; check AWS_PROFILE, or log in again")]
    Credentials(#[source] CredentialsError),
    #[error("there is no stack {name:?} in {region}")]
    NotFound { name: String, region: String },
    #[error("looking up stack {name:?}")]
    Lookup { name: String, source: Box<SdkError<DescribeStacksError>> },
    #[error("stack {name:?} has no output {key}; is it a podless stack, and fully deployed?")]
    NoOutput { name: String, key: &'static str },
}

impl DeployedStack {
    pub(crate) async fn look_up(name: &str, reconcilers: &Reconcilers) -> Result<Self, StackError> {
        let config = podless_aws::config().load().await;
        let region = config.region().ok_or(StackError::NoRegion)?;
        check_credentials(&config).await?;
        let described = aws_sdk_cloudformation::Client::new(&config).describe_stacks().stack_name(name).send().await;
        let described = described.map_err(|error| match error.message() {
            // CloudFormation has no error code of its own for a missing stack.
            Some(message) if message.contains("does not exist") => {
                StackError::NotFound { name: name.into(), region: region.to_string() }
            }
            _ => StackError::Lookup { name: name.into(), source: error.into() },
        })?;
        let output = |key: &'static str| {
            let mut outputs = described.stacks().iter().flat_map(aws_sdk_cloudformation::types::Stack::outputs);
            let value =
                outputs.find(|output| output.output_key() == Some(key)).and_then(|output| output.output_value.clone());
            value.ok_or_else(|| StackError::NoOutput { name: name.into(), key })
        };
        let parameter = |key: &str| {
            let mut parameters = described.stacks().iter().flat_map(aws_sdk_cloudformation::types::Stack::parameters);
            parameters.find(|parameter| parameter.parameter_key() == Some(key))?.parameter_value()
        };
        let resources = Stack {
            table: output("Table")?,
            bus: output("Bus")?,
            secret_prefix: output("SecretPrefix")?,
            values_prefixes: parameter("ValuesPrefixes").unwrap_or_default().into(),
        };
        let given = reconcilers.settings().into_iter().filter_map(|setting| {
            Some((setting.name(), parameter(&pascal_case(setting.name())).filter(|value| !value.is_empty())?))
        });
        let mut switched_off: Vec<_> = reconcilers.all().map(Reconciler::name).collect();
        // A stack from before a reconciler existed has no switch for it.
        switched_off.retain(|name| parameter(&switch(name)) != Some("true"));
        let webhook_url = output("WebhookUrl").ok();
        let concurrency = parameter("Concurrency").and_then(|number| number.parse().ok()).unwrap_or_default();
        Ok(Self {
            name: name.into(),
            config,
            resources,
            webhook_url,
            concurrency,
            settings: given.collect(),
            switched_off,
        })
    }
}

/// The SDK would only fail at the first call, and list every place where it looked.
async fn check_credentials(config: &SdkConfig) -> Result<(), StackError> {
    let Some(provider) = config.credentials_provider() else { return Ok(()) };
    match provider.provide_credentials().await {
        Ok(_) => Ok(()),
        Err(CredentialsError::CredentialsNotLoaded(_)) => Err(StackError::NoCredentials),
        Err(error) => Err(StackError::Credentials(error)),
    }
}
