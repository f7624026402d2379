//! A bundle as EKS Anywhere publishes it.

use podless_helm::registry::{Access, Address, Registry};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path_regex};

#[tokio::test]
async fn a_real_artifact_is_pulled_from_upstream() {
    let (samples, server) = (xtask::upstream().unwrap().join("packages/samples"), MockServer::start().await);
    for (path, file) in [("/manifests/", "bundle-v1-24-116.oci-manifest.json"), ("/blobs/", "bundle-v1-24-116.yaml")] {
        let reply = ResponseTemplate::new(200).set_body_bytes(std::fs::read(samples.join(file)).unwrap());
        Mock::given(path_regex(path)).respond_with(reply).mount(&server).await;
    }
    let address = Address::parse(&server.address().to_string(), "bundles").unwrap();
    let pulled = Registry::default().pull_first_layer(&address, "v1-24-latest", &Access::default()).await.unwrap();
    assert_eq!(crate::parse(&pulled).unwrap().spec.packages.len(), 11);
}
