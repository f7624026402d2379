//! Audit events with the real programs, and from a real API server.

use anyhow::{Context, ensure};
use podless_aws::ingest::{Interest, Watched, translate};
use podless_core::{Message, ObjectRef, Reconciler, Route, Settings, util::yaml};
use podless_ingest_tests::{line, target, translated};
use podless_operations::Operations;
use podless_testbed::{ControlPlane, Crds, Result, Run, eventually, operations, program, scratch};
use serde_json::{Value, json};

const NOTHING: &[&str] = &[];

#[tokio::test]
async fn a_sixth_reconciler_gets_audit_events_and_an_access_entry() -> Result<()> {
    let folder = scratch("sixth")?;
    program("podless-quotas")?.arg("generate").arg(&folder).read().await?;
    let attach = std::fs::read_to_string(folder.join("attach.yaml"))?;
    for part in [
        "\n  QuotasRoleArn:\n",
        "- !GetAtt QuotasRole.Arn\n        - !Ref QuotasRoleArn\n      KubernetesGroups: [\"podless:quotas\"]",
        "Principal: {AWS: !Ref QuotasRoleArn}",
        "!If [HasQuotas, quotas,",
        r#"$.objectRef.resource = "namespaces""#,
        r#"$.objectRef.resource = "resourcequotas""#,
    ] {
        assert!(attach.contains(part), "attach.yaml lacks {part}");
    }

    let template: Value = yaml::parse(&std::fs::read_to_string(folder.join("template.yaml"))?)?;
    let variables = &template["Resources"]["IngestFunction"]["Properties"]["Environment"]["Variables"];
    let watched: Vec<Watched> = serde_json::from_str(variables["PODLESS_WATCHES"].as_str().context("no watches")?)?;
    let settings = Settings::from_iter([("OPERATOR_NAMESPACE", "moved")]);
    let interests = ["quotas", "upgrades"].map(|name| Interest::new(name, &watched, &settings));
    let config = podless_upgrades::CONFIG_MAP;
    for (resource, namespace, name, expected) in [
        ("namespaces", "guests", "guests", Some(ObjectRef::new("Namespace", "", "guests"))),
        ("resourcequotas", "guests", "standard", Some(ObjectRef::new("ResourceQuota", "guests", "standard"))),
        ("resourcequotas", "guests", "other", None),
        ("configmaps", "moved", config, Some(ObjectRef::new("ConfigMap", "moved", config))),
        ("configmaps", "openshift-managed-upgrade-operator", config, None),
    ] {
        let lines = [line(&json!({"objectRef": target("", resource, namespace, Some(name))}))];
        let changed = match &translate("c1", &lines, &interests, jiff::Timestamp::UNIX_EPOCH).0[..] {
            [Message::Change(change)] => change.object(),
            [] => None,
            other => panic!("{other:?}"),
        };
        assert_eq!(changed, expected, "{resource} {namespace}/{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_real_log_is_understood_and_owners_are_found_without_it() -> Result<()> {
    let plane = ControlPlane::start_audited(&[Crds::Ours("operations")]).await?;
    plane.create_namespace("ns").await?;
    let api_version = <podless_operations::api::Operation as kube::Resource>::api_version(&());
    let operation = |metadata: Value| json!({"apiVersion": api_version, "kind": "Operation", "metadata": metadata, "spec": operations::graph("web")});
    // Runs kubectl, and returns its output and what the log has made of it.
    let logged = async |arguments: &[&str], input: &Value| {
        let start = plane.audit_log()?.len();
        let finished = plane.kubectl()?.args(arguments).arg("-n=ns").finish(&input.to_string()).await?;
        let written = || async {
            let mut lines = plane.audit_log()?.split_off(start);
            lines.retain(|line| line.contains(r#""userAgent":"kubectl"#));
            let writes = |line: &String| line.contains(r#""verb":"create""#) || line.contains(r#""verb":"delete"#);
            ensure!(lines.iter().any(writes), "not yet, after {finished:?}");
            Ok(translated(&lines))
        };
        let messages = eventually("the audit event", written).await?;
        anyhow::Ok((finished.stdout, messages))
    };
    let create = ["create", "-f=-", "-o=jsonpath={.metadata.name}"];

    let cache = json!({"apiVersion": api_version, "kind": "Cache", "metadata": {"name": "pool"}, "spec": {"operationTemplate": operations::graph("web")}});
    let (uid, _) = logged(&["create", "-f=-", "-o=jsonpath={.metadata.uid}"], &cache).await?;
    let owners = json!([{"apiVersion": api_version, "kind": "Cache", "name": "pool", "uid": uid, "controller": true}]);
    let child = operation(json!({"name": "child", "ownerReferences": owners}));
    assert_eq!(logged(&["create", "-f=-", "--dry-run=server"], &child).await?.1, NOTHING);
    assert_eq!(logged(&create, &child).await?.1, ["Operation ns/child"]);
    assert_eq!(logged(&create, &child).await?.1, NOTHING, "it exists already");
    assert_eq!(logged(&create, &operation(json!({"generateName": "any-"}))).await?.1, ["scan operations"]);

    let mut job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "job-", "ownerReferences": owners}, "spec": operations::job("web")});
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    let (name, messages) = logged(&create, &job).await?;
    assert_eq!(messages, [format!("Job ns/{name} of pool")]);

    let (cluster, child) = (plane.cluster().await?, ObjectRef::new("Operation", "ns", "child"));
    let route = async || Operations::default().route(&child, None, &cluster).await;
    assert_eq!(route().await?, Route::Keys(vec![ObjectRef::new("Cache", "ns", "pool")]));
    let all = format!("--raw=/apis/{api_version}/namespaces/ns/operations");
    assert_eq!(logged(&["delete", &all], &Value::Null).await?.1, ["scan operations"]);
    assert_eq!(route().await?, Route::Scan);
    Ok(())
}
