use serde_json::{Value, json};

use super::*;
use crate::config::tests::config;

pub fn sample(mode: Mode) -> Value {
    let mut document = json!({
        "id": "0b6f3c1e-5d2a-4e7b-9a41-7c8d2e6f1a90",
        "revision": 1,
        "mode": mode,
        "resourceId": "/Subscriptions/AB-1/resourcegroups/Shop/providers/Microsoft.RedHatOpenShift/openShiftClusters/Prod",
        "name": "prod",
        "location": "eastus",
        "resourceGroupId": "/subscriptions/ab-1/resourceGroups/aro-prod",
        "subscriptionId": "ab-1",
        "tenantId": "tenant",
        "domain": "prod",
        "privateEndpointIp": "192.0.2.4",
        "servicePrincipal": {"clientId": "client", "clientSecretRef": "hive/docs/client"},
    });
    match mode {
        Mode::Adopt => document["adopt"] = json!({"infraId": "prod-x7", "kubeconfigRef": "hive/docs/kubeconfig"}),
        Mode::Install => {
            document["install"] =
                json!({"installerPullspec": "i:1", "openShiftPullspec": "o:1", "clusterJsonRef": "hive/docs/json"});
        }
    }
    document
}

pub fn document(mode: Mode) -> Document {
    Document::parse(&sample(mode), &config(&[])).unwrap()
}

/// Applies a JSON merge patch.
pub fn patched(mut value: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (value.as_object_mut(), patch.clone()) else { return patch };
    for (name, change) in changes {
        let old = fields.remove(&name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name, patched(old, change));
        }
    }
    value
}

#[test]
fn a_refusal_names_the_field_and_quotes_no_value() {
    let secret = |reference: &str| json!({"servicePrincipal": {"clientSecretRef": reference}});
    let config = config(&[("HIVE_SECRET_PREFIX", "hive/")]);
    for (patch, field, problem) in [
        (json!({"id": "0B6F3C1E-5D2A-4E7B-9A41-7C8D2E6F1A90"}), "id", "lower case"),
        (json!({"revision": 0}), "revision", "expected a positive whole number"),
        (json!({"revision": null}), "revision", "required"),
        (json!({"mode": "hunter2"}), "mode", "expected `Install` or `Adopt`"),
        (json!({"shard": 3}), "shard", "no such shard"),
        (json!({"resourceId": "/subscriptions/s/resourceGroups/g"}), "resourceId", "expected /subscriptions"),
        (json!({"resourceGroupId": "aro-prod"}), "resourceGroupId", "expected /subscriptions"),
        (json!({"location": "east\"\nus"}), "location", "letters"),
        (json!({"domain": "a/b:1"}), "domain", "DNS"),
        (json!({"privateEndpointIp": "host"}), "privateEndpointIp", "IP address"),
        (json!({"name": " "}), "name", "empty"),
        (json!({"name": "prod\n"}), "name", "control character"),
        (json!({"name": "x".repeat(70_000)}), "(root)", "64 KiB"),
        (json!({"status": {}}), "status", "leave it out"),
        (json!({"password": "hunter2"}), "password", "no such field"),
        (json!({"servicePrincipal": {"clientSecret": "hunter2"}}), "servicePrincipal.clientSecret", "no such field"),
        (json!({"servicePrincipal": "hunter2"}), "servicePrincipal", "expected a mapping"),
        (json!({"servicePrincipal": {"clientId": null}}), "servicePrincipal.clientId", "required"),
        (json!({"servicePrincipal": null}), "servicePrincipal", "either"),
        (json!({"workloadIdentity": {}}), "servicePrincipal", "either"),
        (json!({"servicePrincipal": null, "workloadIdentity": {}}), "workloadIdentity.signingKeyRef", "required"),
        (json!({"install": null}), "install", "required"),
        (json!({"adopt": {"infraId": "x", "kubeconfigRef": "hive/k"}}), "adopt", "only for mode Adopt"),
        (json!({"install": {"manifestRefs": {"../a": "hive/m"}}}), "install.manifestRefs", "file's name"),
        (secret("hunter2"), "servicePrincipal.clientSecretRef", "must start with hive/"),
        (secret("hive/../clusters/c1"), "servicePrincipal.clientSecretRef", "name or ARN"),
        (secret("hive/one"), "servicePrincipal.clientSecretRef", "podless's own"),
        (
            secret("arn:aws:secretsmanager:r:1:secret:hive/two-Ab12Cd"),
            "servicePrincipal.clientSecretRef",
            "podless's own",
        ),
    ] {
        let refusal = Document::parse(&patched(sample(Mode::Install), patch), &config).unwrap_err();
        assert_eq!(
            (refusal.status_code, &*refusal.code, &*refusal.target),
            (400, "InvalidParameter", field),
            "{refusal}"
        );
        assert!(refusal.message.contains(problem) && !refusal.message.contains("hunter2"), "{refusal}");
    }
    let by_arn = patched(sample(Mode::Install), secret("arn:aws:secretsmanager:r:1:secret:hive/docs/client-Ab12Cd"));
    assert!(Document::parse(&by_arn, &config).is_ok());
    assert!(Document::parse(&patched(sample(Mode::Install), secret("hive/one-client")), &config).is_ok());
    assert!(
        Document::parse(&patched(sample(Mode::Install), secret("clusters/prod")), &crate::config::tests::config(&[]))
            .is_err()
    );
}

#[test]
fn only_some_fields_may_change() {
    for (mode, patch, refused) in [
        (
            Mode::Adopt,
            json!({"domain": "a.example", "privateEndpointIp": "::1", "adopt": {"kubeconfigRef": "k"}}),
            None,
        ),
        (Mode::Adopt, json!({"servicePrincipal": {"clientId": "other"}, "correlation": {}}), None),
        (Mode::Adopt, json!({"shard": 2}), Some("shard")),
        (Mode::Adopt, json!({"adopt": {"infraId": "other"}}), Some("adopt.infraId")),
        (Mode::Adopt, json!({"servicePrincipal": null, "workloadIdentity": {}}), Some("workloadIdentity")),
        (Mode::Install, json!({"install": {"clusterJsonRef": "other"}}), None),
        (Mode::Install, json!({"install": {"openShiftPullspec": "o:2"}}), Some("install.openShiftPullspec")),
    ] {
        let next = Document::parse(&patched(sample(mode), patch), &config(&[])).unwrap();
        assert_eq!(next.check_successor_of(&document(mode)).err().map(|refusal| refusal.target).as_deref(), refused);
    }
    assert_eq!(document(Mode::Install).check_successor_of(&document(Mode::Adopt)).unwrap_err().target, "mode");
}
