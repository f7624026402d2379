use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::{
    Document,
    config::{Mode, tests::config},
    document::tests::{document, patched, sample},
    secrets::Secrets,
};

const LOG_FIELDS: &str = "hive.openshift.io/additional-log-fields";

#[test]
fn an_adoption_has_exactly_these_fields() {
    let mut deployment = json!(deployment::new(&document(Mode::Adopt), &config(&[("DOMAIN_NAME", "eastus.example")])));
    let fields = deployment["metadata"]["annotations"][LOG_FIELDS].take();
    let expected_fields = json!({
        "resource_id": "/subscriptions/ab-1/resourcegroups/shop/providers/microsoft.redhatopenshift/openshiftclusters/prod",
        "subscription_id": "ab-1", "resource_group": "shop", "resource_name": "prod",
    });
    assert_eq!(serde_json::from_str::<Value>(fields.as_str().unwrap()).unwrap(), expected_fields);
    let expected = json!({
        "apiVersion": "hive.openshift.io/v1",
        "kind": "ClusterDeployment",
        "metadata": {
            "name": "cluster",
            "namespace": "aro-0b6f3c1e-5d2a-4e7b-9a41-7c8d2e6f1a90",
            "labels": {"hive.openshift.io/cluster-platform": "azure", "hive.openshift.io/cluster-region": "eastus"},
            "annotations": {"hive.openshift.io/infra-disabled": "true", LOG_FIELDS: null},
        },
        "spec": {
            "baseDomain": "", "clusterName": "prod", "preserveOnDelete": true, "installed": true,
            "platform": {"azure": {
                "region": "eastus",
                "baseDomainResourceGroupName": "/subscriptions/ab-1/resourceGroups/aro-prod",
                "credentialsSecretRef": {"name": "cluster-service-principal-secret"},
            }},
            "controlPlaneConfig": {"apiServerIPOverride": "192.0.2.4", "apiURLOverride": "api-int.prod.eastus.example:6443"},
            "clusterMetadata": {
                "clusterID": "0b6f3c1e-5d2a-4e7b-9a41-7c8d2e6f1a90", "infraID": "prod-x7",
                "adminKubeconfigSecretRef": {"name": "aro-service-kubeconfig-secret"},
            },
        },
    });
    assert_eq!(deployment, expected);
}

#[test]
fn an_install_tells_hive_how() {
    let deployment = json!(deployment::new(&document(Mode::Install), &config(&[])));
    let (spec, provisioning) = (&deployment["spec"], &deployment["spec"]["provisioning"]);
    assert_eq!(deployment["metadata"]["labels"]["kubernetes.azure.com/managedby"], "sub_ab-1");
    assert_eq!(
        json!([spec["installed"], spec["installAttemptsLimit"], spec["clusterMetadata"]]),
        json!([false, 1, null])
    );
    assert_eq!(json!([provisioning["installerImageOverride"], provisioning["releaseImage"]]), json!(["i:1", "o:1"]));
    let env = provisioning["installerEnv"].as_array().unwrap();
    assert_eq!(
        (env.len(), &env[0]),
        (11, &json!({"name": "ARO_UUID", "value": "0b6f3c1e-5d2a-4e7b-9a41-7c8d2e6f1a90"}))
    );
    let last = json!({"secretKeyRef": {"name": "aro-env-secret", "key": "ARO_ACR_RESOURCE_ID"}});
    assert_eq!(env[10], json!({"name": "ARO_ACR_RESOURCE_ID", "valueFrom": last}));
}

#[test]
fn an_install_gets_its_files() {
    let config = config(&[("HIVE_PULL_SECRET", "base"), ("KEYVAULT_PREFIX", "kv")]);
    let registries =
        json!({"install": {"registries": [{"name": "b.example", "username": "u", "passwordRef": "password"}]}});
    let document = Document::parse(&patched(sample(Mode::Install), registries), &config).unwrap();
    let values = Secrets::from([
        ("base", r#"{"auths": {"a.example": {"auth": "YQ=="}, "b.example": {"auth": "old", "email": "x"}}}"#),
        ("password", "p\r\n"),
        ("hive/docs/client", "s\"\n"),
        ("hive/docs/json", "{ }\n"),
    ]);
    let all: BTreeMap<_, _> = secrets::all(&document, &values, &config).into_iter().collect();
    for (secret, key, expected) in [
        (
            "aro-pullsecret",
            ".dockerconfigjson",
            r#"{"auths":{"a.example":{"auth":"YQ=="},"b.example":{"auth":"dTpw"}}}"#,
        ),
        ("aro-installconfig", "install-config.yaml", "apiVersion: v1\nplatform:\n  azure:\n    region: \"eastus\"\n"),
        ("aro-env-secret", "ARO_KEYVAULT_PREFIX", "kv"),
        ("aro-env-secret", "ARO_DOMAIN_NAME", ""),
        ("cluster-service-principal-secret", "99_aro.json", "{ }\n"),
        (
            "cluster-service-principal-secret",
            "99_sub.json",
            r#"{"state":"Registered","properties":{"tenantId":"tenant"}}"#,
        ),
    ] {
        assert_eq!(String::from_utf8_lossy(&all[secret][key].0), expected);
    }
    let principal: Value =
        serde_json::from_slice(&all["cluster-service-principal-secret"]["osServicePrincipal.json"].0).unwrap();
    assert_eq!(
        principal,
        json!({"tenantId": "tenant", "subscriptionId": "ab-1", "clientId": "client", "clientSecret": "s\""})
    );
    assert!(all["cluster-manifests-secret"].is_empty());
}

#[test]
fn a_reset_removes_only_the_request_keys() {
    for (before, after) in [
        (r#"{"correlation_id": "c"}"#, "{}"),
        (r#"{"request_id": "r", "resource_name": "prod", "team": "x"}"#, r#"{"resource_name":"prod","team":"x"}"#),
        (r#"{ "team": "x" }"#, r#"{ "team": "x" }"#),
        ("not json", "{}"),
    ] {
        let mut annotations = [(LOG_FIELDS.to_owned(), before.to_owned())].into();
        log_fields::reset(&mut annotations);
        assert_eq!(annotations[LOG_FIELDS], after);
    }
}
