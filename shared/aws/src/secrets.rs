use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_secretsmanager::{
    Client, error::ProvideErrorMetadata, operation::get_secret_value::GetSecretValueOutput, primitives::Blob,
};
use podless_core::ports::{PortError, SecretError, Secrets};

use crate::lazy::{self, Lazy};

/// A reference is a secret's name or ARN. The function's role decides which it may read.
pub struct SecretsManager {
    client: Lazy<Client>,
    prefix: String,
}

impl SecretsManager {
    pub fn new(config: &SdkConfig, prefix: &str) -> Self {
        Self { client: lazy::client(config, Client::new), prefix: prefix.into() }
    }
}

#[async_trait]
impl Secrets for SecretsManager {
    async fn get(&self, reference: &str) -> Result<Vec<u8>, SecretError> {
        let secret = self.client.get_secret_value().secret_id(reference).send().await;
        secret.map(content).map_err(|error| not_read(reference, error))
    }

    async fn put(&self, name: &str, value: &str) -> Result<String, PortError> {
        let name = format!("{}{name}", self.prefix);
        match self.client.create_secret().name(&name).secret_string(value).send().await {
            Ok(_) => {}
            Err(error) if error.code() == Some("ResourceExistsException") => {
                let put = self.client.put_secret_value().secret_id(&name).secret_string(value);
                put.send().await.map_err(|error| not_stored(&name, error))?;
            }
            Err(error) => return Err(not_stored(&name, error)),
        }
        Ok(name)
    }
}

pub(crate) fn content(secret: GetSecretValueOutput) -> Vec<u8> {
    secret.secret_string.map(String::into_bytes).or(secret.secret_binary.map(Blob::into_inner)).unwrap_or_default()
}

/// Sorts an error of Secrets Manager or of Parameter Store.
pub(crate) fn not_read(
    reference: &str,
    error: impl ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
) -> SecretError {
    match error.code() {
        Some("ResourceNotFoundException" | "ParameterNotFound" | "ParameterVersionNotFound") => {
            SecretError::Missing(reference.into())
        }
        // The last two are for a secret that is scheduled for deletion, and for a name that none can have.
        Some(
            code @ ("AccessDeniedException" | "DecryptionFailure" | "InvalidRequestException" | "ValidationException"),
        ) => SecretError::Denied { reference: reference.into(), reason: error.message().unwrap_or(code).into() },
        _ => PortError::new(format!("reading secret {reference:?}"), error).into(),
    }
}

/// A secret that awaits deletion can be neither created nor overwritten. Whoever deleted it decides if it comes back.
fn not_stored(name: &str, error: impl ProvideErrorMetadata + std::error::Error + Send + Sync + 'static) -> PortError {
    let action = format!("storing secret {name:?}");
    if error.code() == Some("InvalidRequestException") && error.message().is_some_and(|why| why.contains("delet")) {
        let remedy = format!("aws secretsmanager restore-secret --secret-id {name}");
        return PortError::new(action, format!("it is scheduled for deletion; run `{remedy}`, and try again"));
    }
    PortError::new(action, error)
}
