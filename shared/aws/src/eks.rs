//! Access to EKS clusters with an IAM role.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_config::{Region, SdkConfig, sts::AssumeRoleProvider};
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sdk_eks::error::ProvideErrorMetadata;
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use podless_core::ports::{
    PortError,
    eks::{Eks, EksCluster, EksEndpoint, EksFacts},
};
use tokio::sync::OnceCell;
use url::Url;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// By default it looks for AWS credentials only once a cluster turns out to be on EKS.
#[derive(Default)]
pub struct AwsEks(OnceCell<SdkConfig>);

impl AwsEks {
    pub fn new(config: &SdkConfig) -> Self {
        Self(OnceCell::from(config.clone()))
    }

    async fn look_up(&self, cluster: &EksCluster) -> Result<EksEndpoint, Cause> {
        let config = self.0.get_or_init(|| crate::config().load()).await;
        let region = cluster.region.clone().map(Region::new).or_else(|| config.region().cloned());
        let region = region.ok_or("no AWS region is set; give the cluster one, or set AWS_REGION")?;
        let credentials = credentials(config, &region, cluster.role.as_deref()).await?;

        let client = aws_sdk_eks::config::Builder::from(config)
            .region(region.clone())
            .credentials_provider(credentials.clone())
            // The shared cache would keep an entry for every set of credentials that it has ever seen.
            .identity_cache(aws_sdk_eks::config::IdentityCache::no_cache());
        let reply = aws_sdk_eks::Client::from_conf(client.build()).describe_cluster().name(&cluster.name).send().await;
        let reply = reply.map_err(|error| match (error.code(), error.message()) {
            (Some("ResourceNotFoundException"), _) => Cause::from(format!("there is no such cluster in {region}")),
            (Some(code), Some(message)) => format!("{code}: {message}").into(),
            _ => error.into(),
        })?;
        let described = reply.cluster.ok_or("the reply holds no cluster")?;
        let authority = described.certificate_authority.and_then(|authority| authority.data);
        let Some((endpoint, certificate_authority)) = described.endpoint.zip(authority) else {
            let status = described.status.as_ref().map_or("unknown", |status| status.as_str());
            return Err(format!("it has no endpoint yet; its status is {status}").into());
        };

        let facts = EksFacts {
            arn: described.arn.unwrap_or_default(),
            endpoint,
            vpc_id: described.resources_vpc_config.and_then(|network| network.vpc_id),
            oidc_issuer: described.identity.and_then(|identity| identity.oidc?.issuer),
        };
        let (sts, name) = (sts_endpoint(&region).await?, cluster.name.clone());
        let tokens = Arc::new(move |time| token(&name, region.as_ref(), &sts, &credentials, time));
        Ok(EksEndpoint { facts, certificate_authority, tokens })
    }
}

#[async_trait]
impl Eks for AwsEks {
    async fn describe_cluster(&self, cluster: &EksCluster) -> Result<EksEndpoint, PortError> {
        let found = Box::pin(self.look_up(cluster)).await;
        found.map_err(|cause| PortError::new(format!("looking up EKS cluster {:?}", cluster.name), cause))
    }
}

/// Never cached: a token ends with its credentials, and a new session's hour outlasts the connection that holds them.
async fn credentials(config: &SdkConfig, region: &Region, role: Option<&str>) -> Result<Credentials, Cause> {
    let Some(role) = role else {
        return Ok(config.credentials_provider().ok_or("there are no AWS credentials")?.provide_credentials().await?);
    };
    // In a VPC without NAT, only the function's own region has an STS that answers.
    let region = config.region().unwrap_or(region).clone();
    let provider = AssumeRoleProvider::builder(role).session_name("podless").region(region).configure(config);
    let assumed = provider.build().await.provide_credentials().await;
    Ok(assumed.map_err(|error| PortError::new(format!("assuming {role}"), error))?)
}

/// It is EKS that calls this address, so no endpoint override applies. Its domain differs between partitions.
async fn sts_endpoint(region: &Region) -> Result<Url, Cause> {
    let params = Params::builder().region(region.as_ref()).build()?;
    Ok(DefaultResolver::new().resolve_endpoint(&params).await?.url().parse()?)
}

/// The bearer token that EKS takes for 15 minutes from `time`: a presigned `GetCallerIdentity`, tied to one cluster.
pub fn token(
    cluster: &str,
    region: &str,
    sts: &Url,
    credentials: &Credentials,
    time: Timestamp,
) -> Result<String, PortError> {
    let presign = || -> Result<Url, Cause> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        // EKS requires the parameter, and ignores its value.
        settings.expires_in = Some(Duration::from_mins(1));
        let identity = credentials.clone().into();
        let params = SigningParams::builder().identity(&identity).region(region).name("sts");
        let params = params.time(time.into()).settings(settings).build()?.into();

        let mut url = sts.join("/?Action=GetCallerIdentity&Version=2011-06-15")?;
        let headers = [("x-k8s-aws-id", cluster)].into_iter();
        let signed = sign(SignableRequest::new("GET", url.as_str(), headers, SignableBody::empty())?, &params)?;
        url.query_pairs_mut().extend_pairs(signed.output().params());
        Ok(url)
    };
    let url = presign().map_err(|cause| PortError::new(format!("signing a token for {cluster:?}"), cause))?;
    Ok(format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolving connects to nothing.
    #[tokio::test]
    async fn a_token_names_the_sts_of_the_clusters_region() {
        for (region, host) in [
            ("us-east-1", "sts.us-east-1.amazonaws.com"),
            ("us-gov-west-1", "sts.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", "sts.cn-north-1.amazonaws.com.cn"),
        ] {
            assert_eq!(sts_endpoint(&Region::new(region)).await.unwrap().host_str(), Some(host));
        }
    }
}
